"""What each operator means, as a plain function of values. None of them raises."""

from __future__ import annotations

import operator

from gridkit.classad.values import (
    ERROR,
    INT_MAX,
    NUMBER_TYPES,
    UNDEFINED,
    AbsTime,
    RelTime,
    fold_case,
    refusal,
    to_bytes,
    truncate,
    wrap,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad.values import Value

    BinaryOperator = Callable[[Value, Value], Value]

_INFINITY = float("inf")

# How tightly each infix operator binds. `a ?: b` is absent: it binds like `a.b` and `a[b]`.
PRECEDENCE = {
    op: level
    for level, ops in enumerate(
        ("||", "&&", "|", "^", "&", "== != is isnt", "< <= > >=", "<< >> >>>", "+ -", "* / %"), 1
    )
    for op in ops.split()
}
UNARY_PRECEDENCE = 11
POSTFIX_PRECEDENCE = 12


def truth(value: Value) -> Value:
    """A value as a condition: True, False, UNDEFINED or ERROR."""
    if type(value) in NUMBER_TYPES:
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def _connective(decisive: bool) -> BinaryOperator:
    def connect(left: Value, right: Value) -> Value:
        left = truth(left)
        if left is decisive or left is ERROR:
            return left
        right = truth(right)
        return right if right is decisive or right is ERROR or left is not UNDEFINED else left

    return connect


def _comparison(holds: BinaryOperator) -> BinaryOperator:
    def compare(left: Value, right: Value) -> Value:
        kind = type(left)
        if kind is type(right):
            if kind is str:
                if left.isascii() and right.isascii():
                    return holds(left.lower(), right.lower())
                return holds(to_bytes(fold_case(left)), to_bytes(fold_case(right)))
            if kind in NUMBER_TYPES:
                return holds(left, right)
            if kind is AbsTime or kind is RelTime:
                return holds(left.seconds, right.seconds)
        elif kind in NUMBER_TYPES and type(right) in NUMBER_TYPES:
            return holds(float(left), float(right))
        return refusal(left, right)

    return compare


def identical(left: Value, right: Value) -> Value:
    """`is`: the same type and value, case included. Lists and ads cannot be compared."""
    if type(left) is not type(right):
        return False
    # Of all values, just lists and ads are mutable and so have no hash.
    return ERROR if left.__hash__ is None else left == right


def _not_identical(left: Value, right: Value) -> Value:
    return logical_not(identical(left, right))


def _arithmetic(
    on_integers: BinaryOperator, on_reals: BinaryOperator, on_times: BinaryOperator
) -> BinaryOperator:
    def calculate(left: Value, right: Value) -> Value:
        left_kind, right_kind = type(left), type(right)
        if left_kind not in NUMBER_TYPES or right_kind not in NUMBER_TYPES:
            return on_times(left, right)
        if left_kind is float or right_kind is float:
            result = on_reals(left, right)
            # HTCondor lets minus infinity and NaN through.
            return ERROR if result == _INFINITY else result
        result = on_integers(left, right)
        return result if result is ERROR else wrap(result)

    return calculate


def divide_integers(left: int, right: int) -> Value:
    """Division that rounds toward zero."""
    if not right:
        return ERROR
    quotient = abs(left) // abs(right)
    return min(quotient, INT_MAX) if (left < 0) == (right < 0) else -quotient


def _remainder(left: int, right: int) -> Value:
    if not right:
        return ERROR
    remainder = abs(left) % abs(right)
    return -remainder if left < 0 else remainder


def _divide_reals(left: float, right: float) -> float:
    if right:
        return left / right
    return left * (-_INFINITY if str(right).startswith("-") else _INFINITY)


def _add_times(left: Value, right: Value) -> Value:
    if type(left) is RelTime and type(right) is AbsTime:
        left, right = right, left
    if type(right) is RelTime:
        if type(left) is AbsTime:
            return AbsTime(wrap(left.seconds + truncate(right.seconds)), left.offset)
        if type(left) is RelTime:
            return RelTime(left.seconds + right.seconds)
    return refusal(left, right)


def _subtract_times(left: Value, right: Value) -> Value:
    if type(left) is AbsTime and type(right) is AbsTime:
        return RelTime(left.seconds - right.seconds)
    if type(right) is RelTime:
        return _add_times(left, RelTime(-right.seconds))
    return refusal(left, right)


def _multiply_times(left: Value, right: Value) -> Value:
    if type(right) is RelTime:
        left, right = right, left
    if type(left) is RelTime and type(right) in (int, float):
        return RelTime(left.seconds * right)
    return refusal(left, right)


def _divide_times(left: Value, right: Value) -> Value:
    if type(left) is RelTime and type(right) in (int, float):
        return RelTime(_divide_reals(left.seconds, right))
    return refusal(left, right)


def _bitwise(combine: Callable[[int, int], int]) -> BinaryOperator:
    def calculate(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(combine(left, right))
        return refusal(left, right)

    return calculate


def _shift_right(bits: int, count: int) -> int:
    return bits >> (count % 64 if bits >= 0 else max(0, min(count, 64)))


def _shift_right_unsigned(bits: int, count: int) -> int:
    return bits >> count % 64 if bits >= 0 else bits % 2**64 >> 1 >> (count - 1) % 64


def logical_not(value: Value) -> Value:
    value = truth(value)
    return not value if type(value) is bool else value


def _negate(value: Value) -> Value:
    kind = type(value)
    if kind is int:
        return wrap(-value)
    if kind is float:
        return -value
    return RelTime(-value.seconds) if kind is RelTime else refusal(value)


UNARY: dict[str, Callable[[Value], Value]] = {
    "!": logical_not,
    "-": _negate,
    "+": lambda value: value if type(value) in (int, float, RelTime) else refusal(value),
    "~": lambda value: ~value if type(value) is int else refusal(value),
}

# The evaluator skips the right operand of `&&`, `||` and `?:` when the left one decides.
BINARY: dict[str, BinaryOperator] = {
    "&&": _connective(False),
    "||": _connective(True),
    "?:": lambda left, right: right if left is UNDEFINED else left,
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "is": identical,
    "isnt": _not_identical,
    "+": _arithmetic(operator.add, operator.add, _add_times),
    "-": _arithmetic(operator.sub, operator.sub, _subtract_times),
    "*": _arithmetic(operator.mul, operator.mul, _multiply_times),
    "/": _arithmetic(divide_integers, _divide_reals, _divide_times),
    "%": _arithmetic(_remainder, refusal, refusal),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda bits, count: bits << count % 64),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
}


def list_item(items: Value, position: Value) -> Value:
    """`items[position]`, except for an ad and a name, which takes an evaluation."""
    if type(items) is list and type(position) is int and 0 <= position < len(items):
        return items[position]
    return refusal(items, position)
