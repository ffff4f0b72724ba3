"""Arguments for the commands that run for every job, where argparse would be a third of the start.

A plain, correct command line is read here. Any other goes to argparse, with the same declarations,
so help and error messages are those of every other command.
"""

from __future__ import annotations

from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

REMAINDER = "..."


class LazyParser:
    """Each argument has one name, and its type raises ValueError with a message for the user."""

    def __init__(self, prog: str, description: str) -> None:
        self._prog = prog
        self._description = description
        self._declared: dict[str, dict[str, Any]] = {}

    def add_argument(self, name: str, **how: Any) -> None:
        self._declared[name] = how

    def parse_args(self, argv: list[str]) -> SimpleNamespace:
        try:
            return SimpleNamespace(**self.parse_plainly(argv))
        except (LookupError, ValueError):
            return SimpleNamespace(**self.parse_fully(argv))

    def parse_plainly(self, argv: list[str]) -> dict[str, object]:
        """Options, then operands. Raises LookupError or ValueError for anything else."""
        declared, words = self._declared, list(argv)
        values: dict[str, object] = {}
        while words and words[0].startswith("--"):
            name = words.pop(0)
            is_flag = declared[name].get("action") == "store_true"
            values[name] = is_flag or self._value(name, words.pop(0))
        for name, how in declared.items():
            if how.get("nargs") == REMAINDER and not any(word.startswith("-") for word in words):
                values[name], words = words, []
            elif not name.startswith("--"):
                values[name] = self._value(name, words.pop(0))
            elif how.get("required") and name not in values:
                raise LookupError(name)
            else:
                unset = False if how.get("action") == "store_true" else how.get("default")
                values.setdefault(name, unset)
        if words:
            raise LookupError(words[0])
        return {
            declared[name].get("dest") or name.lstrip("-").replace("-", "_"): value
            for name, value in values.items()
        }

    def parse_fully(self, argv: list[str]) -> dict[str, object]:
        from gridkit.cli.command import Parser

        parser = Parser(self._prog, self._description)
        for name, how in self._declared.items():
            if "type" in how:
                how = {**how, "type": _keeping_the_message(how["type"])}
            parser.add_argument(name, **how)
        return vars(parser.parse_args(argv))

    def _value(self, name: str, word: str) -> object:
        how = self._declared[name]
        is_plain = not word.startswith("-") and "action" not in how and "nargs" not in how
        if not is_plain or word not in how.get("choices", (word,)):
            raise ValueError(word)
        return how.get("type", str)(word)


def _keeping_the_message(convert: Callable[[str], object]) -> Callable[[str], object]:
    import argparse

    def checked(text: str) -> object:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked
