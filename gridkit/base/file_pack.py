"""A folder's small files, kept in one SQLite database beside it.

Making, syncing and removing a file costs thirty times as much as a row. A reader that knows of the
pack looks there first. For any other, `spread` first writes the files into the folder.
"""

from __future__ import annotations

import errno
import os
from contextlib import closing, contextmanager

from gridkit.base.copying import write_new_file
from gridkit.base.files import remove_file, sync, sync_all
from gridkit.base.unix.locks import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Callable, Iterable, Iterator

    PackedFile = tuple[int, int, bytes]  # its mode, its mtime in nanoseconds, and its contents

_PACK, _SPREAD = ".db", ".spread"  # after the folder's path; the second marks a spread pack
_READ_AHEAD = 64
_SCHEMA = """
PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE files (path BLOB UNIQUE, mode INTEGER, mtime INTEGER, data BLOB)
"""


def write_pack(folder: str, files: Iterable[tuple[bytes, int, int, bytes]]) -> None:
    """Replace a folder's pack, durably. Each has its path there, and then a PackedFile's parts."""
    import sqlite3

    draft = f"{folder}{_PACK}.{os.urandom(4).hex()}"
    try:
        with _as_os_error(draft), closing(sqlite3.connect(draft)) as database:
            database.executescript(_SCHEMA)
            database.executemany("INSERT INTO files VALUES (?, ?, ?, ?)", files)
            database.commit()
        sync(draft)
        remove_file(folder + _SPREAD)
        os.replace(draft, folder + _PACK)
        sync(os.path.dirname(folder))
    finally:
        remove_file(draft)


class FilePack:
    """Reads a folder's pack, if it has one.

    `expected` has the paths in the folder in the order in which they will be asked for. Those are
    read ahead, since a query costs ten times as much when a program has run since the last.
    """

    def __init__(self, folder: str, expected: Iterable[str] = ()) -> None:
        self._folder = folder
        self._database: sqlite3.Connection | None = None
        self._exists = os.path.exists(folder + _PACK)
        self._expected = list(dict.fromkeys(expected)) if self._exists else []
        self._places = {inside: at for at, inside in enumerate(self._expected)}
        self._read: dict[str, PackedFile | None] = {}

    def get(self, path: str) -> PackedFile | None:
        """The file at this path, which starts with the folder's. None if it cannot be read here."""
        if not (self._exists and path.startswith(f"{self._folder}/")):
            return None
        inside = path[len(self._folder) + 1 :]
        if inside not in self._read:
            if (at := self._places.get(inside)) is None:
                return self._query([inside]).get(inside)
            self._read = self._query(self._expected[at : at + _READ_AHEAD])
        return self._read.get(inside)

    def _query(self, paths: list[str]) -> dict[str, PackedFile | None]:
        import sqlite3

        query = "SELECT mode, mtime, data FROM files WHERE path = ?"
        try:
            database = self._database = self._database or _open(self._folder)
            return {each: database.execute(query, [os.fsencode(each)]).fetchone() for each in paths}
        except sqlite3.Error:
            return {}

    def close(self) -> None:
        if self._database:
            self._database.close()


def spread(folder: str, progress: Callable[[], object] = lambda: None) -> None:
    """Write a folder's packed files into it, durably, unless that has been done."""
    with _turn_with_pack(folder) as has_pack:
        if not has_pack or os.path.exists(folder + _SPREAD):
            return
        written, parents = [], {folder}
        with _as_os_error(folder + _PACK), closing(_open(folder)) as database:
            for inside, *file in database.execute("SELECT * FROM files"):
                written.append(path := f"{folder}/{os.fsdecode(inside)}")
                if (parent := os.path.dirname(path)) not in parents:
                    os.makedirs(parent, exist_ok=True)
                    while parent not in parents:
                        parents.add(parent)
                        parent = os.path.dirname(parent)
                remove_file(path)
                write_new_file(path, *file)
                if not len(written) % 1000:
                    progress()
        sync_all([*parents, *written])
        open(folder + _SPREAD, "wb").close()


def remove_pack(folder: str) -> None:
    """Call it before removing the folder. Afterwards, no `spread` is writing there, or will."""
    with _turn_with_pack(folder):
        remove_file(folder + _PACK)


@contextmanager
def _turn_with_pack(folder: str) -> Iterator[bool]:
    """Lock a folder's pack. Yields whether it has one."""
    lock = Lock(folder + _PACK)
    try:
        yield lock.acquire(create=False) and os.path.exists(lock.path)
    finally:
        lock.release()


def _open(folder: str) -> sqlite3.Connection:
    """It is never changed in place, so reading needs no locks."""
    import sqlite3
    from urllib.parse import quote

    path = quote(os.fsencode(os.path.abspath(folder + _PACK)))
    return sqlite3.connect(f"file://{path}?immutable=1&mode=ro", uri=True)


@contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    import sqlite3

    try:
        yield
    except sqlite3.Error as error:
        if "disk is full" in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path) from None
        raise OSError(errno.EIO, str(error), path) from None
