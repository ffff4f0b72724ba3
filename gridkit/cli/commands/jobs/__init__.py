"""The commands that run jobs and ask about them."""
