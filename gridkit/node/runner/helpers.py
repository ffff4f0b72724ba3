"""A program's helpers: the processes that it has started, and that outlive it."""

from __future__ import annotations

import os
import signal
import stat
import time

from gridkit.base.files import list_folder
from gridkit.bundle.shell_command import ANSWER_WITH_1
from gridkit.node.system import text_of
from gridkit.node.usage import process_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.node.sandbox.streams import Streams

HELPER_SECONDS = 5
WRITING_SECONDS = 20  # for a helper that is writing in the workunit's folder

_CRASHES = (
    signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGXFSZ,
    signal.SIGXCPU, signal.SIGKILL,
)  # fmt: skip


def excused_statuses() -> set[tuple[int, int]]:
    """The pids and exit statuses that are no failure, as seen just after the program's exit."""
    excused = set()
    for pid in _descendants():
        tree = list(process_tree(pid))
        if any(_name(each) in ANSWER_WITH_1 for each in tree):
            excused.add((pid, 1))
        if any(map(_was_killed, tree)):  # by the program, as it ends a monitor
            excused |= {(pid, -signal.SIGKILL), (pid, 128 + signal.SIGKILL)}
    return excused


def has_failed(pid: int, status: int) -> bool:
    """Whether a helper that has ended, and is not yet reaped, has failed."""
    if status == 1:
        return _name(pid) not in ANSWER_WITH_1
    return 1 < status < 128 or (status - 128 if status > 0 else -status) in _CRASHES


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
        return sorted(set(map(_name, _descendants())) - {""})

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


def _name(pid: int) -> str:
    return text_of(f"/proc/{pid}/comm").strip()


def _was_killed(pid: int) -> bool:
    """Whether it was sent SIGKILL, which stays pending until the process is reaped."""
    pending = text_of(f"/proc/{pid}/status").partition("ShdPnd:")[2].partition("\n")[0]
    return bool(int(pending or "0", 16) >> (signal.SIGKILL - 1) & 1)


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
