"""Statuses, events and matches in the words and layout of the EDG commands."""

from __future__ import annotations

import time

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from gridkit.base.answers import Event, JobStatus, Matches, WorkunitStatus


STATES = (
    "Submitted",
    "Waiting",
    "Ready",
    "Scheduled",
    "Running",
    "Done",
    "Cleared",
    "Aborted",
    "Cancelled",
)

_RULE = "*" * 74
_EVENTS = {
    "submitted": ("RegJob", "UserInterface"),
    "admitted": ("Accepted", "NetworkServer"),
    "matched": ("Match", "WorkloadManager"),
    "waiting": ("Pending", "WorkloadManager"),
    "held": ("Suspend", "WorkloadManager"),
    "released": ("Resume", "UserInterface"),
    "changed": ("UserTag", "UserInterface"),
    "retried": ("Resubmission", "UserInterface"),
    "cancelled": ("Cancel", "UserInterface"),
    "cleared": ("Clear", "UserInterface"),
}


def banner(title: str, body: Iterable[str]) -> list[str]:
    return ["", _RULE, title.center(len(_RULE)).rstrip(), *body, _RULE, ""]


def match_banner(record: Matches, *, ranks: bool) -> list[str]:
    from gridkit.render.matches import rank_text, unrunnable_in

    if not record["matches"]:
        return banner(
            "edg-job-list-match failure",
            [" No Computing Element matches this job:", f" {printable(record['why_not'])}"],
        )
    width = max(len(match["ce"]) for match in record["matches"]) + 4
    rows = [("*CEId*", "*Rank*"), ("", "")]
    rows += [(printable(match["ce"]), rank_text(match["rank"])) for match in record["matches"]]
    lines = [f" {ce:<{width}}{rank if ranks else ''}".rstrip() for ce, rank in rows]
    if marked := unrunnable_in(record):
        lines += ["", " These are only published, and cannot be sent work:"]
        lines += [f" - {printable(ce)}" for ce in marked]
    return banner(
        "COMPUTING ELEMENT IDs LIST", [" These CEs match the job, best first:", "", *lines]
    )


def state_of(record: JobStatus) -> str:
    state, counts = record["state"], record["counts"]
    if record["cleared"]:
        return "Cleared"
    if state == "failed":
        causes = [group["cause"] for group in record["failures"]]
        by_itself = causes and not counts["cancelled"] and all(map(_is_own_exit, causes))
        return "Done (Exit Code !=0)" if by_itself else "Aborted"
    if state == "running" and record["total"] == 1 and not (counts["running"] or counts["done"]):
        return "Scheduled" if record["scheduled"] else "Waiting"  # for its next attempt
    if state == "queued":
        return (
            "Scheduled" if record["scheduled"] else "Waiting" if counts["unsent"] else "Submitted"
        )
    return {"done": "Done (Success)", "held": "Waiting"}.get(state, state.capitalize())


def _is_own_exit(cause: str) -> bool:
    return cause.startswith(("exit status", "killed by signal"))


def _node_state(node: WorkunitStatus) -> str:
    if node["state"] == "failed":
        return "Done (Exit Code !=0)" if _is_own_exit(node["cause"]) else "Aborted"
    if node["state"] == "unsent" and node["cause"]:
        return "Done (Failed)"  # not final: it is being retried
    names = {
        "done": "Done (Success)",
        "running": "Running",
        "cancelled": "Cancelled",
        "blocked": "Submitted",
    }
    return names.get(node["state"], "Waiting")


def status_block(url: str, record: JobStatus, verbosity: int, *, with_nodes: bool) -> Iterator[str]:
    nodes = record.get("nodes", [])  # a wave has none
    only = nodes[0] if record["total"] == 1 and nodes else None
    reason = record["reason"] or "; ".join(group["cause"] for group in record["failures"][:3])
    if record["state"] == "waiting":
        reason = f"no compatible resources: {reason}"
    fields: list[tuple[str, object]] = [("Current Status:", state_of(record))]
    if verbosity >= 1:
        fields += [
            ("Exit code:", only["status"] if only and record["ended"] else None),
            (
                "Status Reason:",
                reason or ("Job terminated successfully" if record["state"] == "done" else None),
            ),
            ("Destination:", only["ce"] if only else None),
            ("Submitted:", _when(record["submitted"])),
            (
                "reached on:",
                _when(
                    record["cleared"] or record["ended"] or record["started"] or record["submitted"]
                ),
            ),
        ]
    if verbosity >= 2:
        fields += [
            ("Owner:", record["owner"]),
            ("Name:", record["name"]),
            ("Resubmitted:", max(0, only["attempts"] - 1) if only else 0),
        ]
    if verbosity >= 3:
        fields += [(f"{name.capitalize()}:", count) for name, count in record["counts"].items()]
    yield from ("", _RULE, "BOOKKEEPING INFORMATION:", "", f"Status info for the Job : {url}")
    yield from _labelled(fields, "")
    if with_nodes and record["total"] > 1:
        yield from ("", "- Nodes information:")
        for node in nodes:
            yield f"    Node Name:          {printable(node_name(node))}"
            details = [
                ("Exit code:", node["status"]),
                ("Status Reason:", node["cause"] or None),
                ("Destination:", node["ce"]),
            ]
            yield from _labelled(
                [("Current Status:", _node_state(node)), *details * (verbosity > 0)], "    "
            )
            yield ""
        if len(nodes) < record["total"]:
            yield f"    and {record['total'] - len(nodes):,} more"
    yield _RULE


def node_name(node: WorkunitStatus) -> str:
    return node["name"] or f"Node_{node['index']}"


def event_blocks(records: Iterable[Event]) -> Iterator[tuple[str, list[tuple[str, object]]]]:
    """Each event's name and fields."""
    from gridkit.render.jobs import is_attempt

    for each in records:
        if is_attempt(each):
            where = [("destination", each["ce"]), ("node", each["index"])]
            if each["attempt"] > (each["wave"] or 1):
                yield (
                    "Resubmission",
                    [
                        *_stamp("WorkloadManager", each["started"]),
                        ("result", "WILLRESUB"),
                        *where[1:],
                    ],
                )
            yield "Running", [*_stamp("LRMS", each["started"]), *where]
            result = {"done": "OK", "failed": "OK", "cancelled": "CANCELLED"}.get(
                each["verdict"], "FAILED"
            )
            outcome = [
                ("result", result),
                ("exit_code", each["status"]),
                ("reason", each["cause"] or None),
            ]
            yield "Done", [*_stamp("LRMS", each["time"]), *outcome, *where]
        elif each["event"] in _EVENTS or (each["event"] == "failed" and each["detail"]):
            name, source = _EVENTS.get(each["event"], ("Abort", "WorkloadManager"))
            label = "destination" if name == "Match" else "reason"
            yield name, [*_stamp(source, each["time"]), (label, each["detail"] or None)]


def logging_block(
    url: str, events: Iterable[tuple[str, Sequence[tuple[str, object]]]], verbosity: int
) -> Iterator[str]:
    yield from ("", _RULE, "LOGGING INFORMATION:", "", f"Printing info for the Job : {url}", "")
    for name, fields in events:
        yield from ("\t---", f"Event: {name}")
        for key, value in fields if verbosity else ():
            if value is not None:
                yield f"- {key:<24}=    {printable(str(value))}"
    yield _RULE


def _stamp(source: str, epoch: float) -> list[tuple[str, object]]:
    return [("source", source), ("timestamp", _when(epoch))]


def _labelled(fields: Iterable[tuple[str, object]], indent: str) -> Iterator[str]:
    return (
        f"{indent}{label:<20}{printable(str(value))}"
        for label, value in fields
        if value is not None
    )


def _when(epoch: float) -> str:
    return time.strftime("%a %b %d %H:%M:%S %Y %Z", time.localtime(epoch))
