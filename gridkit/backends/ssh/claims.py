"""The large files that are on their way over one link, so that no two threads send the same."""

from __future__ import annotations

import contextlib
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

_LOOK_SECONDS = 0.2


class Claims:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[str, Callable[[], int]] = {}

    @contextlib.contextmanager
    def holding(
        self, digests: Sequence[str], moved: Callable[[], int], progress: Callable[[], None]
    ) -> Iterator[None]:
        """`moved` counts the caller's bytes. While it waits, the holder's are its `progress`."""
        with self._changed:
            while others := [self._held[each] for each in digests if each in self._held]:
                before = others[0]()
                self._changed.wait(_LOOK_SECONDS)
                if others[0]() != before:
                    progress()
            self._held.update(dict.fromkeys(digests, moved))
        try:
            yield
        finally:
            with self._changed:
                for each in digests:
                    del self._held[each]
                self._changed.notify_all()
