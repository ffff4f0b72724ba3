"""argparse with the settings that all commands share."""

from __future__ import annotations

import argparse
from functools import partial

from gridkit import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


class Parser(argparse.ArgumentParser):
    """A parser with --version, options between operands, and no abbreviated options.

    An argument's type raises ValueError, with a message for the user.
    """

    def __init__(self, prog: str, description: str | None = None, **options: Any) -> None:
        self._can_intermix = True
        super().__init__(
            prog,
            description=description,
            # Without a fixed width, argparse imports shutil on every start.
            formatter_class=partial(argparse.HelpFormatter, width=79),
            allow_abbrev=False,  # a new option would make an abbreviation ambiguous
            **options,
        )
        if " " not in prog:
            self.add_argument("--version", action="version", version=f"gridkit {__version__}")

    def add_argument(self, *names: str, **how: Any) -> argparse.Action:
        if how.get("nargs") == argparse.REMAINDER:
            self._can_intermix = False
        if not isinstance(how.get("type", str), type):
            how["type"] = with_own_message(how["type"])
        return super().add_argument(*names, **how)

    def add_subparsers(self, **options: Any) -> Any:
        self._can_intermix = False
        return super().add_subparsers(**options)

    def parse_args(self, args: Sequence[str]) -> argparse.Namespace:  # type: ignore[override]
        if not self._can_intermix:
            return super().parse_args(args)
        # Intermixed parsing is slower and mishandles "--", so it is only the second try.
        options, left_over = self.parse_known_args(args)
        return self.parse_intermixed_args(args) if left_over else options


def with_own_message(convert: Callable[[str], object]) -> Callable[[str], object]:
    """Wrap an argument type so that the user sees its ValueError, not "invalid value".

    `Parser.add_argument` does this itself. An option in a group needs the call.
    """

    def checked(text: str) -> object:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked
