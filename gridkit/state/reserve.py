"""Disk space that is set aside, so that jobs can be cancelled and erased when the disk is full.

It is several files, since a disk can run out of inodes too, and since a running program may take
what is freed before the store can.
"""

from __future__ import annotations

import os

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


class NoRoom(TryLater):
    """SQLite could not write, which on a full disk or over quota it reports in several ways."""


def refill(layout: Layout) -> None:
    """Set aside what is missing, if there is room to spare. A larger store needs more."""
    try:
        present = list_folder(layout.reserve)
        missing = _pieces_wanted(layout) - len(present)
        if missing <= 0 or has_less_room(layout.home, (2 * missing + 16) * _PIECE):
            return
        os.makedirs(layout.reserve, 0o700, exist_ok=True)
        for number in sorted(set(range(len(present) + missing)) - set(map(int, present))):
            _add_piece(f"{layout.reserve}/{number}")
    except (OSError, ValueError):
        pass  # The next command tries again.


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
            pieces = sorted(list_folder(layout.reserve))
            spare = len(pieces) - (0 if frees_space or not pieces else _pieces_wanted(layout) // 2)
            if spare <= 0:
                raise
            for name in pieces[: -(-spare // 4)]:
                remove_file(f"{layout.reserve}/{name}")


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
