"""The cap on the requests that one key has going at once."""

from __future__ import annotations

import fcntl
import os
import zlib

from gridkit.base.errors import TryLater

MOST_REQUESTS = 32


class TooManyRequests(TryLater):
    """The request was refused before any of it was done."""


def take_place(home: str, key: str, verb: str) -> None:
    """Count this process among the key's requests until it ends, however it ends.

    A place is a lock on one byte of an empty file, so it needs no room on the disk.
    """
    # Waits and tails last long, so they leave half of the places for looking and cancelling.
    places = MOST_REQUESTS // 2 if verb in ("wait", "tail") else MOST_REQUESTS
    descriptor = os.open(f"{home}/requests.lock", os.O_WRONLY | os.O_CREAT, 0o600)
    first = zlib.crc32(os.fsencode(key)) * MOST_REQUESTS
    for place in reversed(range(places)):
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + place)
        except (BlockingIOError, PermissionError):
            continue
        return
    raise TooManyRequests(
        f"this key has too many requests going at once: the limit is {MOST_REQUESTS}, "
        "of which half may be waits; try again when one has ended"
    )
