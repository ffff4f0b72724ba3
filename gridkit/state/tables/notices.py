"""The notifications that are owed. One is queued in the commit that changes its job's state."""

from __future__ import annotations

import time

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store


class Notice(Record):
    key: int
    job: int
    name: str
    # The job's, at the time.
    state: str
    reason: str
    tries: int
    tried: float | None
    due: float | None  # None once it has been given up


def queue(store: Store, job: int, names: list[str], state: str, reason: str) -> None:
    for name in names:
        store.insert("notices", job=job, name=name, state=state, reason=reason, due=time.time())


def due(store: Store, job: int | None, limit: int) -> list[Notice]:
    sql = "SELECT * FROM notices WHERE due <= ?1 AND (?2 IS NULL OR job = ?2) ORDER BY due LIMIT ?3"
    return store.all(Notice, sql, time.time(), job, limit)


def owed(store: Store, job: int) -> list[float]:
    """When each of a job's is due."""
    return store.column("SELECT due FROM notices WHERE due IS NOT NULL AND job = ?", job)


def is_unchanged(store: Store, notice: Notice) -> bool:
    return bool(store.value("SELECT tries FROM notices WHERE key = ?", notice.key) == notice.tries)


def remove(store: Store, notice: Notice) -> None:
    store.execute("DELETE FROM notices WHERE key = ?", notice.key)


def put_off(store: Store, notice: Notice, seconds: float | None) -> None:
    now = time.time()
    again = None if seconds is None else now + seconds
    store.update("notices", "key", notice.key, tries=notice.tries + 1, tried=now, due=again)


def failed_since(store: Store, start: float) -> list[Notice]:
    return store.all(Notice, "SELECT * FROM notices WHERE tried >= ? ORDER BY key", start)
