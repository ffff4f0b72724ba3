"""A job's row: its cursor, its counters, and the state that follows from them."""

from __future__ import annotations

import os
import time
from contextlib import contextmanager

from gridkit.base.record import Record
from gridkit.jobs.job import has_random_id
from gridkit.state.store import log
from gridkit.state.tables import notices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.jobs.job import Job
    from gridkit.state.store import Store

# Why a job is stopped. A stopped job makes and sends nothing.
HELD = "held"
UNMATCHED = "unmatched"
AWAITING = "awaiting"  # the jobs that it is to run after
CANCELLED = "cancelled"
EXPIRED = "expired"
ERASED = "erased"
FOR_GOOD = (CANCELLED, EXPIRED, ERASED)

# The reasons for the holds that only the administrator can release.
BY_ADMINISTRATOR = "held by the administrator"
OWNER_REMOVED = f"{BY_ADMINISTRATOR}, who removed its owner"
GRANT_REVOKED = f"{BY_ADMINISTRATOR}, who revoked its owner's grant"

FINAL_STATES = ("done", "failed", "cancelled")

# A job makes no more workunits while it has this many that no free CE can take.
MOST_SET_ASIDE = 100_000


class JobRow(Record):
    key: int = 0  # 0 until it is in the store
    id: str
    name: str
    subproject: str
    owner: str
    priority: int
    position: float  # the order among equal priorities
    submitted: float
    total: int
    waves: int  # planned; 0 for a job that is not run in waves
    started: float | None = None
    ended: float | None = None
    expires: float | None = None
    cleared: float | None = None  # when edg-job-get-output fetched it
    fetched: float | None = None  # when all of its results were, after it had ended
    imposed: int = 0  # whether the administrator holds it, whatever has stopped it since
    state: str = "queued"
    stop: str | None = None
    reason: str = ""
    after: str = ""  # the ids of the jobs that it still waits for, each with a space after it
    cursor: int = 0  # the next index to make
    offset: int = 0  # where that index's row starts in the sweep file
    # One counter for each state of a workunit.
    blocked: int = 0
    due: int = 0
    ready: int = 0
    parked: int = 0
    sent: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    unassimilated: int = 0
    assimilated: int = 0
    mean_seconds: float = 0
    samples: int = 0
    recent_good: float = 0
    recent_bad: float = 0
    rate: float = 0  # attempts that ended lately, each fading with time
    rate_at: float = 0
    script_faults: int = 0  # failures in a row
    hook_faults: int = 0
    checked: int = 0  # whether the broker has looked at it
    barred: str = ""  # the CEs that can take none of its waiting workunits; see waiting.py
    versions: str = ""  # JSON: the installed programs that it has begun with
    requests: str = ""  # a ClassAd of what gk-retry --set has changed
    batch_limit: int | None = None
    unpacked: int = 0
    notify: str = ""  # one name a line
    bytes: int = 0

    @property
    def unfinished(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def staging_id(self) -> str:
        """The name under which back ends keep its inputs. No other job ever has it."""
        return self.id if has_random_id(self.id, self.submitted) else f"{self.id}-{self.key}"

    @property
    def can_make(self) -> bool:
        """Whether the feeder has workunits to make for it."""
        has_more = self.due or self.cursor < self.total
        return bool(has_more and not self.stop and self.parked < MOST_SET_ASIDE)

    @property
    def rate_window(self) -> float:
        """The seconds over which its rate is averaged."""
        return max(60, 5 * self.mean_seconds)


def row_for(job: Job) -> JobRow:
    """The row that a job starts with."""
    row = JobRow(
        id=job.id,
        name=job.name,
        subproject=job.subproject,
        owner=job.owner,
        priority=job.priority,
        position=job.submitted,
        submitted=job.submitted,
        expires=job.expires,
        total=job.total,
        waves=job.waves,
        notify="\n".join(job.notify),
        bytes=job.bytes,
    )
    if job.after:
        row.after = "".join(f"{other} " for other in job.after)
        row.stop = AWAITING
    return row


def _why_awaiting(after: str) -> str:
    return f"it waits for {' and '.join(after.split())} to end well"


def add(store: Store, row: JobRow) -> int:
    if row.stop == AWAITING:
        row.reason = _why_awaiting(row.after)
    return store.insert("jobs", **vars(row))


def by_id(store: Store, job_id: str) -> JobRow | None:
    return store.one(JobRow, "SELECT * FROM jobs WHERE id = ?", job_id)


def by_staging_id(store: Store, name: str) -> JobRow | None:
    """A bare id is also known, since 0.1.0 has staged every job's inputs under that."""
    job = by_id(store, "-".join(name.split("-")[:2]))
    return job if job and name in (job.id, job.staging_id) else None


def plan_basis(store: Store, job_id: str) -> tuple[int, str, bool]:
    """Its `key`, its `requests`, and whether its files are so small that its record must be."""
    sql = "SELECT key, requests, bytes < 4096 FROM jobs WHERE id = ?"
    return store.execute(sql, job_id).fetchone() or (0, "", False)


def by_key(store: Store, key: int) -> JobRow | None:
    return store.one(JobRow, "SELECT * FROM jobs WHERE key = ?", key)


def every(store: Store, owner: str | None = None) -> Iterator[JobRow]:
    if owner is None:
        return store.stream(JobRow, "SELECT * FROM jobs ORDER BY submitted")
    return store.stream(JobRow, "SELECT * FROM jobs WHERE owner = ? ORDER BY submitted", owner)


def active(store: Store, subproject: str) -> list[JobRow]:
    sql = (
        "SELECT * FROM jobs WHERE ended IS NULL AND subproject = ? ORDER BY priority DESC, position"
    )
    return store.all(JobRow, sql, subproject)


def active_keys(store: Store) -> list[int]:
    return store.column("SELECT key FROM jobs INDEXED BY jobs_active WHERE ended IS NULL")


def last_key(store: Store) -> int:
    return int(store.value("SELECT max(key) FROM jobs") or 0)


def newer_than(store: Store, key: int) -> list[JobRow]:
    return store.all(JobRow, "SELECT * FROM jobs WHERE key > ?", key)


def overdue(store: Store, now: float) -> list[JobRow]:
    """Jobs past their expiry time with workunits that have not been sent."""
    sql = """SELECT * FROM jobs INDEXED BY jobs_expiring WHERE ended IS NULL AND expires < ?
             AND (stop IS NULL OR stop IN (?, ?, ?))
             AND total > done + failed + cancelled + sent"""
    return store.all(JobRow, sql, now, HELD, UNMATCHED, AWAITING)


def done_waiting(store: Store) -> list[JobRow]:
    """The jobs that await others, unless the first of those is known to be unfinished."""
    sql = f"""SELECT * FROM jobs j INDEXED BY jobs_awaiting WHERE stop = '{AWAITING}'
              AND NOT EXISTS (
                  SELECT 1 FROM jobs WHERE id = substr(j.after, 1, instr(j.after, ' ') - 1)
                  AND ended IS NULL
              )"""
    return store.all(JobRow, sql)


def to_tidy(store: Store) -> list[JobRow]:
    return store.all(JobRow, "SELECT * FROM jobs WHERE state = 'done' AND unpacked")


def totals_of(store: Store, owner: str) -> tuple[int, int]:
    """An owner's unfinished jobs, and the bytes that all their jobs take."""
    sql = "SELECT total(ended IS NULL), total(bytes) FROM jobs WHERE owner = ?"
    unfinished, size = store.execute(sql, owner).fetchone()
    return int(unfinished), int(size)


def change(store: Store, job: JobRow, **fields: object) -> None:
    if job.key in store.unsaved:
        store.unsaved[job.key].update(fields)
    else:
        store.update("jobs", "key", job.key, **fields)
    vars(job).update(fields)


@contextmanager
def saved_once(store: Store, job: JobRow) -> Iterator[None]:
    """In a transaction, make one update of all changes to a job. No query may read its row."""
    changes = store.unsaved[job.key] = {}
    try:
        yield
    finally:
        del store.unsaved[job.key]
    change(store, job, **changes)


def free_bytes(store: Store, job: JobRow, size: int) -> None:
    store.execute("UPDATE jobs SET bytes = max(0, bytes - ?) WHERE key = ?", size, job.key)


def stop(store: Store, job: JobRow, why: str | None, reason: str = "") -> None:
    """Stop a job, or with None let it go on."""
    if why is None and job.after:
        why, reason = AWAITING, _why_awaiting(job.after)
    change(store, job, stop=why, reason=reason)
    update_state(store, job)


def impose_hold(store: Store, job: JobRow, reason: str) -> None:
    """Hold a job so that its owner can neither release nor retry it."""
    change(store, job, imposed=1)
    if job.state == "held" and job.reason != reason:
        log(store, job.key, "held", reason)
    stop(store, job, HELD, reason)


def note_fetched(store: Store, fetched: Iterable[JobRow]) -> None:
    """Record that these jobs' results have been fetched, unless they were retried meanwhile."""
    sql = "UPDATE jobs SET fetched = ? WHERE key = ? AND ended = ?"
    store.execute_many(sql, [(time.time(), job.key, job.ended) for job in fetched])


def update_state(store: Store, job: JobRow) -> None:
    """Bring `state` up to date with the counters. Every change to a job ends with this."""
    state = _state_of(job)
    if state != job.state:
        ended = time.time() if state in FINAL_STATES else None
        is_erased_when_done = job.state == "done" and job.stop == ERASED
        if job.state == "waiting" and not job.stop:
            change(store, job, reason="")
        elif state == "done" and job.stop == HELD:  # its last workunits were running by then
            change(store, job, stop=None, reason="")
        with store:
            change(store, job, state=state, ended=ended)
            log(store, job.key, state, job.reason)
            # Noted at once, since it may be gone before a dispatcher looks.
            if is_erased_when_done or lets_others_start(store, job):
                _strike_out(store, job)
            if (ended or state == "held") and job.stop != ERASED:
                notices.queue(store, job.key, job.notify.splitlines(), job.state, job.reason)


def lets_others_start(store: Store, job: JobRow) -> bool:
    """Whether it is done and, if a gk-run began it, has its results where its user expects them."""
    return job.state == "done" and (
        bool(job.fetched) or not os.path.exists(store.layout.job(job.id).undelivered)
    )


def _strike_out(store: Store, done: JobRow) -> None:
    sql = "SELECT * FROM jobs INDEXED BY jobs_after WHERE after != '' AND instr(after, ?)"
    for job in store.all(JobRow, sql, done.id):
        change(store, job, after=job.after.replace(f"{done.id} ", ""))
        if job.stop == AWAITING and job.after:
            change(store, job, reason=_why_awaiting(job.after))


def _state_of(job: JobRow) -> str:
    if job.stop in (CANCELLED, ERASED):
        return "cancelled"
    if job.stop == EXPIRED and not job.sent:
        return "failed" if job.done < job.total else "done"
    if not job.unfinished and not job.unassimilated:
        return "done" if job.done == job.total else "failed"
    if job.stop == HELD:
        return "held"
    if job.stop == UNMATCHED and not job.sent:
        return "waiting"
    if job.parked and not (job.ready or job.sent or job.due or job.can_make):
        return "waiting"
    return "running" if job.started else "queued"


def delete(store: Store, job: JobRow) -> None:
    """Remove all trace of a job, in steps short enough that others can write in between."""
    for table in ("attempts", "workunits"):
        for first in range(0, job.cursor, 20_000):
            sql = f"DELETE FROM {table} WHERE job = ? AND idx BETWEEN ? AND ?"
            store.execute(sql, job.key, first, first + 19_999)
    with store:
        for table in ("waves", "causes", "to_assimilate", "events", "notices", "runs", "sweeps"):
            store.execute(f"DELETE FROM {table} WHERE job = ?", job.key)
        store.execute("DELETE FROM jobs WHERE key = ?", job.key)
