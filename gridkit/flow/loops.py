"""How the parts that keep going wait, and ride out faults."""

from __future__ import annotations

import time

from gridkit.base.errors import TryLater

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A wake-up ends a wait at once. These are only for changes that send none.
SOON = 0.1
BUSY_SECONDS = 1.0
IDLE_SECONDS = 5.0

_CHEAP_SECONDS = 0.003  # of processor time, for a pass
_PAUSE_FACTOR = 20
_LONGEST_PAUSE = 0.25


def keep_going(
    step: Callable[[], object], goes_on: Callable[[], bool], complain: Callable[[str], None]
) -> None:
    """A fault that may pass, such as a full disk, is told once and waited out."""
    told = ""
    while goes_on():
        try:
            step()
            told = ""
        except (TryLater, OSError) as error:
            if str(error) != told:
                told = str(error)
                complain(f"{told}; trying again")
            time.sleep(BUSY_SECONDS)


class Brake:
    """A pause after a costly pass that found nothing, in which many CEs' wake-ups become one."""

    def __init__(self) -> None:
        self._used = time.thread_time()
        self._last_cost = 0.0

    def after_pass(self, *, progress: bool) -> None:
        before, self._used = self._used, time.thread_time()
        if progress:
            return
        # The cheaper of two, since one pass may have had something rare to do.
        cost, self._last_cost = min(self._used - before, self._last_cost), self._used - before
        if cost > _CHEAP_SECONDS:
            time.sleep(min(_LONGEST_PAUSE, _PAUSE_FACTOR * cost))
