"""A set of rows is one integer, in which bit n stands for row n."""

from __future__ import annotations

from itertools import accumulate
from operator import itemgetter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

ONE = ord("1")
# Up to this many rows, handling them one by one beats a pass over the whole integer.
_FEW = 6


def from_digits(digits: bytes | bytearray) -> int:
    """The set for one `0` or `1` a row."""
    return int(digits[::-1] or b"0", 2)


def to_digits(rows: int, size: int) -> str:
    return bin(rows)[:1:-1].ljust(size, "0")


def from_rows(rows: Iterable[int], size: int) -> int:
    digits = bytearray(b"0" * size)
    for row in rows:
        digits[row] = ONE
    return from_digits(digits)


def to_rows(rows: int) -> list[int]:
    """The rows of a set, in rising order."""
    highest = rows.bit_length() - 1
    if rows and rows == 1 << highest:
        return [highest]
    last: list[int] = []
    while rows and len(last) < _FEW:
        row = rows.bit_length() - 1
        last.append(row)
        rows ^= 1 << row
    last.reverse()
    if not rows:
        return last
    # With each 1 made a line end, a line's length is the distance from one row to the next.
    lines = bin(rows)[:1:-1].encode().replace(b"1", b"\n").splitlines(True)
    return [*accumulate(map(len, lines), initial=-1), *last][1:]


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """The function that takes the items at these places out of a sequence."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _count(rows: int) -> int:
    return bin(rows).count("1")


count: Callable[[int], int] = getattr(int, "bit_count", _count)  # which came with Python 3.10
