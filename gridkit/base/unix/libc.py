"""Linux system calls that the os module lacks."""

from __future__ import annotations

import ctypes
import os

_PR_SET_CHILD_SUBREAPER = 36
_MEMORY_FILE_SYSTEMS = (0x01021994, 0x858458F6)

_libc = ctypes.CDLL(None, use_errno=True)


def sync_file_system(path: str) -> bool:
    """Flush the whole file system that holds `path`. False where the system cannot."""
    if not hasattr(_libc, "syncfs"):
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if _libc.syncfs(descriptor):
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number), path)
    finally:
        os.close(descriptor)
    return True


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, where the system allows it."""
    if hasattr(_libc, "prctl"):
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def is_in_memory(path: str) -> bool:
    """Whether `path` is on a tmpfs or a ramfs."""
    answer = (ctypes.c_ulong * 64)()  # a struct statfs, which starts with the type
    return not _libc.statfs(os.fsencode(path), answer) and answer[0] in _MEMORY_FILE_SYSTEMS
