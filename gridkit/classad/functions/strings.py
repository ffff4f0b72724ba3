"""Functions of strings, and of versions held in strings."""

from __future__ import annotations

import re
from os.path import commonprefix

from gridkit.classad.functions import builtin
from gridkit.classad.functions.conversion import to_string
from gridkit.classad.limits import check_string_size
from gridkit.classad.operators import BINARY
from gridkit.classad.values import ERROR, UNDEFINED, fold_case, from_bytes, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad.limits import Budget
    from gridkit.classad.values import Value

WHITESPACE = " \t\n\v\f\r"
_DIGITS = b"0123456789"


def concatenate(parts: list[str], separator: str = "") -> str:
    check_string_size(sum(map(len, parts)) + len(separator) * (len(parts) - 1))
    # The two halves of a character that substr cut apart become that character again.
    return from_bytes(to_bytes(separator.join(parts)))


@builtin("strcat", metered=True)
def strcat(budget: Budget, *values: Value) -> Value:
    parts = []
    for value in values:
        part = to_string(budget, value)
        if type(part) is not str:
            return part
        parts.append(part)
    return concatenate(parts)


@builtin("join", metered=True)
def join(budget: Budget, *values: Value) -> Value:
    """Undefined items are left out, and so are empty ones at the start."""
    if 1 <= len(values) <= 2 and type(values[-1]) is list:
        values = (values[0] if len(values) == 2 else "", *values[-1])
    separator, *items = [to_string(budget, value) for value in values] or [""]
    if separator is ERROR or ERROR in items:
        return ERROR
    parts = [item for item in items if item is not UNDEFINED]
    if not parts and (items or separator is UNDEFINED):
        return UNDEFINED
    first = next((index for index, part in enumerate(parts) if part), 0)
    return concatenate(parts[first:], separator or "") if any(parts) else ""


@builtin("toLower", metered=True)
def to_lower(budget: Budget, value: Value) -> Value:
    text = to_string(budget, value)
    return fold_case(text) if type(text) is str else text


@builtin("toUpper", metered=True)
def to_upper(budget: Budget, value: Value) -> Value:
    text = to_string(budget, value)
    return from_bytes(to_bytes(text).upper()) if type(text) is str else text


@builtin("substr")
def substring(text: Value, offset: Value, length: Value = 2**63) -> Value:
    """A negative offset counts from the end; a negative length leaves that much off the end."""
    if UNDEFINED in (text, offset, length):
        return UNDEFINED
    if type(text) is not str or type(offset) is not int or type(length) is not int:
        return ERROR
    return from_bytes(to_bytes(text)[offset:][:length])


def _ordered(
    order: Callable[[bytes, bytes], int], budget: Budget, left: Value, right: Value
) -> Value:
    if left is UNDEFINED or right is UNDEFINED:
        return UNDEFINED
    left, right = to_string(budget, left), to_string(budget, right)
    return ERROR if ERROR in (left, right) else order(to_bytes(left), to_bytes(right))


def _byte_order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


@builtin("strcmp", metered=True)
def compare_strings(budget: Budget, left: Value, right: Value) -> Value:
    return _ordered(_byte_order, budget, left, right)


@builtin("stricmp", metered=True)
def compare_ignoring_case(budget: Budget, left: Value, right: Value) -> Value:
    return _ordered(_byte_order, budget, to_lower(budget, left), to_lower(budget, right))


def _version_order(left: bytes, right: bytes) -> int:
    """The order of strverscmp(3): runs of digits are numbers, and leading zeros make fractions."""
    if left == right:
        return 0
    shared = len(commonprefix([left, right]))  # noqa: RUF071 - these are no paths
    here = [int.from_bytes(text[shared : shared + 1], "big", signed=True) for text in (left, right)]
    start = len(left[:shared].rstrip(_DIGITS))
    numbers = [
        text[start : len(text) - len(text[start:].lstrip(_DIGITS))] for text in (left, right)
    ]
    if all(numbers):
        zeros = [len(number) - len(number.lstrip(b"0") or b"0") for number in numbers]
        if any(zeros):
            return zeros[1] - zeros[0] or here[0] - here[1]
        return len(numbers[0]) - len(numbers[1]) or here[0] - here[1]
    return here[0] - here[1]


@builtin("versioncmp", metered=True)
def compare_versions(budget: Budget, left: Value, right: Value) -> Value:
    return _ordered(_version_order, budget, left, right)


def _add_version_test(name: str, op: str) -> None:
    @builtin(name, metered=True)
    def test(budget: Budget, left: Value, right: Value) -> Value:
        return BINARY[op](compare_versions(budget, left, right), 0)


for _suffix, _op in {"LT": "<", "LE": "<=", "EQ": "==", "GE": ">=", "GT": ">"}.items():
    _add_version_test(f"version{_suffix}", _op)


@builtin("version_in_range", metered=True)
def version_in_range(budget: Budget, version: Value, least: Value, most: Value) -> Value:
    if least is UNDEFINED or most is UNDEFINED:
        return UNDEFINED
    orders = compare_versions(budget, least, version), compare_versions(budget, version, most)
    return max(orders) <= 0 if all(type(order) is int for order in orders) else ERROR


def split_keeping_separators(budget: Budget, text: str, separators: str) -> list[str]:
    """Pieces at the even positions, and between them the single characters that part them."""
    if not separators:
        return [text]
    distinct = set(separators)
    budget.spend(len(separators) // 8 + 8 * len(distinct))
    parts = re.split(f"([{re.escape(''.join(sorted(distinct)))}])", text)
    budget.spend(len(parts) // 2)
    return parts


@builtin("split", metered=True)
def split(budget: Budget, text: Value, separators: Value = ", \t") -> Value:
    """An empty item shows only where one separator, other than a space, comes twice."""
    if type(text) is not str or type(separators) is not str:
        return ERROR
    parts = split_keeping_separators(budget, text, separators)
    items = []
    previous = None
    for piece, separator in zip(parts[::2], parts[1::2]):
        if piece or separator == previous:
            items.append(piece)
        if separator not in WHITESPACE:
            previous = separator
    return [*items, parts[-1]] if parts[-1] else items


@builtin("splitUserName")
def split_user_name(name: Value) -> Value:
    return list(name.partition("@")[::2]) if type(name) is str else ERROR


@builtin("splitSlotName")
def split_slot_name(name: Value) -> Value:
    return ["", name] if type(name) is str and "@" not in name else split_user_name(name)
