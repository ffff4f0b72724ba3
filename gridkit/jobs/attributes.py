"""Reading a job's attributes by type, with errors that point into its file."""

from __future__ import annotations

from gridkit.base.errors import BadInput
from gridkit.classad import ERROR, UNDEFINED, ClassAd, unparse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.classad.values import Value

    Locate = Callable[[str, str], BadInput]

_MOST_MEGABYTES = 1 << 28  # more is a count of bytes, such as 2G without its quotes


class Attributes:
    """`locate(name, cause)` makes the error for an attribute."""

    def __init__(self, ad: ClassAd, locate: Locate | None = None) -> None:
        self.ad = ad
        self.error = locate or ad.error_at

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

        try:
            return parse_duration(self.text(name))
        except ValueError as error:
            raise self.error(name, f"{name}: {error}") from None

    def megabytes(self, name: str) -> int:
        """MiB, from a number of them or a string such as "2G". 0 if absent."""
        if name not in self.ad or type(self._value(name)) is not str:
            return self.integer(name, 0, 1, _MOST_MEGABYTES)
        from gridkit.base.units import parse_megabytes

        try:
            return parse_megabytes(self.text(name))
        except ValueError as error:
            raise self.error(name, f"{name}: {error}") from None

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
