"""Noticing that an attempt has met a full disk, even one that had room again a moment later.

Linux tells only the process whose write failed. So the less room there is, the more often the
runner looks, and between two looks it counts whether the attempt wrote as much as was free.
"""

from __future__ import annotations

import errno
import math
import os
import stat
import time

from gridkit.base.files import list_folder, read_end_of
from gridkit.base.unix.libc import is_in_memory
from gridkit.node.runner.children import TICK
from gridkit.node.system import text_of
from gridkit.node.usage import bytes_written_by_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_FULL_BELOW = 64 << 10
_LOW_BELOW = 1 << 20
FASTEST_WRITER = 10 << 30  # bytes a second
_TIGHT_BELOW = FASTEST_WRITER * TICK
_SHORTEST_PAUSE = 0.001
_BYTES_AN_INODE = 16 << 10
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, by which files are dated
_SEARCHED_FILES = 1000
_SEARCHED_BYTES = 64 << 10
_SHOW_QUOTAS = ("ext2", "ext3", "ext4", "xfs", "tmpfs", "overlay")  # among their mount options

NO_SPACE = os.strerror(errno.ENOSPC)
OVER_QUOTA = os.strerror(errno.EDQUOT)


class DiskWatch:
    def __init__(self, folders: list[str]) -> None:
        self.was_full = False
        self.was_tight = False  # it could have filled between two looks
        self._folders = folders
        self._in_memory = any(map(is_in_memory, folders))
        self._own_folders: list[str] = []
        self._began = self._counted = 0  # by the files' clock
        self._free = math.inf
        self._written = 0
        self._looked = 0.0

    @property
    def pause(self) -> float:
        """The seconds until the next look."""
        return max(_SHORTEST_PAUSE, min(TICK, self._free / FASTEST_WRITER))

    def is_low(self) -> bool:
        """Whether no workunit should start."""
        if not _TIGHT_BELOW < self._free < math.inf or time.monotonic() > self._looked + TICK:
            self._free = self._least_free()
        return self._free < _LOW_BELOW

    def begin(self, own_folders: list[str]) -> None:
        """Start to watch an attempt, whose inputs are in place in the first of its folders."""
        self._own_folders, self._began = own_folders, time.clock_gettime_ns(_FILE_CLOCK)
        self.was_full = self.was_tight = False
        if self._free < _TIGHT_BELOW:
            if self._in_memory:  # so that placing the inputs does not pass for its own work
                os.utime(own_folders[0], (time.time() - 1,) * 2)
            self._free = math.inf
            self.look()

    def look(self) -> None:
        before, written_before = self._free, self._written
        self._free = self._least_free()
        if not self.was_tight and self._free >= _TIGHT_BELOW:
            return
        since, self._counted = self._counted, time.clock_gettime_ns(_FILE_CLOCK)
        counter = b"wchar:" if self._in_memory else b"write_bytes:"
        self._written = bytes_written_by_tree(os.getpid(), counter)
        self._free = min(self._free, self._least_free())
        used = self._written - written_before if self.was_tight else 0
        # Another writer may have filled it, and given a little back before this look.
        if self._free < _LOW_BELOW:
            self.was_full = True
        elif before - used < _FULL_BELOW and not self.was_full:
            # No counter has just the writes to files in memory, and wchar has pipes and /dev/null
            # too. But a disk that was full has room again only if a file was removed or emptied.
            self.was_full = not self._in_memory or any(
                stat.S_ISDIR(found.st_mode) or not found.st_size or self._free > before
                for _, found in _changed_since(since, self._own_folders)
            )
        self.was_tight = True

    def is_logged(self, paths: list[str]) -> bool:
        """Whether a file that it wrote, at these paths or in TMPDIR, names a full disk."""
        changed = _changed_since(self._began, paths + self._own_folders[1:])
        files = sorted((each.st_size, path) for path, each in changed if stat.S_ISREG(each.st_mode))
        ends = (read_end_of(path, _SEARCHED_BYTES) for _, path in files[:_SEARCHED_FILES])
        return any(NO_SPACE in end or OVER_QUOTA in end for end in ends)

    def may_have_quota(self) -> bool:
        without = set()
        for line in text_of("/proc/self/mountinfo").splitlines():
            kind, _, options = line.partition(" - ")[2].partition(" ")
            if kind in _SHOW_QUOTAS and "quota" not in options.replace("noquota", ""):
                without.add(os.makedev(*map(int, line.split()[2].split(":"))))
        return any(os.stat(folder).st_dev not in without for folder in self._folders)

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


def _changed_since(moment: int, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    pending = list(paths)
    for path in pending:
        try:
            found = os.lstat(path)
            if found.st_mtime_ns >= moment:
                yield path, found
            if stat.S_ISDIR(found.st_mode):
                pending += [f"{path}/{name}" for name in list_folder(path)]
        except OSError:
            continue  # removed meanwhile, which shows in its folder's time
