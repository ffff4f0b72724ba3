"""The small inputs that each belong to one workunit of a large sweep, many to an archive's member.

A member has one line of JSON, with each file's path, mode, mtime in nanoseconds and size. Their
contents follow. Headers of their own would take most of the time to submit such a job.
"""

from __future__ import annotations

import json
import os
import stat

from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from gridkit.base.tarstream import Writer

SMALL = "small/"  # and a number, as the members' names

_LARGEST = 32 << 10
_MEMBER_BYTES = 1 << 20
_OPEN_AT_ONCE = 64
_FOR_READING = os.O_RDONLY | os.O_NONBLOCK


class SmallInputs:
    """Writes them. `named` has the stored paths that the job names, and so no folder's contents."""

    def __init__(self, tar: Writer, named: Collection[str], mtime: float) -> None:
        self._tar = tar
        self._named = named
        self._mtime = mtime
        self._opened: list[tuple[str, int, int]] = []  # stored path, mode and descriptor
        self._listing: list[tuple[str, int, int, int]] = []
        self._contents = bytearray()
        self._members = 0

    def take(self, stored: str, source: str, mode: int, size: int) -> bool:
        """Add a file. False if it is large, or is shared and so has no write bit."""
        if size > _LARGEST or not mode & 0o200 or stored not in self._named:
            return False
        self._opened.append((stored, mode, descriptor := os.open(source, _FOR_READING)))
        # From a cold disk, files that are asked for together come several times as fast.
        os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_WILLNEED)
        if len(self._opened) == _OPEN_AT_ONCE:
            self._read_opened()
        return True

    def _read_opened(self) -> None:
        for stored, mode, descriptor in self._opened:
            found = os.fstat(descriptor)
            data = os.read(descriptor, min(found.st_size, _MEMBER_BYTES) + 1)
            if len(data) != found.st_size or not stat.S_ISREG(found.st_mode):
                raise BadInput(f"{printable(stored)} changed while it was being read")
            mtime = max(0, min(found.st_mtime_ns, 2**63 - 1))
            self._listing.append((stored, mode, mtime, len(data)))
            self._contents += data
        self.close()
        if len(self._contents) + 100 * len(self._listing) > _MEMBER_BYTES:
            self._write_member()

    def finish(self) -> None:
        self._read_opened()
        if self._listing:
            self._write_member()

    def close(self) -> None:
        while self._opened:
            os.close(self._opened.pop()[2])

    def _write_member(self) -> None:
        data = json.dumps(self._listing).encode() + b"\n" + self._contents
        self._tar.add_bytes(f"{SMALL}{self._members}", data, 0o444, self._mtime)
        self._listing, self._contents = [], bytearray()
        self._members += 1


def files_in(member: bytes) -> Iterator[tuple[bytes, int, int, bytes]]:
    """Each file's path, mode, mtime and contents. Raises ValueError."""
    at = member.index(b"\n") + 1
    for stored, mode, mtime, size in json.loads(member[:at]):
        yield os.fsencode(stored), mode, mtime, member[at : (at := at + size)]
