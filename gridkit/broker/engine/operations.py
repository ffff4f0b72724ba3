"""The terms that have operands: operators, functions and the three-valued logic."""

from __future__ import annotations

from itertools import compress, repeat
from operator import not_

from gridkit.broker.engine.arithmetic import find_kernel
from gridkit.broker.engine.terms import Constant, Known, Published, RowBatch, Term, as_number
from gridkit.broker.table.column import OUTCOMES
from gridkit.broker.table.rowsets import from_rows
from gridkit.classad import ERROR, UNDEFINED
from gridkit.classad.operators import BINARY, UNARY, truth
from gridkit.classad.values import refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from gridkit.broker.engine.arithmetic import Kernel
    from gridkit.broker.engine.terms import WorkLimits
    from gridkit.broker.table.column import Verdict
    from gridkit.broker.table.planes import Planes
    from gridkit.classad.functions import Function
    from gridkit.classad.values import Value

_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!=", ">=": "<=", ">": "<"}


class Application(Term):
    """A function of its operands' values."""

    def __init__(self, function: Callable[..., Value], operands: Sequence[Term]) -> None:
        super().__init__(operands)
        self._function = function

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        source = self.source
        if source is None or len(source.values) > min(2 * len(batch.rows), source.size - 1):
            return self._apply(batch)
        # One row stands for all that have the same value in the source.
        codes = batch.pick(source.codes)
        sample = dict(zip(codes, batch.rows))
        results = self._apply(RowBatch(list(sample.values()), batch.regular, batch.work))
        return list(map(dict(zip(sample, results)).__getitem__, codes))

    def _apply(self, batch: RowBatch) -> list[Value]:
        return list(map(self._function, *[operand.values(batch) for operand in self.operands]))


class Builtin(Application):
    """A call of one of the language's functions, other than a lazy one."""

    def __init__(self, function: Function, operands: Sequence[Term]) -> None:
        super().__init__(function.apply, operands)
        if not function.pure:
            self.volatile = True

    def _apply(self, batch: RowBatch) -> list[Value]:
        columns = [operand.values(batch) for operand in self.operands]
        arguments = zip(*columns) if columns else [()] * len(batch.rows)
        return batch.work.limited(self._function, arguments)


class Operation(Application):
    """An operator with one or two operands."""

    _kernel: Kernel | None = None

    def __init__(self, op: str, operands: Sequence[Term], work: WorkLimits) -> None:
        if operands[0].logical or operands[-1].logical:
            operands = [as_number(operand, work) for operand in operands]
        super().__init__((UNARY if len(operands) == 1 else BINARY)[op], operands)
        self._op = op
        if quick := find_kernel(op, operands):
            self._kernel, self.kind, self.magnitude = quick
            if op == "/" and type(operands[1]) is Published:
                # Otherwise one CE that publishes a zero would slow down the whole batch.
                self.irregular |= operands[1].verdict(work.everything, work)[1]

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        if self._kernel and batch.regular:
            return self._kernel(*[operand.values(batch) for operand in self.operands])
        return super()._compute(batch)

    def planes(self, work: WorkLimits) -> Planes | None:
        if self.kind is not int or self.column or self._op == "/":
            return super().planes(work)
        left, right = self.operands[0], self.operands[-1]
        if self._op == "*":
            left, right = (right, left) if type(left) is Constant else (left, right)
            if type(right) is not Constant:
                return super().planes(work)
            planes = left.planes(work)
            return planes and planes.times(int(right.value))
        first = left.planes(work)
        if first is None or len(self.operands) == 1:
            return first and -first
        second = right.planes(work)
        return second and (first + second if self._op == "+" else first - second)


class Comparison(Operation):
    """One of `<`, `<=`, `==`, `!=`, `>=` and `>`."""

    logical = True

    def __init__(self, op: str, operands: Sequence[Term], work: WorkLimits) -> None:
        if type(operands[0]) is Constant:
            op, operands = _MIRRORED[op], operands[::-1]
        super().__init__(op, operands, work)

    def _look_up(self, work: WorkLimits) -> Verdict | None:
        left, right = self.operands
        if type(right) is Constant and (column := left.tabulated(work)):
            return column.compare(self._op, right.value) or super()._look_up(work)
        return super()._look_up(work)

    def _decide(self, rows: int, work: WorkLimits) -> Verdict:
        left, right = self.operands
        first = left.planes_for(rows, work) if right.kind is int else None
        second = first and right.planes_for(rows, work)
        if not (first and second):
            return super()._decide(rows, work)
        difference, regular = first - second, rows & ~self.irregular
        not_below, above = difference.at_least(0), difference.at_least(1)
        sides = (~not_below, not_below ^ above, above)
        true = sum(regular & side for side, holds in zip(sides, OUTCOMES[self._op]) if holds)
        odd = super()._decide(rows ^ regular, work)
        return true | odd[0], regular ^ true | odd[1], odd[2]


class Membership(Builtin):
    """`member`, with its arguments in either order."""

    logical = True

    def _look_up(self, work: WorkLimits) -> Verdict | None:
        for constant, published in (self.operands, self.operands[::-1]):
            if type(constant) is Constant and type(published) is Published:
                if type(constant.value) is str:
                    return published.column.member(constant.value)
                if type(constant.value) is list and (
                    found := published.column.among(constant.value)
                ):
                    return found
        return super()._look_up(work)


class Extreme(Builtin):
    """`min` or `max`, whose value is one of its list's."""

    def ceiling(self, *, summed: bool = False) -> Planes | None:
        return self.operands[0].ceiling(summed=summed)


class Total(Builtin):
    """`sum` or `avg`."""

    def ceiling(self, *, summed: bool = False) -> Planes | None:
        return self.operands[0].ceiling(summed=True)


class Regexp(Builtin):
    """`regexp`, which searches many strings in one go if the pattern is the same for all."""

    logical = True

    def _apply(self, batch: RowBatch) -> list[Value]:
        from gridkit.classad.regex import compile_pattern

        pattern, subject, *options = self.operands
        texts: list[Value] = [type(each) is Constant and each.value for each in (pattern, *options)]
        budget = batch.work.budget
        is_fixed = set(map(type, texts)) == {str}
        compiled = is_fixed and compile_pattern(texts[0], "".join(texts[1:]), budget)
        if not compiled:
            return super()._apply(batch)
        subjects = subject.values(batch)
        if set(map(type, subjects)) == {str}:
            return compiled.found_in(subjects, budget)
        found = iter(compiled.found_in([each for each in subjects if type(each) is str], budget))
        return [next(found) if type(each) is str else refusal(each) for each in subjects]


class _Logic(Term):
    """A term that is worked out on row sets, from its operands' verdicts."""

    logical = True

    def _look_up(self, work: WorkLimits) -> Verdict | None:
        if all(operand.lookup(work) for operand in self.operands):
            return self._decide(work.everything, work)
        return None

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        return batch.spread(self._decide(from_rows(batch.rows, batch.work.size), batch.work))


class Negation(_Logic):
    def _decide(self, rows: int, work: WorkLimits) -> Verdict:
        true, false, undefined = self.operands[0].verdict(rows, work)
        return false, true, undefined


class Connective(_Logic):
    """A chain of `&&` or of `||`. Each operand sees only the rows that are still open."""

    def __init__(self, op: str, operands: Sequence[Term]) -> None:
        super().__init__(operands)
        self._any = op == "||"

    def _decide(self, rows: int, work: WorkLimits) -> Verdict:
        decided = undefined = 0
        for operand in self.operands:
            passive, decisive, unknown = operand.verdict(rows, work)
            if self._any:
                passive, decisive = decisive, passive
            decided |= decisive
            undefined = undefined & passive | unknown
            rows = passive | unknown
        rows ^= undefined
        return (decided, rows, undefined) if self._any else (rows, decided, undefined)


class Choice(Term):
    """`test ? then : otherwise`. Each branch sees only its own rows."""

    def __init__(self, operands: Sequence[Term], work: WorkLimits) -> None:
        test, then, otherwise = [as_number(operand, work) for operand in operands]
        super().__init__((test, then, otherwise))
        if test.kind and then.kind is otherwise.kind:
            self.kind = then.kind
            self.magnitude = max(then.magnitude, otherwise.magnitude)
        if type(test) is Known:
            true, false, _ = test.known
            self.hard = test.hard | then.hard & true | otherwise.hard & false
            self.irregular = test.irregular | then.irregular & true | otherwise.irregular & false

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        test, then, otherwise = self.operands
        tests = test.values(batch)
        if batch.regular and test.kind is bool:
            failures = list(map(not_, tests))
        else:
            tests = list(map(truth, tests))
            failures = [value is False for value in tests]
        branches = {
            True: _branch(then, batch, tests),
            False: _branch(otherwise, batch, failures),
            UNDEFINED: repeat(UNDEFINED),
            ERROR: repeat(ERROR),
        }
        return list(map(next, map(branches.__getitem__, tests)))

    def _decide(self, rows: int, work: WorkLimits) -> Verdict:
        test, then, otherwise = self.operands
        true, false, undefined = test.verdict(rows, work)
        first, second = then.verdict(true, work), otherwise.verdict(false, work)
        return first[0] | second[0], first[1] | second[1], first[2] | second[2] | undefined


def _branch(term: Term, batch: RowBatch, taken: Sequence[Value]) -> Iterator[Value]:
    rows = list(compress(batch.rows, taken))
    return iter(term.values(RowBatch(rows, batch.regular, batch.work)) if rows else ())
