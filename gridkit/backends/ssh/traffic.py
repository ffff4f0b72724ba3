"""What the copies over one link share: the size of their pieces, and which files are on the way."""

from __future__ import annotations

import contextlib
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

_LOOK_SECONDS = 0.2
_SMALLEST_PIECE, _FIRST_PIECE, _LARGEST_PIECE = 1 << 12, 1 << 15, 1 << 20
_QUEUED_SECONDS = 0.5


class Traffic:
    def __init__(self) -> None:
        self.piece = _FIRST_PIECE  # bytes
        self._quickest = float("inf")
        self._changed = threading.Condition()
        self._held: dict[str, Callable[[], int]] = {}

    def note_piece(self, size: int, seconds: float) -> None:
        """Keep pieces small on a slow link, where other calls wait behind them."""
        self._quickest = min(self._quickest, seconds)
        queued = seconds - self._quickest
        if queued < _QUEUED_SECONDS / 2:
            self.piece = max(self.piece, min(2 * size, _LARGEST_PIECE))
        elif queued > 2 * _QUEUED_SECONDS:
            self.piece = max(self.piece * 3 // 4, _SMALLEST_PIECE)

    @contextlib.contextmanager
    def holding(
        self, hints: Sequence[str], moved: Callable[[], int], progress: Callable[[], None]
    ) -> Iterator[None]:
        """Wait until no other thread is sending files like these, whose progress is then ours too.

        `moved` counts the caller's bytes.
        """
        with self._changed:
            while others := [self._held[each] for each in hints if each in self._held]:
                before = others[0]()
                self._changed.wait(_LOOK_SECONDS)
                if others[0]() != before:
                    progress()
            self._held.update(dict.fromkeys(hints, moved))
        try:
            yield
        finally:
            with self._changed:
                for each in hints:
                    del self._held[each]
                self._changed.notify_all()
