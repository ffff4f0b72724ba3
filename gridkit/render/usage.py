"""The table `usage`: which dates it covers, and its sums by scientist, subproject, CE or month."""

from __future__ import annotations

from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

GROUPS = ("month", "scientist", "subproject", "ce")
AMOUNTS = ("attempts", "core_seconds", "scored_core_seconds", "hs06_seconds")


def read_dates(first: str | None, last: str | None) -> tuple[str, str]:
    first = "1970-01-01" if first is None else _date("--from", first)
    last = "9999-12-31" if last is None else _date("--to", last)
    if first > last:
        raise BadInput(f"--from {first} is after --to {last}")
    return first, last


def read_groups(text: str | None) -> Sequence[str]:
    groups = GROUPS[1:] if text is None else list(dict.fromkeys(text.split(",")))
    for each in groups:
        if each not in GROUPS:
            raise BadInput(f"--by: {printable(each[:40])!r} is not one of {', '.join(GROUPS)}")
    return groups


def summed(rows: Iterable[Mapping[str, Any]], groups: Sequence[str]) -> list[dict[str, Any]]:
    """One row for each value of `groups`, in their order."""
    sums: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in rows:
        key = tuple(row[each] for each in groups)
        total = sums.setdefault(key, {**dict(zip(groups, key)), **dict.fromkeys(AMOUNTS, 0)})
        total.update({each: round(total[each] + row[each], 3) for each in AMOUNTS})
    return [sums[key] for key in sorted(sums)]


def hours(seconds: float) -> str:
    return f"{seconds / 3600:.2f}"


def _date(option: str, text: str) -> str:
    from datetime import date

    try:
        if date.fromisoformat(text).isoformat() == text:
            return text
    except ValueError:
        pass
    raise BadInput(f"{option}: {printable(text[:40])!r} is not a date such as 2030-12-31")
