"""Whether anything is feeding or dispatching, be it a daemon or cron."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gridkit.base.files import read_file
from gridkit.base.unix.locks import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.layout import Layout

FEEDER = "feeder"
DISPATCHER = "dispatcher"
RECENT_SECONDS = 3600
_JITTER = 0.1  # the part of its period by which cron may be late
_LAST_PASS = f".{DISPATCHER}.finished"


def attend(layout: Layout, role: str, *, once: bool, horizon: float = 0) -> None:
    """One that stays holds a lock until it dies. One pass leaves its time, and the next one's.

    That is expected after `horizon`, or at the pace of the last passes if those were regular.
    """
    if not once:
        Lock(f"{layout.feeding}/.{role}").acquire(shared=True)
        return
    path = f"{layout.feeding}/.{role}.passed"
    gap, earlier = time.time() - (_touched(path) or time.time()), _read_pace(path)[1]
    period = max(horizon, gap if abs(gap - earlier) < gap * _JITTER else 0)
    _touch(path)
    with suppress(OSError), open(path, "w", encoding="utf-8") as stamp:  # on a full disk too
        stamp.write(f"{period:.0f} {gap:.0f}\n")


def _read_pace(path: str) -> tuple[int, int]:
    """The seconds expected between passes, and those between the last two. 0 if unknown."""
    try:
        period, gap = map(int, read_file(path).split())
    except ValueError:
        return 0, 0
    return period, gap


def is_staying(layout: Layout, role: str) -> bool:
    lock = Lock(f"{layout.feeding}/.{role}")
    if os.path.exists(lock.path) and not lock.acquire(wait=False):
        return True
    lock.release()
    return False


def is_attended(layout: Layout, role: str) -> bool:
    path = f"{layout.feeding}/.{role}.passed"
    patience = max(RECENT_SECONDS, 2 * _read_pace(path)[0]) * (1 + _JITTER)
    return (_touched(path) or 0) > time.time() - patience or is_staying(layout, role)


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
