"""What most commands share: argument parsing and messages."""

from __future__ import annotations

import argparse

from gridkit import __version__
from gridkit.cli.running import EXIT_INTERRUPTED, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

__all__ = ["EXIT_INTERRUPTED", "Parser", "say", "seconds", "whole_number"]

# Looking for translations of argparse's few words would add a millisecond to every start.
vars(argparse)["_"] = lambda text: text


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        # A fixed width keeps argparse from importing shutil on every start.
        super().__init__(prog, width=79)


class Parser(argparse.ArgumentParser):
    """An argument parser without abbreviations, which a new option would make ambiguous."""

    def __init__(self, prog: str, description: str | None = None, **options: Any) -> None:
        super().__init__(
            prog, description=description, formatter_class=_Formatter, allow_abbrev=False, **options
        )
        if " " not in prog:
            self.add_argument("--version", action="version", version=f"gridkit {__version__}")

    def parse_any_order(self, argv: list[str]) -> argparse.Namespace:
        """Options may stand between the operands. Only then is the slower way needed."""
        options, left_over = self.parse_known_args(argv)
        return self.parse_intermixed_args(argv) if left_over else options


def whole_number(least: int, most: int = 2**62) -> Callable[[str], int]:
    """An argument type for integers in a range."""

    def convert(text: str) -> int:
        try:
            number = int(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number") from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise argparse.ArgumentTypeError(f"must be {bound}")
        return number

    return convert


def seconds(text: str) -> int:
    """An argument type for durations."""
    from gridkit.base.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
