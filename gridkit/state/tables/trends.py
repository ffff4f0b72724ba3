"""A bounded history of throughput and of unsent workunits, by the minute and by the hour."""

from __future__ import annotations

from collections import Counter

from gridkit.state.tables.totals import OWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.state.store import Store

MINUTE, HOUR, DAY = 60, 3600, 86400
EVERYONE = ""  # the owner of a whole subproject's levels: the owners' lows do not add up to its low

_KEPT = {MINUTE: DAY + HOUR, HOUR: 31 * DAY}
_WHOSE = f"(?1 IS NULL OR {OWN})"
_SERIES = "subproject = ?1 AND owner = ?2 AND step = ?3"
# A level holds until the next row, so the last row before a time still counts.
_IN_FORCE_AT = f"coalesce((SELECT max(slot) FROM levels WHERE {_SERIES} AND slot < ?4), 0)"


def slot_of(time: float, step: int) -> int:
    return int(time // step) * step


def count_runs(
    store: Store, subproject: str, owner: str, ended: Mapping[tuple[int, bool], int], now: float
) -> None:
    """`ended` counts runs by their minute and by whether they succeeded."""
    store.execute_many(
        """INSERT INTO throughput VALUES (?, ?, ?, ?, ?, ?)
           ON CONFLICT (step, slot, subproject, owner)
           DO UPDATE SET good = good + excluded.good, bad = bad + excluded.bad""",
        (
            (step, slot_of(minute, step), subproject, owner, count * good, count * (not good))
            for (minute, good), count in ended.items()
            for step in _KEPT
        ),
    )
    store.execute_many(
        "DELETE FROM throughput WHERE step = ? AND slot < ?",
        ((step, now - kept) for step, kept in _KEPT.items()),
    )


def runs_since(store: Store, owner: str | None, start: int, step: int) -> dict[int, list[int]]:
    """The runs that succeeded and that failed, by the start of each step."""
    sql = f"""SELECT slot / ?2 * ?2, sum(good), sum(bad) FROM throughput
              WHERE step = ?3 AND slot >= ?4 AND {_WHOSE} GROUP BY 1"""
    return {slot: runs for slot, *runs in store.execute(sql, owner, step, _source(step), start)}


def first_run(store: Store, owner: str | None, start: float, now: float) -> int | None:
    """Roughly when the first run after `start` ended."""
    step = MINUTE if now - start < _KEPT[MINUTE] else HOUR
    sql = f"SELECT min(slot) FROM throughput WHERE step = ?2 AND slot >= ?3 AND {_WHOSE}"
    slot: int | None = store.value(sql, owner, step, slot_of(start, step))
    return slot


def save_level(
    store: Store, subproject: str, owner: str, at: float, low: int, high: int, last: int
) -> None:
    """`last` was seen at `at`, and the others in the same minute. Feeders may save out of turn."""
    for step, kept in _KEPT.items():
        store.execute(
            """INSERT INTO levels VALUES (?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (subproject, owner, step, slot) DO UPDATE SET
               low = min(low, excluded.low), high = max(high, excluded.high),
               last = CASE WHEN excluded.at < at THEN last ELSE excluded.last END,
               at = max(at, excluded.at)""",
            *(subproject, owner, step, slot_of(at, step), low, high, last, at),
        )
        sql = f"DELETE FROM levels WHERE {_SERIES} AND slot < {_IN_FORCE_AT}"
        store.execute(sql, subproject, owner, step, at - kept)


def last_levels(store: Store, subproject: str) -> Counter[str]:
    """By owner."""
    levels: Counter[str] = Counter()
    sql = """SELECT owner, last FROM levels WHERE subproject = ?1 AND owner = (
                 SELECT min(owner) FROM levels WHERE subproject = ?1 AND owner > ?2
             ) AND step = ?3 ORDER BY slot DESC LIMIT 1"""
    owner = EVERYONE
    while row := store.execute(sql, subproject, owner, MINUTE).fetchone():
        owner, levels[owner] = row
    return +levels


def levels_since(
    store: Store, subproject: str, owner: str, start: int, step: int
) -> list[tuple[int, int, int, int]]:
    """Time, low, high and last, in order. The first may be from before the start."""
    sql = f"""SELECT slot, low, high, last FROM levels
              WHERE {_SERIES} AND slot >= {_IN_FORCE_AT} ORDER BY slot"""
    return store.execute(sql, subproject, owner, _source(step), start).fetchall()


def _source(step: int) -> int:
    return MINUTE if step < HOUR else HOUR
