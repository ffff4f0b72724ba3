"""One value for every row, with the indexes that answer a question for all rows at once.

The distinct values are kept in order: numbers, strings, lists, then the rest. A row holds a code,
its value's place in that order. A range of values is therefore a range of codes, and a few
operations on one row set for each bit of the code find its rows.
"""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import count

from gridkit.broker.table.planes import BIT_DIGITS, Planes
from gridkit.broker.table.rowsets import from_digits, from_rows, picker
from gridkit.classad.operators import BINARY, truth
from gridkit.classad.values import NUMBER_TYPES, UNDEFINED, Special, fold_case, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence
    from typing import Any

    from gridkit.classad.values import Value

    # The rows where a condition is true, false and undefined. In all others it is an error.
    Verdict = tuple[int, int, int]
    # Many rows are a row set, and a few are packed like the codes.
    Postings = dict[str, int | bytes]

# Below this size, Python's numbers and the language's 64-bit ones compare and divide alike.
EXACT = 2**52
# What each comparison says of a value that is below, equal to and above another.
OUTCOMES = {
    op: [BINARY[op](side, 0) for side in (-1, 0, 1)] for op in ("<", "<=", "==", "!=", ">=", ">")
}

_MOST_REMEMBERED_CUTS = 64
_BITS_PER_PACKED_ROW = 16
_SEARCHES_BEFORE_PLANES = 2


def is_exact_number(value: Value) -> bool:
    return type(value) in NUMBER_TYPES and bool(-EXACT < value < EXACT)


def _string_order(text: str) -> bytes:
    return to_bytes(fold_case(text))


def _format(count: int) -> Any:
    """The narrowest array type for the numbers below `count`."""
    return "B" if count <= 1 << 8 else "H" if count <= 1 << 16 else "I"


def pack(numbers: Iterable[int], count: int) -> bytes:
    """Numbers below `count`, as the bytes of an array."""
    from array import array  # a warm start builds no column

    return array(_format(count), numbers).tobytes()


def renumbered(codes: bytes, new_codes: list[int], count: int) -> bytes:
    """Packed codes with each replaced by its new one, which is below `count`."""
    if _format(count) == "B":
        return codes.translate(bytes(new_codes).ljust(256))
    if _format(count) == _format(len(new_codes)) and new_codes == list(range(len(new_codes))):
        return codes
    return pack(picker(memoryview(codes).cast(_format(len(new_codes))))(new_codes), count)


def put_in_order(values: list[Value]) -> tuple[list[int], list[int]]:
    """The places of some values in a column's order, and that column's `ends`."""
    numbers, strings, lists, rest = [], [], [], []
    for place, value in enumerate(values):
        if type(value) is str:
            strings.append(place)
        elif type(value) is list:
            lists.append(place)
        elif is_exact_number(value):
            numbers.append(place)
        else:
            rest.append(place)
    numbers.sort(key=values.__getitem__)
    strings.sort(key=lambda place: _string_order(values[place]))
    ends = [len(numbers), len(numbers) + len(strings), len(values) - len(rest)]
    return numbers + strings + lists + rest, ends


class _StringKeys:
    """A column's strings as they are ordered. A search reads only a few."""

    def __init__(self, values: list[Value]) -> None:
        self._values = values

    def __getitem__(self, code: int) -> bytes:
        return _string_order(self._values[code])


class Column:
    """The distinct values in order, and a code for each row.

    `ends` are the codes at which the numbers, the strings and the lists end.
    """

    def __init__(self, values: list[Value], codes: bytes, ends: list[int]) -> None:
        self.values = values
        self.codes = memoryview(codes).cast(_format(len(values)))
        self.ends = ends
        self.size = len(self.codes)
        self._everything = (1 << self.size) - 1
        self._cuts = {0: self._everything, len(values): 0}
        self._searches_left = _SEARCHES_BEFORE_PLANES if self.codes.itemsize > 1 else 0
        self._passing: dict[tuple[str, int, bool], int] = {}

    @staticmethod
    def of_values(values: Sequence[Value]) -> Column:
        kinds = set(map(type, values)) - {str, Special}
        # Python takes 1, 1.0 and true for one key, and 0.0 and -0.0 as well.
        keys = values if kinds <= {int} or kinds == {bool} else map(repr, values)
        first_with: dict[object, int] = {}
        first_rows = list(map(first_with.setdefault, keys, count()))
        rows = list(first_with.values())
        order, ends = put_in_order([values[row] for row in rows])
        code_of = {rows[place]: code for code, place in enumerate(order)}
        codes = pack(map(code_of.__getitem__, first_rows), len(rows))
        return Column([values[row] for row in code_of], codes, ends)

    @cached_property
    def per_row(self) -> list[Value]:
        return list(picker(self.codes)(self.values))

    def where(self, flags: Iterable[bool]) -> int:
        """The rows of the flagged values, given one flag for each distinct value."""
        digits = bytes(flags).translate(BIT_DIGITS[0])
        if b"1" not in digits:
            return 0
        if self.codes.itemsize == 1:
            return from_digits(self.codes.tobytes().translate(digits.ljust(256)))
        return from_digits(bytes([digits[code] for code in self.codes]))

    def from_code(self, code: int) -> int:
        """The rows whose code is this one or higher."""
        rows = self._cuts.get(code)
        if rows is None:
            rows = self._code_planes.at_least(code)
            if len(self._cuts) < _MOST_REMEMBERED_CUTS:
                self._cuts[code] = rows
        return rows

    def between(self, start: int, end: int) -> int:
        if self._searches_left and end == start + 1:
            self._searches_left -= 1
            return self._search(start)
        return self.from_code(start) ^ self.from_code(end) if start < end else 0

    def _search(self, code: int) -> int:
        """The rows of one code, in a pass for each of its bytes. The planes take one a bit."""
        packed, width, rows = self.codes.tobytes(), self.codes.itemsize, self._everything
        for place, byte in enumerate(code.to_bytes(width, sys.byteorder)):
            rows &= from_digits(
                packed[place::width].translate((b"0" * byte + b"1").ljust(256, b"0"))
            )
        return rows

    @cached_property
    def _code_planes(self) -> Planes:
        return Planes.of_array(self.codes, max(0, len(self.values) - 1))

    @cached_property
    def order(self) -> Planes | None:
        """Integers that compare as the numbers here do, if the codes are such."""
        numbers = self.values[: self.ends[0]]
        is_strict = self.all_numbers_in_order and len(set(numbers)) == len(numbers)  # not 1 and 1.0
        return self._code_planes if is_strict else None

    @cached_property
    def integers(self) -> Planes:
        """The exact integers. The rows of other values have some number that means nothing."""
        from array import array

        whole = [value for value in self.values[: self.ends[0]] if type(value) is int] or [0]
        low, high = whole[0], whole[-1]
        above = [
            value - low if type(value) is int and low <= value <= high else 0
            for value in self.values
        ]
        numbers = array("Q", map(above.__getitem__, self.codes))
        return Planes.of_array(memoryview(numbers), high - low, low)

    @cached_property
    def number_rows(self) -> int:
        return self.between(0, self.ends[0])

    @cached_property
    def undefined_rows(self) -> int:
        rest = enumerate(self.values[self.ends[2] :], self.ends[2])
        return sum(self.between(code, code + 1) for code, value in rest if value is UNDEFINED)

    @cached_property
    def all_numbers_in_order(self) -> bool:
        """Whether every number has a place in the order: none is NaN or too large."""
        return NUMBER_TYPES.isdisjoint(map(type, self.values[self.ends[2] :]))

    def verdict(self) -> Verdict:
        """The values, taken as conditions."""
        truths = list(map(truth, self.values))
        true, false = (self.where([each is wanted for each in truths]) for wanted in (True, False))
        return true, false, self.undefined_rows

    def compare(self, op: str, bound: Value) -> Verdict | None:
        """`value op bound`, if the order of the values can tell."""
        if type(bound) is str:
            start, end = self.ends[:2]
        elif is_exact_number(bound) and self.all_numbers_in_order:
            start, end = 0, self.ends[0]
        else:
            return None
        first, after = self.codes_equal_to(bound)
        below, equal, above = OUTCOMES[op]
        comparable = self.between(start, end)
        # Go up through the values, and flip the rows from each place where the answer changes.
        true = comparable if below else 0
        if below != equal:
            true ^= self.between(first, end)
        if equal != above:
            true ^= self.between(after, end)
        return true, comparable ^ true, self.undefined_rows

    def passing(self, op: str, bound: Value) -> int | None:
        """Just the true rows of `compare`. All bounds between the same two numbers share them."""
        if type(bound) is not int or not -EXACT < bound < EXACT:
            verdict = self.compare(op, bound)
            return verdict and verdict[0]
        values, end = self.values, self.ends[0]
        place = bisect_left(values, bound, 0, end)
        key = op, place, place < end and values[place] == bound
        rows = self._passing.get(key)
        if rows is None and (verdict := self.compare(op, bound)):
            rows = verdict[0]
            if len(self._passing) < _MOST_REMEMBERED_CUTS:
                self._passing[key] = rows
        return rows

    def codes_equal_to(self, value: Value) -> tuple[int, int]:
        """Where the codes of what `==` a string or an exact number start and end, or would."""
        keys: Any = self.values
        start, end = 0, self.ends[0]
        if type(value) is str:
            keys, value, start, end = _StringKeys(keys), _string_order(value), end, self.ends[1]
        return bisect_left(keys, value, start, end), bisect_right(keys, value, start, end)

    def equal_to(self, value: Value) -> int:
        return self.between(*self.codes_equal_to(value))

    def highest(self, rows: int) -> tuple[Value, int]:
        """The highest value in some rows that all hold numbers, and those of them that have it."""
        code, top = self._code_planes.highest(rows)
        value = self.values[code]
        if code and self.values[code - 1] == value:  # such as 1 and 1.0
            top = rows & self.from_code(bisect_left(self.values, value, 0, code))
        return value, top

    @cached_property
    def postings(self) -> Postings:
        """For each string in any list, the rows whose list has it, in the smaller form."""
        rows_of: dict[str, list[int]] = {}
        if self.ends[1] < self.ends[2]:
            for row, items in enumerate(self.per_row):
                if type(items) is list:
                    for item in items:
                        if type(item) is str:
                            rows_of.setdefault(item, []).append(row)
        size, few = self.size, self.size // _BITS_PER_PACKED_ROW
        return {
            item: from_rows(rows, size) if len(rows) > few else pack(rows, size)
            for item, rows in rows_of.items()
        }

    @property
    def words(self) -> Iterable[str]:
        """The strings that are in any list."""
        return self.postings

    def listing(self, items: Collection[str]) -> int:
        """The rows whose list has one of these strings, exactly as spelt."""
        rows, packed = 0, bytearray()
        for item in items:
            posting = self.postings.get(item, 0)
            if isinstance(posting, int):
                rows |= posting
            else:
                packed += posting
        if packed:
            rows |= from_rows(memoryview(packed).cast(_format(self.size)), self.size)
        return rows

    def member(self, item: str) -> Verdict:
        """`member(item, value)`."""
        true = self.listing(self._spellings.get(fold_case(item), ()))
        return true, self.between(*self.ends[1:]) ^ true, self.undefined_rows

    def among(self, items: list[Value]) -> Verdict | None:
        """`member(value, items)`, if every defined value is a string."""
        start, end = self.ends[:2]
        strings = self.between(start, end)
        if strings | self.undefined_rows != self._everything:
            return None
        true = 0
        for item in {item for item in items if type(item) is str}:
            true |= self.equal_to(item)
        return true, strings ^ true, self.undefined_rows

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for item in self.words:
            spellings.setdefault(fold_case(item), []).append(item)
        return spellings
