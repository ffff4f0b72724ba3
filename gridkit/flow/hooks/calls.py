"""Work that a dispatcher has done beside it, in a thread, under a lock of that work's own."""

from __future__ import annotations

import os
import threading

from gridkit.base.unix.locks import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MARK = "GRIDKIT_CALL"  # in its programs' environment, so that a dead dispatcher's can be found


def claim(path: str, note: str = "1") -> Lock | None:
    """Take the lock for some work, unless another dispatcher has it. It holds `note` meanwhile."""
    lock = Lock(path)
    try:
        if not lock.acquire(wait=False):
            return None
    except FileNotFoundError:
        return None  # its folder has just been removed
    try:
        if os.fstat(lock.fileno()).st_size:  # its last holder died at work
            from gridkit.base.unix.processes import end_marked

            end_marked(_MARK, os.path.realpath(path))
            os.ftruncate(lock.fileno(), 0)
        os.write(lock.fileno(), note.encode())
    except OSError:
        lock.release()
        raise
    return lock


def unclaim(lock: Lock) -> None:
    os.ftruncate(lock.fileno(), 0)
    lock.release()


class BackgroundCall(threading.Thread):
    """A subclass does its `work` without the store. `wake` is called when that has ended."""

    def __init__(self, lock: Lock, wake: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.lock = lock
        self.variables = {_MARK: os.path.realpath(lock.path)}
        self.error: Exception | None = None
        self.stopping = False  # it is to start no other program
        self.abandoned = False  # it is to end the one in hand too
        self.ended = False
        self._wake = wake

    def work(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        try:
            self.work()
        except Exception as error:  # for the dispatcher's own thread to deal with
            self.error = error
        self.ended = True
        self._wake()
