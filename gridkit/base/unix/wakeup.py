"""Waking the processes that wait for work, so that none of them has to poll.

Each listener has a named pipe in a shared folder. A wake-up is only a hint: listeners also wake on
a timeout, so one that is lost costs time and nothing else.
"""

from __future__ import annotations

import errno
import os

from gridkit.base.files import list_folder, remove_file


class Wakeup:
    """One listener's pipe."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        os.makedirs(folder, exist_ok=True)
        while True:
            self._name = os.urandom(6).hex()
            # Waking removes pipes that nobody has open, so this one is named once it is open.
            opening = f"{folder}/{self._name}.new"
            os.mkfifo(opening, 0o600)
            self.descriptor = -1
            try:
                self.descriptor = os.open(opening, os.O_RDWR | os.O_NONBLOCK)
                os.rename(opening, f"{folder}/{self._name}")
                return
            except FileNotFoundError:
                if self.descriptor >= 0:
                    os.close(self.descriptor)

    def wait(self, seconds: float, *others: int) -> list[int]:
        """Sleep until woken, or until another descriptor is readable. Returns those that are."""
        from gridkit.base.unix.waiting import readable

        ready = readable([self.descriptor, *others], seconds)
        if self.descriptor in ready:
            os.read(self.descriptor, 1 << 16)
        return ready

    def wake(self) -> None:
        """Wake this listener, from another thread."""
        _wake_one(f"{self._folder}/{self._name}")

    def wake_others(self) -> None:
        wake_all(self._folder, self._name)

    def close(self) -> None:
        remove_file(f"{self._folder}/{self._name}")
        os.close(self.descriptor)


def wake_all(folder: str, but: str = "") -> None:
    """Wake everyone who listens in this folder."""
    for name in list_folder(folder):
        if name != but:
            _wake_one(f"{folder}/{name}")


def has_listener(folder: str) -> bool:
    for name in list_folder(folder):
        try:
            os.close(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            continue
        return True
    return False


def _wake_one(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, b".")
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno == errno.ENXIO:
            remove_file(path)
