"""Reading a command's arguments.

argparse would be a tenth to a third of a command's time. So a plain, correct command line is read
here, and any other goes to argparse with the same declarations. Help and errors are all its own.
"""

from __future__ import annotations

from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from gridkit.cli.full_parser import FullParser

REMAINDER = "..."


class _NotPlain(Exception):
    """This command line is for argparse."""


class _Argument:
    def __init__(self, names: tuple[str, ...], how: dict[str, Any], group: _Group | None) -> None:
        self.names, self.how, self.group = names, how, group
        self.is_option = _is_option(names[0])
        self.dest: str = how.get("dest") or max(names, key=len).lstrip("-").replace("-", "_")
        self.action, self.nargs = how.get("action"), how.get("nargs")
        self.default = how.get("default", False if self.action == "store_true" else None)

    def value(self, word: str) -> object:
        try:
            value = self.how.get("type", str)(word)
        except ValueError:
            raise _NotPlain from None
        if _is_option(word) or value not in self.how.get("choices", (value,)):
            raise _NotPlain
        return value

    def as_option(self, words: list[str], before: Any) -> object:
        """Takes its value from `words`, which are in reverse."""
        if self.action == "store_true":
            return True
        if self.nargs or not words or self.action not in (None, "append"):
            raise _NotPlain
        value = self.value(words.pop())
        return [*(before or ()), value] if self.action else value

    def as_operand(self, words: list[str]) -> object:
        """Takes its values from `words`, which are in reverse."""
        if not words and self.nargs in (None, "+"):
            raise _NotPlain
        if self.nargs in (None, "?"):
            return self.value(words.pop()) if words else self.default
        return [self.value(words.pop()) for _ in range(len(words))]


class _Group:
    """Options that exclude one another."""

    def __init__(self, arguments: list[_Argument]) -> None:
        self._arguments = arguments

    def add_argument(self, *names: str, **how: Any) -> None:
        self._arguments.append(_Argument(names, how, self))


class Parser:
    """Used as argparse's is. A type raises ValueError, with a message for the user."""

    def __init__(self, prog: str, description: str) -> None:
        self._prog = prog
        self._description = description
        self._arguments: list[_Argument] = []

    def add_argument(self, *names: str, **how: Any) -> None:
        self._arguments.append(_Argument(names, how, None))

    def add_mutually_exclusive_group(self) -> _Group:
        return _Group(self._arguments)

    def parse_args(self, argv: list[str]) -> SimpleNamespace:
        """Options may stand between the operands."""
        if plain := self.parse_plainly(argv):
            return plain
        full = self.full()
        options, left_over = full.parse_known_args(argv)
        if left_over:
            options = (full.parse_args if self._takes_the_rest() else full.parse_intermixed_args)(
                argv
            )
        return SimpleNamespace(**vars(options))

    def _takes_the_rest(self) -> bool:
        return any(each.nargs == REMAINDER for each in self._arguments)

    def error(self, message: str) -> NoReturn:
        self.full().error(message)

    def full(self) -> FullParser:
        from gridkit.cli.full_parser import FullParser, keeping_messages

        parser = FullParser(self._prog, self._description)
        groups = {}
        for each in self._arguments:
            if not each.group:
                parser.add_argument(*each.names, **each.how)
                continue
            if each.group not in groups:
                groups[each.group] = parser.add_mutually_exclusive_group()
            groups[each.group].add_argument(*each.names, **keeping_messages(each.how))
        return parser

    def parse_plainly(self, argv: list[str]) -> SimpleNamespace | None:
        """Whole options with their values apart, and the operands together. Otherwise None."""
        try:
            return SimpleNamespace(**self._values(argv[::-1]))
        except _NotPlain:
            return None

    def _values(self, words: list[str]) -> dict[str, object]:
        """`words` are in reverse, so that each is taken from the end."""
        options = {name: each for each in self._arguments if each.is_option for name in each.names}
        values = {each.dest: each.default for each in self._arguments}
        takes_the_rest = self._takes_the_rest()
        given: set[_Argument] = set()
        operands: list[str] = []
        while words:
            if not _is_option(words[-1]):
                if operands:
                    raise _NotPlain
                while words and (takes_the_rest or not _is_option(words[-1])):
                    operands.append(words.pop())
            elif option := options.get(words.pop()):
                values[option.dest] = option.as_option(words, values[option.dest])
                given.add(option)
            else:
                raise _NotPlain
        operands.reverse()
        for each in self._arguments:
            if not each.is_option:
                values[each.dest] = each.as_operand(operands)
            elif each.how.get("required") and each not in given:
                raise _NotPlain
        groups = [each.group for each in given if each.group]
        if operands or len(set(groups)) < len(groups):
            raise _NotPlain
        return values


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def whole_number(least: int, most: int = 2**62) -> Callable[[str], int]:
    """An argument type for integers in a range."""

    def convert(text: str) -> int:
        try:
            number = int(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a whole number") from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise ValueError(f"must be {bound}")
        return number

    return convert
