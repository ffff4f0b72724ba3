"""The small inputs that each belong to one workunit of a large sweep, many to an archive's member.

A member has one line of JSON, with each file's path, mode, mtime in nanoseconds and size. Their
contents follow. Headers of their own would take most of the time to submit such a job.
"""

from __future__ import annotations

import json
import os

from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from gridkit.base.tarstream import Writer

SMALL = "small/"  # and a number, as the members' names

_LARGEST = 32 << 10
_MEMBER_BYTES = 1 << 20


class SmallInputs:
    """Writes them. `named` has the stored paths that the job names, and so no folder's contents."""

    def __init__(self, tar: Writer, named: Collection[str], mtime: float) -> None:
        self._tar = tar
        self._named = named
        self._mtime = mtime
        self._listing: list[tuple[str, int, int, int]] = []
        self._contents = bytearray()
        self._members = 0

    def take(self, stored: str, source: str, mode: int, size: int) -> bool:
        """Add a file. False if it is large, or is shared and so has no write bit."""
        if size > _LARGEST or not mode & 0o200 or stored not in self._named:
            return False
        descriptor = os.open(source, os.O_RDONLY)
        try:
            data, found = os.read(descriptor, size + 1), os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if found.st_size != size:  # it has changed since it was listed
            return False
        if len(data) != size:
            raise BadInput(f"{printable(stored)} changed while it was being read")
        self._listing.append((stored, mode, max(0, min(found.st_mtime_ns, 2**63 - 1)), size))
        self._contents += data
        if len(self._contents) + 100 * len(self._listing) > _MEMBER_BYTES:
            self.flush()
        return True

    def flush(self) -> None:
        if self._listing:
            data = json.dumps(self._listing).encode() + b"\n" + self._contents
            self._tar.add_bytes(f"{SMALL}{self._members}", data, 0o444, self._mtime)
            self._listing, self._contents = [], bytearray()
            self._members += 1


def files_in(member: bytes) -> Iterator[tuple[bytes, int, int, bytes]]:
    """Each file's path, mode, mtime and contents. Raises ValueError."""
    at = member.index(b"\n") + 1
    for stored, mode, mtime, size in json.loads(member[:at]):
        yield os.fsencode(stored), mode, mtime, member[at : (at := at + size)]
