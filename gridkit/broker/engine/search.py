"""Conditions and Ranks over sets of rows, with the plain evaluator for what terms cannot answer."""

from __future__ import annotations

from itertools import compress
from math import ceil, isfinite

from gridkit.broker.engine.planner import Planner
from gridkit.broker.engine.terms import Constant, Published
from gridkit.broker.table.column import OUTCOMES
from gridkit.broker.table.rowsets import from_rows, to_rows
from gridkit.classad import ClassAd, evaluate
from gridkit.classad.operators import truth
from gridkit.classad.tree import Binary, Literal, Reference, Select
from gridkit.classad.values import NUMBER_TYPES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from gridkit.broker.engine.terms import Term
    from gridkit.broker.table.planes import Planes
    from gridkit.broker.table.resources import Resources
    from gridkit.classad import Expr
    from gridkit.classad.values import Value

    Pending = list[tuple[Expr, Term]]


class Search:
    """Evaluates one job at a time against the table, and caches what later jobs can use."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._planner = Planner(resources)
        self._work = self._planner.work
        self._job = ClassAd()
        self.plan = self._planner.plan

    def start_job(self, job: ClassAd) -> None:
        self._job = job
        self._planner.start_job(job)

    def passing(self, clauses: Iterable[Expr], rows: int) -> int:
        """Those of `rows` in which every clause is true."""
        return self.visit(*self.narrow(clauses, rows))

    def narrow(self, clauses: Iterable[Expr], rows: int) -> tuple[Pending, int]:
        """Apply the clauses that an index answers. Returns the others, and the rows left."""
        work, plan, ready = self._work, self.plan, self._planner.ready.get
        pending = []
        for clause in clauses:
            # The commonest clause needs no term of its own, which takes longer than its answer.
            if type(clause) is Binary and type(clause[3]) is Literal and type(clause[2]) is Select:
                _, op, left, right = clause
                term = ready(left) or plan(left)
                if type(term) is Published and op in OUTCOMES and not term.hard:
                    true = term.column.passing(op, right[1])
                    if true is not None:
                        rows &= true
                        continue
            term = ready(clause) or plan(clause)
            known = None if term.hard else term.known or term.lookup(work)
            if known:
                rows &= known[0]
            else:
                pending.append((clause, term))
        return pending, rows

    def visit(self, pending: Pending, rows: int) -> int:
        """Those of `rows` in which the clauses that `narrow` left are true."""
        work = self._work
        for clause, term in pending:
            hard = rows & term.hard
            rows = term.verdict(rows ^ hard, work)[0]
            if hard:
                hard_rows, values = self._evaluate_plainly("Requirements", clause, hard)
                rows |= from_rows(compress(hard_rows, map(truth, values)), work.size)
        return rows

    def rankable(self, rank: Expr, rows: int) -> int:
        """Those of `rows` for which the Rank is a number."""
        ranks = self.ranks(rank, self.plan(rank), rows)
        return from_rows([row for row, _ in ranks], self._work.size)

    def ranks(self, rank: Expr, term: Term, rows: int) -> list[tuple[int, float]]:
        """Each row that has a rank, with that rank, in the order of the rows."""
        found: list[tuple[int, float]] = []
        for part, numbers in self._numbers(rank, term, rows):
            found += zip(part, map(float, numbers))
        return sorted(found)

    def values(self, expr: Expr, rows: int) -> list[Value]:
        """The value in each of `rows`, in no particular order."""
        term = self.plan(expr)
        hard = rows & term.hard
        found = self._evaluate_plainly("Requirements", expr, hard)[1] if hard else []
        return found + [each for _, some in term.scan(rows ^ hard, self._work) for each in some]

    def best(
        self, rank: Expr, term: Term, rows: int, pending: Pending
    ) -> tuple[float, list[int]] | None:
        """The highest rank in those of `rows` that pass `pending`, and its rows, in order.

        Where the ranks' order is at hand, the rows are tried from the top until some pass.
        """
        work = self._work
        if rows & term.hard:
            return self._best_by_visit(rank, term, self.visit(pending, rows))
        column = term.column or term.tabulated(work)
        if column and column.all_numbers_in_order:
            rows &= column.number_rows
            if pending:
                rows = self._first_passing(column.order, pending, rows)
            if not rows:
                return None
            value, rows = column.highest(rows)
            return float(value), to_rows(rows)
        if type(term) is Constant and term.kind:
            rows = self.visit(pending, rows)
            return (float(term.value), to_rows(rows)) if rows else None
        if not term.volatile and (ceiling := term.ceiling()):
            return self._best_below(ceiling, rank, term, rows, pending)
        planes = term.planes_for(rows, work)
        if not planes:
            return self._best_by_visit(rank, term, self.visit(pending, rows))
        odd = rows & term.irregular
        rows = self._first_passing(planes, pending, rows ^ odd)
        odd = self.visit(pending, odd)
        value, rows = planes.highest(rows)
        if odd or not rows:
            return self._best_by_visit(rank, term, rows | odd)
        return float(value), to_rows(rows)

    def _best_below(
        self, ceiling: Planes, rank: Expr, term: Term, rows: int, pending: Pending
    ) -> tuple[float, list[int]] | None:
        """Find a rank among the highest ceilings, then visit only the rows that could reach it."""
        for leaders in ceiling.leaders(rows):
            rows ^= leaders
            if found := self._best_by_visit(rank, term, self.visit(pending, leaders)):
                rivals = self.visit(pending, rows & ceiling.at_least(ceil(found[0])))
                if not rivals:
                    return found
                tied = from_rows(found[1], self._work.size)
                return self._best_by_visit(rank, term, tied | rivals)
        return None

    def _first_passing(self, order: Planes | None, pending: Pending, rows: int) -> int:
        """Some of the rows that pass, among them all those that are highest in an order."""
        for leaders in order.leaders(rows) if order and pending else [rows]:
            if passing := self.visit(pending, leaders):
                return passing
        return 0

    def _best_by_visit(self, rank: Expr, term: Term, rows: int) -> tuple[float, list[int]] | None:
        top = None
        tied: list[int] = []
        for part, numbers in self._numbers(rank, term, rows):
            highest = max(numbers, default=None)
            if highest is not None and (top is None or highest >= top):
                if highest != top:
                    top, tied = highest, []
                if numbers.count(top) == 1:
                    tied.append(part[numbers.index(top)])
                else:
                    tied += [row for row, number in zip(part, numbers) if number == top]
        return None if top is None else (float(top), sorted(tied))

    def _numbers(
        self, rank: Expr, term: Term, rows: int
    ) -> Iterator[tuple[list[int], Sequence[float]]]:
        hard = rows & term.hard
        for batch, values in term.scan(rows ^ hard, self._work):
            quick = batch.regular and term.kind
            yield (batch.rows, values) if quick else _finite_numbers(batch.rows, values)
        if hard:
            yield _finite_numbers(*self._evaluate_plainly("Rank", rank, hard))

    def _evaluate_plainly(self, name: str, expr: Expr, rows: int) -> tuple[list[int], list[Value]]:
        from gridkit.broker.table.rowview import RowView

        # Reached through its attribute, the expression meets any cycle just where it would have.
        job = self._job.copy()
        job[name] = expr
        start, listed = Reference(name), to_rows(rows)
        ces = (RowView(self._resources, row).ad() for row in listed)
        return listed, self._work.limited(lambda ce, budget: evaluate(start, job, ce, budget), ces)


def _finite_numbers(rows: list[int], values: Sequence[Value]) -> tuple[list[int], list[float]]:
    usable = [type(value) in NUMBER_TYPES and isfinite(value) for value in values]
    return list(compress(rows, usable)), list(map(float, compress(values, usable)))
