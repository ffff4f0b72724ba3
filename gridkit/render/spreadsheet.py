"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# Where the separator is a semicolon or a tab, a spreadsheet starts a cell after each one.
_FORMULA = r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])"""
_NEEDS_NO_CARE = re.compile(
    r"(?:[\w./][\w ./:+-]*|[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|)"
).fullmatch


def quoted(text: str) -> str:
    """A cell in quotes, with an apostrophe before whatever could be taken for a formula."""
    return '"' + re.sub(_FORMULA, r"\1'", text).replace('"', '""') + '"'


def csv_line(cells: Iterable[str]) -> str:
    """Numbers, negative ones too, stay as they are."""
    return ",".join([cell if _NEEDS_NO_CARE(cell) else quoted(cell) for cell in cells]) + "\n"


def apart_from(taken: Iterable[str], headings: Iterable[str], prefix: str) -> list[str]:
    """The headings, with a prefix on each that is taken already."""
    used, free = set(map(str.casefold, taken)), []
    for heading in headings:
        while heading.casefold() in used:
            heading = prefix + heading
        used.add(heading.casefold())
        free.append(heading)
    return free
