"""Fast arithmetic: Python's own operators, where they give the same results as the language's.

That holds for integers that stay small, and for finite reals. A result's type and size follow from
the operands', once for all rows. What cannot be foreseen raises ArithmeticError, and the rows are
then done again by gridkit.classad.operators, which alone says what an operator means.
"""

from __future__ import annotations

import operator
from math import isfinite

from gridkit.broker.table.column import EXACT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gridkit.broker.engine.terms import Term
    from gridkit.classad.values import Value

    Kernel = Callable[..., list[Value]]


def _on_each(function: Callable[..., Value]) -> Kernel:
    return lambda *operands: list(map(function, *operands))


def _on_reals(function: Callable[[float, float], float]) -> Kernel:
    def kernel(left: Sequence[float], right: Sequence[float]) -> list[float]:
        results = list(map(function, left, right))
        if not isfinite(sum(results)):
            raise OverflowError
        return results

    return kernel


def _divide_integers(left: Sequence[int], right: Sequence[int]) -> list[int]:
    return list(map(float.__trunc__, map(operator.truediv, left, right)))


_COMPARISONS = {
    "<": _on_each(operator.lt),
    "<=": _on_each(operator.le),
    "==": _on_each(operator.eq),
    "!=": _on_each(operator.ne),
    ">=": _on_each(operator.ge),
    ">": _on_each(operator.gt),
}
# The kernel for reals, the kernel for integers, and how large the latter's results can be.
_ARITHMETIC: dict[str, tuple[Kernel, Kernel, Callable[[int, int], int]]] = {
    "+": (_on_reals(operator.add), _on_each(operator.add), operator.add),
    "-": (_on_reals(operator.sub), _on_each(operator.sub), operator.add),
    "*": (_on_reals(operator.mul), _on_each(operator.mul), operator.mul),
    "/": (_on_reals(operator.truediv), _divide_integers, lambda left, _: left),
}
_NEGATE = _on_each(operator.neg)


def find_kernel(op: str, operands: Sequence[Term]) -> tuple[Kernel, type, int] | None:
    """A quick form of the operator for these operands, with its results' kind and magnitude."""
    left, right = operands[0], operands[-1]
    if not (left.kind and right.kind):
        return None
    if len(operands) == 1:
        return (_NEGATE, left.kind, left.magnitude) if op == "-" and left.kind is not bool else None
    if op in _COMPARISONS:
        return _COMPARISONS[op], bool, 1
    if op not in _ARITHMETIC:
        return None
    on_reals, on_integers, bound = _ARITHMETIC[op]
    if left.kind is float or right.kind is float:
        return on_reals, float, 0
    magnitude = bound(left.magnitude, right.magnitude)
    return (on_integers, int, magnitude) if magnitude < EXACT else None
