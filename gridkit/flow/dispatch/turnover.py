"""Queueing bundles ahead on a CE that gets through many a second, so that passes can be shared.

A new job's length is unknown. So the depth follows what the CE has just done, and a bundle that
then waits after all is taken back, to be planned by the priorities of that time.
"""

from __future__ import annotations

import time
from collections import Counter, deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.ces.elements import Element
    from gridkit.state.tables.bundles import BundleRow

WINDOW = 0.4  # seconds of work that are queued
_LEAST_FOR_A_SLOT = 6  # bundles in that time
_BUNDLES_FOR_A_SLOT = 3
_PAUSE = 0.01
_LONGEST_WAIT = 1.0


class Turnover:
    """It counts each job in a shared bundle as a bundle."""

    def __init__(self) -> None:
        self._ended: deque[tuple[float, int]] = deque()  # when, and on which CE
        self._counts: Counter[int] = Counter()  # of those, by CE
        self._ahead: set[int] = set()  # the numbers of the bundles that were queued for this

    def note_out(self, out: list[BundleRow]) -> None:
        self._ahead.intersection_update(bundle.number for bundle in out)

    def note_ended(self, ended: list[BundleRow]) -> None:
        ces = [bundle.ce for bundle in ended if bundle.attempted]
        self._ended.extend((time.monotonic(), ce) for ce in ces)
        self._counts.update(ces)
        while self._ended and self._ended[0][0] < time.monotonic() - WINDOW:
            self._counts[self._ended.popleft()[1]] -= 1

    def depth(self, element: Element) -> int:
        """How many bundles the CE should have out; 0 if it is too slow for that to pay."""
        count, backend = self._counts[element.key], element.backend
        is_brisk = count >= _LEAST_FOR_A_SLOT * backend.slots and self._is_recent()
        return count if is_brisk and backend.pace().replans else 0

    def _is_recent(self) -> bool:
        return bool(self._ended) and self._ended[-1][0] > time.monotonic() - WINDOW

    def sharers(self, element: Element) -> int:
        """How many jobs a runner may take at once, so that each slot has some bundles."""
        return self.depth(element) // (_BUNDLES_FOR_A_SLOT * element.slots)

    def pause(self) -> float:
        """The seconds for which the next pass can wait, to find more to do."""
        return _PAUSE if len(self._ahead) >= _LEAST_FOR_A_SLOT and self._is_recent() else 0

    def note_queued(self, numbers: list[int]) -> None:
        self._ahead.update(numbers)

    def has_waited(self, bundle: BundleRow) -> bool:
        is_ahead = bundle.number in self._ahead or bundle.shared is not None  # as after a restart
        return is_ahead and bundle.created < time.time() - _LONGEST_WAIT
