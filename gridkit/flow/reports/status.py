"""How jobs stand, as plain records. gk-status(1) describes the fields."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from contextlib import suppress

from gridkit.base.errors import GridError
from gridkit.bundle.waves import wave_id
from gridkit.flow.reports.reasons import Backends
from gridkit.state.tables import bundles, history, notices, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.base.answers import JobStatus, WorkunitStatus
    from gridkit.flow.reports.reasons import Reasons
    from gridkit.flow.site import Site
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_GROUPS_WITH_VALUES = 10
_ROWS_WITH_VALUES = 5


def running_counts(store: Store, job: JobRow | None = None) -> Counter[int]:
    """The number of running workunits of each job, by its key."""
    counts: Counter[int] = Counter()
    for bundle in bundles.out(store, job.key if job else None):
        counts[bundle.job] += bundle.uncollected()
    return counts


def job_status(
    store: Store,
    job: JobRow,
    running: int,
    reasons: Reasons | None = None,
    *,
    has_causes: bool = True,
) -> JobStatus:
    running = min(running, job.sent)
    state = "running" if running and job.state == "queued" else job.state
    record: JobStatus = {
        "id": job.id,
        "name": job.name,
        "state": state,
        "total": job.total,
        "counts": {
            "unsent": job.ready + job.parked + job.sent - running,
            "running": running,
            "done": job.done,
            "failed": job.failed,
            "cancelled": job.cancelled,
        },
        "subproject": job.subproject,
        "owner": job.owner,
        "priority": job.priority,
        "reason": reasons.of(job, running) if reasons else job.reason,
        "submitted": job.submitted,
        "started": job.started,
        "ended": job.ended,
        "cleared": job.cleared,
        "scheduled": job.sent - running,
        "bytes": job.bytes,
        "failures": [],
        "warnings": [],
        "percent": 0,
        "rate": None,
        "seconds_left": None,
    }
    if job.state == "waiting" and job.parked and job.cursor < job.total:
        record["reason"] += f"; no more are made while {job.parked:,} match nothing"
    runs, runs_left = job.done, job.unfinished
    if job.waves:
        waves = history.waves(store, job)
        runs = sum(wave.done for wave in waves)
        runs_left = _waves_left(job, waves)
        record["continuity"] = job.id
        record["waves"] = {"planned": job.waves, "extra": max(0, len(waves) - job.waves)}
    percent = 100 * runs / (job.total * max(1, job.waves))
    record["percent"] = max(100, round(percent)) if job.state == "done" else int(percent * 10) / 10
    record["rate"] = rate = _rate(job, runs, state)
    stands_still = job.ended or (record["reason"] and not job.sent)
    record["seconds_left"] = round(runs_left / rate) if rate and not stands_still else None
    for cause in history.causes(store, job) if job.started and has_causes else ():
        (record["failures"] if cause.failure else record["warnings"]).append(
            {
                "cause": cause.cause,
                "count": cause.count,
                "workunits": json.loads(cause.examples),
                "detail": cause.detail,
            }
        )
    return record


def add_row_values(site: Site, job: JobRow, record: JobStatus) -> None:
    for group in record["failures"][:_GROUPS_WITH_VALUES]:
        from gridkit.flow.reports.row_values import values_of

        if values := values_of(site, job, group["workunits"][:_ROWS_WITH_VALUES]):
            group["values"] = values


def add_advice(site: Site, job: JobRow, record: JobStatus) -> None:
    if job.ended and job.started and job.state != "cancelled":
        from gridkit.flow.reports.advice import advice_for

        with suppress(GridError):  # results outlive a damaged archive
            if advice := advice_for(site, job):
                record["advice"] = advice


def add_owed(store: Store, job: JobRow, record: JobStatus) -> None:
    times = notices.owed(store, job.key) if job.ended and job.notify else []
    if times or (job.ended and job.unassimilated):
        from gridkit.flow.hooks.assimilator import ASSIMILATOR_TRIES

        due = sum(each <= time.time() for each in times)
        due += job.unassimilated if job.hook_faults < ASSIMILATOR_TRIES else 0
        record["owed"] = {"assimilator": job.unassimilated, "notifications": len(times), "due": due}


def wave_statuses(store: Store, job: JobRow, running: int) -> Iterator[JobStatus]:
    """Each wave as a job of its own. It grows until the wave before it has ended."""
    whole = job_status(store, job, running)
    undone = history.undone_by_wave(store, job)
    started = Counter(
        unit.wave
        for unit in workunits.by_index(store, job, list(started_workunits(store, job))).values()
    )
    grows = False
    for wave in history.waves(store, job):
        count = {
            state: undone.get((wave.number, state), 0) for state in range(len(workunits.COUNTERS))
        }
        cancelled, active = count[workunits.CANCELLED], started[wave.number]
        unsent = count[workunits.READY] + count[workunits.PARKED] + count[workunits.SENT] - active
        grows = grows or wave.done + wave.failed + cancelled < wave.total
        state = "failed" if wave.failed else "cancelled" if cancelled else "done"
        yield {
            **whole,
            "id": wave_id(job.id, wave.number),
            "wave": wave.number,
            "state": whole["state"] if grows else state,
            "total": wave.total,
            "counts": {
                "unsent": unsent,
                "running": active,
                "done": wave.done,
                "failed": wave.failed,
                "cancelled": cancelled,
            },
            "percent": int(1000 * wave.done / wave.total) / 10,
            "waves": None,
            "rate": None,
            "seconds_left": None,
            "reason": "",
            "failures": [],
            "warnings": [],
        }


def workunit_statuses(site: Site, job: JobRow) -> Iterator[WorkunitStatus]:
    """One record for each workunit made so far, with its last attempt."""
    if not job.cursor:
        return
    store, labels = site.store, site.labels(job)
    started, backends = started_workunits(store, job), Backends(site)
    attempts = history.attempts(store, job, 0, job.cursor - 1)
    upcoming = next(attempts, None)
    for unit in workunits.every(store, job):
        last = None
        while upcoming and upcoming.idx <= unit.idx:
            last, upcoming = upcoming, next(attempts, None)
        running = unit.state == workunits.SENT and unit.idx in started
        record: WorkunitStatus = {
            "id": job.id,
            "index": unit.idx,
            "name": labels.name(unit.idx, unit.line),
            "state": "running" if running else workunits.STATE_NAMES[unit.state],
            "wave": unit.wave if job.waves else None,
            "attempts": unit.attempts,
            "ce": started[unit.idx].ce_name if running else last.ce if last else None,
            "status": last.status if last else None,
            "seconds": last.seconds if last else None,
            "cause": last.cause if last else "",
            "detail": last.detail if last else "",
        }
        if running and ((where := backends.whereabouts(started[unit.idx])).batch_job or where.node):
            record["batch_job"], record["node"] = where.batch_job, where.node
        yield record


def started_workunits(store: Store, job: JobRow) -> dict[int, BundleRow]:
    """The bundle of each workunit that has started and has not been collected."""
    return {
        index: bundle
        for bundle in bundles.out(store, job.key)
        for index in bundles.running(store, bundle)
    }


def _waves_left(job: JobRow, waves: list[history.Wave]) -> int:
    """As far as the plan goes, and at least one for each workunit that is not finished."""
    in_wave = ((wave.number, wave.total - wave.done - wave.failed) for wave in waves)
    return sum(count * max(1, job.waves - number + 1) for number, count in in_wave)


def _rate(job: JobRow, runs: int, state: str) -> float | None:
    """Workunits a second: lately, or for a job that has ended, over all."""
    if not job.started or not job.samples:
        return None
    if job.ended:
        return _rounded((runs + job.failed) / max(1e-3, job.ended - job.started))
    if state != "running":
        return None
    now, window = time.time(), job.rate_window
    weight = window * -math.expm1(-max(1e-3, now - job.started) / window)
    return _rounded(job.rate * math.exp(-max(0, now - job.rate_at) / window) / weight)


def _rounded(rate: float) -> float | None:
    return float(f"{rate:.3g}") if rate > 1e-9 else None
