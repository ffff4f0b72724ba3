"""What a back end's agent has been waiting for, in a file that other processes read.

Waits are kept in memory, and a thread writes out only those that last. So noting one is cheap.
"""

from __future__ import annotations

import json
import time

from gridkit.base.files import read_file, remove_file, write_atomically
from gridkit.base.record import Record
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.wakeup import wake_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HANG_SECONDS = 0.7
_TRANSFER_SECONDS = 0.5  # between news of a copy
_CHECK_SECONDS = 0.05


class Hang(Record):
    what: str  # such as "the shared folder /x"
    seconds: float

    def __str__(self) -> str:
        return f"{self.what} has not answered for {max(1, self.seconds):.0f} s"


def longest_hang(path: str) -> Hang | None:
    """The oldest wait of the agent that writes to `path`, if it is alive. This never waits."""
    found = _read(path)
    return Hang(what=found[1], seconds=time.time() - found[0]) if found and found[1] else None


def transfer(path: str) -> str:
    """Likewise, how far its oldest long copy has come."""
    return "".join(_read(path)[2:])


def _read(path: str) -> list[Any]:
    try:
        found: list[Any] = json.loads(read_file(path))
    except ValueError:
        return []
    return found if is_locked(f"{path}.lock") else []


class Wait:
    """A context in which one thread waits for something."""

    def __init__(self, what: str, waits: set[Wait]) -> None:
        self.what = what
        self.began = self.since = time.time()
        self.transfer = ""
        self._waits = waits

    def progress(self, transfer: str = "") -> None:
        """Start the wait anew, since part of the answer has come. `transfer` says how much."""
        self.since = time.time()
        self.transfer = transfer or self.transfer

    def __enter__(self) -> Wait:
        self._waits.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._waits.discard(self)


class Activity:
    """The agent's side, as a context. It wakes `wakeup_folder` when a hang begins or ends.

    Only one at a time may write to a path; the agent's own lock sees to that.
    """

    def __init__(self, path: str, wakeup_folder: str) -> None:
        import threading

        self._path = path
        self._wakeup_folder = wakeup_folder
        self._lock = Lock(f"{path}.lock")
        self._waits: set[Wait] = set()
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._write_changes, daemon=True)

    def waiting_for(self, what: str) -> Wait:
        """Use it in a `with`, from any thread."""
        return Wait(what, self._waits)

    def __enter__(self) -> Activity:
        remove_file(self._path)
        self._lock.acquire()
        self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._writer.join()
        remove_file(self._path)
        self._lock.release()

    def _until_news(self) -> float:
        """The seconds before any wait, even one that has yet to begin, can be worth writing."""
        now = time.time()
        first = min([now, *(each.began for each in self._waits.copy())])
        return max(_CHECK_SECONDS, first + HANG_SECONDS - now)

    def _write_changes(self) -> None:
        written: tuple[object, str] = None, ""
        moving, noted = "", 0.0
        while not self._closed.wait(_CHECK_SECONDS if any(written) else self._until_news()):
            waits, began_by = self._waits.copy(), time.time() - HANG_SECONDS
            oldest = min(((each.since, each.what) for each in waits), default=None)
            oldest = oldest if oldest and oldest[0] < began_by else None
            copies = [(each.began, each.transfer) for each in waits if each.transfer]
            if not copies or time.monotonic() > noted + _TRANSFER_SECONDS:
                moving = min(copies)[1] if copies and min(copies)[0] < began_by else ""
                noted = time.monotonic()
            if (oldest, moving) == written:
                continue
            try:
                if oldest or moving:
                    text = json.dumps([*(oldest or (0, "")), moving])
                    write_atomically(self._path, text.encode(), durable=False)
                else:
                    remove_file(self._path)
            except OSError:
                continue  # The site's disk is full, and the next check tries again.
            if oldest != written[0]:
                wake_all(self._wakeup_folder)
            written = oldest, moving
