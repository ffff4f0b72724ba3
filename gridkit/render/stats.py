"""A site's figures as text, JSON and CSV."""

from __future__ import annotations

import time

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.render import usage
from gridkit.render.text import duration, moment, rate, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.base.answers import Figures


DEFAULT_PERIOD = 86400
FORMS = ("json", "csv", "prometheus")
# The columns of each table. Those that hold numbers are marked as `table` wants them.
TABLES = {
    "attention": "kind id name reason",
    "states": "state >jobs",
    "totals": "by name >jobs >workunits >unsent >running >done >failed >cancelled"
    " >good_runs >bad_runs >core_seconds",
    "pools": "subproject >unsent >min >max",
    "unsent": "time subproject >low >high",
    "throughput": "time >good_runs >bad_runs",
    "causes": ">workunits >jobs cause id name detail",
    "waves": "id >wave >planned >workunits >done >failed",
    "jobs": "id name subproject scientist state >workunits >unsent >running >done >failed"
    " >cancelled >percent >rate >seconds_left submitted ended reason",
    "usage": " ".join(f">{each}" for each in usage.AMOUNTS),  # after those that it is summed by
    "health": "last_pass >free_bytes >oldest_waiting_seconds",
    "ces": "name open up reason",
}

_LONGEST_PERIOD = 30 * 86400
_OVERVIEW = ("attention", "totals", "pools", "causes")
_OVERVIEW_ROWS = 10  # of what needs attention
_TIMES = ("time", "submitted", "ended", "last_pass")
_READABLE: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(_TIMES, moment),
    "core_seconds": duration,
    "seconds_left": duration,
    "oldest_waiting_seconds": duration,
    "rate": rate,
    **dict.fromkeys(("open", "up"), lambda is_so: "yes" if is_so else "no"),
}
_HEADINGS = {
    "core_seconds": "core_time",
    "seconds_left": "left",
    "oldest_waiting_seconds": "oldest_waiting",
}


def read_period(text: str | None) -> int:
    if text is None:
        return DEFAULT_PERIOD
    from gridkit.base.units import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise BadInput(f"--period: {error}") from None
    if not 60 <= seconds <= _LONGEST_PERIOD:
        raise BadInput("--period must be between 1m and 30d")
    return seconds


def usage_dates(name: str | None, options: Mapping[str, Any]) -> tuple[str, str] | None:
    """The first and last day, if the table is usage."""
    for option in ("period",) if name == "usage" else ("from", "to", "by"):
        if options.get(option) is not None:
            how = "does not go" if name == "usage" else "goes only"
            raise BadInput(f"--{option} {how} with the table usage")
    return usage.read_dates(options.get("from"), options.get("to")) if name == "usage" else None


def writer(
    forms: list[str], name: str | None, by: str | None = None
) -> Callable[[Figures], Iterable[str]]:
    """The function that formats figures as asked: the table `name`, or else all."""
    if len(forms) > 1:
        raise BadInput(f"--{forms[0]} does not go with --{forms[1]}")
    if name is not None and name not in TABLES:
        hint = did_you_mean(name[:40], list(TABLES)) or f"; there are {', '.join(TABLES)}"
        raise BadInput(f"there is no table {printable(name[:40])}{hint}")
    if "prometheus" in forms:
        if name:
            raise BadInput("--prometheus takes no table")
        from gridkit.render.prometheus import metric_lines

        return metric_lines
    groups = usage.read_groups(by) if name == "usage" else ()
    chosen = name or "totals"

    def rows(figures: Figures) -> Sequence[Mapping[str, Any]]:
        found = _rows(figures, chosen)
        return usage.summed(found, groups) if groups else found

    if "json" in forms:
        import json

        return lambda figures: map(json.dumps, rows(figures) if name else [figures])
    if "csv" in forms:
        return lambda figures: _csv_lines([*groups, *_columns(chosen)], rows(figures))
    if groups:
        return lambda figures: _usage_lines(groups, rows(figures))
    return (lambda figures: _table_lines(name, rows(figures))) if name else _overview_lines


def is_brief(forms: list[str], name: str | None) -> bool:
    """Whether what was asked for can do without a row for every job."""
    return name not in ("jobs", "waves") if name else "json" not in forms


def _overview_lines(figures: Figures) -> Iterator[str]:
    counts = [f"{row['jobs']:,} {row['state']}" for row in figures["states"] if row["jobs"]]
    yield printable(f"Jobs: {', '.join(counts) or 'none'}")
    good, bad = (sum(row[of] for row in figures["throughput"]) for of in ("good_runs", "bad_runs"))
    yield f"Runs since {moment(figures['throughput'][0]['time'])}: {good:,} good, {bad:,} bad"
    for name in _OVERVIEW:
        rows = _rows(figures, name)
        shown = rows[:_OVERVIEW_ROWS] if name == "attention" else rows
        if shown:
            yield ""
            yield from _table_lines(name, shown)
        if len(shown) < len(rows):
            yield f"and {len(rows) - len(shown):,} more in the table {name}"


def _rows(figures: Mapping[str, Any], name: str) -> list[Mapping[str, Any]]:
    """The table that a user has named."""
    if name not in figures:
        raise BadInput(f"the broker is too old to have the table {name}")
    return list(figures[name])


def _columns(name: str) -> list[str]:
    return TABLES[name].replace(">", "").split()


def _table_lines(name: str, rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    headings = TABLES[name]
    for field, heading in _HEADINGS.items():
        headings = headings.replace(field, heading)
    readers = [(field, _READABLE.get(field, str)) for field in _columns(name)]
    return table(
        headings.upper().split(),
        ([None if row[at] is None else read(row[at]) for at, read in readers] for row in rows),
    )


def _usage_lines(groups: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    headings = " ".join((*groups, TABLES["usage"])).replace("seconds", "hours")
    cells = (
        [
            *(row[of] for of in (*groups, "attempts")),
            *(usage.hours(row[of]) for of in usage.AMOUNTS[1:]),
        ]
        for row in rows
    )
    return table(headings.upper().split(), cells)


def _csv_lines(columns: list[str], rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    from gridkit.render.spreadsheet import quoted

    def cell(field: str, value: Any) -> str:
        if isinstance(value, str):
            return quoted(printable(value))
        if value is not None and field in _TIMES:
            return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(value))
        return "" if value is None else str(value).lower()

    yield ",".join(columns)
    for row in rows:
        yield ",".join(cell(field, row[field]) for field in columns)
