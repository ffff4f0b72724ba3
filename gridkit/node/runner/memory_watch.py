"""Measuring an attempt's memory, and ending it before the batch system ends the whole job."""

from __future__ import annotations

import os
import time

from gridkit.node.runner.children import TICK
from gridkit.node.usage import memory_of_descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableSequence

_FASTEST_GROWTH = 4 << 30  # bytes a second
_SHORTEST_PAUSE = 0.02
_REST = 50  # times as long as a look took, before the next
_REST_NEAR_LIMIT = 10
_HEAVY = 1 / 8  # of the limit; from there the next look may come too late
_LOADED = 64 << 10  # bytes; the C library alone needs more


class MemoryWatch:
    """`used` has the bytes of each lane's workunit. They may use `limit` together; 0 is any."""

    def __init__(
        self, limit: int = 0, used: MutableSequence[int] | None = None, lane: int = 0
    ) -> None:
        self.limit = limit
        self.peak = 0
        self._used = [0] if used is None else used
        self.lane = lane
        self._next_look = 0.0

    @property
    def lanes(self) -> int:
        return len(self._used)

    @property
    def pause(self) -> float:
        """The seconds until the next look."""
        if not self.limit:
            return TICK
        return max(_SHORTEST_PAUSE, (self.limit - sum(self._used)) / _FASTEST_GROWTH)

    @property
    def own(self) -> int:
        return self._used[self.lane]

    def is_heavy(self) -> bool:
        return 0 < self.limit * _HEAVY < self.own

    def release(self) -> None:
        """Note that the workunit's processes have ended, or are about to be killed."""
        self._used[self.lane] = 0

    def take_peak(self) -> int:
        """End an attempt's watch. Returns 0 if no look has found its program loaded."""
        peak, self.peak = self.peak, 0
        return peak if peak >= _LOADED else 0

    def is_over(self) -> bool:
        """Look. Returns whether the limit is passed, with this lane's workunit the largest."""
        if time.monotonic() < self._next_look:
            return False
        began = time.thread_time()
        self._used[self.lane] = memory_of_descendants(os.getpid())
        if self._is_largest_over():  # twice, since processes change while they are counted
            self._used[self.lane] = min(self.own, memory_of_descendants(os.getpid()))
        self.peak = max(self.peak, self.own)
        took = time.thread_time() - began
        rest = min(_REST * took, max(self.pause, _REST_NEAR_LIMIT * took))
        self._next_look = time.monotonic() + (rest if self.limit else _REST * took)
        return self._is_largest_over()

    def _is_largest_over(self) -> bool:
        used = list(self._used)
        return 0 < self.limit < sum(used) and used.index(max(used)) == self.lane
