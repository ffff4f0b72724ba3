"""The names by which the batch back end still knows gridkit.base.unix.programs."""

from gridkit.base.unix.programs import ProgramFailed as CallFailed
from gridkit.base.unix.programs import find_program
from gridkit.base.unix.programs import output_of as call

__all__ = ["CallFailed", "call", "find_program"]
