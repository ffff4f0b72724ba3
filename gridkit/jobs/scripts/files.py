"""The record of the files in a job's folder that its script has left as they were sent.

A CE may copy those once. All others go with each bundle, as do all of a job that has no record.
"""

from __future__ import annotations

import json
import os
from functools import lru_cache

from gridkit.base.files import read_file, remove_file, write_atomically
from gridkit.base.unix.tree_stamps import stamp_text, stamp_tree

_RECORD = ".as-sent"  # after the folder's path


def note_sent(folder: str) -> None:
    """Start the record, before the script's first call."""
    if os.listdir(folder):
        write_atomically(folder + _RECORD, json.dumps(stamp_tree(folder)).encode())


def remove_record(folder: str) -> None:
    remove_file(folder + _RECORD)


def forget_changed(folder: str) -> None:
    """Take out of the record what has changed since it was started, with the folders above."""
    stamps: dict[str, str] = json.loads(read_file(folder + _RECORD) or "{}")
    changed = [path for path, stamp in stamps.items() if _stamp(f"{folder}/{path}") != stamp]
    for path in changed:
        stamps.pop(path, None)
        while path:
            path = path[: path.rfind("/", 0, -1) + 1]
            stamps.pop(path, None)
    if changed:
        write_atomically(folder + _RECORD, json.dumps(stamps).encode())


def as_sent(folder: str) -> frozenset[str]:
    """The paths in the record."""
    return _paths_in(folder + _RECORD, _stamp(folder + _RECORD))


def is_the_scripts(folder: str, path: str) -> bool:
    """Whether the script has changed or removed a path that was sent."""
    return os.path.exists(folder + _RECORD) and path not in as_sent(folder)


@lru_cache(maxsize=64)
def _paths_in(record: str, stamp: str | None) -> frozenset[str]:
    return frozenset(path.rstrip("/") for path in json.loads(read_file(record) or "{}"))


def _stamp(path: str) -> str | None:
    try:
        return stamp_text(os.stat(path))
    except OSError:
        return None
