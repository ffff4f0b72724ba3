"""The connection to the store: opening it safely, and transactions."""

from __future__ import annotations

import atexit
import os
import sqlite3
import time
from contextlib import contextmanager

from gridkit.base.command import check_owner, command
from gridkit.base.errors import BadInput, GridError, NotAllowed, TryLater
from gridkit.base.files import list_folder, make_folder, remove_file, sync, write_atomically
from gridkit.base.record import Record
from gridkit.base.unix.locks import Lock, allow_suspension, defer_suspension, say_waiting
from gridkit.state import reserve
from gridkit.state.layout import Layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any, TypeVar

    Row = TypeVar("Row", bound=Record)
    T = TypeVar("T")

FORMAT = 3

_BUSY_SECONDS = 60
_REREAD_SECONDS = 0.2
_NETWORK_FILE_SYSTEMS = (
    "nfs", "cifs", "smb", "afs", "lustre", "gpfs", "ceph", "beegfs", "fuse.sshfs", "fuse.glusterfs"
)  # fmt: skip


class Store:
    """`with store:` is a transaction that writes. It is on disk when the outermost block ends."""

    def __init__(self, home: str) -> None:
        check_owner(home)
        self.layout = Layout(home)
        self._depth = self._changes_before = 0
        # Writes that are not worth a commit of their own.
        self.with_next_commit: set[Callable[[], None]] = set()
        self.unsaved: dict[int, dict[str, object]] = {}  # see jobs.saved_once
        self._settings: dict[object, Any] | None = None
        self.exists = command.creates_site or not _is_missing(self.layout.store)
        if not self.exists:
            self._connection = self._connect(":memory:")
            self._create_tables()
            self.execute("PRAGMA query_only = ON")
            return
        make_folder(home, 0o700)
        _check_host(self.layout)
        if _is_missing(self.layout.store):
            self._create()
        reserve.with_room(self.layout, self._open, frees_space=command.frees_space)
        # The last to close folds the write-ahead log into the store, and commands end abruptly.
        atexit.register(self.close)

    def derive(self, write: Callable[[], None]) -> None:
        """Record what follows from the site's files, in memory if there is no store yet."""
        if not self.exists:
            self.execute("PRAGMA query_only = OFF")
        try:
            with self:
                write()
        finally:
            if not self.exists:
                self.execute("PRAGMA query_only = ON")

    def _open(self) -> None:
        self._connection = self._connect(self.layout.store)
        try:
            version = self.value("PRAGMA user_version")
            if version > FORMAT:
                raise BadInput(
                    f"{self.layout.store}: store format {version} comes from a newer gridkit; "
                    f"this one reads format {FORMAT}"
                )
            if version < 1:
                raise BadInput(
                    f"{self.layout.store}: not a gridkit store; restore it from a backup"
                )
            self.execute("PRAGMA synchronous = FULL")
            if version < FORMAT:
                self._migrate()
            self.execute("PRAGMA foreign_keys = ON")
        except GridError:
            self._connection.close()
            raise

    def _migrate(self) -> None:
        """Bring the store to today's format, in one transaction."""
        from gridkit.state.migrations import MIGRATIONS
        from gridkit.state.schema import CLOSE_TO_SCIENTISTS

        with self:
            # Another command may have done it while this one waited.
            for version in range(self.value("PRAGMA user_version"), FORMAT):
                for statement in MIGRATIONS[version]:
                    self.execute(statement)
                if version == 1 and _is_unused_backup(self.layout):
                    self.execute(CLOSE_TO_SCIENTISTS)
                self.execute(f"PRAGMA user_version = {version + 1}")

    def _connect(self, path: str) -> sqlite3.Connection:
        try:
            return sqlite3.connect(path, timeout=1, isolation_level=None)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _create(self) -> None:
        layout = self.layout
        draft = f"{layout.store}.new"
        with Lock(layout.dispatch_lock):
            if os.path.exists(layout.store):
                return
            layout.make_folders()
            remove_file(draft)
            os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = self._connect(draft)
            self.execute("PRAGMA journal_mode = MEMORY")
            self._create_tables()
            self.execute("PRAGMA journal_mode = WAL")
            self.close()
            os.rename(draft, layout.store)
            sync(layout.home)

    def _create_tables(self) -> None:
        from gridkit.state.schema import SCHEMA

        try:
            self._connection.executescript(
                f"BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"
            )
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def close(self) -> None:
        atexit.unregister(self.close)
        self._connection.close()
        reserve.give_back(self.layout)
        reserve.refill(self.layout)

    def __enter__(self) -> Store:
        if not self._depth:
            defer_suspension()
            try:
                self.execute("BEGIN IMMEDIATE")
            except BaseException:
                allow_suspension()
                raise
            self._changes_before = self._connection.total_changes
        self._depth += 1
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            try:
                if kind is None:
                    # A transaction that has written nothing costs no sync, and should stay so.
                    wrote = self._connection.total_changes != self._changes_before
                    while wrote and self.with_next_commit:
                        self.with_next_commit.pop()()
                    self.execute("COMMIT")
            finally:
                try:
                    if self._connection.in_transaction:
                        self.execute("ROLLBACK")
                finally:
                    allow_suspension()

    @contextmanager
    def settings_fixed(self) -> Iterator[None]:
        """For a block that changes no subproject, scientist or program: read each only once."""
        self._settings = {}
        try:
            yield
        finally:
            self._settings = None

    def setting(self, key: object, read: Callable[[], T]) -> T:
        if self._settings is None:
            return read()
        if key not in self._settings:
            self._settings[key] = read()
        found: T = self._settings[key]
        return found

    def mark(self) -> None:
        """Inside a transaction, a point to go back to. Rows read after it are stale then."""
        self.execute("SAVEPOINT mark")

    def undo_since_mark(self) -> None:
        self.execute("ROLLBACK TO mark")

    def drop_mark(self) -> None:
        self.execute("RELEASE mark")

    def execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        tries = 0
        while True:
            try:
                return self._connection.execute(sql, values)
            except sqlite3.DatabaseError as error:
                tries += 1  # each waits for a second
                if "is locked" not in str(error) or self._depth or tries >= _BUSY_SECONDS:
                    raise self._explained(error) from None
            if tries == 1:
                say_waiting(f"another process, which is writing to {self.layout.store}")

    def execute_many(self, sql: str, rows: Iterable[tuple[object, ...]]) -> int:
        """Returns the number of rows changed."""
        try:
            with self:
                return max(0, self._connection.executemany(sql, rows).rowcount)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def value(self, sql: str, *values: object) -> Any:
        row = self.execute(sql, *values).fetchone()
        return None if row is None else row[0]

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, *values)]

    def stream(self, kind: type[Row], sql: str, *values: object) -> Iterator[Row]:
        cursor = self.execute(sql, *values)
        names = [column[0] for column in cursor.description]
        for row in cursor:
            record = kind.__new__(kind)
            record.__dict__ = dict(zip(names, row))
            yield record

    def all(self, kind: type[Row], sql: str, *values: object) -> list[Row]:
        return list(self.stream(kind, sql, *values))

    def one(self, kind: type[Row], sql: str, *values: object) -> Row | None:
        rows = self.all(kind, sql, *values)
        return rows[0] if rows else None

    def insert(self, table: str, **fields: object) -> int:
        """Returns the new row's id. Table and field names come from our code, never from users."""
        marks = ", ".join("?" * len(fields))
        sql = f"INSERT INTO {table} ({', '.join(fields)}) VALUES ({marks})"
        return self.execute(sql, *fields.values()).lastrowid or 0

    def update(self, table: str, column: str, key: object, /, **fields: object) -> None:
        if fields:
            sql = f"UPDATE {table} SET {' = ?, '.join(fields)} = ? WHERE {column} = ?"
            with self:
                self.execute(sql, *fields.values(), key)

    def changes_by_others(self) -> int:
        """A number that differs whenever another process has committed."""
        return int(self.value("PRAGMA data_version"))

    def at_one_moment(self, read: Callable[[], T]) -> T:
        """Read again if others committed meanwhile, unless that has become slow.

        A transaction would not do: readers also look at bundles' files, which it cannot hold still.
        """
        deadline = time.monotonic() + _REREAD_SECONDS
        while True:
            version = self.changes_by_others()
            found = read()
            if self.changes_by_others() == version or time.monotonic() > deadline:
                return found

    def faults(self) -> list[str]:
        """What SQLite finds wrong with its own file."""
        return [line for line in self.column("PRAGMA quick_check") if line != "ok"]

    def copy_to(self, path: str) -> None:
        """Write the store as it is at one moment, without stopping anyone."""
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        copy = self._connect(path)
        try:
            self._connection.backup(copy)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None
        finally:
            copy.close()

    def _explained(self, error: sqlite3.Error) -> Exception:
        # Error codes reach Python only from 3.11 on.
        message = f"{self.layout.store}: {error}"
        if any(word in str(error) for word in ("is full", "I/O error", "unable to open")):
            return reserve.NoRoom(message)
        if "locked" in str(error):
            return TryLater(message)
        if "readonly" in str(error):
            return NotAllowed(message)
        if type(error) is sqlite3.DatabaseError:
            return GridError(f"{message}; restore it from a backup")
        return error


def log(store: Store, job: int, event: str, detail: str = "") -> None:
    store.insert("events", job=job, at=time.time(), event=event, detail=detail)


def _is_missing(path: str) -> bool:
    """Whether a file does not exist. One that is out of reach is an error, not an empty site."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return True
    return False


def _is_unused_backup(layout: Layout) -> bool:
    """Whether a home at format 1, where backups have no mark, is one that has run nothing yet.

    A backup has a new spool, and a copy of the original's older lock.
    """
    try:
        made, locked = map(os.path.getmtime, (f"{layout.spool}/FORMAT", layout.removal_lock))
    except FileNotFoundError:
        return False
    return locked <= made and not list_folder(f"{layout.spool}/admitted")


def _check_host(layout: Layout) -> None:
    """SQLite's write-ahead log needs memory that all its users share, and so one host."""
    host = os.uname().nodename
    try:
        with open(layout.host, encoding="utf-8") as file:
            owner = file.read().strip()
    except FileNotFoundError:
        if is_on_network(layout.home):
            write_atomically(layout.host, f"{host}\n".encode())
        return
    if owner != host:
        raise NotAllowed(
            f"{layout.home} is on a network file system and belongs to the host {owner}, not "
            f"{host}; work there, or set GRIDKIT_HOME to another folder"
        )


def is_on_network(folder: str) -> bool:
    inside = os.path.realpath(folder).replace(" ", r"\040") + "/"
    try:
        with open("/proc/self/mounts", encoding="utf-8", errors="surrogateescape") as file:
            mounts = {words[1].rstrip("/") + "/": words[2] for words in map(str.split, file)}
    except OSError:
        return False
    nearest = max(filter(inside.startswith, mounts), key=len, default="")
    return mounts.get(nearest, "").startswith(_NETWORK_FILE_SYSTEMS)
