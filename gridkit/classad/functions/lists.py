"""Functions of lists."""

from __future__ import annotations

from gridkit.classad.ad import ClassAd
from gridkit.classad.functions import builtin
from gridkit.classad.operators import BINARY, identical
from gridkit.classad.values import ERROR, NUMBER_TYPES, UNDEFINED, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.values import Value

_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "is", "isnt")


def _refusal(value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else ERROR


@builtin("member")
def member(item: Value, items: Value) -> Value:
    if item is UNDEFINED or items is UNDEFINED:
        return UNDEFINED
    if type(item) is list:
        item, items = items, item  # gLite's order
    if type(items) is not list or type(item) in (list, ClassAd) or item is ERROR:
        return ERROR
    equal = BINARY["=="]
    return any(equal(each, item) is True for each in items)


@builtin("identicalMember")
def identical_member(item: Value, items: Value) -> Value:
    if type(items) is not list or type(item) in (list, ClassAd):
        return _refusal(items)
    return any(identical(each, item) for each in items)


@builtin("size")
def size(value: Value) -> Value:
    if type(value) is str:
        return len(to_bytes(value))
    return len(value) if type(value) in (list, ClassAd) else _refusal(value)


def _numbers(items: Value) -> Value:
    """The items of a list of numbers, less the undefined ones."""
    if type(items) is not list:
        return _refusal(items)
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


def _extreme(op: str, items: Value) -> Value:
    numbers = _numbers(items)
    if type(numbers) is not list:
        return numbers
    best = UNDEFINED
    for number in numbers:
        if best is UNDEFINED or BINARY[op](number, best):
            best = number
    return best


@builtin("min")
def least(items: Value) -> Value:
    return _extreme("<", items)


@builtin("max")
def greatest(items: Value) -> Value:
    return _extreme(">", items)


def _compare_each(decisive: bool, op: Value, items: Value, value: Value) -> Value:
    if op not in _COMPARISONS:
        return _refusal(op)
    if type(items) is not list:
        return _refusal(items)
    for item in items:
        result = BINARY[op](item, value)
        if result is UNDEFINED:
            return False  # HTCondor looks no further, even in anyCompare
        if result is decisive or result is ERROR:
            return result
    return not decisive


@builtin("anyCompare")
def any_compare(op: Value, items: Value, value: Value) -> Value:
    return _compare_each(True, op, items, value)


@builtin("allCompare")
def all_compare(op: Value, items: Value, value: Value) -> Value:
    return _compare_each(False, op, items, value)
