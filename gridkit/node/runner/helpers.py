"""A program's helpers: the processes that it has started, and that outlive it."""

from __future__ import annotations

import os
import signal
import stat
import time

from gridkit.base.files import list_folder
from gridkit.node.system import text_of
from gridkit.node.usage import process_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.node.sandbox.streams import Streams

HELPER_SECONDS = 5
WRITING_SECONDS = 20  # for a helper that is writing in the workunit's folder

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGXFSZ)


def has_failed(status: int) -> bool:
    """Whether a helper's exit status is a failure. 1 is none, since grep and diff answer so."""
    return 1 < status < 128 or -status in _CRASHES


class Helpers:
    """The helpers of a program that has just exited."""

    def __init__(self, folder: str, streams: Streams) -> None:
        self._folder = os.path.realpath(folder) + "/"
        self._streams = streams
        self._began = self._printed_at = time.monotonic()
        self._printed = streams.sizes()

    def have_time(self) -> bool:
        now = time.monotonic()
        if (sizes := self._streams.sizes()) != self._printed:
            self._printed, self._printed_at = sizes, now
        waited = now - self._began
        return waited < HELPER_SECONDS or (waited < WRITING_SECONDS and bool(self.unfinished()))

    def names(self) -> list[str]:
        return sorted({text_of(f"/proc/{pid}/comm").strip() for pid in _descendants()} - {""})

    def unfinished(self) -> set[int]:
        """The inodes of the workunit's files that helpers are writing.

        Every process inherits the standard streams, so those count only for a helper that reads a
        pipe, which makes it a filter with output to come, or if they have grown lately.
        """
        streams = self._streams.inodes()
        inodes: set[int] = set()
        is_printing = self._printed_at > max(self._began, time.monotonic() - HELPER_SECONDS / 2)
        for pid in _descendants():
            for path, inode in _files_written(pid):
                if inode not in streams:
                    inodes.update([inode] if path.startswith(self._folder) else ())
                elif is_printing or _reads_a_pipe(pid):
                    inodes.add(inode)
        return inodes


def _descendants() -> list[int]:
    return list(process_tree(os.getpid()))[1:]


def _reads_a_pipe(pid: int) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/0").st_mode)
    except OSError:
        return False


def _files_written(pid: int) -> Iterator[tuple[str, int]]:
    """The path and inode of each plain file that a process has open or mapped for writing."""
    try:
        descriptors = list_folder(f"/proc/{pid}/fd")
    except OSError:
        return
    for link in (f"/proc/{pid}/fd/{number}" for number in descriptors):
        try:
            # The link's own mode says how the file was opened.
            if os.lstat(link).st_mode & stat.S_IWUSR and os.path.isfile(link):
                yield os.readlink(link), os.stat(link).st_ino
        except OSError:
            continue  # closed meanwhile
    for line in text_of(f"/proc/{pid}/maps").splitlines():
        _, access, _, _, inode, path = f"{line} ?".split(None, 5)
        if access[1] + access[3] == "ws":
            yield path, int(inode)
