"""Turning Ctrl-C and its kin into a request to stop at the next safe point."""

from __future__ import annotations

import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Interruption:
    """Catches SIGINT, SIGTERM and SIGHUP within a `with` block. `number` is the last, or 0."""

    def __init__(self, on_signal: Callable[[], None] = lambda: None) -> None:
        self.number = 0
        self.count = 0
        self.on_signal = on_signal
        # A SIGHUP that is ignored, as under nohup, stays ignored.
        self._before = {
            number: handler
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            if (handler := signal.getsignal(number)) != signal.SIG_IGN or number != signal.SIGHUP
        }

    @property
    def exit_status(self) -> int:
        return 128 + self.number if self.number else 0

    def __enter__(self) -> Interruption:
        for number in self._before:
            signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        self.number = number
        self.count += 1
        self.on_signal()
