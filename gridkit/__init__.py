"""A small grid made of single-purpose Unix commands."""

__version__ = "0.1.0"
