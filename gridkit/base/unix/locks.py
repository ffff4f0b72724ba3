"""Locks that the kernel drops when their holder dies, so that none is ever stale."""

from __future__ import annotations

import fcntl
import os
import sys
from _thread import get_ident

_SILENT_SECONDS = 1.0

_deferrals: dict[int, _Deferral] = {}  # by thread


class Lock:
    """A lock on a file. As a context manager, it waits its turn, and Ctrl-Z waits for its end."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._is_entering = False

    def acquire(self, *, wait: bool = True, create: bool = True, shared: bool = False) -> bool:
        try:
            descriptor = os.open(self.path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
        except FileNotFoundError:
            if create:
                raise
            return False
        try:
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
                self._wait(descriptor, kind)
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._descriptor = descriptor
        return True

    def _wait(self, descriptor: int, kind: int) -> None:
        import threading

        def tell() -> None:
            say_waiting(f"{self.path}, which {_holder(descriptor)} has locked")

        timer = threading.Timer(_SILENT_SECONDS, tell)
        timer.start()
        try:
            if self._is_entering:  # it holds nothing yet, so Ctrl-Z may suspend the wait
                allow_suspension()
            fcntl.flock(descriptor, kind)
        finally:
            if self._is_entering:
                defer_suspension()
            timer.cancel()
            timer.join()

    def fileno(self) -> int:
        """A child that inherits this holds the lock too."""
        assert self._descriptor is not None
        return self._descriptor

    def release(self) -> None:
        """Let go. A forked child keeps the lock until it lets go too."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> Lock:
        defer_suspension()
        self._is_entering = True
        try:
            self.acquire()
        except BaseException:
            allow_suspension()
            raise
        finally:
            self._is_entering = False
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        allow_suspension()


def is_locked(path: str) -> bool:
    """Whether a living process holds the lock."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def say_waiting(what: str) -> None:
    """It is left unsaid if nobody is reading, since the caller may hold what others wait for."""
    import select
    from contextlib import suppress

    with suppress(OSError):
        if select.select([], [2], [], 0)[1]:
            name = os.path.basename(sys.argv[0])
            print(f"{name}: waiting for {what}", file=sys.stderr, flush=True)


def _holder(descriptor: int) -> str:
    try:
        with open("/proc/locks", encoding="ascii") as file:
            inode = f":{os.fstat(descriptor).st_ino}"
            pid = next(row[4] for row in map(str.split, file) if row[5].endswith(inode))
        with open(f"/proc/{pid}/stat", encoding="utf-8", errors="replace") as file:
            is_stopped = file.read().rpartition(") ")[2].startswith("T")
    except (OSError, StopIteration):
        return "another process"
    return f"the {'stopped ' * is_stopped}process {pid}"


class _Deferral:
    """The signals that suspend a process, put off.

    Blocking them lets this thread write to its terminal from the background. They are caught as
    well, since another thread may take one, and starting a program unblocks them for a moment.
    """

    def __init__(self) -> None:
        import signal

        self.depth = 0
        self._caught: list[int] = []
        numbers = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        try:
            self._handlers = {each: signal.signal(each, self._note) for each in numbers}
        except ValueError:  # only the main thread can catch signals
            self._handlers = {}
        self._blocked = set(numbers) - self._mask

    def _note(self, number: int, _: object) -> None:
        self._caught.append(number)

    def end(self) -> None:
        import signal

        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._caught:
            os.kill(os.getpid(), self._caught[-1])
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._blocked)


def defer_suspension() -> None:
    """Put off Ctrl-Z until `allow_suspension`, since others would wait for what this one holds."""
    if get_ident() not in _deferrals:
        _deferrals[get_ident()] = _Deferral()
    _deferrals[get_ident()].depth += 1


def allow_suspension() -> None:
    deferral = _deferrals[get_ident()]
    deferral.depth -= 1
    if not deferral.depth:
        _deferrals.pop(get_ident()).end()
