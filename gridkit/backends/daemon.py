"""A CE's background process: how a back end starts it, and how it knows when to end.

One runs at a time for a CE, and holds the lock in the CE's folder. Work is left in that folder as
files. The process stays while there is any, and while the command that started it is running.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections import deque

from gridkit.base.errors import TryLater
from gridkit.base.files import list_folder, make_folder, write_atomically
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.wakeup import wake_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable

    from gridkit.base.unix.wakeup import Wakeup

PARENT = 0  # in the process, a pipe that closes when the command that started it has finished

_DISPATCHER_EXIT_SECONDS = 3.0
_COMMAND_EXIT_SECONDS = 0.2
_EXIT_POLL_SECONDS = 0.002

# By folder. A command may open a back end many times before a new process has taken the lock.
_started: dict[str, subprocess.Popen[bytes]] = {}
_awaited: deque[tuple[Callable[[], object], float]] = deque(maxlen=100)  # with the longest wait


class Daemon:
    """The back end's side. No method waits for the process."""

    def __init__(self, module: str, folder: str, *arguments: str) -> None:
        self.lock = f"{folder}/lock"
        self.wakeup_folder = f"{folder}/bells"
        self.serves_dispatcher = False
        self._folder = folder
        self._command = module, *arguments

    def wake(self) -> None:
        wake_all(self.wakeup_folder)
        self.keep_running()

    def keep_running(self) -> None:
        """Start the process unless it is running. Raises TryLater if the last one failed."""
        process = _started.get(self._folder)
        if is_locked(self.lock) or (process and process.poll() is None):
            return
        from subprocess import PIPE

        from gridkit.base.unix.daemons import start_daemon

        self.close()
        log = f"{self._folder}/log"
        if process and _started.pop(self._folder).returncode > 0:
            raise TryLater(f"the CE's background process has failed; see {log}")
        make_folder(self._folder)
        _started[self._folder] = start_daemon(*self._command, log=log, stdin=PIPE)

    def request(self, path: str, content: bytes = b"") -> None:
        """Ask for a clean-up by a file, which the process removes when it is done."""
        if not os.path.exists(path):
            make_folder(os.path.dirname(path))
            write_atomically(path, content, durable=False)
            self.wake()
            self.await_at_exit(lambda: not os.path.exists(path))

    def await_at_exit(self, is_done: Callable[[], object]) -> None:
        """Have this command wait a little for something as it exits, when it holds no lock."""
        if not _awaited:
            atexit.register(_await_all)
        seconds = _DISPATCHER_EXIT_SECONDS if self.serves_dispatcher else _COMMAND_EXIT_SECONDS
        _awaited.append((is_done, seconds))

    def close(self) -> None:
        """Let the process end once it has no work."""
        process = _started.get(self._folder)
        if process and process.stdin:
            process.stdin.close()


def _await_all() -> None:
    began = time.monotonic()
    for is_done, seconds in _awaited:
        while not is_done() and time.monotonic() < began + seconds:
            time.sleep(_EXIT_POLL_SECONDS)


def requests_in(folder: str) -> list[str]:
    """The names of the request files in a folder, without those still being written."""
    return [name for name in list_folder(folder) if not name.startswith(".")]


def fork_apart(action: Callable[[], None], lock: Lock, wakeup: Wakeup) -> int:
    """The process's side: do something in a child that may outlive it. Returns the child's id."""
    import signal

    if pid := os.fork():
        return pid
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        os.close(wakeup.descriptor)
        lock.release()
        os.setsid()
        action()
        status = 0
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(status)


def run_alone(folder: str, serve: Callable[[Lock], None], has_work: Callable[[], bool]) -> None:
    """The process's side: call `serve` with the lock held, unless another process has it."""
    os.chdir("/")
    lock = Lock(f"{folder}/lock")
    while not is_locked(lock.path):
        if not lock.acquire(wait=False):  # another was started at the same moment, or has looked
            continue
        try:
            serve(lock)
        finally:
            lock.release()
        # Work may have come just now, from a command that saw the lock still held.
        if not has_work():
            return
