"""An integer for every row, held as one row set for each bit. One step serves all rows."""

from __future__ import annotations

import sys
from itertools import zip_longest

from gridkit.broker.table.rowsets import from_digits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

BIT_DIGITS = [(b"0" * 2**bit + b"1" * 2**bit) * (128 >> bit) for bit in range(8)]
# A factor is taken this many bits at a time, and the product with each such part is kept.
_FACTOR_BITS = 6
# Each set of leaders has about 2**this times the rows of the one before.
_GROWTH = 3


class Planes:
    """A row's number is `offset`, plus 2**n for each set `bits[n]` that has the row."""

    __slots__ = ("_multiples", "_negative", "bits", "everything", "offset")

    def __init__(self, bits: list[int], offset: int, everything: int) -> None:
        self.bits = bits
        self.offset = offset
        self.everything = everything
        self._multiples = {0: [], 1: bits}
        self._negative: Planes | None = None

    @staticmethod
    def of_array(numbers: memoryview, highest: int, offset: int = 0) -> Planes:
        """From unsigned numbers, none above `highest`."""
        packed, width = numbers.tobytes(), numbers.itemsize
        places = range(width) if sys.byteorder == "little" else range(width)[::-1]
        layers = [packed[place::width] for place in places]
        bits = [
            from_digits(layers[bit // 8].translate(BIT_DIGITS[bit % 8]))
            for bit in range(highest.bit_length())
        ]
        return Planes(bits, offset, (1 << len(numbers)) - 1)

    def __add__(self, other: Planes) -> Planes:
        return Planes(_sum(self.bits, other.bits), self.offset + other.offset, self.everything)

    def __neg__(self) -> Planes:
        if self._negative is None:
            everything, offset = self.everything, 1 - self.offset - (1 << len(self.bits))
            self._negative = Planes([rows ^ everything for rows in self.bits], offset, everything)
        return self._negative

    def __sub__(self, other: Planes) -> Planes:
        return self + -other

    def times(self, factor: int) -> Planes:
        if factor < 0:
            return -self.times(-factor)
        bits: list[int] = []
        for shift in range(0, factor.bit_length(), _FACTOR_BITS):
            bits = _sum(bits, self._multiple(factor >> shift & 2**_FACTOR_BITS - 1), shift)
        return Planes(bits, self.offset * factor, self.everything)

    def _multiple(self, factor: int) -> list[int]:
        if factor not in self._multiples:
            half = [0, *self._multiple(factor >> 1)]
            self._multiples[factor] = _sum(half, self.bits) if factor & 1 else half
        return self._multiples[factor]

    def at_least(self, number: int) -> int:
        """The rows with this number or a higher one."""
        number -= self.offset
        if number <= 0 or number >> len(self.bits):
            return self.everything if number <= 0 else 0
        rows = self.everything
        for with_bit in self.bits:
            rows = rows & with_bit if number & 1 else rows | with_bit
            number >>= 1
        return rows

    def highest(self, rows: int) -> tuple[int, int]:
        """The highest number in some rows, and those of them that have it."""
        number = 0
        for with_bit in self.bits[::-1]:
            number += number
            if higher := rows & with_bit:
                rows = higher
                number += 1
        return self.offset + number, rows

    def leaders(self, rows: int) -> Iterator[int]:
        """Some rows in growing portions, each of which has only higher numbers than the next."""
        nested = [rows]
        for with_bit in self.bits[::-1]:
            higher = rows & with_bit
            if higher and higher != rows:
                nested.append(rows := higher)
        given = 0
        for rows in [*nested[-2:0:-_GROWTH], nested[0]]:
            yield rows ^ given
            given = rows


def _sum(left: list[int], right: list[int], shift: int = 0) -> list[int]:
    """`left + (right << shift)`."""
    bits = left[:shift] + [0] * (shift - len(left))
    if len(left) <= shift or not right:
        return bits + (right or left[shift:])
    carry = 0
    for first, second in zip_longest(left[shift:], right, fillvalue=0):
        if first and second:
            either = first ^ second
            bits.append(either ^ carry)
            carry = first & second | either & carry
        else:
            either = first or second
            bits.append(either ^ carry if carry else either)
            carry &= either
    return [*bits, carry] if carry else bits
