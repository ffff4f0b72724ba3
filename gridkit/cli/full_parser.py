"""argparse as gridkit uses it: for help, for mistakes, and for commands that have verbs."""

from __future__ import annotations

import argparse

from gridkit import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Looking for translations of argparse's few words would add a millisecond to every start.
vars(argparse)["_"] = lambda text: text


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        # A fixed width keeps argparse from importing shutil on every start.
        super().__init__(prog, width=79)


class FullParser(argparse.ArgumentParser):
    """It takes no abbreviations, which a new option would make ambiguous."""

    def __init__(self, prog: str, description: str | None = None, **options: Any) -> None:
        super().__init__(
            prog, description=description, formatter_class=_Formatter, allow_abbrev=False, **options
        )
        if " " not in prog:
            self.add_argument("--version", action="version", version=f"gridkit {__version__}")

    def add_argument(self, *names: str, **how: Any) -> argparse.Action:
        return super().add_argument(*names, **keeping_messages(how))


def keeping_messages(how: dict[str, Any]) -> dict[str, Any]:
    """A declaration whose type's ValueError reaches the user, where argparse has its own words."""
    convert: Callable[[str], object] = how.get("type", str)

    def checked(text: str) -> object:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return how if isinstance(convert, type) else {**how, "type": checked}
