"""What happened to a job: attempts, causes of failure, waves, events, and results to assimilate."""

from __future__ import annotations

import json

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from gridkit.bundle.records import Outcome
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_EXAMPLES = 20
_PAGE = 2000


class AttemptRow(Record):
    idx: int
    number: int
    wave: int
    ce: str
    started: float
    seconds: float
    verdict: str
    status: int | None
    cause: str
    detail: str
    cpu_seconds: float  # 0 if unknown
    peak_memory: int  # bytes; 0 if unknown
    node: str


class Cause(Record):
    failure: int  # 0 for a warning
    cause: str
    count: int
    examples: str  # JSON: the lowest indexes
    detail: str  # of the first of them


class Wave(Record):
    number: int
    total: int  # the workunits that have reached it so far
    done: int
    failed: int


class Event(Record):
    at: float
    event: str
    detail: str


def add_attempts(
    store: Store, job: JobRow, ce: str, attempts: Iterable[tuple[Workunit, Outcome]]
) -> None:
    """Each workunit is as it was before the attempt."""
    store.execute_many(
        "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            (
                job.key, unit.idx, unit.attempts + 1, unit.wave, ce, outcome.started,
                outcome.seconds, outcome.verdict, outcome.status, outcome.cause, outcome.detail,
                outcome.cpu_seconds, outcome.peak_memory, outcome.node,
            )
            for unit, outcome in attempts
        ),
    )  # fmt: skip


def attempts(store: Store, job: JobRow, first: int, last: int) -> Iterator[AttemptRow]:
    sql = "SELECT * FROM attempts WHERE job = ? AND idx BETWEEN ? AND ? ORDER BY idx, number"
    for start in range(first, last + 1, _PAGE):
        yield from store.all(AttemptRow, sql, job.key, start, min(last, start + _PAGE - 1))


def attempts_by_time(store: Store, job: JobRow, first: int, last: int) -> Iterator[AttemptRow]:
    sql = "SELECT * FROM attempts WHERE job = ? AND idx BETWEEN ? AND ? ORDER BY started + seconds"
    return store.stream(AttemptRow, sql, job.key, first, last)


def last_attempt(store: Store, job: JobRow, index: int) -> AttemptRow | None:
    sql = "SELECT * FROM attempts WHERE job = ? AND idx = ? ORDER BY number DESC LIMIT 1"
    return store.one(AttemptRow, sql, job.key, index)


def with_last_attempts(store: Store, job: JobRow, first: int, last: int) -> list[tuple[Any, ...]]:
    """Some workunits, each with the exit status, times, memory and node of its last attempt."""
    sql = """SELECT w.idx, line, state, w.wave, bundle, entries, assimilated,
                    status, started, seconds, cpu_seconds, peak_memory, node
             FROM workunits AS w LEFT JOIN attempts AS a
                 ON a.job = w.job AND a.idx = w.idx AND number = w.attempts
             WHERE w.job = ? AND w.idx BETWEEN ? AND ? ORDER BY w.idx"""
    return list(store.execute(sql, job.key, first, last))


def copy_last_attempt(store: Store, source: JobRow, theirs: int, job: JobRow, index: int) -> None:
    """Make it the first attempt of a workunit that reuses its results."""
    sql = """INSERT INTO attempts
             SELECT ?, ?, 1, wave, ce, started, seconds, verdict, status, cause, detail,
                    cpu_seconds, peak_memory, node
             FROM attempts WHERE job = ? AND idx = ? ORDER BY number DESC LIMIT 1"""
    store.execute(sql, job.key, index, source.key, theirs)


def ces_that_failed(store: Store, job: JobRow, unit: Workunit) -> frozenset[str]:
    sql = """SELECT ce FROM attempts
             WHERE job = ? AND idx = ? AND wave = ? AND verdict NOT IN ('done', 'cancelled')"""
    return frozenset(store.column(sql, job.key, unit.idx, unit.wave))


def count_causes(store: Store, job: JobRow, outcomes: Sequence[Outcome], *, failure: bool) -> None:
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(outcome.cause, []).append(outcome)
    for cause, group in groups.items():
        sql = "SELECT * FROM causes WHERE job = ? AND failure = ? AND cause = ?"
        known = store.one(Cause, sql, job.key, failure, cause)
        known = known or Cause(failure=failure, cause=cause, count=0, examples="[]", detail="")
        examples = sorted({*json.loads(known.examples), *(each.index for each in group)})
        first = min(group, key=lambda each: each.index)
        store.execute(
            "INSERT OR REPLACE INTO causes VALUES (?, ?, ?, ?, ?, ?)",
            *(job.key, failure, cause, known.count + len(group), json.dumps(examples[:_EXAMPLES])),
            first.detail if first.index == examples[0] else known.detail,
        )


def causes(store: Store, job: JobRow) -> list[Cause]:
    return store.all(Cause, "SELECT * FROM causes WHERE job = ? ORDER BY count DESC", job.key)


def jobs_with_causes(store: Store) -> set[int]:
    return set(store.column("SELECT DISTINCT job FROM causes"))


def forget_failures(store: Store, job: JobRow) -> None:
    store.execute("DELETE FROM causes WHERE job = ? AND failure", job.key)
    store.execute("UPDATE waves SET failed = 0 WHERE job = ?", job.key)


def count_in_wave(store: Store, job: JobRow, number: int, counter: str) -> None:
    store.execute("INSERT OR IGNORE INTO waves (job, number) VALUES (?, ?)", job.key, number)
    sql = f"UPDATE waves SET {counter} = {counter} + 1 WHERE job = ? AND number = ?"
    store.execute(sql, job.key, number)


def waves(store: Store, job: JobRow) -> list[Wave]:
    found = store.all(Wave, "SELECT * FROM waves WHERE job = ? ORDER BY number", job.key)
    if not found:
        found = [Wave(number=1, total=0, done=0, failed=0)]
    found[0].total = job.total
    return found


def undone_by_wave(store: Store, job: JobRow) -> dict[tuple[int, int], int]:
    """How many workunits that are not done each wave has in each state."""
    sql = """SELECT wave, state, count(*) FROM workunits INDEXED BY workunits_undone
             WHERE job = ? AND state != 0 GROUP BY wave, state"""
    return {(wave, state): count for wave, state, count in store.execute(sql, job.key)}


def events(store: Store, job: JobRow) -> list[Event]:
    return store.all(Event, "SELECT * FROM events WHERE job = ? ORDER BY rowid", job.key)


def queue_for_assimilation(store: Store, job: JobRow, indexes: list[int]) -> int:
    sql = f"INSERT OR IGNORE INTO to_assimilate VALUES ({job.key:d}, ?)"
    return store.execute_many(sql, zip(indexes))


def jobs_to_assimilate(store: Store) -> list[int]:
    return store.column("SELECT DISTINCT job FROM to_assimilate")


def to_assimilate(store: Store, job: JobRow, limit: int) -> list[int]:
    return store.column("SELECT idx FROM to_assimilate WHERE job = ? LIMIT ?", job.key, limit)


def awaiting_assimilator(store: Store, job: JobRow, first: int, last: int) -> set[int]:
    sql = "SELECT idx FROM to_assimilate WHERE job = ? AND idx BETWEEN ? AND ?"
    return set(store.column(sql, job.key, first, last))


def awaits_assimilator(store: Store, job: JobRow, indexes: range) -> bool:
    sql = "SELECT 1 FROM to_assimilate WHERE job = ? AND idx >= ? AND idx < ? LIMIT 1"
    return bool(store.value(sql, job.key, indexes.start, indexes.stop))


def mark_assimilated(store: Store, job: JobRow, indexes: list[int]) -> int:
    sql = f"DELETE FROM to_assimilate WHERE job = {job.key:d} AND idx = ?"
    count = store.execute_many(sql, zip(indexes))
    # If the assimilator has been unset, these results were passed over and nobody has them.
    sql = """UPDATE jobs SET assimilated = assimilated + ? WHERE key = ?
             AND subproject IN (SELECT name FROM subprojects WHERE assimilator IS NOT NULL)"""
    store.execute(sql, count, job.key)
    return count
