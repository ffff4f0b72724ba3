"""Finding the jobs that wait to be fed or sent, in time that does not grow with their number.

A job's `barred` lists, as ",3,7,", the keys of the CEs that can take none of its waiting workunits.
Jobs are indexed by it, so those that wait for a busy CE cost nothing while another is idle.
"""

from __future__ import annotations

from gridkit.state.conditions import CAN_MAKE, HAS_READY, WAITS
from gridkit.state.tables.jobs import MOST_SET_ASIDE, UNMATCHED, JobRow

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from gridkit.state.store import Store


class Line:
    """One owner's jobs with the same bars, in order, and how far a pass has come among them."""

    def __init__(self, barred: str, owner: str) -> None:
        self.barred = barred
        self.owner = owner
        self.passed: JobRow | None = None
        # Subprojects whose jobs are skipped: all of them, or those with no workunit ready.
        self.refused: set[str] = set()
        self.unfed: set[str] = set()


def bars(ces: Iterable[int]) -> str:
    text = ",".join(map(str, sorted(ces)))
    return text and f",{text},"


def barred_ces(barred: str) -> set[int]:
    return {int(key) for key in barred.split(",") if key}


def lines(store: Store, ces: Collection[int]) -> list[Line]:
    """Those whose jobs one of these CEs may take."""
    return [
        Line(barred, owner)
        for barred in _distinct(store, "barred", f"jobs_waiting WHERE {WAITS}")
        if not barred_ces(barred).issuperset(ces)
        for owner in _distinct(
            store, "owner", f"jobs_waiting WHERE {WAITS} AND barred = ?1", barred
        )
    ]


def first_in(store: Store, line: Line, but: Collection[int]) -> JobRow | None:
    sql = f"""SELECT * FROM jobs INDEXED BY jobs_waiting
              WHERE {WAITS} AND barred = ? AND owner = ? AND key NOT IN ({_keys(but)})
              AND subproject NOT IN ({_marks(line.refused)})
              AND (ready > 0 OR subproject NOT IN ({_marks(line.unfed)}))"""
    values = (line.barred, line.owner, *line.refused, *line.unfed)
    if not (last := line.passed):
        return store.one(JobRow, f"{sql} ORDER BY -priority, position LIMIT 1", *values)
    alike = "-priority = ? AND position >= ? AND (position > ? OR key > ?) ORDER BY position"
    place = (-last.priority, last.position, last.position, last.key)
    lower = "-priority > ? ORDER BY -priority, position"
    return store.one(JobRow, f"{sql} AND {alike} LIMIT 1", *values, *place) or store.one(
        JobRow, f"{sql} AND {lower} LIMIT 1", *values, -last.priority
    )


def any_waits(store: Store) -> bool:
    return bool(store.value(f"SELECT 1 FROM jobs INDEXED BY jobs_waiting WHERE {WAITS} LIMIT 1"))


def any_ready(store: Store) -> bool:
    return bool(store.value(f"SELECT 1 FROM jobs INDEXED BY jobs_ready WHERE {HAS_READY} LIMIT 1"))


def unchecked(store: Store, but: Collection[int], limit: int) -> list[JobRow]:
    sql = f"""SELECT * FROM jobs INDEXED BY jobs_unchecked
              WHERE {WAITS} AND NOT checked AND key NOT IN ({_keys(but)}) LIMIT ?"""
    return store.all(JobRow, sql, limit)


def to_rematch(store: Store, after: int, limit: int) -> list[JobRow]:
    """Unfinished jobs in order of key, except those that are held or stopped."""
    sql = """SELECT * FROM jobs INDEXED BY jobs_active
             WHERE ended IS NULL AND key > ? AND (stop IS NULL OR stop = ?) ORDER BY key LIMIT ?"""
    return store.all(JobRow, sql, after, UNMATCHED, limit)


def changed_subprojects(store: Store, after: int) -> list[tuple[int, str]]:
    """The serial number and the name of each whose jobs or limits have changed since then."""
    sql = "SELECT serial, subproject FROM changes WHERE serial > ? ORDER BY serial"
    return store.execute(sql, after).fetchall()


def owners_to_feed(store: Store, subproject: str) -> list[str]:
    where = f"jobs_to_make WHERE {CAN_MAKE} AND subproject = ?1"
    return _distinct(store, "owner", where, subproject)


def to_feed(
    store: Store, subproject: str, owner: str, but: Collection[int], limit: int
) -> list[JobRow]:
    sql = f"""SELECT * FROM jobs INDEXED BY jobs_to_make
              WHERE {CAN_MAKE} AND subproject = ? AND owner = ? AND parked < {MOST_SET_ASIDE}
              AND key NOT IN ({_keys(but)}) ORDER BY priority DESC, position LIMIT ?"""
    return store.all(JobRow, sql, subproject, owner, limit)


def ready_by_owner(store: Store, subproject: str, but: Collection[int]) -> dict[str, int]:
    sql = f"""SELECT owner, sum(ready) FROM jobs INDEXED BY jobs_ready
              WHERE {HAS_READY} AND subproject = ? AND key NOT IN ({_keys(but)}) GROUP BY owner"""
    return dict(store.execute(sql, subproject))


def most_ready(store: Store, subproject: str, but: Collection[int]) -> JobRow | None:
    sql = f"""SELECT * FROM jobs WHERE key = (
                  SELECT key FROM jobs INDEXED BY jobs_ready
                  WHERE {HAS_READY} AND subproject = ? AND key NOT IN ({_keys(but)})
                  ORDER BY ready DESC, key DESC LIMIT 1
              )"""
    return store.one(JobRow, sql, subproject)


def _distinct(store: Store, column: str, where: str, *values: object) -> list[str]:
    """A column's values, in one step through the index for each, however many jobs have it."""
    select = f"SELECT {column} FROM jobs INDEXED BY {where}"
    sql = f"""WITH RECURSIVE found(value) AS (
                  SELECT ({select} ORDER BY {column} LIMIT 1) UNION ALL
                  SELECT ({select} AND {column} > value ORDER BY {column} LIMIT 1)
                  FROM found WHERE value IS NOT NULL
              ) SELECT value FROM found WHERE value IS NOT NULL"""
    return store.column(sql, *values)


def _keys(keys: Collection[int]) -> str:
    return ", ".join(f"{key:d}" for key in keys)


def _marks(values: Collection[str]) -> str:
    return ", ".join("?" * len(values))
