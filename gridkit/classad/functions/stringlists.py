"""Functions of lists that are written as one string, with commas or spaces between items."""

from __future__ import annotations

from gridkit.classad.functions import builtin
from gridkit.classad.functions.conversion import to_real
from gridkit.classad.functions.strings import WHITESPACE, split_keeping_separators
from gridkit.classad.values import ERROR, UNDEFINED, fold_case, refusal, truncate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad.limits import Budget
    from gridkit.classad.values import Value

SEPARATORS = ", "
_WIDER_SEPARATORS = ", \t\r\n"
# HTCondor seeks the extremes from C's FLT_MAX and FLT_MIN, and the latter is just above zero.
_START_OF_MIN = 3.4028234663852886e38
_START_OF_MAX = 1.1754943508222875e-38


def items_of(budget: Budget, text: str, separators: str, trimmed: str = WHITESPACE) -> list[str]:
    pieces = split_keeping_separators(budget, text, separators)[::2]
    return [item for piece in pieces if (item := piece.strip(trimmed))]


@builtin("stringListSize", metered=True)
def size(budget: Budget, text: Value, separators: Value = SEPARATORS) -> Value:
    if type(text) is not str or type(separators) is not str:
        return ERROR
    return len(items_of(budget, text, separators))


def _sum(numbers: list[float]) -> float:
    total = 0.0
    for number in numbers:  # sum() rounds differently from Python 3.12 on
        total += number
    return total


def _add_summary(name: str, summarise: Callable[[list[float]], float], if_empty: Value) -> None:
    @builtin(name, metered=True)
    def summary(budget: Budget, text: Value, separators: Value = SEPARATORS) -> Value:
        if type(text) is not str or type(separators) is not str:
            return ERROR
        items = items_of(budget, text, separators)
        numbers = [to_real(item) for item in items]
        if not numbers or ERROR in numbers:
            return ERROR if numbers else if_empty
        result = summarise(numbers)
        return result if "".join(items).strip("+-0123456789") else truncate(result)


_add_summary("stringListSum", _sum, 0.0)
_add_summary("stringListAvg", lambda numbers: _sum(numbers) / len(numbers), 0.0)
_add_summary("stringListMin", lambda numbers: min(_START_OF_MIN, *numbers), UNDEFINED)
_add_summary("stringListMax", lambda numbers: max(_START_OF_MAX, *numbers), UNDEFINED)


def _add_containment(name: str, fold: Callable[[str], str], subset: bool) -> None:
    @builtin(name, metered=True)
    def contained(
        budget: Budget, part: Value, whole: Value, separators: Value = UNDEFINED
    ) -> Value:
        if any(
            type(value) is not str and value is not UNDEFINED for value in (part, whole, separators)
        ):
            return ERROR
        if part is UNDEFINED and whole is UNDEFINED:
            return UNDEFINED
        if separators is UNDEFINED:
            separators = _WIDER_SEPARATORS
        if subset and not part:
            return True
        wanted = items_of(budget, part, separators) if subset else [part or ""]
        present = set(map(fold, items_of(budget, whole or "", separators)))
        return bool(wanted) and present.issuperset(map(fold, wanted))


_add_containment("stringListMember", str, subset=False)
_add_containment("stringListIMember", fold_case, subset=False)
_add_containment("stringListSubsetMatch", str, subset=True)
_add_containment("stringListISubsetMatch", fold_case, subset=True)


@builtin("stringListsIntersect", metered=True)
def intersect(budget: Budget, left: Value, right: Value, separators: Value = SEPARATORS) -> Value:
    if not (type(left) is type(right) is type(separators) is str):
        return refusal(left, right, separators)
    lists = [items_of(budget, text, separators or SEPARATORS, trimmed="") for text in (left, right)]
    return not set(lists[0]).isdisjoint(lists[1])
