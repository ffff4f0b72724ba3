"""The queue of each subproject and the log of a job, as plain records."""

from __future__ import annotations

import heapq
from collections import Counter
from itertools import zip_longest

from gridkit.flow.dispatch.fair_share import Shares
from gridkit.flow.intake.caps import allowance
from gridkit.flow.reports.reasons import Reasons
from gridkit.flow.reports.row_values import values_of
from gridkit.flow.reports.status import job_status, running_counts
from gridkit.state.tables import bundles, history, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.base.answers import AttemptEvent, Event, Queue
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow


def queue(site: Site, subproject: registry.Subproject) -> Queue:
    """A subproject's jobs, its owners taking turns by fair share.

    `next` is the next job to have workunits made.
    """
    store = site.store
    spooled = [job for job in site.spooled_only() if job.subproject == subproject.name]
    rows = {job.id: job for job in (*spooled, *jobs.active(store, subproject.name))}
    by_owner: dict[str, list[JobRow]] = {}
    for job in sorted(rows.values(), key=lambda job: (bool(job.stop), -job.priority, job.position)):
        by_owner.setdefault(job.owner, []).append(job)
    shares = Shares(store, bundles.out(store))
    owners = sorted(by_owner, key=lambda owner: (shares.score(owner), by_owner[owner][0].position))
    in_turn = (
        job for turn in zip_longest(*map(by_owner.__getitem__, owners)) for job in turn if job
    )
    order = sorted(in_turn, key=lambda job: bool(job.stop))
    running = running_counts(store)
    reasons = Reasons(site)
    statuses = [job_status(store, job, running[job.key], reasons) for job in order]
    unsent: Counter[str] = Counter()
    to_make: dict[str, JobRow] = {}
    for job, status in zip(order, statuses):
        if not job.stop:
            unsent[job.owner] += status["counts"]["unsent"] - job.parked
            if job.can_make:
                to_make.setdefault(job.owner, job)
    if allowed := [owner for owner in to_make if allowance(store, owner)[0] > 0]:
        upcoming = [to_make[shares.in_feeding_order(allowed, unsent)[0]]]
    else:
        upcoming = [job for job in order if job.ready and not job.stop]
    return {
        "subproject": subproject.name,
        "min": subproject.min,
        "max": subproject.max,
        "unsent": sum(unsent.values()),
        "next": upcoming[0].id if upcoming else None,
        "jobs": [{**status, "place": place} for place, status in enumerate(statuses, 1)],
    }


def log(
    site: Site, job: JobRow, *, attempts: bool = True, index: int | None = None
) -> Iterator[Event]:
    """A job's events and attempts, in order of time."""
    store = site.store
    events = [(job.submitted, "submitted", f"by {job.owner} to {job.subproject}")]
    events += [(each.at, each.event, each.detail) for each in history.events(store, job)]
    of_job: list[Event] = [
        {"id": job.id, "time": at, "event": event, "detail": detail}
        for at, event, detail in sorted(events, key=lambda event: event[0])
    ]
    first, last = (0, job.total) if index is None else (index, index)
    of_workunits: Iterator[AttemptEvent] = (
        {
            "id": job.id,
            "time": each.started + each.seconds,
            "event": "attempt",
            "index": each.idx,
            "attempt": each.number,
            "wave": each.wave if job.waves else None,
            "ce": each.ce,
            "started": each.started,
            "verdict": each.verdict,
            "status": each.status,
            "cause": each.cause,
            "detail": each.detail,
            "cpu_seconds": each.cpu_seconds or None,
            "peak_memory": each.peak_memory or None,
            "node": each.node,
        }
        for each in (history.attempts_by_time(store, job, first, last) if attempts else ())
    )

    def with_values(event: AttemptEvent) -> Event:
        if event["verdict"] != "done":
            for text in values_of(site, job, [event["index"]]):
                event["values"] = text
        return event

    return heapq.merge(of_job, map(with_values, of_workunits), key=lambda record: record["time"])
