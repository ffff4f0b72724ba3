"""The values of the language that Python lacks, and the machine types behind the rest."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # bool, int, float, str, list, ClassAd, AbsTime, RelTime, UNDEFINED or ERROR. Code tells them
    # apart by exact type, since a bool is no integer here, and a checker cannot follow that.
    Value = Any

INT_MIN = -(2**63)
INT_MAX = 2**63 - 1
NUMBER_TYPES = frozenset((bool, int, float))


class Special:
    """The type of UNDEFINED and ERROR. Compare them with `is`."""

    __slots__ = ("word",)

    def __init__(self, word: str) -> None:
        self.word = word

    def __repr__(self) -> str:
        return self.word.upper()

    def __reduce__(self) -> str:
        return repr(self)

    def __bool__(self) -> bool:
        # So that `if ad.evaluate("Requirements")` errs on the side of no match.
        return False


UNDEFINED = Special("undefined")
ERROR = Special("error")


class AbsTime:
    """A moment: whole seconds since 1970, and the zone's offset in seconds east of UTC."""

    __slots__ = ("offset", "seconds")

    def __init__(self, seconds: int, offset: int = 0) -> None:
        self.seconds = seconds
        self.offset = offset

    def __eq__(self, other: object) -> bool:
        return type(other) is AbsTime and (
            self.seconds == other.seconds and self.offset == other.offset
        )

    def __hash__(self) -> int:
        return hash((self.seconds, self.offset))

    def __repr__(self) -> str:
        return f"AbsTime({self.seconds}, {self.offset})"


class RelTime:
    """A duration in seconds."""

    __slots__ = ("seconds",)

    def __init__(self, seconds: float) -> None:
        self.seconds = float(seconds)

    def __eq__(self, other: object) -> bool:
        return type(other) is RelTime and self.seconds == other.seconds

    def __hash__(self) -> int:
        return hash(self.seconds)

    def __repr__(self) -> str:
        return f"RelTime({self.seconds})"


def refusal(*arguments: Value) -> Value:
    """The result for arguments of the wrong type: UNDEFINED if one is and none is ERROR."""
    return UNDEFINED if UNDEFINED in arguments and ERROR not in arguments else ERROR


def wrap(number: int) -> int:
    """An integer as 64 bits hold it."""
    return number if INT_MIN <= number <= INT_MAX else (number - INT_MIN) % 2**64 + INT_MIN


def truncate(number: float) -> int:
    """A real's whole part. What 64 bits cannot hold becomes INT_MIN, as on x86-64."""
    return int(number) if INT_MIN <= number <= INT_MAX else INT_MIN


def to_bytes(text: str) -> bytes:
    """Strings are measured, cut and ordered as UTF-8. Stray bytes are held as surrogates."""
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fold_case(text: str) -> str:
    """The form in which names and strings are compared: only A to Z have a lower case."""
    return text.lower() if text.isascii() else from_bytes(to_bytes(text).lower())
