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
