"""What the administrator sets up: subprojects, their programs, scientists, grants and CEs."""

from __future__ import annotations

from functools import partial

from gridkit.base.errors import BadInput, TryLater, did_you_mean, printable
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    from gridkit.state.store import Store

    Entry = TypeVar("Entry", bound="_Entry")

APP = "app"
SCRIPT = "script"
CE_NAME = r"\w[\w.:/@+-]{0,199}"


class _Entry(Record):
    NOUN: str
    TABLE: str
    NAMED_BY = "name"


class Subproject(_Entry):
    NOUN, TABLE = "subproject", "subprojects"
    name: str
    min: int
    max: int
    timeout: int  # seconds for one call of a script or a hook
    verifier: str | None
    assimilator: str | None


class Scientist(_Entry):
    NOUN, TABLE, NAMED_BY = "scientist", "scientists", "nick"
    nick: str
    weight: int
    max_jobs: int | None
    max_disk: int | None
    max_daily: int | None
    max_cores: int | None
    vos: str  # the VOs and VOMS FQANs that they may claim, with spaces between
    account: str | None  # the Unix account for their own executables, if they may run any
    name: str
    email: str
    institution: str


class Key(Record):
    fingerprint: str
    nick: str
    line: str  # its type and its base64


class CE(_Entry):
    NOUN, TABLE = "CE", "ces"
    key: int
    name: str
    backend: str
    options: str  # JSON
    strikes: int
    rested_until: float
    trouble: str  # as the last dispatcher saw it


class Program(Record):
    subproject: str
    name: str
    path: str
    trusted: int  # remote jobs run it unconfined
    readable: str  # paths that it may use when confined, one a line
    writable: str


def every(store: Store, kind: type[Entry]) -> list[Entry]:
    return store.all(kind, f"SELECT * FROM {kind.TABLE} ORDER BY {kind.NAMED_BY}")


def find(store: Store, kind: type[Entry], name: str) -> Entry | None:
    sql = f"SELECT * FROM {kind.TABLE} WHERE {kind.NAMED_BY} = ?"
    read = partial(store.one, kind, sql, printable(name))
    return read() if kind.TABLE == CE.TABLE else store.setting((kind, name), read)


def get(store: Store, kind: type[Entry], name: str) -> Entry:
    entry = find(store, kind, name)
    if entry is None:
        known = store.column(f"SELECT {kind.NAMED_BY} FROM {kind.TABLE}")
        raise BadInput(f"there is no {kind.NOUN} {printable(name)}{did_you_mean(name, known)}")
    return entry


def add(store: Store, kind: type[Entry], name: str, /, **fields: object) -> None:
    with store:
        if find(store, kind, name):
            raise BadInput(f"the {kind.NOUN} {name} exists already; use set to change it")
        store.insert(kind.TABLE, **{kind.NAMED_BY: name}, **fields)


def change(store: Store, kind: type[Entry], name: str, /, **fields: object) -> None:
    with store:
        get(store, kind, name)
        store.update(kind.TABLE, kind.NAMED_BY, name, **fields)


def remove(store: Store, kind: type[Entry], name: str) -> None:
    with store:
        get(store, kind, name)
        store.execute(f"DELETE FROM {kind.TABLE} WHERE {kind.NAMED_BY} = ?", name)


def programs(store: Store, kind: str, subproject: str) -> dict[str, str]:
    """Paths by name, in the order in which they were installed."""
    sql = "SELECT name, path FROM programs WHERE subproject = ? AND kind = ? ORDER BY key"
    return store.setting((kind, subproject), lambda: dict(store.execute(sql, subproject, kind)))


def installed(store: Store, kind: str, subproject: str) -> list[Program]:
    sql = "SELECT * FROM programs WHERE subproject = ? AND kind = ? ORDER BY key"
    return store.all(Program, sql, subproject, kind)


def install(store: Store, kind: str, subproject: str, name: str, path: str, **more: object) -> None:
    """A program that is replaced keeps its place in the order, and its other fields."""
    sql = "SELECT key FROM programs WHERE subproject = ? AND kind = ? AND name = ?"
    if key := store.value(sql, subproject, kind, name):
        store.update("programs", "key", key, path=path, **more)
    else:
        store.insert("programs", subproject=subproject, kind=kind, name=name, path=path, **more)


def uninstall(store: Store, kind: str, subproject: str, name: str) -> None:
    sql = "DELETE FROM programs WHERE subproject = ? AND kind = ? AND name = ?"
    store.execute(sql, subproject, kind, name)


def keys(store: Store, nick: str | None = None) -> list[Key]:
    sql = "SELECT * FROM keys WHERE ?1 IS NULL OR nick = ?1 ORDER BY nick, rowid"
    return store.all(Key, sql, nick)


def add_key(store: Store, key: Key) -> None:
    holder = store.value("SELECT nick FROM keys WHERE fingerprint = ?", key.fingerprint)
    if holder is None:
        store.insert("keys", **vars(key))
    elif holder != key.nick:
        raise BadInput(f"the key {key.fingerprint} is {holder}'s; a key names one scientist")


def remove_key(store: Store, nick: str, fingerprint: str) -> None:
    sql = "DELETE FROM keys WHERE nick = ? AND fingerprint = ?"
    if not store.execute(sql, nick, printable(fingerprint)).rowcount:
        raise BadInput(f"{nick} has no key {printable(fingerprint)}")


def site_value(store: Store, name: str) -> str | None:
    value: str | None = store.value("SELECT value FROM site WHERE name = ?", name)
    return value


def set_site_value(store: Store, name: str, value: str) -> None:
    store.execute("INSERT OR REPLACE INTO site VALUES (?, ?)", name, value)


def is_closed_to_scientists(store: Store) -> bool:
    """Whether this is a backup whose scientists the administrator has yet to confirm."""
    return bool(site_value(store, "closed"))


def require_open(store: Store) -> None:
    if is_closed_to_scientists(store):
        raise TryLater("this broker has been restored, and its administrator has yet to reopen it")


def open_to_scientists(store: Store) -> None:
    store.execute("DELETE FROM site WHERE name = 'closed'")


def granted(store: Store, nick: str) -> list[str]:
    return store.column("SELECT subproject FROM grants WHERE nick = ? ORDER BY subproject", nick)


def grant(store: Store, nick: str, subproject: str) -> None:
    store.execute("INSERT OR IGNORE INTO grants (nick, subproject) VALUES (?, ?)", nick, subproject)


def revoke(store: Store, nick: str, subproject: str) -> bool:
    sql = "DELETE FROM grants WHERE nick = ? AND subproject = ?"
    return bool(store.execute(sql, nick, subproject).rowcount)
