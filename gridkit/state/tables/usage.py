"""How much each owner has used lately."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store

HALF_LIFE = 3600.0

_DAY = 86400


def recent(store: Store, now: float) -> dict[str, float]:
    """Core-seconds by owner, each second counting half as much after every half-life."""
    rows = store.execute("SELECT owner, seconds, at FROM usage")
    return {owner: _faded(seconds, now - at) for owner, seconds, at in rows}


def weights(store: Store) -> dict[str, int]:
    return dict(store.execute("SELECT nick, weight FROM scientists WHERE weight != 1"))


def charge(store: Store, owner: str, seconds: float, now: float) -> None:
    store.execute("INSERT OR IGNORE INTO usage (owner) VALUES (?)", owner)
    before, at = store.execute("SELECT seconds, at FROM usage WHERE owner = ?", owner).fetchone()
    store.update("usage", "owner", owner, seconds=_faded(before, now - at) + seconds, at=now)


def made_today(store: Store, owner: str, now: float) -> int:
    sql = "SELECT made FROM usage WHERE owner = ? AND day = ?"
    return int(store.value(sql, owner, int(now // _DAY)) or 0)


def count_made(store: Store, owner: str, count: int, now: float) -> None:
    sql = """INSERT INTO usage (owner, day, made) VALUES (?1, ?2, max(0, ?3)) ON CONFLICT (owner)
             DO UPDATE SET made = max(0, made * (day = ?2) + ?3), day = ?2"""
    store.execute(sql, owner, int(now // _DAY), count)


def _faded(seconds: float, age: float) -> float:
    return float(seconds * 0.5 ** (max(0.0, age) / HALF_LIFE))
