"""Sums over jobs, for the whole site or as one scientist sees it. None reads a workunit's row."""

from __future__ import annotations

from gridkit.base.record import Record
from gridkit.state.tables.jobs import ERASED, JobRow

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.state.store import Store

MOST_APPS = 20  # of one job; every node of a DAG may bring its own
OTHER_APPS = "(others)"

# What a scientist may see, whose nick is the query's first value.
OWN = "owner = ?1 AND subproject IN (SELECT subproject FROM grants WHERE nick = ?1)"


class JobSums(Record):
    subproject: str
    owner: str
    state: str
    jobs: int
    workunits: int
    unsent: int  # with those that are running, which only their bundles know
    pooled: int  # those of them that count against MIN and MAX until they start
    done: int
    failed: int
    cancelled: int
    first_submitted: float


class RunSums(Record):
    subproject: str
    owner: str
    app: str
    ce: str
    good_runs: int
    bad_runs: int
    core_seconds: float


class CauseSums(Record):
    cause: str
    workunits: int
    jobs: int
    # Of the job that it struck most.
    id: str
    name: str
    examples: str  # JSON: the lowest indexes in that job
    detail: str


def count_runs(
    store: Store, job: JobRow, app: str, ce: str, good: int, bad: int, core_seconds: float
) -> None:
    known = store.column("SELECT DISTINCT app FROM runs WHERE job = ?", job.key)
    store.execute(
        """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (job, app, ce) DO UPDATE SET
           good = good + excluded.good, bad = bad + excluded.bad,
           core_seconds = core_seconds + excluded.core_seconds""",
        *(job.key, app if app in known or len(known) < MOST_APPS else OTHER_APPS, ce),
        *(good, bad, core_seconds),
    )


def of_jobs(store: Store, owner: str | None) -> list[JobSums]:
    sql = f"""SELECT subproject, owner, state, count(*) AS jobs, sum(total) AS workunits,
                     sum(ready + parked + sent) AS unsent,
                     sum((ready + sent) * (stop IS NULL)) AS pooled, sum(done) AS done,
                     sum(failed) AS failed, sum(cancelled) AS cancelled,
                     min(submitted) AS first_submitted
              FROM jobs WHERE {_visible_to(owner)} GROUP BY subproject, owner, state"""
    return store.all(JobSums, sql, owner)


def of_runs(store: Store, owner: str | None) -> list[RunSums]:
    sql = f"""SELECT subproject, owner, app, ce, sum(good) AS good_runs, sum(bad) AS bad_runs,
                     sum(core_seconds) AS core_seconds
              FROM jobs CROSS JOIN runs ON job = key
              WHERE {_visible_to(owner)} GROUP BY subproject, owner, app, ce"""
    return store.all(RunSums, sql, owner)


def of_causes(store: Store, owner: str | None, limit: int) -> list[CauseSums]:
    # With max() in the list, SQLite takes the bare columns from the row that has it.
    sql = f"""SELECT cause, workunits, jobs, id, name, detail, examples FROM (
                  SELECT cause, sum(count) AS workunits, count(*) AS jobs, max(count),
                         id, name, detail, examples
                  FROM causes CROSS JOIN jobs ON job = key
                  WHERE failure AND {_visible_to(owner)} GROUP BY cause
              ) ORDER BY workunits DESC, cause LIMIT ?2"""
    return store.all(CauseSums, sql, owner, limit)


def foremost_jobs(
    store: Store, owner: str | None, limit: int, failed_since: float | None
) -> list[JobRow]:
    """Those that stand still, those that run, those that queue, and then the latest to end.

    With `failed_since`, no other job that has ended is among them.
    """
    wanted = "(?3 IS NULL OR ended IS NULL OR state = 'failed' AND ended >= ?3)"
    order = """CASE state WHEN 'held' THEN 0 WHEN 'waiting' THEN 1 WHEN 'running' THEN 2
               WHEN 'queued' THEN 3 ELSE 4 END, ended DESC, submitted"""
    sql = f"""SELECT * FROM jobs WHERE key IN (
                  SELECT key FROM jobs WHERE {_visible_to(owner)} AND {wanted}
                  ORDER BY {order} LIMIT ?2
              ) ORDER BY {order}"""
    return store.all(JobRow, sql, owner, limit, failed_since)


def oldest_waiting(store: Store, running: Collection[int]) -> JobRow | None:
    """The first submitted of the jobs that have not started, or that no CE matches."""
    sql = f"""SELECT * FROM jobs WHERE ended IS NULL AND state IN ('queued', 'waiting')
              AND {_not_among(running)} ORDER BY submitted LIMIT 1"""
    return store.one(JobRow, sql)


def any_going(store: Store, but: Collection[int]) -> bool:
    """Whether a job needs a dispatcher."""
    sql = f"SELECT 1 FROM jobs WHERE ended IS NULL AND stop IS NULL AND {_not_among(but)} LIMIT 1"
    return bool(store.value(sql))


def _not_among(keys: Collection[int]) -> str:
    return f"key NOT IN ({', '.join(f'{key:d}' for key in keys)})"


def _visible_to(owner: str | None) -> str:
    return f"stop IS NOT '{ERASED}' AND {'?1 IS NULL' if owner is None else OWN}"
