"""The far disk's store of inputs, each in a file named by a digest of its contents.

A large file's name starts with a hint, made of its size and first bytes and ending in a dash.
A job's staged files are hard links to these, so a file with one link is in use by no job, and its
change time says since when. Nothing here is trusted: a file is read and checked before each reuse.

Several senders may bring the same file at once, also from hosts that share the disk. So each writes
a part of its own, KEY.SENDER.RANDOM.part, and resumes an earlier one by renaming it.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import time
import zlib
from functools import cached_property

from gridkit.base.files import has_less_room, list_folder, remove_file, start_flushing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BLOCK = 1 << 20
_SEGMENT = 8 * _BLOCK
_THREADS = 4
_SHORTEST_LIFE = 600  # seconds; a file may be waiting for the rest of its job's
_MOST_UNUSED_BYTES = 50 << 30
_ROOM_WANTED = 1 << 30


class Digest:
    """The SHA-256 of a file's segments' SHA-256s, so that a large file can use several cores."""

    def __init__(self) -> None:
        self._whole, self._segment, self._filled = hashlib.sha256(), hashlib.sha256(), 0

    def update(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            part, rest = rest[: _SEGMENT - self._filled], rest[_SEGMENT - self._filled :]
            self._segment.update(part)
            self._filled += len(part)
            if self._filled == _SEGMENT:
                self._whole.update(self._segment.digest())
                self._segment, self._filled = hashlib.sha256(), 0

    def read(self, path: str, size: int, progress: Callable[[], None]) -> Digest:
        """Begin with a file's first bytes."""
        with open(path, "rb", buffering=0) as file:

            def segment(offset: int) -> bytes:
                found = hashlib.sha256()
                for at in range(offset, offset + _SEGMENT, _BLOCK):
                    found.update(os.pread(file.fileno(), _BLOCK, at))
                return found.digest()

            if offsets := range(0, size - _SEGMENT + 1, _SEGMENT):
                from concurrent.futures import ThreadPoolExecutor

                with ThreadPoolExecutor(_THREADS) as pool:
                    for first in range(0, len(offsets), _THREADS):
                        for each in pool.map(segment, offsets[first : first + _THREADS]):
                            self._whole.update(each)
                            progress()
            for at in range(len(offsets) * _SEGMENT, size, _BLOCK):
                self.update(os.pread(file.fileno(), min(_BLOCK, size - at), at))
        progress()
        return self

    def text(self) -> str:
        whole = self._whole.copy()
        whole.update(self._segment.digest())
        return whole.hexdigest()


def digest_of(path: str, size: int, progress: Callable[[], None]) -> str:
    return Digest().read(path, size, progress).text()


class Store:
    """For one copy. `sender` names its agent, which sends a large file only once at a time."""

    def __init__(
        self, folder: str, progress: Callable[[], None] = lambda: None, sender: str = ""
    ) -> None:
        self.folder = folder
        self._progress = progress
        self._sender = f"{zlib.crc32(os.fsencode(sender)):08x}"
        self._random = os.urandom(6).hex()
        self._hashes: dict[str, Digest] = {}  # of the files that are arriving

    def make(self) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.folder, 0o700)

    def hints(self) -> set[str]:
        """Those of its whole files."""
        whole = (name for name in list_folder(self.folder) if not name.endswith(".part"))
        return {name[: name.rfind("-") + 1] for name in whole}

    def begin(self, key: str, name: str, size: int) -> int:
        """How many of a file's bytes are here; -1 if it is whole. The rest is to be added.

        `key` stands for one version of the file, whose name may be unknown until its last bytes.
        A small file's key is its name, and it always starts afresh.
        """
        if name and self._has(name, size):
            return -1
        if key == name or not (earlier := self._earlier_parts.get(f"{key}.{self._sender}")):
            return 0
        try:
            os.rename(f"{self.folder}/{earlier}", part := self._part(key))
            have = min(os.path.getsize(part), size)
            self._hashes[key] = Digest().read(part, have, self._progress)
        except FileNotFoundError:
            return 0
        return have

    def _part(self, key: str) -> str:
        return f"{self.folder}/{key}.{self._sender}.{self._random}.part"

    @cached_property
    def _earlier_parts(self) -> dict[str, str]:
        """Their names, by KEY.SENDER."""
        parts = (name for name in list_folder(self.folder) if name.endswith(".part"))
        return {name.rsplit(".", 2)[0]: name for name in parts}

    def _has(self, name: str, size: int) -> bool:
        with contextlib.suppress(FileNotFoundError):
            found = os.stat(path := f"{self.folder}/{name}")
            os.chmod(path, found.st_mode & 0o777 | 0o400)  # which renews its life
            if found.st_size == size and name.endswith(digest_of(path, size, self._progress)):
                return True
            os.unlink(path)
        return False

    def add(self, key: str, name: str, size: int, offset: int, data: bytes | memoryview) -> None:
        """A file gets its name when its last bytes have come, if it is what the name says."""
        try:
            self._add(key, name, size, offset, data)
        except FileNotFoundError:
            raise OSError(errno.EAGAIN, "part of a file has gone, and is sent again") from None

    def _add(self, key: str, name: str, size: int, offset: int, data: bytes | memoryview) -> None:
        part = self._part(key)
        found = self._hashes.pop(key) if offset else Digest()
        found.update(data)
        is_whole = offset + len(data) >= size
        # A part that was made anew would lack the bytes that the digest has already seen.
        descriptor = os.open(part, os.O_WRONLY | (0 if offset else os.O_CREAT), 0o600)
        try:
            unwritten = memoryview(data)
            while unwritten:
                at = offset + len(data) - len(unwritten)
                unwritten = unwritten[os.pwrite(descriptor, unwritten, at) :]
            if not is_whole:
                start_flushing(descriptor, offset, len(data))
            is_sound = os.fstat(descriptor).st_size == size and name.endswith(found.text())
        finally:
            os.close(descriptor)
        if not is_whole:
            self._hashes[key] = found
        elif is_sound:
            os.rename(part, f"{self.folder}/{name}")
        else:
            remove_file(part)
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
