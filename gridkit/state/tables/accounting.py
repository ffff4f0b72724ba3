"""Core time by UTC day, owner, subproject and CE. It names no job, so it outlives them all."""

from __future__ import annotations

from gridkit.state.tables.totals import OWN
from gridkit.state.tables.trends import DAY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.base.answers import UsageRow
    from gridkit.state.store import Store

_MOST_DAYS = 366  # of one attempt: a report is untrusted, and must not cost a row for every day


def charge(
    store: Store,
    account: tuple[str, str, str],
    cores: int,
    attempts: Iterable[tuple[float, float, float]],
) -> None:
    """Charge an owner, subproject and CE. An attempt is its end, its seconds and a core's score.

    The score is 0 if unknown. The attempt itself counts on the day on which it ended.
    """
    days: dict[int, list[float]] = {}
    for end, seconds, score in attempts:
        for at, (day, part) in enumerate(_by_day(end, seconds)):
            sums = days.setdefault(day, [0, 0, 0, 0])
            sums[0] += at == 0
            sums[1] += part * cores
            sums[2] += part * cores if score else 0
            sums[3] += part * cores * score
    store.execute_many(
        """INSERT INTO accounting VALUES (?, ?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT (day, owner, subproject, ce) DO UPDATE SET
           attempts = attempts + excluded.attempts,
           core_seconds = core_seconds + excluded.core_seconds,
           scored_seconds = scored_seconds + excluded.scored_seconds,
           hs06_seconds = hs06_seconds + excluded.hs06_seconds""",
        ((day, *account, *sums) for day, sums in days.items()),
    )


def by_month(store: Store, owner: str | None, dates: tuple[str, str] | None) -> list[UsageRow]:
    """The sums from one ISO date to another, both included: everyone's, or only `owner`'s."""
    sql = f"""SELECT strftime('%Y-%m', day * {DAY}, 'unixepoch'), owner, subproject, ce,
                     sum(attempts), sum(core_seconds), sum(scored_seconds), sum(hs06_seconds)
              FROM accounting WHERE (?1 IS NULL OR {OWN})
              AND day BETWEEN strftime('%s', ?2) / {DAY} AND strftime('%s', ?3) / {DAY}
              GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"""
    return [
        {
            "month": month,
            "scientist": scientist,
            "subproject": subproject,
            "ce": ce,
            "attempts": attempts,
            "core_seconds": round(seconds, 3),
            "scored_core_seconds": round(scored, 3),
            "hs06_seconds": round(hs06, 3),
        }
        for month, scientist, subproject, ce, attempts, seconds, scored, hs06 in store.execute(
            sql, owner, *dates or ("1970-01-01", "9999-12-31")
        )
    ]


def _by_day(end: float, seconds: float) -> Iterator[tuple[int, float]]:
    """The seconds before `end`, cut at each midnight, from the last day back."""
    day, in_day = int(end // DAY), end % DAY
    earliest = max(0, day - _MOST_DAYS)
    while seconds > in_day and day > earliest:
        yield day, in_day
        day, seconds, in_day = day - 1, seconds - in_day, DAY
    yield day, seconds
