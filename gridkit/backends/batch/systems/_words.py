"""What several schedulers share: their options, lists of ids, and reading their answers."""

from __future__ import annotations

import contextlib
import re

from gridkit.backends.batch.scheduler import JobRefused
from gridkit.backends.interface import Option
from gridkit.base.errors import printable
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

IDS_AT_ONCE = 500
# For a system that counts only the slots that were asked for.
WHOLE_NODE = "GRIDKIT_WHOLE_NODE"
CORES_OF_WHOLE_NODE = f'[ -z "${WHOLE_NODE}" ] || cores=$(unset OMP_NUM_THREADS; nproc)'


def name_options(signs: str = ".+-", **helps: str) -> list[Option]:
    """A name may hold `signs`. To most systems an @ would name another server."""

    def convert(text: str) -> str:
        if not re.fullmatch(rf"\w[\w{re.escape(signs)}]*", text):
            raise ValueError(f"{printable(text)!r} is not a name that a batch system would give")
        return text

    return [Option(name=name, metavar="NAME", convert=convert, help=helps[name]) for name in helps]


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


def extra_words(options: Mapping[str, Any], command: str) -> list[str]:
    """The words of a CE's own options for a command."""
    return [word for each in options.get(command, ()) for word in each.split(" ", 1)]


def in_parts(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """As many as one command line takes."""
    return (ids[first : first + IDS_AT_ONCE] for first in range(0, len(ids), IDS_AT_ONCE))


def indexes_in(text: str) -> list[range]:
    """From a list such as 1-9:2,12."""
    found = re.findall(r"(\d+)(?:-(\d+))?(?::([1-9]\d*))?", text)
    return [range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in found]


def job_named_in(text: str, pattern: str, command: str) -> str:
    """The id in the last line that matches, since a site's own words come first."""
    if not (found := list(re.finditer(pattern, text, re.MULTILINE))):
        raise ProgramFailed(f"{command} gave no answer that names a job")
    return found[-1][1]


@contextlib.contextmanager
def refusals(kinds: Mapping[str, str]) -> Iterator[None]:
    """A failure whose words match one of these patterns is a refusal of that kind."""
    try:
        yield
    except ProgramFailed as error:
        for pattern, kind in kinds.items():
            if re.search(pattern, str(error)):
                raise JobRefused(kind, str(error)) from None
        raise


@contextlib.contextmanager
def ignoring(pattern: str) -> Iterator[None]:
    """A failure whose words match is none."""
    try:
        yield
    except ProgramFailed as error:
        if not re.search(pattern, str(error)):
            raise


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """An answer of an unexpected form is no verdict. This can decorate a method."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ProgramFailed(f"{what} cannot be read: {printable(repr(error))[:100]}") from None
