"""Times as text, both ways."""

from __future__ import annotations

import re
import time

from gridkit.classad.values import ERROR, AbsTime, RelTime, truncate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.values import Value

_LONGEST_TEXT = 100
_ZONE = r"(?:[zZ]\s*|([-+])(\d\d):?(\d\d))\Z"
_DATE = r"\D*(\d{4})" + r"(?:\D*(\d\d)" * 5 + ")?" * 5 + r"\D*"
_DURATION = (
    r"(-?)(?:(\d*)[dD+])?(?:(\d*)[hH:](?=.*[mM:])|(\d*)[hH])?(?:(\d*)[mM:])?"
    r"(\d*\.?\d*)(?:[sS]|(?<!\.))"
)


def calendar(seconds: int, local: bool = False) -> time.struct_time | None:
    """A time's calendar fields; None beyond the years that the C library can count."""
    try:
        return time.localtime(seconds) if local else time.gmtime(seconds)
    except (OverflowError, OSError, ValueError):
        return None


def in_local_zone(seconds: int) -> AbsTime:
    fields = calendar(seconds, local=True)
    return AbsTime(seconds, fields.tm_gmtoff if fields else 0)


def days_since_1970(year: int, month: int, day: int) -> int:
    """The day number of a date. A month or day out of range carries over, as in mktime."""
    # Years that begin in March end with the leap day.
    year, month = divmod(year * 12 + month - 3, 12)
    return (
        365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719469
    )


def split_duration(seconds: float) -> tuple[int, int, int, float]:
    """The days, hours, minutes and seconds of a duration, without its sign."""
    whole = abs(truncate(seconds))
    return whole // 86400, whole // 3600 % 24, whole // 60 % 60, whole % 60 + abs(seconds) % 1


def time_text(value: AbsTime | RelTime) -> Value:
    """A string, or ERROR for a time out of all range."""
    if isinstance(value, RelTime):
        return _duration_text(value.seconds) if abs(value.seconds) < 2**63 else ERROR
    fields = calendar(value.seconds + value.offset)
    if fields is None:
        return ERROR
    hours, minutes = divmod(abs(value.offset) // 60, 60)
    zone = f"{'+' if value.offset > 0 else '-'}{hours:02}:{minutes:02}"
    return "{}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*fields[:6]) + zone


def _duration_text(duration: float) -> str:
    days, hours, minutes, seconds = split_duration(duration)
    text = f"{seconds:02g}"
    if days or hours or minutes:
        text = f"{minutes:02}:{text}"
    if days or hours:
        text = f"{hours:02}:{text}"
    return ("-" if duration < 0 else "") + (f"{days}+" if days else "") + text


def parse_moment(text: str) -> Value:
    """Parse `2003-01-25T09:00:00-06:00`. Punctuation and trailing fields are optional."""
    if len(text) > _LONGEST_TEXT:
        return ERROR
    zone = re.search(_ZONE, text, re.A)
    date = re.fullmatch(_DATE, text[: zone.start()] if zone else text, re.A)
    if not date:
        return ERROR
    year, day, hours, minutes, seconds = (int(date[index] or 0) for index in (1, 3, 4, 5, 6))
    clock = days_since_1970(year, int(date[2] or 1), day) * 86400
    clock += hours * 3600 + minutes * 60 + seconds
    if zone is None:
        offset = in_local_zone(clock - in_local_zone(clock).offset).offset
    else:
        offset = int(zone[2] or 0) * 3600 + int(zone[3] or 0) * 60
        offset = -offset if zone[1] == "-" else offset
    return AbsTime(clock - offset, offset)


def parse_duration(text: str) -> Value:
    """The seconds in `[-][days+][[hh:]mm:]ss`, or `1d 2h 3m 4.5s` with any parts left out."""
    if len(text) > _LONGEST_TEXT or re.search(r"[\d.]\s+[\d.]", text):
        return ERROR
    match = re.fullmatch(_DURATION, "".join(text.split()), re.A)
    if not match:
        return ERROR
    days, hours, minutes = (int(part or 0) for part in (match[2], match[3] or match[4], match[5]))
    seconds = days * 86400 + hours * 3600 + minutes * 60 + float("0" + match[6])
    return -seconds if match[1] else seconds
