"""Stamps of all that a folder holds, by which any later change can be told."""

from __future__ import annotations

import errno
import os
import stat
import time

from gridkit.base.files import list_folder, stamp_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

UNKNOWN = ""  # in place of a stamp; it never shows that a file is unchanged


def stamp_text(found: os.stat_result) -> str:
    return str(stamp_of(found))


def is_copy(path: str, stamp: str, original: str | None) -> bool:
    """Whether a path's two stamps agree in all that a copy keeps: its time, and a file's size."""
    if not (stamp and original):
        return False
    kept = slice(2 if path.endswith("/") else 1, 3)
    return stamp.split()[kept] == original.split()[kept]


def stamp_tree(folder: str, progress: Callable[[], None] = lambda: None) -> dict[str, str]:
    """The stamp of each file and folder, by its path there. Links are followed.

    A folder's path ends in a slash, and the top's is empty.
    """
    began, stamps = _next_tick(f"{folder}.clock"), {}
    pending: list[tuple[str, tuple[tuple[int, int], ...]]] = [("", ())]  # with the folders above
    while pending:
        name, above = pending.pop()
        try:
            found = os.stat(path := f"{folder}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISDIR(found.st_mode):
            if (identity := (found.st_dev, found.st_ino)) in above and os.path.islink(path):
                raise OSError(errno.ELOOP, "a link leads to a folder that holds it", path)
            name, above = name and f"{name}/", (*above, identity)
            pending += [(name + each, above) for each in list_folder(path)]
        elif not stat.S_ISREG(found.st_mode):
            continue
        # A second write within one tick would leave the stamp as it is.
        stamps[name] = stamp_text(found) if found.st_ctime_ns < began else UNKNOWN
        if not len(stamps) % 1000:
            progress()
    return stamps


def _next_tick(path: str) -> int:
    """Wait for the file system's clock to move, by touching a file. Returns its time."""
    with open(path, "wb") as file:
        os.utime(file.fileno())
        first = os.fstat(file.fileno()).st_ctime_ns
        while True:
            os.utime(file.fileno())
            if (now := os.fstat(file.fileno()).st_ctime_ns) != first:
                return now
            time.sleep(0.001)
