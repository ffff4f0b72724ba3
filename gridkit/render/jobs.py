"""Statuses, queues and logs as lines of text."""

from __future__ import annotations

import time
from itertools import compress

from gridkit.base.errors import is_error, printable
from gridkit.render.text import counted, duration, indented, moment, ranges, rate, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from typing_extensions import TypeIs

    from gridkit.base.answers import (
        AttemptEvent,
        Event,
        JobStatus,
        Queue,
        StatusOrError,
        WorkunitStatus,
    )

_TAIL_LINES = 10
_MOST_CAUSES = 10
_NO_DISPATCHER = "no dispatcher is running"  # in a reason, from released brokers too
_GRACE_SECONDS = 2  # for a dispatcher that was started beside the wait


def status_lines(
    records: Iterable[JobStatus], *, details: bool, narrow: bool = False, owners: bool = False
) -> Iterator[str]:
    """A table of jobs. `narrow` leaves out the id and the rate, for a small screen."""
    listed = list(records)
    if not listed:
        return
    headings = (
        "ID",
        "STATE",
        ">DONE",
        ">RUNNING",
        ">FAILED",
        ">PROGRESS",
        ">RATE",
        ">LEFT",
        "OWNER",
        "NAME",
    )
    left_out = ("ID", ">RATE") * narrow + ("OWNER",) * (not owners)
    kept = [heading not in left_out for heading in headings]
    rows = (list(compress(_status_row(record), kept)) for record in listed)
    lines = table(list(compress(headings, kept)), rows)
    yield next(lines)
    for record, line in zip(listed, lines):
        yield line
        yield from (f"    {note}" for note in notes(record, details=details))


def _status_row(record: JobStatus) -> tuple[object, ...]:
    counts = record["counts"]
    return (
        *(record["id"], record["state"], f"{counts['done']}/{record['total']}"),
        *(counts["running"], counts["failed"], progress(record), rate(record["rate"])),
        *(duration(record["seconds_left"]), record["owner"], record["name"]),
    )


def progress(record: JobStatus) -> str:
    percent = f"{int(record['percent'])} %"
    waves = record.get("waves")
    if not waves:
        return percent
    extra = f" (+{waves['extra']})" if waves["extra"] else ""
    return f"{waves['planned']}{extra} waves, {percent}"


def notes(record: JobStatus, *, details: bool) -> Iterator[str]:
    """Why a job stands still, and what went wrong in it."""
    first, _, rest = record["reason"].partition("\n")
    if first:
        yield printable(first)
        yield from _tail(rest if details else "")
    for group in (*record["failures"][:_MOST_CAUSES], *record["warnings"]):
        count, shown = group["count"], group["workunits"]
        which = ranges(shown) + (",..." if count > len(shown) else "")
        subject = f"workunit {which}" if count == 1 else f"{count:,} workunits ({which})"
        values = list(map(printable, group.get("values", ())))
        row = f", with {values.pop()}" if count == 1 and values else ""
        yield f"{subject}: {printable(group['cause'])}{row}"
        yield from (f"  {index}: {text}" for index, text in zip(shown, values) if details)
        yield from _tail(group["detail"] if details else "")
    if len(record["failures"]) > _MOST_CAUSES:
        yield f"and {counted(len(record['failures']) - _MOST_CAUSES, 'other cause')}"


def outcome_lines(record: JobStatus) -> list[str]:
    """What to tell someone who has waited for a job; nothing if all went as it should."""
    lines = list(notes(record, details=True))
    if record["state"] == "done" and not lines:
        return advice_lines(record)
    done = f"{record['counts']['done']:,} of {counted(record['total'], 'workunit')} done"
    state = {"waiting": "waiting, as no CE matches"}.get(record["state"], record["state"])
    return [
        f"{record['id']} ({printable(record['name'])}): {state}; {done}",
        *(f"  {line}" for line in lines),
        *advice_lines(record),
    ]


def still_going(record: JobStatus) -> str:
    """What to tell someone whose time to wait is up."""
    why = f": {printable(record['reason'])}" if _NO_DISPATCHER in record["reason"] else ""
    return f"{record['id']} is still {record['state']}{why}"


class DispatcherWatch:
    """Tells someone who waits, once, that nothing is there to move their jobs."""

    def __init__(self) -> None:
        self._warn_at: float | None = None

    def warning(self, records: Iterable[StatusOrError]) -> str:
        for record in records:
            if not is_error(record) and _NO_DISPATCHER in record["reason"]:
                self._warn_at = self._warn_at or time.monotonic() + _GRACE_SECONDS
                if time.monotonic() < self._warn_at:
                    return ""
                self._warn_at = float("inf")
                return still_going(record)
        self._warn_at = None
        return ""


def advice_lines(record: JobStatus) -> list[str]:
    """What to ask for next time, with the words to paste on a line of their own."""
    if "advice" not in record:
        return []
    why, words = printable(record["advice"]["why"]), printable(record["advice"]["words"])
    return [f"{printable(record['name'])}: {why}. Next time ask for:", f"  {words}"]


def _tail(text: str) -> list[str]:
    return indented(text, "  | ")[-_TAIL_LINES:]


def workunit_lines(records: Iterable[WorkunitStatus]) -> Iterator[str]:
    headings = (">INDEX", "STATE", ">WAVE", ">TRIES", ">EXIT", ">TIME", "CE", "NAME", "CAUSE")
    return table(
        headings,
        (
            (
                *(each["index"], each["state"], each["wave"], each["attempts"], each["status"]),
                *(duration(each["seconds"]), _place_of(each), each["name"], _cause_of(each)),
            )
            for each in records
        ),
    )


def _place_of(record: WorkunitStatus) -> str | None:
    if "batch_job" not in record:
        return record["ce"]
    node = f" on {record['node']}" if record.get("node") else ""
    if not record["batch_job"]:
        return f"{record['ce']}{node}"
    return f"{record['ce']} (job {record['batch_job']}{node})"


def _cause_of(record: WorkunitStatus | AttemptEvent) -> str:
    last_line = record["detail"].rpartition("\n")[2]
    return ": ".join(filter(None, (record["cause"], last_line)))


def queue_lines(records: Iterable[Queue]) -> Iterator[str]:
    for number, record in enumerate(records):
        if number:
            yield ""
        yield "{subproject}: {unsent} unsent (MIN {min}, MAX {max})".format_map(record)
        headings = (">PLACE", "ID", "OWNER", ">PRIORITY", "STATE", ">UNSENT", ">DONE", "NAME")
        rows = [
            (
                f"{'next ' if job['id'] == record['next'] else ''}{job['place']}",
                *(job["id"], job["owner"], job["priority"], job["state"], job["counts"]["unsent"]),
                *(f"{job['counts']['done']}/{job['total']}", job["name"]),
            )
            for job in record["jobs"]
        ]
        if rows:
            yield from table(headings, rows)


def is_attempt(event: Event) -> TypeIs[AttemptEvent]:
    return event["event"] == "attempt"


def _cost_of(attempt: AttemptEvent) -> str:
    parts = []
    if seconds := attempt.get("cpu_seconds"):
        parts.append(f"CPU {duration(seconds)}")
    if peak := attempt.get("peak_memory"):
        parts.append(f"peak memory {-(-peak >> 20):,} MB")
    if node := attempt.get("node"):
        parts.append(f"node {node}")
    return f" ({', '.join(parts)})" if parts else ""


def log_lines(records: Iterable[Event]) -> Iterator[str]:
    for each in records:
        if is_attempt(each):
            wave = f" wave {each['wave']}" if each["wave"] else ""
            took = duration(each["time"] - each["started"])
            values = f"; with {each['values']}" if "values" in each else ""
            what = f"workunit {each['index']}{wave} attempt {each['attempt']} on {each['ce']}"
            text = f"{what}, {took}: {_cause_of(each) or 'done'}{_cost_of(each)}{values}"
        else:
            text = ": ".join(filter(None, (each["event"], each["detail"].replace("\n", " | "))))
        yield f"{moment(each['time'])}  {each['id']}  {printable(text)}"
