"""Messages between the two ends of an ssh connection: a JSON value, with any bytes after it.

Each end sends a heartbeat, and gives up on one that has been silent. Both ends run the same
version of gridkit, since the near one sends its code.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import queue
import select
import struct
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_BYTES = 64 << 20  # in a message
PROGRESS, RESULT, FAILURE = "progress", "result", "failure"  # the kinds of answer

_SIZES = struct.Struct("!II")
_BEATS = 6  # in the time after which silence ends the connection
_F_SETPIPE_SZ, _PIPE_BYTES = 1031, 1 << 20


class Channel:
    """Any thread may send, which never blocks. One thread receives. `first` goes as it is."""

    def __init__(self, reading: int, writing: int, silence: float, first: bytes = b"") -> None:
        self._reading, self._writing, self._silence = reading, writing, silence
        for each in (reading, writing):
            with contextlib.suppress(OSError):  # it may be a socket
                fcntl.fcntl(each, _F_SETPIPE_SZ, _PIPE_BYTES)
        self._poller = select.poll()
        self._poller.register(reading, select.POLLIN)
        self._outbox: queue.SimpleQueue[list[bytes]] = queue.SimpleQueue()
        self._outbox.put([first])
        threading.Thread(target=self._write_all, daemon=True).start()

    def send(self, value: object, data: bytes = b"") -> None:
        text = json.dumps(value, separators=(",", ":")).encode()
        self._outbox.put([_SIZES.pack(len(text), len(data)) + text, data])

    def end_output(self) -> None:
        """Close the writing end, after what has been sent."""
        self._outbox.put([])

    def receive(self) -> tuple[Any, bytes]:
        """Raises EOFError, TimeoutError for silence, or ValueError for what is no message."""
        while (sizes := _SIZES.unpack(self._read(_SIZES.size))) == (0, 0):
            pass
        if sum(sizes) > MOST_BYTES:
            raise ValueError("a message is too large")
        try:
            return json.loads(self._read(sizes[0])), self._read(sizes[1])
        except RecursionError:
            raise ValueError("a message is nested too deeply") from None

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            if not self._poller.poll(1000 * self._silence):
                raise TimeoutError(f"it has been silent for {self._silence:g} s")
            if not (part := os.read(self._reading, min(size, _PIPE_BYTES))):
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def _write_all(self) -> None:
        with contextlib.suppress(OSError):  # the reader finds out that the other end has gone
            while parts := self._next():
                for part in parts:
                    unsent = memoryview(part)
                    while unsent:
                        unsent = unsent[os.write(self._writing, unsent) :]
        os.close(self._writing)

    def _next(self) -> list[bytes]:
        try:
            return self._outbox.get(timeout=self._silence / _BEATS)
        except queue.Empty:
            return [_SIZES.pack(0, 0)]


class Throttle:
    """Lets something happen at most once in so many seconds, and not at first."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._last = seconds, time.monotonic()

    def is_due(self) -> bool:
        if is_due := time.monotonic() > self._last + self._seconds:
            self._last = time.monotonic()
        return is_due
