"""Large inputs that are kept beside their job's archive as clones, and so take no room.

The archive lists them, each with a checksum, as it has for what it holds itself.
"""

from __future__ import annotations

import os
import zlib

from gridkit.base.files import make_folder, remove_file, sync_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

SMALLEST_CLONE = 1 << 20

_CHUNK = 1 << 20


class Clones:
    """Those of one submission, as it is written."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: list[tuple[str, int, int]] = []  # stored path, mode and checksum

    def take(self, stored: str, source: str, mode: int, size: int) -> bool:
        """Clone a file. False if it is small, or the file system cannot."""
        if size < SMALLEST_CLONE:
            return False
        from gridkit.base.copying import copy_file

        make_folder(self._folder)
        clone = f"{self._folder}/{len(self._files)}"
        made = copy_file(source, clone, mode=0o400, clone_only=True)
        if not made:
            return False
        self._files.append((stored, mode, _checksum(clone)))
        return True

    def finish(self) -> dict[str, Any] | None:
        """Sync them. Returns their listing, if there are any."""
        if not self._files:
            if os.path.isdir(self._folder):
                os.rmdir(self._folder)
            return None
        sync_all([self._folder, *(f"{self._folder}/{at}" for at in range(len(self._files)))])
        return {"folder": os.path.basename(self._folder), "files": self._files}


def restore(
    listing: Mapping[str, Any], clones: str, folder: str, is_spared: Callable[[str], bool]
) -> Iterator[str]:
    """Copy the listed files into a folder, and yield their paths. Raises ValueError."""
    from gridkit.base.copying import copy_file

    for at, (stored, mode, checksum) in enumerate(listing["files"]):
        if is_spared(stored):
            continue
        clone, path = f"{clones}/{listing['folder']}/{at}", f"{folder}/{stored}"
        if not os.path.isfile(clone):
            raise ValueError(f"{clone} is gone")
        remove_file(path)
        copy_file(clone, path, mode=mode)
        if _checksum(path) != checksum:
            raise ValueError(f"{clone} has changed")
        yield path


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
