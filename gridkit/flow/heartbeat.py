"""Whether anything is feeding or dispatching, be it a daemon or cron."""

from __future__ import annotations

import os
import time

from gridkit.base.unix.locks import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.layout import Layout

FEEDER = "feeder"
DISPATCHER = "dispatcher"
RECENT_SECONDS = 3600


def attend(layout: Layout, role: str, *, once: bool) -> None:
    """One that stays holds a lock until it dies. One pass leaves its time."""
    if once:
        with open(f"{layout.feeding}/.{role}.passed", "a") as stamp:
            os.utime(stamp.fileno())
    else:
        Lock(f"{layout.feeding}/.{role}").acquire(shared=True)


def is_attended(layout: Layout, role: str) -> bool:
    lock = Lock(f"{layout.feeding}/.{role}")
    if os.path.exists(lock.path) and not lock.acquire(wait=False):
        return True
    lock.release()
    stamp = f"{lock.path}.passed"
    return os.path.exists(stamp) and os.path.getmtime(stamp) > time.time() - RECENT_SECONDS
