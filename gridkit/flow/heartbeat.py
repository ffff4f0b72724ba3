"""Whether anything is feeding or dispatching, be it a daemon or cron."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gridkit.base.unix.locks import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.layout import Layout

FEEDER = "feeder"
DISPATCHER = "dispatcher"
RECENT_SECONDS = 3600
_LAST_PASS = f".{DISPATCHER}.finished"


def attend(layout: Layout, role: str, *, once: bool) -> None:
    """One that stays holds a lock until it dies. One pass leaves its time."""
    if once:
        _touch(f"{layout.feeding}/.{role}.passed")
    else:
        Lock(f"{layout.feeding}/.{role}").acquire(shared=True)


def is_staying(layout: Layout, role: str) -> bool:
    lock = Lock(f"{layout.feeding}/.{role}")
    if os.path.exists(lock.path) and not lock.acquire(wait=False):
        return True
    lock.release()
    return False


def is_attended(layout: Layout, role: str) -> bool:
    passed = _touched(f"{layout.feeding}/.{role}.passed") or 0
    return passed > time.time() - RECENT_SECONDS or is_staying(layout, role)


def note_pass(layout: Layout) -> None:
    """Record that a dispatcher of the whole site has come to the end of a pass."""
    with suppress(OSError):  # a full disk must not fail the pass
        _touch(f"{layout.feeding}/{_LAST_PASS}")


def last_pass(layout: Layout) -> float | None:
    return _touched(f"{layout.feeding}/{_LAST_PASS}")


def _touch(path: str) -> None:
    with open(path, "ab") as stamp:
        os.utime(stamp.fileno())


def _touched(path: str) -> float | None:
    return os.path.getmtime(path) if os.path.exists(path) else None
