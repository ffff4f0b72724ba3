"""The kinds of compute element. registry.py lists them, and interface.py says what each does."""
