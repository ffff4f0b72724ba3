"""The commands that change jobs."""
