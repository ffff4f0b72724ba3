"""Tables, and figures as people read them."""

from __future__ import annotations

import time
from itertools import chain, islice, repeat
from operator import itemgetter

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    # A column: some texts, and for each row the place of its own among them.
    SharedCells = tuple[Sequence[str], Sequence[int]]

_WIDTH_SAMPLE = 2000  # rows, so that a long table can stream
_WIDEST = 60


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Lines in columns. A heading that starts with `>` is over a column set flush right."""
    cells = (["-" if cell in (None, "") else printable(str(cell)) for cell in row] for row in rows)
    first = [[heading.lstrip(">") for heading in headings], *islice(cells, _WIDTH_SAMPLE)]
    layout = _layout(headings, zip(*first))
    for row in chain(first, cells):
        yield (layout % tuple(row)).rstrip()


def table_of_columns(headings: Sequence[str], columns: Sequence[SharedCells]) -> Iterator[str]:
    """The same as `table`, and quicker, since a text that many rows share is laid out once."""
    laid_out = []
    for at, (heading, (texts, places)) in enumerate(zip(headings, columns), 1):
        if not "".join(texts).isprintable():
            texts = list(map(printable, texts))
        texts = [text or "-" for text in texts] if "" in texts else list(texts)
        texts.append(heading.lstrip(">"))
        pick = itemgetter(-1, *places)
        if heading[0] == ">" or at < len(headings):
            width = _width(map(texts.__getitem__, {-1, *places[:_WIDTH_SAMPLE]}))
            texts = list(map(str.rjust if heading[0] == ">" else str.ljust, texts, repeat(width)))
        laid_out.append(pick(texts) if places else texts[-1:])
    return map(str.rstrip, map("  ".join, zip(*laid_out)))


def _layout(headings: Sequence[str], columns: Iterable[Sequence[str]]) -> str:
    return "  ".join(
        f"%{'' if heading[0] == '>' else '-'}{_width(column)}s"
        for heading, column in zip(headings, columns)
    )


def _width(texts: Iterable[str]) -> int:
    return min(_WIDEST, max(map(len, texts)))


def indented(text: str, prefix: str) -> list[str]:
    return [prefix + printable(line.expandtabs()) for line in text.splitlines()]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for size, unit, smaller, lesser in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}{int(seconds % size // smaller):02}{lesser}"
    return f"{seconds:.2g}s" if 0 < seconds < 10 else f"{seconds:.0f}s"


def rate(per_second: float | None) -> str:
    if not per_second:
        return ""
    for factor, unit in ((1, "s"), (60, "min"), (3600, "h")):
        if per_second * factor >= 1:
            return f"{per_second * factor:.{int(per_second * factor < 10)}f}/{unit}"
    return f"{per_second * 86400:.1f}/day"


def moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch))


def ranges(indexes: Sequence[int]) -> str:
    """Sorted numbers, folded: 1-3,7."""
    present = set(indexes)
    starts = [index for index in indexes if index - 1 not in present]
    ends = [index for index in indexes if index + 1 not in present]
    return ",".join(
        str(first) if first == last else f"{first}-{last}" for first, last in zip(starts, ends)
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
