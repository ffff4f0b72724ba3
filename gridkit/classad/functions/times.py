"""Functions of times and durations."""

from __future__ import annotations

import time

from gridkit.classad.ad import ClassAd
from gridkit.classad.functions import builtin
from gridkit.classad.functions.conversion import to_integer
from gridkit.classad.functions.timetext import (
    calendar,
    days_since_1970,
    in_local_zone,
    parse_duration,
    parse_moment,
    split_duration,
)
from gridkit.classad.tree import Literal
from gridkit.classad.values import ERROR, AbsTime, RelTime, refusal, truncate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad.limits import Budget
    from gridkit.classad.values import Value

_CALENDAR_NAMES = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
_DURATION_NAMES = ("Days", "Hours", "Minutes", "Seconds")
_LONGEST_FORMAT = 1024
_WEEKDAY_OF_1970 = 3


@builtin("time", pure=False)
def now() -> Value:
    return int(time.time())


@builtin("currentTime", pure=False)
def current_time() -> Value:
    return in_local_zone(now())


@builtin("timeZoneOffset", pure=False)
def time_zone_offset() -> Value:
    return RelTime(current_time().offset)


@builtin("dayTime", pure=False)
def day_time() -> Value:
    moment = current_time()
    return RelTime((moment.seconds + moment.offset) % 86400)


def _seconds(value: Value) -> int | None:
    if type(value) is RelTime:
        value = value.seconds
    return truncate(value) if type(value) in (int, float) else None


@builtin("absTime", pure=False)
def absolute_time(value: Value = None, offset: Value = None) -> Value:
    if offset is not None and _seconds(offset) is None:
        return ERROR
    if value is None or type(value) is AbsTime:
        return value or current_time()
    if type(value) is str:
        return parse_moment(value)
    seconds = _seconds(value)
    if seconds is None:
        return refusal(value)
    return in_local_zone(seconds) if offset is None else AbsTime(seconds, _seconds(offset) or 0)


@builtin("relTime")
def relative_time(value: Value) -> Value:
    if type(value) is str:
        return parse_duration(value)  # a real, not a duration: so it is in HTCondor 25
    if type(value) in (AbsTime, RelTime):
        return RelTime(value.seconds)
    return RelTime(value) if type(value) in (int, float) else refusal(value)


def _add_field(
    name: str, of_date: Callable[[time.struct_time], int] | None, of_duration: int | None = None
) -> None:
    @builtin(name)
    def field(value: Value) -> Value:
        if type(value) is AbsTime and of_date:
            fields = calendar(value.seconds, local=True)
            return of_date(fields) if fields else ERROR
        if type(value) is RelTime and of_duration is not None:
            seconds = truncate(value.seconds)
            count = int(split_duration(seconds)[of_duration])
            return -count if seconds < 0 else count
        return ERROR


_add_field("getYear", lambda fields: fields.tm_year)
_add_field("getMonth", lambda fields: fields.tm_mon)
_add_field("getDayOfYear", lambda fields: fields.tm_yday - 1)
_add_field("getDayOfMonth", lambda fields: fields.tm_mday)
_add_field("getDayOfWeek", lambda fields: (fields.tm_wday + 1) % 7)
_add_field("getDays", None, 0)
_add_field("getHours", lambda fields: fields.tm_hour, 1)
_add_field("getMinutes", lambda fields: fields.tm_min, 2)
_add_field("getSeconds", lambda fields: fields.tm_sec, 3)


@builtin("splitTime")
def split_time(value: Value) -> Value:
    if type(value) is RelTime:
        parts = list(split_duration(value.seconds))
        if value.seconds < 0:
            first = next((index for index, part in enumerate(parts) if part), -1)
            parts[first] = -parts[first]
        return ClassAd([("Type", "RelativeTime"), *zip(_DURATION_NAMES, parts)])
    if type(value) in (int, float):
        value = in_local_zone(truncate(value))
    fields = calendar(value.seconds + value.offset) if type(value) is AbsTime else None
    if fields is None:
        return refusal(value)
    return ClassAd(
        [("Type", "AbsoluteTime"), *zip(_CALENDAR_NAMES, fields), ("Offset", value.offset)]
    )


@builtin("formatTime", pure=False, metered=True)
def format_time(budget: Budget, value: Value = None, layout: Value = "%c") -> Value:
    """The time may also be an ad such as splitTime makes, with plain numbers in it."""
    if type(value) is not ClassAd and type(value) is not RelTime:
        value = split_time(now() if value is None else value)
    if type(value) is not ClassAd or type(layout) is not str or len(layout) > _LONGEST_FORMAT:
        return ERROR
    fields = [
        node.value if type(node) is Literal and type(node.value) is int else default
        for node, default in zip(map(value.get, _CALENDAR_NAMES), (1900, 1, 1, 0, 0, 0))
    ]
    days = days_since_1970(*fields[:3])
    day_of_year = days - days_since_1970(fields[0], 1, 1) + 1
    moment = time.struct_time((*fields, (days + _WEEKDAY_OF_1970) % 7, day_of_year, 0))
    try:
        text = time.strftime(layout, moment)
    except (OverflowError, ValueError):
        return ERROR
    budget.spend(len(layout) + len(text) // 8)
    return text


@builtin("interval")
def interval(value: Value) -> Value:
    """Seconds as `days+hh:mm:ss`, without leading parts that are zero."""
    total = to_integer(value)
    if type(total) is not int:
        return ERROR
    days, hours, minutes, seconds = split_duration(total)
    text = f"{days}+{hours:02}:{minutes:02}:{int(seconds):02}".lstrip("0+:") or "0"
    return "-" + text if total < 0 else text
