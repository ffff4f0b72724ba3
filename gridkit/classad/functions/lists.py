"""Functions of lists."""

from __future__ import annotations

from gridkit.classad.ad import ClassAd
from gridkit.classad.functions import builtin
from gridkit.classad.limits import CHARACTERS_PER_STEP, Budget
from gridkit.classad.operators import BINARY, identical
from gridkit.classad.values import ERROR, NUMBER_TYPES, UNDEFINED, refusal, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.classad.values import Value

_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "is", "isnt")


def _pay_for_comparing(budget: Budget, items: list[Value], value: Value) -> None:
    if type(value) is str:
        budget.spend(len(items) * (len(value) // CHARACTERS_PER_STEP))


@builtin("member", metered=True)
def member(budget: Budget, item: Value, items: Value) -> Value:
    if item is UNDEFINED or items is UNDEFINED:
        return UNDEFINED
    if type(item) is list:
        item, items = items, item  # gLite's order
    if type(items) is not list or type(item) in (list, ClassAd) or item is ERROR:
        return ERROR
    _pay_for_comparing(budget, items, item)
    equal = BINARY["=="]
    return any(equal(each, item) is True for each in items)


@builtin("identicalMember")
def identical_member(item: Value, items: Value) -> Value:
    if type(items) is not list or type(item) in (list, ClassAd):
        return refusal(items)
    return any(identical(each, item) for each in items)


@builtin("size")
def size(value: Value) -> Value:
    if type(value) is str:
        return len(to_bytes(value))
    return len(value) if type(value) in (list, ClassAd) else refusal(value)


def _numbers(items: Value) -> Value:
    """The items of a list of numbers, less the undefined ones."""
    if type(items) is not list:
        return refusal(items)
    numbers = [item for item in items if item is not UNDEFINED]
    return numbers if NUMBER_TYPES.issuperset(map(type, numbers)) else ERROR


@builtin("sum")
def total(items: Value) -> Value:
    numbers = _numbers(items)
    if type(numbers) is not list:
        return numbers
    result = numbers[0] if numbers else 0
    for number in numbers[1:]:
        result = BINARY["+"](result, number)
    return result


@builtin("avg")
def average(items: Value) -> Value:
    numbers = _numbers(items)
    if type(numbers) is not list:
        return numbers
    return BINARY["/"](total(numbers), float(len(numbers))) if numbers else 0


def _extreme(pick: Callable[[Iterable[float]], float], items: Value) -> Value:
    numbers = _numbers(items)
    if type(numbers) is not list:
        return numbers
    if len(numbers) < 2:
        return numbers[0] if numbers else UNDEFINED
    # Comparing promotes, as in arithmetic.
    return pick(map(float if float in map(type, numbers) else int, numbers))


@builtin("min")
def least(items: Value) -> Value:
    return _extreme(min, items)


@builtin("max")
def greatest(items: Value) -> Value:
    return _extreme(max, items)


def _compare_each(budget: Budget, decisive: bool, op: Value, items: Value, value: Value) -> Value:
    if op not in _COMPARISONS:
        return refusal(op)
    if type(items) is not list:
        return refusal(items)
    _pay_for_comparing(budget, items, value)
    for item in items:
        result = BINARY[op](item, value)
        if result is UNDEFINED:
            return False  # HTCondor looks no further, even in anyCompare
        if result is decisive or result is ERROR:
            return result
    return not decisive


@builtin("anyCompare", metered=True)
def any_compare(budget: Budget, op: Value, items: Value, value: Value) -> Value:
    return _compare_each(budget, True, op, items, value)


@builtin("allCompare", metered=True)
def all_compare(budget: Budget, op: Value, items: Value, value: Value) -> Value:
    return _compare_each(budget, False, op, items, value)
