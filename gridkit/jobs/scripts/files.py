"""The record of the files in a job's folder that its script has left as they were sent.

A CE may copy those once. All others go with each bundle.
"""

from __future__ import annotations

import json
import os
import stat
from functools import lru_cache

from gridkit.base.files import read_file, remove_file, write_atomically
from gridkit.base.record import Record
from gridkit.base.unix.tree_stamps import is_copy, stamp_text, stamp_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

# After the folder's path. The second is never touched, so its stamp tells if the home was copied.
_RECORD, _ORIGIN = ".as-sent", ".origin"


class _SentFiles(Record):
    origin: str
    stamps: dict[str, str]  # as `stamp_tree` gives them


def note_sent(folder: str, *, is_first: bool) -> None:
    """Before a call of the script, make the record fit for `forget_changed`."""
    old = None if is_first else _read(folder)
    if old and old.origin == _stamp(folder + _ORIGIN):
        return
    stamps = stamp_tree(folder) if os.listdir(folder) else {}
    if old:
        alike = (path for path, now in stamps.items() if is_copy(path, now, old.stamps.get(path)))
        stamps = {**old.stamps, **{path: stamps[path] for path in alike}}
    elif not is_first:
        _drop(stamps, [path for path in stamps if not _is_read_only(f"{folder}/{path}")])
    with open(folder + _ORIGIN, "wb") as file:
        origin = stamp_text(os.fstat(file.fileno()))
    _write(folder, _SentFiles(origin=origin, stamps=stamps))


def remove_record(folder: str) -> None:
    remove_file(folder + _RECORD)


def forget_changed(folder: str) -> None:
    """Take out of the record what has changed since it was started, with the folders above.

    What has vanished stays, so that a workunit that needs it holds the job until it is unpacked.
    """
    if record := _read(folder):
        pairs = record.stamps.items()
        if changed := [path for path, was in pairs if (_stamp(f"{folder}/{path}") or was) != was]:
            _drop(record.stamps, changed)
            _write(folder, record)


def as_sent(folder: str) -> Callable[[str], bool]:
    """Tells whether a path is as it was sent. Version 0.1.0 kept no record, and went by modes."""
    if stamp := _stamp(folder + _RECORD):
        return _paths_in(folder, stamp).__contains__
    return lambda path: _is_read_only(f"{folder}/{path}")


def spared_in(folder: str) -> Callable[[str], bool]:
    """Tells whether unpacking is to leave a sent path alone. Ask about a folder before its files.

    What has vanished comes back, unless it was in a sent folder that the script has changed.
    """
    if not (record := _read(folder)):
        return lambda _: False
    stamps = {path.rstrip("/"): was for path, was in record.stamps.items()}
    changed: set[str] = set()

    def is_spared(path: str) -> bool:
        now = _stamp(f"{folder}/{path}")
        if path not in stamps or (not now and "/" in path and os.path.dirname(path) in changed):
            changed.add(path)
        return path in changed or now == stamps[path]

    return is_spared


def _drop(stamps: dict[str, str], paths: Iterable[str]) -> None:
    """Remove these and the folders above them."""
    for path in paths:
        stamps.pop(path, None)
        while path:
            path = path[: path.rfind("/", 0, -1) + 1]
            stamps.pop(path, None)


@lru_cache(maxsize=64)
def _paths_in(folder: str, stamp: str) -> frozenset[str]:
    record = _read(folder)
    return frozenset(path.rstrip("/") for path in (record.stamps if record else ()))


def _read(folder: str) -> _SentFiles | None:
    text = read_file(folder + _RECORD)
    return _SentFiles(**json.loads(text)) if text else None


def _write(folder: str, record: _SentFiles) -> None:
    write_atomically(folder + _RECORD, json.dumps(vars(record)).encode())


def _is_read_only(path: str) -> bool:
    try:
        return not os.stat(path).st_mode & stat.S_IWUSR
    except OSError:
        return False


def _stamp(path: str) -> str | None:
    try:
        return stamp_text(os.stat(path))
    except OSError:
        return None
