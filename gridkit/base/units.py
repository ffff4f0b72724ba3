"""Counts, durations and sizes as people type them."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_AMOUNT = r"(\d{1,15}(?:\.\d{1,20})?|\.\d{1,20})"
_WITH_UNIT = rf"{_AMOUNT} ?([a-z]+) ?"
_CLOCK = r"(?:(\d{1,6})[-:])?(\d{1,6}):([0-5]?\d):([0-5]?\d)"
_LONGEST_DURATION = 10**12


def parse_count(text: str, most: int = 10**9, *, least: int = 1) -> int:
    """A whole number from `least` to `most`, in plain digits. Raises ValueError."""
    if not re.fullmatch(r"[-+]?[0-9]{1,19}", text) or not least <= int(text) <= most:
        raise ValueError(f"{text[:40]!r} is not a whole number from {least} to {most}")
    return int(text)


def whole_number(least: int, most: int = 10**12) -> Callable[[str], int]:
    """`parse_count` with these bounds, as the type of an argument or a setting."""
    return lambda text: parse_count(text, most, least=least)


parse_priority = whole_number(-(10**9), 10**9)


def parse_duration(text: str) -> int:
    """Seconds, rounded up, from `90`, `1.5h`, `1h30m`, `1:30:00` or `1-12:00:00`.

    Raises ValueError.
    """
    typed = " ".join(text.lower().split())
    if re.fullmatch(r"\d{1,12}", typed, re.ASCII):
        return int(typed)
    if re.fullmatch(r"\d+-\d+:\d+", typed):  # after days, only hours can follow
        typed += ":00"
    if clock := re.fullmatch(_CLOCK, typed, re.ASCII):
        return sum(int(field or 0) * _SECONDS[unit] for field, unit in zip(clock.groups(), "dhms"))
    if re.fullmatch(f"(?:{_WITH_UNIT}){{1,5}}", typed, re.ASCII):
        parts = re.findall(_WITH_UNIT, typed)
        if all(unit in _SECONDS for _, unit in parts):
            seconds = sum(_times(amount, _SECONDS[unit]) for amount, unit in parts)
            if seconds < _LONGEST_DURATION:
                return seconds
    if short := re.fullmatch(r"(\d{1,6}):(\d\d?)", typed, re.ASCII):
        first, second = map(int, short.groups())
        raise ValueError(
            f"{text!r} is ambiguous: write {first}h{second}m for hours and minutes, "
            f"or {first}m{second}s for minutes and seconds"
        )
    raise _refusal(text, "a duration such as 90s, 15m, 1.5h, 2d, 1:30:00 or 1-12:00:00")


def parse_size(text: str) -> int:
    """Bytes, from `500`, `20M` or `1.5GB`, in powers of 1024. Raises ValueError."""
    typed = " ".join(text.upper().split())
    found = re.fullmatch(rf"{_AMOUNT} ?(?:([KMGTP])I?)?B?", typed, re.ASCII)
    if not found or ("." in typed and not found[2]):
        raise _refusal(text, "a size such as 500M or 2G")
    return min(_times(found[1], 1 << 10 * " KMGTP".index(found[2] or " ")), 2**62)


def parse_megabytes(text: str) -> int:
    """MiB of memory, from `500` of them, `500M` or `2G`. Raises ValueError."""
    size = parse_size(text) << (20 if text.strip().isdigit() else 0)
    if size < 1 << 20:
        raise ValueError(f"{text!r} is less than a megabyte")
    return -(-size >> 20)


def _times(amount: str, factor: int) -> int:
    """A decimal number times a factor, rounded up. Floats would make 1.1h a second too long."""
    whole, _, fraction = amount.partition(".")
    return -(-int(whole + fraction) * factor // int("1" + "0" * len(fraction)))


def _refusal(text: str, wanted: str) -> ValueError:
    advice = ""
    if re.search(r"\d,\d", text):
        advice = "; write a fraction with a point, and no comma in a number"
    elif re.fullmatch(r"\s*\d*\.\d+\s*", text):
        advice = "; a fraction needs a unit"
    return ValueError(f"{text[:80]!r} is not {wanted}{advice}")
