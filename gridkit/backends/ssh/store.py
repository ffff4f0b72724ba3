"""The far disk's store of inputs, each in a file named by its SHA-256.

A job's staged files are hard links to these, so a file with one link is in use by no job, and its
change time says since when. Nothing here is trusted: a file is read and checked before each reuse.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import time

from gridkit.base.files import has_less_room, list_folder, remove_file, start_flushing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BLOCK = 1 << 20
_SHORTEST_LIFE = 600  # seconds; a file may be waiting for the rest of its job's
_MOST_UNUSED_BYTES = 50 << 30
_ROOM_WANTED = 1 << 30


def hash_of(path: str, progress: Callable[[], None], most_bytes: int = 1 << 62) -> hashlib._Hash:
    """Of a file, or of its first bytes."""
    found = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(min(_BLOCK, most_bytes)):
            found.update(block)
            most_bytes -= len(block)
            progress()
    return found


class Store:
    def __init__(self, folder: str, progress: Callable[[], None] = lambda: None) -> None:
        self.folder = folder
        self._progress = progress
        self._hashes: dict[str, hashlib._Hash] = {}  # of the files that are arriving

    def make(self) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.folder, 0o700)

    def begin(self, digest: str, size: int) -> int:
        """How many of a file's bytes are here; -1 if it is whole. The rest is to be added."""
        path = f"{self.folder}/{digest}"
        with contextlib.suppress(FileNotFoundError):
            os.chmod(path, os.stat(path).st_mode & 0o777 | 0o400)  # which renews its life
            if hash_of(path, self._progress).hexdigest() == digest:
                return -1
            os.unlink(path)
        try:
            have = min(os.path.getsize(f"{path}.part"), size)
            self._hashes[digest] = hash_of(f"{path}.part", self._progress, have)
        except FileNotFoundError:
            return 0
        return have

    def add(self, digest: str, size: int, offset: int, data: bytes | memoryview) -> None:
        """A file gets its name when its last bytes have come, if it is what the name says."""
        path = f"{self.folder}/{digest}"
        found = self._hashes.pop(digest) if offset else hashlib.sha256()
        found.update(data)
        is_whole = offset + len(data) >= size
        # Two that send the same file write the same bytes at the same offsets.
        descriptor = os.open(f"{path}.part", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            unwritten = memoryview(data)
            while unwritten:
                at = offset + len(data) - len(unwritten)
                unwritten = unwritten[os.pwrite(descriptor, unwritten, at) :]
            if not is_whole:
                start_flushing(descriptor, offset, len(data))
            is_sound = os.fstat(descriptor).st_size == size and found.hexdigest() == digest
        finally:
            os.close(descriptor)
        if not is_whole:
            self._hashes[digest] = found
        elif is_sound:
            with contextlib.suppress(FileNotFoundError):  # the other was quicker
                os.rename(f"{path}.part", path)
        else:
            remove_file(f"{path}.part")
            raise OSError(errno.EAGAIN, "a file has changed on its way, and is sent again")

    def sweep(self, lifetime: float) -> None:
        """Remove what no job has used for so many seconds, and sooner where room is short."""
        unused = []
        for path in (f"{self.folder}/{name}" for name in list_folder(self.folder)):
            self._progress()
            with contextlib.suppress(FileNotFoundError):
                if (found := os.lstat(path)).st_nlink == 1:
                    unused.append((found.st_ctime, found.st_size, path))
        total, now = sum(size for _, size, _ in unused), time.time()
        for changed, size, path in sorted(unused):
            is_short = total > _MOST_UNUSED_BYTES or has_less_room(self.folder, _ROOM_WANTED)
            if now - changed < (min(_SHORTEST_LIFE, lifetime) if is_short else lifetime):
                return
            remove_file(path)
            self._progress()
            total -= size
