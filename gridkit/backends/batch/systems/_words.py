"""What several schedulers share: one-dash options, and unreadable answers."""

from __future__ import annotations

import contextlib
import re

from gridkit.backends.interface import Option
from gridkit.base.errors import printable
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", text):
        raise ValueError(f"{printable(text)!r} is not a name that a batch system would give")
    return text


def name_options(**helps: str) -> list[Option]:
    return [Option(name=name, metavar="NAME", convert=_name, help=helps[name]) for name in helps]


def extra_option(
    command: str, example: str, valued: Sequence[str], reserved: str, bare: Sequence[str] = ()
) -> Option:
    """One more of the command's options, kept as `-NAME VALUE`. No value may match `reserved`."""

    def convert(text: str) -> str:
        name, _, value = text.strip().removeprefix("-").partition(" ")
        if name not in (valued if value else bare) or not value.isprintable():
            allowed = ", ".join([*bare, *(f"{each} VALUE" for each in valued)])
            raise ValueError(f"gridkit passes only these on to {command}: {allowed}")
        if found := re.search(reserved, value):
            raise ValueError(f"gridkit decides on {command}'s {found[0].rstrip('=[')}")
        return f"-{name} {value.strip()}".strip()

    purpose = f"one more option, such as '{example}'"
    return Option(name=command, metavar="OPTION", convert=convert, help=purpose, repeated=True)


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """An answer of an unexpected form is no verdict. This can decorate a method."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ProgramFailed(f"{what} cannot be read: {printable(repr(error))[:100]}") from None
