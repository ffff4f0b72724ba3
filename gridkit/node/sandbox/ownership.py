"""The owner, group and extended attributes that a new file or folder gets in a scratch space."""

from __future__ import annotations

import os

_SET_BY_PROGRAMS = ("user.", "system.posix_acl", "security.capability")  # others are the system's


class Ownership:
    """Taken from a folder that the runner has just made."""

    def __init__(self, folder: str) -> None:
        found = os.stat(folder)
        self._ids = found.st_uid, found.st_gid
        self._attributes = _attribute_names(folder)

    def fits(self, path: str, found: os.stat_result) -> bool:
        is_same_owner = (found.st_uid, found.st_gid) == self._ids
        return is_same_owner and _attribute_names(path) <= self._attributes

    def restore(self, path: str) -> None:
        os.chown(path, *self._ids)
        for name in _attribute_names(path) - self._attributes:
            os.removexattr(path, name)


def _attribute_names(path: str) -> set[str]:
    try:
        return {name for name in os.listxattr(path) if name.startswith(_SET_BY_PROGRAMS)}
    except OSError:
        return set()  # The file system has none.
