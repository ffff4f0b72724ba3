"""Noticing that an attempt has met a full disk, even one that had room again a moment later.

Linux tells only the process whose write failed. So the less room there is, the more often the
runner looks, and between two looks it counts whether the attempt wrote as much as was free.
"""

from __future__ import annotations

import errno
import math
import os
import time

from gridkit.base.unix.libc import is_in_memory
from gridkit.node.runner.children import TICK
from gridkit.node.usage import bytes_written_by_tree

_FULL_BELOW = 64 << 10
_LOW_BELOW = 1 << 20
_FASTEST_WRITER = 10 << 30  # bytes a second
_TIGHT_BELOW = _FASTEST_WRITER * TICK
_SHORTEST_PAUSE = 0.001
_BYTES_AN_INODE = 16 << 10

NO_SPACE = os.strerror(errno.ENOSPC)
OVER_QUOTA = os.strerror(errno.EDQUOT)


class DiskWatch:
    def __init__(self, folders: list[str]) -> None:
        self.was_full = False
        self.was_tight = False  # it could have filled between two looks
        self._folders = folders
        # A file system in memory has no disk to write to, so there all that is written counts.
        self._counter = b"wchar:" if any(map(is_in_memory, folders)) else b"write_bytes:"
        self._free = math.inf
        self._written = 0
        self._looked = 0.0

    @property
    def pause(self) -> float:
        """The seconds until the next look."""
        return max(_SHORTEST_PAUSE, min(TICK, self._free / _FASTEST_WRITER))

    def is_low(self) -> bool:
        """Whether no workunit should start."""
        if not _TIGHT_BELOW < self._free < math.inf or time.monotonic() > self._looked + TICK:
            self._free = self._least_free()
        return self._free < _LOW_BELOW

    def begin(self) -> None:
        """Start to watch an attempt, whose inputs are in place."""
        self.was_full = self.was_tight = False
        if self._free < _TIGHT_BELOW:
            self._free = math.inf
            self.look()

    def look(self) -> None:
        before, written_before = self._free, self._written
        self._free = self._least_free()
        if not self.was_tight and self._free >= _TIGHT_BELOW:
            return
        self._written = bytes_written_by_tree(os.getpid(), self._counter)
        self._free = min(self._free, self._least_free())
        used = self._written - written_before if self.was_tight else 0
        self.was_full |= min(self._free, before - used) < _FULL_BELOW
        self.was_tight = True

    def _least_free(self) -> float:
        least, self._looked = math.inf, time.monotonic()
        for folder in self._folders:
            try:
                disk = os.statvfs(folder)
            except OSError:
                continue  # whatever uses the folder next will name the fault
            if disk.f_blocks:  # some network file systems report no sizes at all
                inodes = disk.f_favail * _BYTES_AN_INODE if disk.f_files else least
                least = min(least, disk.f_bavail * disk.f_frsize, inodes)
        return least
