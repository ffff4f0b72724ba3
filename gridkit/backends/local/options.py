"""The options that a local CE has both on this host and over ssh."""

from __future__ import annotations

from gridkit.backends.interface import Option
from gridkit.base.units import parse_megabytes

TOTAL_MEMORY = Option(
    name="total_memory",
    metavar="SIZE",
    convert=parse_megabytes,
    help="that its workunits may ask for together (the machine's)",
)
