"""Values that are taken exactly as they are: from a list, a file of lines or a grid."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.base.text import display_name, read_bytes
from gridkit.classad.tree import List, NestedAd
from gridkit.jobs.reading.sweeps import MAX_BYTES, MAX_VALUE, column_key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.classad import Expr
    from gridkit.jobs.attributes import Attributes


def read_values(path: str, *, null: bool) -> list[str]:
    """The lines of a file, or what its NULs separate, without the blank ones.

    They are file names as often as not, so they need not be UTF-8.
    """
    text, name = os.fsdecode(read_bytes(path, MAX_BYTES)), display_name(path)
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")):
        raise BadInput(f"{name}: this is UTF-16 text; save it as UTF-8")
    if null:
        if "\0" not in text and "\n" in text:
            raise BadInput(f"{name}: it has lines and no NUL character; leave out --null")
        return list(filter(None, text.split("\0")))
    if "\0" in text:
        raise BadInput(f"{name}: it has a NUL character; give --null, or save it as UTF-8")
    lines = text.replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    values = (line.removeprefix("\ufeff") for line in lines)
    return [value for value in values if value.strip() or os.path.lexists(value)]


def as_rows(values: Iterable[str], place: str) -> Iterator[tuple[int, list[str]]]:
    for number, value in enumerate(values, 1):
        if len(value) > MAX_VALUE:
            raise BadInput(f"{place}: value {number} is over the limit of {MAX_VALUE:,} characters")
        yield number, [value]


def written_values(attributes: Attributes, name: str, listed: Expr | None = None) -> list[str]:
    listed = attributes.ad[name] if listed is None else listed
    if type(listed) is not List or not listed.strings:
        raise attributes.error(name, f'{name} takes lists of strings, as in {{"1", "2"}}')
    return list(listed.strings)


def read_grid(attributes: Attributes) -> dict[str, list[str]]:
    """The values of each column."""
    name, axes = "ParameterGrid", {}
    grid = attributes.ad[name]
    if type(grid) is not NestedAd or not grid.pairs:
        raise attributes.error(name, f'{name} is an ad of lists, as in [n = {{"1", "2"}}]')
    for heading, listed in grid.pairs:
        if column_key(heading) in axes:
            raise attributes.error(name, f"two columns are named {heading!r}")
        axes[column_key(heading)] = written_values(attributes, name, listed)
    return axes
