"""One attribute of all the CEs: a column that also knows what each CE wrote."""

from __future__ import annotations

from functools import cached_property
from itertools import count

from gridkit.broker.table.column import Column, pack, put_in_order
from gridkit.broker.table.nested import NestedCells, is_nested
from gridkit.classad import Budget, LimitExceeded, evaluate, parse_expression, to_expression, walk
from gridkit.classad.functions import find_function
from gridkit.classad.printer import unparse
from gridkit.classad.tree import Call, List, Literal, NestedAd, Reference
from gridkit.classad.values import UNDEFINED, Special, fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from gridkit.broker.table.column import Postings
    from gridkit.classad import Expr
    from gridkit.classad.values import Value

    Stored = tuple[Any, ...]

# A costlier cell stays a formula, and is evaluated under the limits of each job.
_STEPS_TO_PRECOMPUTE = 1000
_UNKNOWN = NestedAd(())


def is_self_contained(expr: Expr) -> bool:
    """Whether the value is the same in every ad and at all times."""
    for node in walk(expr):
        if type(node) is Reference or type(node) is NestedAd:
            return False
        if type(node) is Call and (function := find_function(node.key)) and not function.pure:
            return False
    return True


def field(record: NestedAd, key: str) -> Expr | None:
    """A nested ad's value for a name, unless that depends on the ads around it."""
    for name, expr in reversed(record.pairs):
        if fold_case(name) == key:
            return expr if type(expr) is NestedAd or is_self_contained(expr) else None
    return None


def _is_plain(cell: Expr | None) -> bool:
    if type(cell) is Literal:
        return type(cell.value) is not Special
    return type(cell) is List and cell.strings is not None


def _value_of(cell: Expr | None) -> Value:
    """A cell's value, or None if it has none by itself."""
    if cell is None:
        return UNDEFINED
    if type(cell) is Literal:
        return cell.value
    if type(cell) is List and cell.strings is not None:
        return list(cell.strings)
    try:
        return (
            evaluate(cell, budget=Budget(_STEPS_TO_PRECOMPUTE)) if is_self_contained(cell) else None
        )
    except LimitExceeded:
        return None


class Attribute(Column):
    """One attribute's column.

    `written` has the cell behind each code that is no plain number, string or list of strings.

    That cell is None where a CE lacks the attribute. A cell that depends on other attributes, or
    that holds a nested ad, is a formula, and its value here is None. The last codes are those of
    the `nested` cells, which are not in `written`.
    """

    def __init__(
        self,
        name: str,
        values: list[Value],
        codes: bytes,
        ends: list[int],
        written: dict[int, Expr | None],
        nested: NestedCells,
    ) -> None:
        super().__init__(values, codes, ends)
        self.name = name
        self.written = written
        self.nested = nested
        self.first_nested = len(values) - nested.count

    @staticmethod
    def of_cells(name: str, cells: Iterable[Expr | None]) -> Attribute:
        builder = AttributeBuilder()
        builder.add(cells)
        return builder.finish(name)

    def store(self) -> Stored:
        """This attribute in the types that marshal knows, without its postings and nested cells."""
        # With one object for each word, marshal writes and reads the word once.
        word = {item: item for item in self.words}.__getitem__
        values = [
            None if code in self.written else list(map(word, each)) if type(each) is list else each
            for code, each in enumerate(self.values[: self.first_nested])
        ]
        texts = {code: cell and unparse(cell) for code, cell in self.written.items()}
        return self.name, values, self.codes.tobytes(), self.ends, texts, self.nested.count

    @cached_property
    def missing_rows(self) -> int:
        return sum(self.between(code, code + 1) for code, cell in self.written.items() if not cell)

    @cached_property
    def formulas(self) -> dict[int, Expr]:
        cells = self.written.items()
        return {code: cell for code, cell in cells if cell and self.values[code] is None}

    @cached_property
    def formula_rows(self) -> int:
        if self.formulas:
            return self.where([value is None for value in self.values])
        return self.between(self.first_nested, len(self.values))

    def cell(self, code: int) -> Expr | None:
        if code >= self.first_nested:
            return self.nested[code - self.first_nested]
        return self.written[code] if code in self.written else to_expression(self.values[code])

    @cached_property
    def cells(self) -> list[Expr | None]:
        """The cell behind every code."""
        return list(map(self.cell, range(len(self.values))))

    def select(self, key: str) -> Attribute:
        """The attribute `key` of the ads nested here. Where that is not simple, it is a formula."""
        inner = [
            cell and ((type(cell) is NestedAd and field(cell, key)) or _UNKNOWN)
            for cell in self.cells
        ]
        return self.of_cells(key, [inner[code] for code in self.codes])


class StoredAttribute(Attribute):
    """An attribute made from what `store` gave. Its other parts are loaded when they are needed."""

    def __init__(
        self,
        stored: Stored,
        load_postings: Callable[[], Postings],
        load_block: Callable[[int], bytes],
    ) -> None:
        name, values, codes, ends, texts, nested = stored
        written = {code: text and parse_expression(text) for code, text in texts.items()}
        for code, cell in written.items():
            values[code] = _value_of(cell)
        values += [None] * nested
        super().__init__(name, values, codes, ends, written, NestedCells(nested, load_block))
        self._load_postings = load_postings

    @cached_property
    def postings(self) -> Postings:
        return self._load_postings()


class AttributeBuilder:
    """Gathers an attribute's cells, some rows at a time, and keeps each distinct one once."""

    def __init__(self) -> None:
        from array import array

        self.nested = NestedCells()
        self._place_of: dict[Expr | None, int] = {}
        self.places = array("i")  # for each row; from -1 down for the nested cells

    def add(self, cells: Iterable[Expr | None]) -> None:
        first_with: dict[Expr | None, int] = {}
        first_rows = list(map(first_with.setdefault, cells, count()))
        place_of, places = self._place_of, {}
        for cell, row in first_with.items():
            if cell and is_nested(cell):
                self.nested.append(cell)
                places[row] = -self.nested.count
            else:
                places[row] = place_of.setdefault(cell, len(place_of))
        self.places.extend(map(places.__getitem__, first_rows))

    def finish(self, name: str) -> Attribute:
        cells = list(self._place_of)
        values = list(map(_value_of, cells))
        order, ends = put_in_order(values)
        total = len(cells) + self.nested.count
        code_of = sorted(range(len(order)), key=order.__getitem__)
        code_of += reversed(range(len(cells), total))
        return Attribute(
            name,
            [values[place] for place in order] + [None] * self.nested.count,
            pack(map(code_of.__getitem__, self.places), total),
            ends,
            {code: cells[place] for code, place in enumerate(order) if not _is_plain(cells[place])},
            self.nested,
        )
