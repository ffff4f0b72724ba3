"""Running one program at a time in its own process group, and leaving nothing of it behind."""

from __future__ import annotations

import errno
import os
import signal
import time

from gridkit.base.libc import adopt_orphans
from gridkit.base.processes import end_marked, signal_group
from gridkit.base.waiting import readable
from gridkit.bundle.folder import MARK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

TICK = 0.1
GRACE = 3.0  # seconds from SIGTERM to SIGKILL
WARNING = signal.SIGURG  # harmless to a program that does not ask for it

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT)


class Children:
    """Takes over the process's signals."""

    def __init__(self, mark: str) -> None:
        self.told_to_stop = False
        self._mark = mark
        self._leader = 0
        self._wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            signal.signal(number, self._stop)
        adopt_orphans()

    def _stop(self, *_: object) -> None:
        self.told_to_stop = True

    def run(
        self,
        command: Sequence[str],
        environment: dict[str, str],
        streams: Sequence[int],
        must_end: Callable[[], bool],
    ) -> int:
        """The program's exit status. `must_end` is asked at every tick. Raises OSError."""
        pid = self._leader = _spawn(command, environment, streams)
        kill_at = None
        while True:
            self.pause()
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                break
            if kill_at is None:
                if must_end():
                    signal_group(pid, signal.SIGTERM)
                    kill_at = time.monotonic() + GRACE
            elif time.monotonic() > kill_at:
                signal_group(pid, signal.SIGKILL)
        signal_group(pid, signal.SIGKILL)
        while _has_children() and end_marked(MARK, self._mark):
            self.pause()
        return os.waitstatus_to_exitcode(status)

    def warn(self) -> None:
        """Tell the running program that its end is near."""
        signal_group(self._leader, WARNING)

    def pause(self) -> None:
        """Sleep for a tick, or until a signal comes."""
        if readable([self._wake], TICK):
            os.read(self._wake, 4096)


def _spawn(command: Sequence[str], environment: dict[str, str], streams: Sequence[int]) -> int:
    try:
        return os.posix_spawn(
            command[0],
            list(command),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, each, at) for at, each in enumerate(streams)],
            setpgroup=0,
            setsigdef=_IGNORED_BY_PYTHON,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or b"\0" in first_line(command[0]):
            raise
        # A script with no #! line, which a shell would run.
        return _spawn(["/bin/sh", *command], environment, streams)


def first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(256)
    except OSError:
        return b""


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
