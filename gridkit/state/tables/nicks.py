"""The former holders of nicks. What the first ana owned is stored under ana~1 once she is gone."""

from __future__ import annotations

import time

from gridkit.base.errors import NotAllowed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store


def former_holders(store: Store, nick: str) -> int:
    return int(store.value("SELECT count(*) FROM retired_nicks WHERE nick = ?", nick))


def retire(store: Store, nick: str) -> str:
    """Record that a nick's holder has gone. Returns their name from now on."""
    number = former_holders(store, nick) + 1
    store.insert("retired_nicks", nick=nick, number=number, at=time.time())
    return f"{nick}~{number}"


def holder_at(store: Store, nick: str, moment: float) -> str:
    """Today's name of whoever had the nick at that time."""
    sql = "SELECT min(number) FROM retired_nicks WHERE nick = ? AND at >= ?"
    number = store.value(sql, nick, moment)
    return f"{nick}~{number}" if number else nick


def token_owner(store: Store, nick: str) -> str:
    """The name to make job ids from, so that two holders' equal tokens give different ids."""
    earlier = former_holders(store, nick)
    return f"{nick}~{earlier + 1}" if earlier else nick


def require_holder(store: Store, nick: str, holder: str) -> None:
    """Refuse a request whose sender, named by `token_owner` at its start, has lost the nick."""
    if token_owner(store, nick) != holder:
        raise NotAllowed(f"{nick} has been removed")


def owns_anything(store: Store, nick: str) -> bool:
    return any(
        store.value(f"SELECT 1 FROM {table} WHERE owner = ?", nick) for table in _owned(store)
    )


def rename_owner(store: Store, nick: str, name: str) -> None:
    for table in _owned(store):
        store.execute(f"UPDATE {table} SET owner = ? WHERE owner = ?", name, nick)


def _owned(store: Store) -> list[str]:
    """The tables that have an owner column. SQLite lists them, so that none is forgotten."""
    return store.column(
        """SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c
           WHERE t.type = 'table' AND c.name = 'owner'"""
    )
