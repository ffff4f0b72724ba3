"""Locks that the kernel drops when their holder dies, so that none is ever stale."""

from __future__ import annotations

import fcntl
import os
import sys

_SILENT_SECONDS = 1.0

_deferrals = 0


class Lock:
    """A lock on a file. As a context manager, it waits its turn, and Ctrl-Z waits for its end."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None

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
            fcntl.flock(descriptor, kind)
        finally:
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
        self.acquire()
        defer_suspension()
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
    print(f"{os.path.basename(sys.argv[0])}: waiting for {what}", file=sys.stderr, flush=True)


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


def defer_suspension() -> None:
    """Put off Ctrl-Z until `allow_suspension`, since others would wait for what this one holds."""
    global _deferrals  # noqa: PLW0603
    import signal

    if not _deferrals:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
    _deferrals += 1


def allow_suspension() -> None:
    global _deferrals  # noqa: PLW0603
    import signal

    _deferrals -= 1
    if not _deferrals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
