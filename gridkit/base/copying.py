"""Copying and comparing files. A copy is a clone where the file system can make one."""

from __future__ import annotations

import fcntl
import os

_FICLONE = 0x40049409
_CHUNK = 1 << 20


def copy_file(source: str, target: str, *, clone_only: bool = False) -> os.stat_result | None:
    """Make a new, writable file with the source's contents, mode and time. Returns its status.

    With `clone_only`, nothing is made and None is returned unless the file can be cloned.
    """
    reading = os.open(source, os.O_RDONLY)
    try:
        found = os.fstat(reading)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        writing = os.open(target, flags, found.st_mode & 0o777 | 0o600)
        try:
            if found.st_size and not _clone(reading, writing):
                if clone_only:
                    os.unlink(target)
                    return None
                while os.sendfile(writing, reading, None, 1 << 30):
                    pass
            os.utime(writing, ns=(found.st_atime_ns, found.st_mtime_ns))
            return os.fstat(writing)
        finally:
            os.close(writing)
    finally:
        os.close(reading)


def _clone(reading: int, writing: int) -> bool:
    try:
        fcntl.ioctl(writing, _FICLONE, reading)
    except OSError:
        return False
    return True


def same_contents(one: str, other: str) -> bool:
    """Not filecmp, whose cache takes two files of one name, size and time for the same."""
    with open(one, "rb", buffering=0) as first, open(other, "rb") as second:
        while chunk := first.read(_CHUNK if first.tell() else 1 << 14):
            if chunk != second.read(len(chunk)):
                return False
        return not second.read(1)
