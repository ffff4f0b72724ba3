"""Waiting for descriptors, whatever their numbers. select.select stops at 1023."""

from __future__ import annotations

import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def readable(descriptors: Iterable[int], seconds: float) -> list[int]:
    """Wait until some descriptors have data or have ended, and return those."""
    poller = select.poll()
    for each in descriptors:
        poller.register(each, select.POLLIN)
    return [each for each, _ in poller.poll(1000 * max(0, seconds))]
