"""A term is an expression with the job's attributes put in, evaluated over many rows at once.

Equal terms are one object (planner.py), so what a term has worked out serves every later job.
A term that is visited often enough is tabulated: it is evaluated for all rows, as a column.
"""

from __future__ import annotations

from functools import cached_property
from itertools import compress

from gridkit.broker.placeholders import placeholder_rows
from gridkit.broker.table.column import Column, is_exact_number
from gridkit.broker.table.planes import Planes
from gridkit.broker.table.rowsets import count, from_rows, picker, to_digits, to_rows
from gridkit.classad import ERROR, UNDEFINED, Budget, LimitExceeded
from gridkit.classad.limits import CHARACTERS_PER_STEP, MAX_STEPS
from gridkit.classad.operators import truth

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from gridkit.broker.table.attribute import Attribute
    from gridkit.broker.table.column import Verdict
    from gridkit.classad.values import Value

ALL_ROWS = -1
# Matching one job may take MAX_STEPS, and this many more for each row.
STEPS_PER_ROW = 2000
CACHE_BYTES = 96 << 20

# Setting up a batch takes about as long as visiting this many rows.
_BATCH_OVERHEAD = 150
_ROWS_PER_STEP = 4
# A batch holds all its results at once, so a long string costs more than its making.
_KEPT_CHARACTERS_PER_STEP = 2
# Arithmetic on the planes of a table takes as long as visiting one in this many of its rows.
_ROWS_PER_PLANE_VISIT = 100
_BYTES_PER_COLUMN_ROW = 24
_BYTES_PER_COLUMN_VALUE = 80
_BYTES_PER_PLANES_ROW = 120  # with the multiples that they keep


class WorkLimits:
    """The evaluation steps left to the current job, and the bytes left for caches."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.everything = (1 << size) - 1
        self.room = CACHE_BYTES
        self.budget = Budget(MAX_STEPS + STEPS_PER_ROW * size)
        # Tabulating visits rows that the job never asked about, so it has a budget of its own.
        self.spare = Budget(self.budget.allowed)

    def start_job(self) -> None:
        self.budget.left = self.spare.left = self.budget.allowed

    def take_room(self, size: int) -> None:
        """Count some bytes as kept. The planner empties full caches, but only between jobs."""
        self.room -= size
        if self.room < -CACHE_BYTES:
            raise LimitExceeded(f"matching takes more than the limit of {CACHE_BYTES >> 20} MiB")

    def limited(
        self, evaluation: Callable[[Value, Budget], Value], inputs: Iterable[Value]
    ) -> list[Value]:
        """Evaluate each input under the language's own limit, and charge the job for all."""
        own, spend = Budget(), self.budget.spend
        values = []
        for each in inputs:
            own.left = MAX_STEPS
            try:
                value = evaluation(each, own)
            finally:
                spend(MAX_STEPS - own.left)
            if type(value) is str:
                spend(len(value) // _KEPT_CHARACTERS_PER_STEP)
            values.append(value)
        return values


class RowBatch:
    """Rows that are evaluated together. If they are `regular`, each term's `kind` holds."""

    def __init__(self, rows: list[int], regular: bool, work: WorkLimits) -> None:
        self.rows = rows
        self.regular = regular
        self.work = work
        self.pick = picker(rows)

    def spread(self, verdict: Verdict) -> list[Value]:
        """A verdict's value in each of these rows."""
        true = to_digits(verdict[0], self.work.size)
        if self.work.everything == verdict[0] | verdict[1]:
            return [true[row] == "1" for row in self.rows]
        false, undefined = (to_digits(rows, self.work.size) for rows in verdict[1:])
        return [
            true[row] == "1"
            or (False if false[row] == "1" else UNDEFINED if undefined[row] == "1" else ERROR)
            for row in self.rows
        ]


class Term:
    """The base of all terms. The defaults are class attributes, so a new term is cheap."""

    # Rows that only the plain evaluator can answer for. A term is never asked about them.
    hard = 0
    # Outside the irregular rows each value has the type `kind`, and an integer is within
    # `magnitude`. That lets Python's own operators do the work (arithmetic.py).
    kind: type | None = None
    magnitude = 1
    irregular = 0
    # Rows in which the term reads a placeholder.
    placeholders = 0
    # Whether the value may differ from one evaluation to the next.
    volatile = False
    # Whether each value is true, false, undefined or error.
    logical = False
    # The size of the expression, as the plain evaluator would count it.
    depth = 1
    steps = 1

    operands: Sequence[Term] = ()
    column: Column | None = None
    column_bytes = 0
    known: Verdict | None = None
    visits = 0
    _planes: Planes | None = None

    def __init__(self, operands: Sequence[Term]) -> None:
        self.operands = operands
        depth, steps = 0, 1
        for operand in operands:
            steps += operand.steps
            if operand.depth > depth:
                depth = operand.depth
            if operand.hard:
                self.hard |= operand.hard
            if operand.irregular:
                self.irregular |= operand.irregular
            if operand.placeholders:
                self.placeholders |= operand.placeholders
            if operand.volatile:
                self.volatile = True
        self.depth = depth + 1
        self.steps = steps

    @cached_property
    def source(self) -> Column | None:
        """The one column that the value depends on, if there is just one."""
        sources = {operand.source for operand in self.operands if type(operand) is not Constant}
        return sources.pop() if len(sources) == 1 and not self.volatile else None

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        raise NotImplementedError

    def values(self, batch: RowBatch) -> Sequence[Value]:
        work = batch.work
        work.budget.spend(2 + len(batch.rows) // _ROWS_PER_STEP)
        if self.kind is None:
            if self.logical and (known := self.lookup(work)):
                return batch.spread(known)
            if column := self.tabulated(work):
                return batch.pick(column.per_row)
        self.visits += _BATCH_OVERHEAD + len(batch.rows)
        return self._compute(batch)

    def scan(self, rows: int, work: WorkLimits) -> Iterable[tuple[RowBatch, Sequence[Value]]]:
        """The values in a set of rows, in one or two batches."""
        irregular = rows & self.irregular
        for part, regular in ((rows ^ irregular, True), (irregular, False)):
            if part:
                batch = RowBatch(to_rows(part), regular, work)
                try:
                    values = self.values(batch)
                except ArithmeticError:
                    batch.regular = False
                    values = self.values(batch)
                yield batch, values

    def planes(self, work: WorkLimits) -> Planes | None:
        """The values in all regular rows, if they are integers that can be had in that form."""
        column = self._planes is None and self.kind is int and self.tabulated(work)
        # A division by zero leaves an error in a regular row.
        if column and not work.everything & ~(column.number_rows | self.irregular | self.hard):
            self._planes = column.integers
            self.column_bytes += _BYTES_PER_PLANES_ROW * work.size
            work.room -= _BYTES_PER_PLANES_ROW * work.size
        return self._planes

    def planes_for(self, rows: int, work: WorkLimits) -> Planes | None:
        """The planes, unless it is quicker to visit these rows."""
        cost = work.size // _ROWS_PER_PLANE_VISIT
        planes = self.planes(work) if self.kind is int and count(rows) > cost else None
        if planes:
            work.budget.spend(self.steps + self.steps * cost // _ROWS_PER_STEP)
            self.visits += _BATCH_OVERHEAD + cost
        return planes

    def ceiling(self, *, summed: bool = False) -> Planes | None:
        """An integer for each row that neither the value nor an item of it exceeds, if known.

        With `summed`, it is not below zero, nor below a sum of such items.
        """
        return None

    def tabulated(self, work: WorkLimits) -> Column | None:
        """This term's column, which is made once row-by-row visits have cost as much."""
        if self.column is None and self.visits:
            passes = 6 if self.kind else 1
            if self.visits > passes * (work.size + 2 * _BATCH_OVERHEAD) and not self.volatile:
                self._tabulate(work)
        return self.column

    def _tabulate(self, work: WorkLimits) -> None:
        self.visits = -(2**62)  # one try is enough
        values = [UNDEFINED] * work.size
        budget, work.budget = work.budget, work.spare
        try:
            for batch, found in self.scan(work.everything & ~self.hard, work):
                for row, value in zip(batch.rows, found):
                    values[row] = value
        except LimitExceeded:
            return
        finally:
            work.budget = budget
        if list not in map(type, values) and work.room > 0:
            self.hold(Column.of_values(values), work)

    def hold(self, column: Column, work: WorkLimits) -> None:
        """Keep a column that was made for this term alone."""
        self.column = column
        self.column_bytes = (
            _BYTES_PER_COLUMN_ROW * work.size
            + _BYTES_PER_COLUMN_VALUE * len(column.values)
            + 2 * sum(map(len, column.values[column.ends[0] : column.ends[1]]))
        )
        work.room -= self.column_bytes

    def lookup(self, work: WorkLimits) -> Verdict | None:
        """The verdict for all rows, if it can be had without visiting them."""
        known = self.known
        if known is None:
            known = self._look_up(work)
            if known:
                work.take_room(work.size // 2)
                self.known = known
        return known

    def _look_up(self, work: WorkLimits) -> Verdict | None:
        column = self.tabulated(work)
        return column.verdict() if column else None

    def verdict(self, rows: int, work: WorkLimits) -> Verdict:
        """How this term comes out as a condition in a set of rows."""
        if not rows:
            return 0, 0, 0
        known = self.lookup(work)
        if known is None:
            return self._decide(rows, work)
        return known[0] & rows, known[1] & rows, known[2] & rows

    def _decide(self, rows: int, work: WorkLimits) -> Verdict:
        true: list[int] = []
        undefined: list[int] = []
        errors: list[int] = []
        for batch, values in self.scan(rows, work):
            if not (batch.regular and self.kind):
                values = list(map(truth, values))
                undefined += compress(batch.rows, [value is UNDEFINED for value in values])
                errors += compress(batch.rows, [value is ERROR for value in values])
            true += compress(batch.rows, values)
        passed, unknown, failed = (
            from_rows(found, work.size) if found else 0 for found in (true, undefined, errors)
        )
        return passed, rows ^ passed ^ unknown ^ failed, unknown


class Opaque(Term):
    """Something that is left to the plain evaluator in all rows."""

    def __init__(self, operands: Sequence[Term] = ()) -> None:
        super().__init__(operands)
        self.hard = ALL_ROWS
        self.depth = self.steps = 1


class Members(Opaque):
    """Ads that the CEs list. Out of their place, only some things can be asked of them.

    `ads` is the term for those. `field` gives the term for one of their names, if there is one.
    """

    def __init__(self, ads: Term, field: Callable[[Term, str], Term | None]) -> None:
        super().__init__()
        self.ads = ads
        self.field = field


class Constant(Term):
    def __init__(self, value: Value, steps: int = 1) -> None:
        self.value = value
        self.steps = steps
        if is_exact_number(value):
            self.kind = type(value)
            self.magnitude = abs(value)
        elif type(value) is str:
            self.steps += len(value) // CHARACTERS_PER_STEP

    def values(self, batch: RowBatch) -> Sequence[Value]:
        return [self.value] * len(batch.rows)

    def planes(self, work: WorkLimits) -> Planes | None:
        return Planes([], self.value, work.everything) if self.kind is int else None

    def _look_up(self, work: WorkLimits) -> Verdict:
        value, rows = truth(self.value), work.everything
        return rows * (value is True), rows * (value is False), rows * (value is UNDEFINED)


class Published(Term):
    """The values that the CEs give one attribute."""

    column: Attribute

    def __init__(self, column: Attribute, work: WorkLimits) -> None:
        self.column = self.source = column
        self.hard = column.formula_rows
        self.placeholders = placeholder_rows(column)
        numbers = column.values[: column.ends[0]]
        if numbers:
            kinds = list(map(type, numbers))
            self.kind = kind = max((int, float, bool), key=kinds.count)
            self.magnitude = max(-numbers[0], numbers[-1])
            regular = column.number_rows
            if kinds.count(kind) < len(kinds):
                regular &= column.where([type(value) is kind for value in column.values])
            self.irregular = work.everything ^ regular

    def values(self, batch: RowBatch) -> Sequence[Value]:
        self.visits += _BATCH_OVERHEAD + len(batch.rows)
        column = self.column
        if self.visits > column.size:  # by now a pass over all the rows repays itself
            return batch.pick(column.per_row)
        return picker(batch.pick(column.codes))(column.values)

    def planes(self, work: WorkLimits) -> Planes | None:
        # Making them takes a few passes over the rows, which one job would not repay.
        return self.column.integers if self.kind is int and self.visits > work.size else None


class Known(Term):
    """A condition whose verdict is known for all rows, so that it can count as 0 or 1."""

    kind = bool
    logical = True
    known: Verdict

    def __init__(self, verdict: Verdict, work: WorkLimits, origin: Sequence[Term] = ()) -> None:
        super().__init__(origin)
        self.known = verdict
        self.irregular = work.everything ^ verdict[0] ^ verdict[1]

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        return batch.spread(self.known)


def as_number(term: Term, work: WorkLimits) -> Term:
    """The same term, in a form that has a `kind` if an index can give it one."""
    if term.logical and not term.kind and (known := term.lookup(work)):
        return Known(known, work, [term])
    return term
