"""Taking in an upload, under limits of size, count and time."""

from __future__ import annotations

import os
import sys
import time

from gridkit.base import tarstream
from gridkit.base.errors import BadInput, printable
from gridkit.jobs.job import JOB_FILE
from gridkit.shell.session import allow_seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_SILENCE_SECONDS = 120
_HEADER_BYTES = 4096  # allowed for each member


class _LimitedInput:
    """Standard input, within the limits on an upload's time and size."""

    def __init__(self, seconds: float, most_bytes: int) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._bytes_left = most_bytes

    def read(self, size: int) -> bytes:
        left = self._deadline - time.monotonic()
        if left > _SILENCE_SECONDS:
            allow_seconds(_SILENCE_SECONDS, f"nothing came for {_SILENCE_SECONDS} s")
        else:
            self.allow_the_rest()
        data = sys.stdin.buffer.read(size)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise BadInput("the upload is larger than the limit")
        return data

    def allow_the_rest(self) -> None:
        limit = f"the upload took longer than the limit of {self._seconds:g} s"
        allow_seconds(self._deadline - time.monotonic(), limit)


def receive(folder: str, limits: Mapping[str, int]) -> None:
    """Unpack standard input into a new folder. The time limit stays armed for what follows."""
    if os.isatty(0):
        raise BadInput(f"this reads a tar.gz with {JOB_FILE} at its top from standard input")
    overhead = (limits["upload_files"] + 16) * _HEADER_BYTES
    source = _LimitedInput(limits["upload_time"], limits["upload_size"] * 2 + overhead)
    try:
        unpack(source, folder, limits["upload_size"], limits["upload_files"])
    except tarstream.BadArchive as error:
        if "Not a gzipped file" not in str(error):
            raise
        raise BadInput(f"this is not a tar.gz; send `tar czf - {JOB_FILE} FILE...`") from None
    source.allow_the_rest()


def unpack(source: tarstream.Source, folder: str, most_bytes: int, most_files: int) -> None:
    os.mkdir(folder, 0o700)
    tar = tarstream.Reader(tarstream.decompressing(source), (most_files + 16) * _HEADER_BYTES)
    size = count = 0
    folders = {""}
    listed_folders = {}
    for member in tar:
        if not member.name.isprintable():
            raise BadInput(
                f"the name {printable(member.name)} has control characters or is not UTF-8"
            )
        # The folders on the way to a member count too, whether or not the archive lists them.
        parent = member.name if member.is_folder else os.path.dirname(member.name)
        while parent not in folders:
            folders.add(parent)
            parent = os.path.dirname(parent)
        count, size = count + (not member.is_folder), size + member.size
        if size > most_bytes:
            raise BadInput(f"the upload holds more than the limit of {most_bytes:,} bytes")
        if count + len(folders) - 1 > most_files:
            raise BadInput(f"the upload holds more than the limit of {most_files:,} files")
        path = tar.extract(member, folder)
        if member.is_folder:
            listed_folders[path] = member
    for path, member in listed_folders.items():  # last, since writing in a folder changes its time
        member.set_time(path)
    if not os.path.isfile(f"{folder}/{JOB_FILE}"):
        raise BadInput(
            f"the archive has no {JOB_FILE} at its top; make it with `tar czf - -C FOLDER .`"
        )
