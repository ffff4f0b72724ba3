"""Disk space that is set aside, so that jobs can be cancelled and erased when the disk is full.

It is several files, since a disk can run out of inodes too, and since a running program may take
what is freed before the store can.
"""

from __future__ import annotations

import os
from contextlib import suppress

from gridkit.base.errors import NO_ROOM, TryLater
from gridkit.base.files import has_less_room, list_folder, remove_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from gridkit.state.layout import Layout

    T = TypeVar("T")

_PIECE = 256 << 10
_FEWEST_PIECES = 4
_MOST_PIECES = 256

_released: list[str] = []


class NoRoom(TryLater):
    """SQLite could not write, which on a full disk or over quota it reports in several ways."""


def refill(layout: Layout) -> None:
    """Set aside what is missing, if there is room to spare. A larger store needs more."""
    with suppress(OSError):  # The next command tries again.
        present = list_folder(layout.reserve)
        missing = _pieces_wanted(layout) - len(present)
        if missing > 0 and not has_less_room(layout.home, (2 * missing + 16) * _PIECE):
            os.makedirs(layout.reserve, 0o700, exist_ok=True)
            for _ in range(missing):
                _add_piece(f"{layout.reserve}/{os.urandom(6).hex()}")


def give_back(layout: Layout) -> None:
    """Set aside again what this process has released, before another can fill it.

    Closing the store frees its write-ahead log, which is what took most of that.
    """
    with suppress(OSError):
        while _released and len(list_folder(layout.reserve)) < _pieces_wanted(layout):
            _add_piece(f"{layout.reserve}/{_released.pop()}")


def with_room(layout: Layout, write: Callable[[], T], *, frees_space: bool = True) -> T:
    """Call `write`, and again with part of the reserve released each time that the disk is full.

    Work that frees no space leaves half of the reserve for the work that does.
    """
    while True:
        try:
            return write()
        except (NoRoom, OSError) as error:
            if isinstance(error, OSError) and error.errno not in NO_ROOM:
                raise
            pieces = list_folder(layout.reserve)
            spare = len(pieces) - (0 if frees_space or not pieces else _pieces_wanted(layout) // 2)
            if spare <= 0:
                raise
            for name in pieces[: -(-spare // 4)]:
                remove_file(f"{layout.reserve}/{name}")
                _released.append(name)


def _pieces_wanted(layout: Layout) -> int:
    return min(_MOST_PIECES, _FEWEST_PIECES + 2 * os.path.getsize(layout.store) // _PIECE)


def _add_piece(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.posix_fallocate(descriptor, 0, _PIECE)
    except OSError:
        remove_file(path)
        raise
    finally:
        os.close(descriptor)
