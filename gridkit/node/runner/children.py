"""Running one program at a time in its own process group, and ending all that it has started."""

from __future__ import annotations

import errno
import os
import signal
import time
from functools import cache

from gridkit.base.unix.libc import adopt_orphans
from gridkit.base.unix.processes import signal_group
from gridkit.base.unix.programs import find_program, spawn_with
from gridkit.base.unix.waiting import readable
from gridkit.node.runner.helpers import excused_statuses, has_failed
from gridkit.node.runner.shell import script_shell
from gridkit.node.usage import own_peak_kibibytes, process_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

TICK = 0.1
GRACE = 3.0  # seconds from SIGTERM to SIGKILL
WARNING = signal.SIGURG  # harmless to a program that does not ask for it

_COUNT_ERROR = 1024  # KiB; the kernel counts pages only roughly
_LEAST_STOP = 1.0  # seconds without a turn that count as a suspension
_SECONDS_TO_DIE = 30
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT)


class Children:
    """Takes over the process's signals, and adopts every orphan below it, whatever its session."""

    def __init__(self) -> None:
        self.told_to_stop = False
        self.has_survivors = False  # some process could not be ended
        self.status: int | None = None  # the program's, once it has exited
        self.helper_failure = 0  # the status of the first process that has failed since
        self._cpu_seconds = 0.0
        self._largest = self._own_largest = 0  # KiB
        self._excused: set[tuple[int, int]] | None = None
        self._leader = 0
        self._awake_at, self._stopped = time.monotonic(), 0.0
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGCONT, self._note_stop)
        for number in _STOP_SIGNALS:
            signal.signal(number, self._stop)
        adopt_orphans()

    def close(self) -> None:
        """Give the signals back."""
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        os.close(self._wake)
        os.close(self._waker)
        self.forget_programs()

    def forget_programs(self) -> None:
        """Search the PATH anew. What it leads to depends on the folder, and on earlier steps."""
        _in_path.cache_clear()

    def _stop(self, *_: object) -> None:
        self.told_to_stop = True

    def _note_stop(self, *_: object) -> None:
        before, self._awake_at = self._awake_at, time.monotonic()
        if self._awake_at - before > _LEAST_STOP:
            self._stopped += self._awake_at - before

    def take_stopped_seconds(self) -> float:
        """For how long this process has been suspended since the last call."""
        seconds, self._stopped = self._stopped, 0.0
        return seconds

    def start(
        self,
        command: Sequence[str],
        environment: dict[str, str],
        streams: Sequence[int],
        confine: Callable[[], None] | None = None,
    ) -> None:
        """Start a program in a process group of its own. Raises OSError.

        Its process calls `confine` first.
        """
        self.status, self.helper_failure, self._excused = None, 0, None
        self._leader = _spawn(command, environment, streams, confine)

    def reap(self) -> bool:
        """Note the processes that have ended. Returns whether any are left."""
        try:
            while self.status is None:
                pid, status = self._wait(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid == self._leader:
                    self.status = os.waitstatus_to_exitcode(status)
            while self._reap_helper():
                pass
        except ChildProcessError:
            return False
        return True

    def _wait(self, which: int, options: int) -> tuple[int, int]:
        pid, status, usage = os.wait4(which, options)
        if pid:
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            self._largest = max(self._largest, usage.ru_maxrss)
        return pid, status

    def take_usage(self) -> tuple[float, int]:
        """The CPU seconds, and the largest one's bytes, of those reaped since the last call.

        A child's peak starts at its parent's, so one that is no higher says nothing and gives 0.
        """
        seconds, largest = self._cpu_seconds, self._largest
        self._cpu_seconds, self._largest = 0.0, 0
        if largest > self._own_largest:
            self._own_largest = own_peak_kibibytes() + _COUNT_ERROR
        return seconds, largest << 10 if largest > self._own_largest else 0

    def _reap_helper(self) -> bool:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if self._excused is None:
            self._excused = excused_statuses()
        if ended:
            pid = ended.si_pid
            status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            if (pid, status) not in self._excused and has_failed(pid, status):
                self.helper_failure = self.helper_failure or status
            self._wait(pid, 0)
        return bool(ended)

    def warn(self) -> None:
        """Tell the running program that its end is near."""
        signal_group(self._leader, WARNING)

    def terminate(self) -> None:
        """Ask the program's process group to end, and give the program time to."""
        signal_group(self._leader, signal.SIGTERM)
        kill_at = time.monotonic() + GRACE
        while self.reap() and self.status is None and time.monotonic() < kill_at:
            self.pause()

    def kill_all(self) -> None:
        give_up_at = time.monotonic() + _SECONDS_TO_DIE
        while self.reap() and not self.has_survivors:
            for pid in list(process_tree(os.getpid()))[1:]:
                try:
                    os.kill(pid, signal.SIGKILL)
                except OSError:
                    pass  # It has ended, or it is another user's.
            self.pause()
            self.has_survivors = time.monotonic() > give_up_at

    def pause(self, seconds: float = TICK) -> None:
        """Sleep for so long, or until a signal comes."""
        self._awake_at = time.monotonic()
        if readable([self._wake], seconds):
            os.read(self._wake, 4096)
        self._note_stop()  # a control group is frozen and thawed with no signal


def _spawn(
    command: Sequence[str],
    environment: dict[str, str],
    streams: Sequence[int],
    confine: Callable[[], None] | None,
) -> int:
    program = command[0] if "/" in command[0] else _in_path(command[0], environment["PATH"])
    try:
        if confine:
            return spawn_with(None, [program, *command[1:]], environment, streams, before=confine)
        return os.posix_spawn(
            program,
            list(command),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, each, at) for at, each in enumerate(streams)],
            setpgroup=0,
            setsigmask=(),
            setsigdef=_IGNORED_BY_PYTHON,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or b"\0" in first_line(program):
            raise
        # A script with no #! line, which a shell would run.
        shell = script_shell(environment)
        return _spawn([shell, program, *command[1:]], environment, streams, confine)


@cache
def _in_path(name: str, path: str) -> str:
    if found := find_program(name, path):
        return found
    raise FileNotFoundError(errno.ENOENT, "it is not in the PATH")


def first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(256)
    except OSError:
        return b""
