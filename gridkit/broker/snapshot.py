"""Resources from a file, through a cache of its parsed columns.

A snapshot is a header, the columns, and a copy of the text that it was made from. It is used only
if the file equals that copy byte for byte, so no clock or hash is trusted. Each part has a
checksum, and whatever goes wrong with the cache costs only the time to parse the file again.
"""

from __future__ import annotations

import io
import marshal
import os
import sys
from zlib import crc32

from gridkit import __version__
from gridkit.base.errors import TryLater
from gridkit.base.home import home_folder
from gridkit.base.text import display_name, read_text
from gridkit.broker.attribute import Attribute
from gridkit.broker.resources import Resources, read_ads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

MAX_RESOURCES_SIZE = 1 << 30
MOST_SNAPSHOTS = 8

# Raise the format whenever the same text would give other columns, or they are stored otherwise.
_STAMP = f"gridkit {__version__} snapshot 1, {sys.byteorder}, Python {sys.version}\n".encode()
_SUFFIX = ".snapshot"
_CHUNK = 1 << 16


class _Damaged(Exception):
    """A snapshot cannot be trusted."""


def load_resources(path: str) -> Resources:
    """The CEs in a file or pipe, or on standard input for `-`."""
    key = crc32(os.fsencode(os.path.abspath(path)))
    location = os.path.join(home_folder(), "cache", f"{key:08x}{_SUFFIX}")
    try:
        snapshot = _Snapshot(location, display_name(path))
    except (OSError, _Damaged):
        snapshot = None
    if snapshot and snapshot.is_of_file(path):
        return snapshot.resources()
    text = read_text(path, MAX_RESOURCES_SIZE)
    # Pipes, and files whose line ends had to be changed, can only be compared after reading.
    if snapshot and snapshot.is_of(io.BytesIO(text.encode())):
        return snapshot.resources()
    return _parse_and_save(text, display_name(path), location)


def _parse_and_save(text: str, filename: str, location: str) -> Resources:
    resources = Resources.from_ads(read_ads(text, filename))
    try:
        _save(resources, text, location)
    except OSError:
        pass  # an unwritable cache only makes the next start as slow as this one
    return resources


def _save(resources: Resources, text: str, location: str) -> None:
    from gridkit.base.files import make_folder, write_atomically

    make_folder(home_folder(), 0o700)
    make_folder(os.path.dirname(location), 0o700)
    parts = {key: marshal.dumps(resources.attribute(key).store()) for key in resources.names}
    places = []
    offset = 0
    for part in (*parts.values(), source := text.encode()):
        places.append((offset, len(part), crc32(part)))
        offset += len(part)
    table = (resources.size, resources.view_rows, resources.names)
    header = marshal.dumps((table, dict(zip(parts, places)), places[-1]))
    frame = len(header).to_bytes(4, "big") + crc32(header).to_bytes(4, "big")
    data = b"".join([_STAMP, frame, header, *parts.values(), source])
    _make_room(location)
    write_atomically(location, data, durable=False, mode=0o600)


def _make_room(location: str) -> None:
    """Remove the snapshots that were used longest ago, and what killed writers left with them."""
    from gridkit.base.files import remove_file

    with os.scandir(os.path.dirname(location)) as entries:
        others = [each for each in entries if _SUFFIX in each.name and each.path != location]
    others.sort(key=lambda entry: -entry.stat().st_mtime_ns)
    for entry in others[MOST_SNAPSHOTS - 1 :]:
        remove_file(entry.path)


class _Snapshot:
    """It stays open, so that a column read late is from the same snapshot as the header."""

    def __init__(self, location: str, filename: str) -> None:
        self._location = location
        self._filename = filename
        self._descriptor = -1
        self._descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)
        self._rebuilt: Resources | None = None
        self._start = len(_STAMP) + 8
        head = os.pread(self._descriptor, self._start, 0)
        length, checksum = (int.from_bytes(part, "big") for part in (head[-8:-4], head[-4:]))
        if head[:-8] != _STAMP or length > os.fstat(self._descriptor).st_size:
            raise _Damaged
        self._table, self._places, self._source = self._unpack((0, length, checksum))
        self._start += length

    def __del__(self, close: Any = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)

    def is_of_file(self, path: str) -> bool:
        """Compares without taking anything out of a pipe."""
        if path == "-" or not os.path.isfile(path):
            return False
        try:
            with open(path, "rb", buffering=0) as file:
                return self.is_of(file)
        except OSError:
            return False

    def is_of(self, file: BinaryIO) -> bool:
        offset, length, _ = self._source
        at = 0
        try:
            while chunk := file.read(_CHUNK):
                if chunk != os.pread(self._descriptor, len(chunk), self._start + offset + at):
                    return False
                at += len(chunk)
        except OSError:
            return False
        return bool(at == length)

    def resources(self) -> Resources:
        try:
            os.utime(self._descriptor)
        except OSError:
            pass
        size, view_rows, names = self._table
        return Resources(size, view_rows, names, self._attribute)

    def _attribute(self, key: str) -> Attribute:
        if self._rebuilt is None:
            try:
                return Attribute.restore(self._unpack(self._places[key]))
            except (OSError, _Damaged):
                self._rebuilt = _parse_and_save(self._text(), self._filename, self._location)
        return self._rebuilt.attribute(key)

    def _text(self) -> str:
        """The copy, which was found equal to the file. By now the file itself may have changed."""
        try:
            return self._read(self._source).decode()
        except _Damaged:
            raise TryLater(f"{self._location} was overwritten while in use") from None

    def _unpack(self, place: tuple[int, int, int]) -> Any:
        return marshal.loads(self._read(place))

    def _read(self, place: tuple[int, int, int]) -> bytes:
        offset, length, checksum = place
        data = os.pread(self._descriptor, length, self._start + offset)
        if len(data) != length or crc32(data) != checksum:
            raise _Damaged
        return data
