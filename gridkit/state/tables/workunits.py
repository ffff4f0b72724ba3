"""Workunit rows. Each change of state goes through here, and keeps the job's counters true."""

from __future__ import annotations

from operator import attrgetter

from gridkit.base.record import Record
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping, Sequence

    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow

DONE = 0
READY = 1  # made, and free to be sent
SENT = 2  # in a bundle
FAILED = 3
CANCELLED = 4
DUE = 5  # waits for the feeder to find room: a DAG node, a next wave, or a retry by hand
BLOCKED = 6  # waits for other nodes
PARKED = 7  # matches no CE, though others of its job may

# In place of a bundle's number, for a workunit that a resumed job has not had to run.
REUSED = -1  # gk-run has delivered its results before
NOT_HELD = -2  # likewise, and the job that had them is gone
REUSED_ANEW = -3  # its results are to be delivered again

# As users know them. One that is sent is running once its runner has started it.
STATE_NAMES = ("done", "unsent", "unsent", "failed", "cancelled", "unsent", "blocked", "waiting")
COUNTERS = ("done", "ready", "sent", "failed", "cancelled", "due", "blocked", "parked")

# The index leaves out what is done, so that it stays small.
_IN_STATE = "INDEXED BY workunits_undone WHERE job = ? AND state = ? AND state != 0"
_INSERT = "INSERT INTO workunits (job, idx, line, state) VALUES"
_WORTH_COMPILING = 100  # rows, for a statement with the job's key written in it
_CHANGED_BY_ATTEMPTS = (
    "state",
    "wave",
    "attempts",
    "deep",
    "shallow",
    "bundle",
    "entries",
    "checkpoint",
    "assimilated",
)
_CHANGING = attrgetter(*_CHANGED_BY_ATTEMPTS)


class Workunit(Record):
    idx: int
    line: str  # what the job's source gave for this index
    state: int
    wave: int
    attempts: int
    deep: int  # retries used
    shallow: int
    bundle: int | None  # the bundle of its last attempt that counted
    entries: int  # the files and folders that it left, at the top of its results
    barred: str  # the CEs that are known not to take it; see waiting.py
    checkpoint: int  # the files and folders, at any depth, that its last good wave left
    assimilated: int  # whether an assimilator is given its results, and so may change them


def add(store: Store, job: JobRow, lines: Sequence[str], state: int = READY) -> None:
    """Make the next workunits, and move the cursor past them."""
    if len(lines) > _WORTH_COMPILING:
        sql = f"{_INSERT} ({job.key:d}, ?, ?, {state:d})"
        store.execute_many(sql, enumerate(lines, job.cursor))
    else:
        rows = ((job.key, *each, state) for each in enumerate(lines, job.cursor))
        store.execute_many(f"{_INSERT} (?, ?, ?, ?)", rows)
    counter = COUNTERS[state]
    count = getattr(job, counter) + len(lines)
    jobs.change(store, job, cursor=job.cursor + len(lines), **{counter: count})


def move(store: Store, job: JobRow, indexes: Sequence[int], old: int, new: int) -> int:
    """Change the state of those among `indexes` that are in state `old`."""
    if not indexes:
        return 0
    sql = "UPDATE workunits SET state = ? WHERE job = ? AND +state = ? AND idx BETWEEN ? AND ?"
    moved = store.execute_many(sql, ((new, job.key, old, *run) for run in runs(indexes)))
    return _count_move(store, job, old, new, moved)


def move_all(store: Store, job: JobRow, old: int, new: int) -> int:
    sql = "UPDATE workunits SET state = ? WHERE job = ? AND state = ? AND state != 0"
    return _count_move(store, job, old, new, store.execute(sql, new, job.key, old).rowcount)


def record_attempts(
    store: Store, job: JobRow, changed: Sequence[Workunit], old: int = SENT
) -> None:
    """Save workunits that were in the state `old`, as they have been changed."""
    groups: dict[tuple[int | None, ...], list[int]] = {}
    for each in changed:
        groups.setdefault(_CHANGING(each), []).append(each.idx)
    sql = f"""UPDATE workunits SET {" = ?, ".join(_CHANGED_BY_ATTEMPTS)} = ?, barred = ''
              WHERE job = ? AND +state = ? AND idx BETWEEN ? AND ?"""
    for fields, indexes in groups.items():
        moved = store.execute_many(sql, ((*fields, job.key, old, *run) for run in runs(indexes)))
        _count_move(store, job, old, fields[0] or DONE, moved)


def set_line(store: Store, job: JobRow, index: int, line: str) -> None:
    store.execute("UPDATE workunits SET line = ? WHERE job = ? AND idx = ?", line, job.key, index)


def set_entries(store: Store, job: JobRow, entries: Mapping[int, int]) -> None:
    sql = f"UPDATE workunits SET entries = ?2 WHERE job = {job.key:d} AND idx = ?1"
    store.execute_many(sql, entries.items())


def reset_retries(store: Store, job: JobRow, state: int) -> None:
    sql = "UPDATE workunits SET deep = 0, shallow = 0 WHERE job = ? AND state = ? AND state != 0"
    store.execute(sql, job.key, state)


def forget_results(store: Store, job: JobRow, state: int) -> None:
    sql = """UPDATE workunits SET bundle = NULL, entries = 0
             WHERE job = ? AND state = ? AND state != 0"""
    store.execute(sql, job.key, state)


def in_state(
    store: Store, job: JobRow, state: int, limit: int = -1, after: int = -1
) -> list[Workunit]:
    sql = f"SELECT * FROM workunits {_IN_STATE} AND idx > ? ORDER BY idx LIMIT ?"
    return store.all(Workunit, sql, job.key, state, after, limit)


class Wanted:
    """Picks the workunits that are not barred from all of some CEs; with no CE, any."""

    def __init__(self, ces: Collection[int] = (), *, retries_only: bool = False) -> None:
        self.ces = ces
        self.retries_only = retries_only

    def among(
        self, store: Store, job: JobRow, state: int, limit: int, after: int = -1
    ) -> list[Workunit]:
        may_take = " OR ".join(f"NOT instr(barred, ',{key:d},')" for key in self.ces) or "1"
        sql = f"""SELECT * FROM workunits {_IN_STATE} AND idx > ? AND ({may_take})
                  AND (NOT ? OR attempts >= wave) ORDER BY idx LIMIT ?"""
        return store.all(Workunit, sql, job.key, state, after, self.retries_only, limit)


def any_retry(store: Store, job: JobRow) -> bool:
    """Whether a workunit that waits has had a fault in its wave."""
    retries = Wanted(retries_only=True)
    return bool(job.started) and any(retries.among(store, job, each, 1) for each in (READY, DUE))


def bar(store: Store, job: JobRow, unit: Workunit, barred: str) -> None:
    sql = "UPDATE workunits SET barred = ? WHERE job = ? AND idx = ?"
    store.execute(sql, barred, job.key, unit.idx)


def lift_bars(store: Store, job: JobRow) -> None:
    for state in (READY, DUE):
        sql = "UPDATE workunits SET barred = '' WHERE job = ? AND state = ? AND state != 0"
        store.execute(f"{sql} AND barred != ''", job.key, state)


def indexes_in_state(store: Store, job: JobRow, state: int, limit: int = -1) -> list[int]:
    sql = f"SELECT idx FROM workunits {_IN_STATE} ORDER BY idx LIMIT ?"
    return store.column(sql, job.key, state, limit)


def by_index(store: Store, job: JobRow, indexes: Sequence[int]) -> Mapping[int, Workunit]:
    sql = "SELECT * FROM workunits WHERE job = ? AND idx BETWEEN ? AND ?"
    return {
        each.idx: each
        for first, last in runs(indexes)
        for each in store.stream(Workunit, sql, job.key, first, last)
    }


def every(store: Store, job: JobRow) -> Iterator[Workunit]:
    """In order, a page at a time: a reader that lingers would make the write-ahead log grow."""
    for first in range(0, job.cursor, 2000):
        yield from by_index(store, job, range(first, first + 2000)).values()


def recount(store: Store, job: JobRow) -> dict[str, int]:
    """The job's counters as its rows have them."""
    sql = "SELECT state, count(*) FROM workunits WHERE job = ? GROUP BY state"
    counts = dict(store.execute(sql, job.key))
    return {name: counts.get(state, 0) for state, name in enumerate(COUNTERS)}


def runs(indexes: Sequence[int]) -> list[tuple[int, int]]:
    """First and last of each stretch of consecutive numbers."""
    stretches: list[tuple[int, int]] = []
    first = last = -2
    for index in indexes:
        if index != last + 1:
            stretches.append((first, last))
            first = index
        last = index
    return [*stretches, (first, last)][1:]


def _count_move(store: Store, job: JobRow, old: int, new: int, moved: int) -> int:
    if moved:
        less, more = COUNTERS[old], COUNTERS[new]
        counts = {less: getattr(job, less) - moved, more: getattr(job, more) + moved}
        # Those that begin to wait may fit CEs that the job's others do not.
        is_new = job.barred and new in (READY, DUE) and old not in (READY, DUE)
        jobs.change(store, job, **counts, **({"barred": ""} if is_new else {}))
    return moved
