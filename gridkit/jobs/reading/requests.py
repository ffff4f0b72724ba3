"""What a job asks for, as opposed to what it computes: the part that gk-retry --set may change."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.classad import UNDEFINED, ClassAd, parse_ad, parse_expression, unparse, walk
from gridkit.classad.tree import Call, Literal, Reference, Select, Subscript
from gridkit.jobs.attributes import PLAIN_NUMBER, Attributes
from gridkit.jobs.job import Job
from gridkit.jobs.reading.unsupported import is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.classad import Expr

_OF_A_WORKUNIT = """RequestMemory Deadline CpuLimit CpuNumber SMPGranularity RequestGPUs
    Requirements Rank FuzzyRank SubmitTo RetryCount ShallowRetryCount
    RetryOnFailure""".split()  # noqa: SIM905
_OF_THE_WHOLE = ("MaxRunning", "MaxFailurePercent", "ExpiryTime")
_OLD_NAMES = {
    "CpuNumber": "NodeNumber",
    "RequestGPUs": "GPUNumber",
    "MaxRunning": "Max_Nodes_Running",
}
_NAMES = {name.lower(): name for name in (*_OF_A_WORKUNIT, *_OF_THE_WHOLE)}
_NAMES.update({old.lower(): name for name, old in _OLD_NAMES.items()})
_WITH_A_UNIT = r"[\d.]+\s*[A-Za-z][\w. ]*|[\d-]+:[\d:]+"
_SCOPES = ("my", "self", "parent", "root", "toplevel")


def read_changes(assignments: Iterable[str]) -> ClassAd:
    """The attributes that some NAME=EXPR words set. A size, a time or a CE needs no quotes."""
    changes = ClassAd()
    for assignment in assignments:
        written, _, text = (each.strip() for each in assignment.partition("="))
        if not (written and text):
            raise BadInput(f"--set takes NAME=EXPR, as in Deadline=2h, not {assignment[:100]!r}")
        name = _changeable(written)
        changes[name] = (
            text if is_bare_string(name, text) else parse_expression(text, f"--set {name}")
        )
    return changes


def _changeable(written: str) -> str:
    if name := _NAMES.get(written.lower()):
        return name
    names, shown = [*_OF_A_WORKUNIT, *_OF_THE_WHOLE], printable(written[:100])
    if is_standard(written):
        raise BadInput(
            f"{shown} cannot be changed: it is part of what the job is and computes, and its "
            "finished results must stay true; submit the job anew, or see gk-run --resume"
        )
    hint = did_you_mean(shown, names) or f"; it can change {', '.join(names)}"
    raise BadInput(f"{shown} is not something that a job asks for{hint}")


def is_bare_string(name: str, text: str) -> bool:
    if name == "SubmitTo":
        return '"' not in text and text.lower() != "undefined"
    is_measured = name in ("RequestMemory", "Deadline", "CpuLimit")
    return bool(
        is_measured and re.fullmatch(_WITH_A_UNIT, text) and not re.fullmatch(PLAIN_NUMBER, text)
    )


def plain_error(_name: str, cause: str) -> BadInput:
    """An error about a changed attribute, which stands on no line of a file."""
    return BadInput(cause)


def as_assignments(changes: ClassAd) -> list[str]:
    return [f"{name}={unparse(expr)}" for name, expr in changes.items()]


def changed_job(job: Job, changes: ClassAd) -> Job:
    """A copy of a job's record with the changes. Those for workunits go to each node of a DAG."""
    job = Job(**vars(job))
    whole = _changed(job.ad, changes, _OF_THE_WHOLE if job.nodes else changes)
    job.ad = unparse(whole)
    job.nodes = [
        {**node, "ad": unparse(_changed(node["ad"], changes, _OF_A_WORKUNIT))} for node in job.nodes
    ]
    if "MaxRunning" in changes:
        job.max_running = Job.max_running
    if "MaxFailurePercent" in changes:
        job.max_failure_percent = Job.max_failure_percent
    read_limits(job, Attributes(whole, plain_error))
    return job


def _changed(text: str, changes: ClassAd, names: Iterable[str]) -> ClassAd:
    ad = parse_ad(text, "the job")
    for name in names:
        if name in changes:
            expr, old = changes[name], _OLD_NAMES.get(name, "")
            for spelling in (name, old) if old in ad else (name,):
                ad[spelling] = expr
                if type(expr) is Literal and expr.value is UNDEFINED:
                    del ad[spelling]
    return ad


def read_limits(job: Job, attributes: Attributes) -> None:
    """Put MaxRunning and MaxFailurePercent in a job's record, if they are given."""
    job.max_running = attributes.integer(
        "MaxRunning", attributes.integer("Max_Nodes_Running", job.max_running, 1), 1
    )
    job.max_failure_percent = attributes.integer(
        "MaxFailurePercent", job.max_failure_percent, 0, 100
    )


def read_expiry(attributes: Attributes, now: float) -> int | None:
    if "ExpiryTime" not in attributes:
        return None
    expires = attributes.integer("ExpiryTime", 0, 0)
    if expires <= now:
        cause = "ExpiryTime has passed; it is a Unix time, not a duration"
        raise attributes.error("ExpiryTime", cause)
    return expires


def refuse_side_effects(ad: ClassAd, changes: ClassAd) -> None:
    """Refuse changes that would reach what a workunit computes, as through Arguments."""
    uses = {key: _names_used(expr, changes) for key, (_, expr) in ad.entries.items()}
    for name in changes:
        pending = [name.lower(), _OLD_NAMES.get(name, name).lower()]
        reached = set(pending)
        while pending:
            used = pending.pop()
            for key in [key for key in uses if used in uses[key] and key not in reached]:
                if is_standard(key) and key not in _NAMES:
                    raise BadInput(
                        f"{name} cannot be changed: the job's {ad.entries[key][0]} is computed "
                        "from it, and its finished results must stay true; submit the job anew"
                    )
                reached.add(key)
                pending.append(key)


def _names_used(expr: Expr, changes: ClassAd) -> set[str]:
    names = set()
    for node in walk(expr):
        base = node.base if isinstance(node, (Select, Subscript)) else None
        scope = base.key if type(base) is Reference else ""
        if isinstance(node, (Reference, Select)) and scope not in ("other", "target"):
            names.add(node.key)
        elif (type(node) is Call and node.key == "eval") or scope in _SCOPES:
            names.update(changes.entries)  # a name that is computed may be any
    return names
