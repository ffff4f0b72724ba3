"""What a runner is given and what it hands back. See gridkit-home(5)."""
