"""Testing a value's type, and converting it to another."""

from __future__ import annotations

import re

from gridkit.classad.ad import ClassAd
from gridkit.classad.functions import builtin
from gridkit.classad.functions.timetext import time_text
from gridkit.classad.limits import check_string_size
from gridkit.classad.operators import truth
from gridkit.classad.printer import Printer, escape
from gridkit.classad.tree import Literal
from gridkit.classad.values import (
    ERROR,
    NUMBER_TYPES,
    UNDEFINED,
    AbsTime,
    RelTime,
    fold_case,
    refusal,
    truncate,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.classad.limits import Budget
    from gridkit.classad.tree import Expr, NestedAd
    from gridkit.classad.values import Value

_TYPE_TESTS = {
    "isString": str,
    "isInteger": int,
    "isReal": float,
    "isBoolean": bool,
    "isList": list,
    "isClassAd": ClassAd,
    "isAbsTime": AbsTime,
    "isRelTime": RelTime,
}
# What C's strtod reads from the start of a string.
_LEADING_REAL = (
    r"(?ai)\s*(?:([-+]?0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[-+]?\d+)?)"
    r"|([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|nan)))"
)


def _add_type_test(name: str, kind: type) -> None:
    builtin(name)(lambda value: type(value) is kind)


for _test in _TYPE_TESTS.items():
    _add_type_test(*_test)


@builtin("isUndefined")
def is_undefined(value: Value) -> Value:
    return value is UNDEFINED


@builtin("isError")
def is_error(value: Value) -> Value:
    return value is ERROR


@builtin("real")
def to_real(value: Value) -> Value:
    kind = type(value)
    if kind in NUMBER_TYPES:
        return float(value)
    if kind is AbsTime or kind is RelTime:
        return float(truncate(value.seconds))
    match = re.match(_LEADING_REAL, value) if kind is str else None
    if not match:
        return refusal(value)
    try:
        return float.fromhex(match[1]) if match[1] else float(match[2])
    except OverflowError:
        return float("-inf" if match[1][0] == "-" else "inf")


@builtin("int")
def to_integer(value: Value) -> Value:
    if type(value) is int:
        return value
    real = to_real(value)
    return truncate(real) if type(real) is float else real


@builtin("bool")
def to_boolean(value: Value) -> Value:
    if type(value) is str:
        return {"true": True, "false": False}.get(fold_case(value), UNDEFINED)
    return truncate(value.seconds) != 0 if type(value) is RelTime else truth(value)


class CondorPrinter(Printer):
    """HTCondor's style, which shows in the strings that functions make."""

    comma = ","
    list_brackets = ("{ ", " }")
    ad_brackets = ("[ ", " ]")
    before_unary = " "

    def literal(self, expr: Literal) -> str:
        value = expr.value
        if type(value) is str:
            text = super().literal(expr)
            return text if text.isascii() else re.sub(r"[^\0-~]", lambda m: escape(m[0]), text)
        if type(value) is float and value:
            return f"{value:.15E}"
        return Literal(value).spelling

    def pairs(self, expr: NestedAd) -> Sequence[tuple[str, Expr]]:
        return sorted(expr.pairs, key=lambda pair: (len(pair[0]), fold_case(pair[0])))


@builtin("string", metered=True)
def to_string(budget: Budget, value: Value) -> Value:
    if type(value) is str or value is UNDEFINED or value is ERROR:
        return value
    if type(value) is RelTime:
        return time_text(RelTime(truncate(value.seconds)))
    if type(value) is AbsTime:
        return time_text(value)
    text = CondorPrinter().value(value)
    check_string_size(len(text))
    budget.spend(len(text) // 2)
    return text
