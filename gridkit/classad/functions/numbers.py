"""Functions of numbers."""

from __future__ import annotations

import math

from gridkit.classad.functions import builtin
from gridkit.classad.functions.conversion import to_real
from gridkit.classad.operators import divide_integers
from gridkit.classad.values import ERROR, truncate, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad.values import Value

_NEGLIGIBLE_QUANTUM = 1e-8


def _whole(rounding: Callable[[float], int], real: float) -> float:
    return math.copysign(rounding(real), real) if math.isfinite(real) else real


def _rounded(rounding: Callable[[float], int], value: Value) -> Value:
    if type(value) is int:
        return value
    real = to_real(value)
    return truncate(_whole(rounding, real)) if type(real) is float else ERROR


@builtin("floor")
def floor(value: Value) -> Value:
    return _rounded(math.floor, value)


@builtin("ceiling", "ceil")
def ceiling(value: Value) -> Value:
    return _rounded(math.ceil, value)


@builtin("round")
def round_to_even(value: Value) -> Value:
    return _rounded(round, value)


@builtin("pow")
def power(base: Value, exponent: Value) -> Value:
    reals = to_real(base), to_real(exponent)
    if type(reals[0]) is not float or type(reals[1]) is not float:
        return ERROR
    result = _real_power(*reals)
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return truncate(result + 0.5)  # HTCondor's rounding, by which pow(-2, 3) is -7
    return result


def _real_power(base: float, exponent: float) -> float:
    """C's pow, which gives infinities and NaN where Python's raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and exponent % 1:
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@builtin("quantize")
def quantize(value: Value, quantum: Value) -> Value:
    """The next multiple of a quantum; with a list, its first item that is large enough."""
    real = to_real(value)
    if type(real) is not float:
        return ERROR
    if type(quantum) is list:
        for item in quantum:
            size = to_real(item)
            if type(size) is not float:
                return ERROR
            if size >= real:
                return item
        quantum = quantum[-1] if quantum else 0
    size = to_real(quantum)
    if type(size) is not float:
        return ERROR
    if abs(size) <= _NEGLIGIBLE_QUANTUM:
        return value
    if type(value) is int and type(quantum) is int:
        return wrap(divide_integers(wrap(value + quantum - 1), quantum) * quantum)
    return _whole(math.ceil, real / size) * size


@builtin("random", pure=False)
def random_below(bound: Value = 1.0) -> Value:
    import random

    if type(bound) not in (int, float) or bound <= 0:
        return ERROR
    return random.randrange(bound) if type(bound) is int else random.random() * bound
