"""Reading a job's attributes by type, with errors that point into its file."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput
from gridkit.classad import ERROR, UNDEFINED, ClassAd, evaluate, unparse
from gridkit.classad.tree import Binary, Call, Literal, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.classad.values import Value

    Locate = Callable[[str, str], BadInput]

_MOST_MEGABYTES = 1 << 28  # more is a count of bytes
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "is", "isnt")
_CONVERSIONS = ("int", "real", "floor", "ceiling", "round")
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# The numbers that are times or sizes, and what a bare one counts.
_MEASURED_IN = {
    "Deadline": "seconds",
    "CpuLimit": "seconds",
    "ExpiryTime": "seconds",
    "RequestMemory": "megabytes",
}


class Attributes:
    """A job's ad, read by type.

    `locate(name, cause)` makes the error for an attribute. A stored job has none.
    """

    def __init__(self, ad: ClassAd, locate: Locate | None = None) -> None:
        self.ad = ad
        self.error = locate or ad.error_at
        self._is_stored = locate is None

    def __contains__(self, name: str) -> bool:
        return name in self.ad

    def text(self, name: str, default: str = "") -> str:
        return self._checked_text(name, self._value(name)) if name in self.ad else default

    def texts(self, name: str) -> list[str]:
        """A list of strings, or one string."""
        if name not in self.ad:
            return []
        return [self._checked_text(name, item) for item in _flat(self._value(name))]

    def integer(self, name: str, default: int, least: int, most: int = 2**62) -> int:
        if name not in self.ad:
            return default
        value = self._value(name)
        if name in _MEASURED_IN and not self._is_stored:
            self._refuse_misread_units(name)
        expr = self.ad[name]
        if type(expr) is Call and expr.key == "real" and expr.args and not self._is_stored:
            text = evaluate(expr.args[0], self.ad)
            if type(text) is str and not re.fullmatch(PLAIN_NUMBER, text.strip()):
                raise self._wrong(name, "a whole number", text)  # real("2x") is 2
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not int:
            raise self._wrong(name, "a whole number", value)
        if not least <= value <= most:
            bound = f"at least {least:,}" if value < least else f"at most {most:,}"
            raise self.error(name, f"{name} must be {bound}")
        return value

    def flag(self, name: str) -> bool:
        value = self._value(name) if name in self.ad else False
        if type(value) is not bool:
            raise self._wrong(name, "true or false", value)
        return value

    def duration(self, name: str) -> int:
        """Seconds, from a number or a string such as "2h". 0 if absent."""
        if name not in self.ad or type(self._value(name)) is not str:
            return self.integer(name, 0, 1, 10**9)
        from gridkit.base.units import parse_duration

        return self._parsed(name, parse_duration)

    def megabytes(self, name: str) -> int:
        """MiB, from a number of them or a string such as "2G". 0 if absent."""
        if name not in self.ad or type(self._value(name)) is not str:
            return self.integer(name, 0, 1, _MOST_MEGABYTES)
        from gridkit.base.units import parse_megabytes

        return self._parsed(name, parse_megabytes)

    def _parsed(self, name: str, parse: Callable[[str], int]) -> int:
        try:
            return parse(self.text(name))
        except ValueError as error:
            raise self.error(name, f"{name}: {error}") from None

    def _refuse_misread_units(self, name: str) -> None:
        """Refuse a number computed from `30m`, which is 30 * 2**20, or `int("2G")`, which is 2."""
        pending, seen = [self.ad[name]], {name.lower()}
        advice = f"write a number of {_MEASURED_IN[name]}"
        if name != "ExpiryTime":
            advice += ", or the whole value with its unit in double quotes"
        while pending:
            node = pending.pop()
            if type(node) is Literal and re.fullmatch(r"(?i).*\d[bkmgt]", node.spelling):
                cause = f"{node.spelling} without quotes is the number {node.value:,.0f}"
                raise self.error(name, f"{name}: {cause}; {advice}")
            if type(node) is Call and node.key in _CONVERSIONS and node.args:
                text = evaluate(node.args[0], self.ad)
                if type(text) is str and not re.fullmatch(PLAIN_NUMBER, text.strip()):
                    cause = f"{node.name}() reads only the first number in {text[:40]!r}"
                    raise self.error(name, f"{name}: {cause}; {advice}")
            if isinstance(node, (Reference, Select)) and node.key in self.ad:
                pending += [] if node.key in seen else [self.ad[node.key]]
                seen.add(node.key)
            if type(node) is not Binary or node.op not in _COMPARISONS:
                pending += node.children()

    def _value(self, name: str) -> Value:
        try:
            return self.ad.evaluate(name)
        except BadInput as error:
            raise self.error(name, f"{name}: {error}") from None

    def _checked_text(self, name: str, value: Value) -> str:
        if type(value) is not str:
            raise self._wrong(name, "a string in double quotes", value)
        if "\0" in value:
            raise self.error(name, f"{name} holds a NUL character")
        return value

    def _wrong(self, name: str, wanted: str, value: Value) -> BadInput:
        found = unparse(self.ad[name] if value is UNDEFINED or value is ERROR else value)
        return self.error(name, f"{name} must be {wanted}, not {found[:60]}")


def _flat(value: Value) -> Iterator[Value]:
    if type(value) is list:
        for item in value:
            yield from _flat(item)
    else:
        yield value
