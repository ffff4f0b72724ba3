"""A small grid made of single-purpose Unix commands."""

__version__ = "0.1.0"

WIRE_VERSION = 1  # of what a client and the minishell say to each other; see gk-shell(1)
