"""Resources from a file, through a cache of its parsed columns.

A snapshot is a header, the columns, and a copy of the text that it was made from. It is used only
if the file equals that copy byte for byte, so no clock or hash is trusted. Each part has a
checksum, and whatever goes wrong with the cache costs only the time to parse the file again.
"""

from __future__ import annotations

import gc
import io
import marshal
import os
import sys
from zlib import crc32

from gridkit import __version__
from gridkit.base.errors import TryLater
from gridkit.base.home import home_folder
from gridkit.base.text import display_name, read_text
from gridkit.broker.table.attribute import Attribute
from gridkit.broker.table.parsing import parse_resources
from gridkit.broker.table.resources import Resources
from gridkit.classad import ClassAd
from gridkit.classad.tree import NestedAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

MAX_RESOURCES_SIZE = 1 << 30
MOST_SNAPSHOTS = 8

# Raise the format whenever the same text would give other columns, or they are stored otherwise.
_STAMP = f"gridkit {__version__} snapshot 5, {sys.byteorder}, Python {sys.version}\n".encode()
_SUFFIX = ".snapshot"
_CHUNK = 1 << 16
_STORAGE = "SEs"  # in capitals, which no column's key has


class _Damaged(Exception):
    """A snapshot cannot be trusted."""


def load_resources(path: str) -> Resources:
    """The CEs in a file or pipe, or on standard input for `-`."""
    location = _location_for(path)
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


def save_snapshot(resources: Resources, text: str, path: str) -> None:
    """Cache a resources file that the caller has just written and parsed."""
    _try_to_save(resources, text, _location_for(path))


def _location_for(path: str) -> str:
    key = crc32(os.fsencode(os.path.abspath(path)))
    return os.path.join(home_folder(), "cache", f"{key:08x}{_SUFFIX}")


def _parse_and_save(text: str, filename: str, location: str) -> Resources:
    # These are millions of objects in no cycles. Collecting would walk them again and again.
    gc.disable()
    try:
        resources = parse_resources(text, filename)
        _try_to_save(resources, text, location)
        gc.freeze()
    finally:
        gc.enable()
    return resources


def _try_to_save(resources: Resources, text: str, location: str) -> None:
    try:
        _save(resources, text, location)
    except OSError:
        pass  # an unwritable cache only makes the next start as slow as this one


def _stored(attribute: Attribute) -> Any:
    """An attribute in a form for marshal. Nested ads are pickled, which shares their parts."""
    cells = attribute.formulas.values()
    if any(type(node) is NestedAd for cell in cells for node in (cell, *cell.children()[:1])):
        fields = attribute.values, attribute.codes.tobytes(), attribute.ends, attribute.written
        return _pickled((attribute.name, *fields))
    return attribute.store()


def _restored(stored: Any) -> Attribute:
    return Attribute(*_unpickled(stored)) if type(stored) is bytes else Attribute.restore(stored)


def _pickled(thing: object) -> bytes:
    import pickle

    return pickle.dumps(thing)


def _unpickled(data: bytes) -> Any:
    import pickle

    return pickle.loads(data)


def _save(resources: Resources, text: str, location: str) -> None:
    from gridkit.base.files import make_folder, write_atomically

    make_folder(home_folder(), 0o700)
    make_folder(os.path.dirname(location), 0o700)
    parts = {key: marshal.dumps(_stored(resources.attribute(key))) for key in resources.names}
    if resources.storage:
        ses = {key: ad.entries for key, ad in resources.storage.items()}
        parts[_STORAGE] = marshal.dumps(_pickled(ses))
    places = []
    offset = 0
    for part in (*parts.values(), source := text.encode()):
        places.append((offset, len(part), crc32(part)))
        offset += len(part)
    table = (resources.size, resources.view_rows, resources.names, list(resources.problems))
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
    """An open snapshot file. It stays open, so that columns read later match the header."""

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
        """Whether the snapshot was made from this file. A pipe is never read."""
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
        size, view_rows, names, problems = self._table
        resources = Resources(size, view_rows, names, self._attribute, self._storage)
        resources.problems = problems
        return resources

    def _attribute(self, key: str) -> Attribute:
        part = self._part(key)
        return self._rebuilt.attribute(key) if self._rebuilt else _restored(part)

    def _storage(self) -> dict[str, ClassAd]:
        if _STORAGE not in self._places:
            return {}
        part = self._part(_STORAGE)
        if self._rebuilt:
            return self._rebuilt.storage
        return {key: ClassAd.from_entries(entries) for key, entries in _unpickled(part).items()}

    def _part(self, key: str) -> Any:
        """One stored part. None once any part is found damaged; `_rebuilt` then replaces all."""
        if self._rebuilt is None:
            try:
                return self._unpack(self._places[key])
            except (OSError, _Damaged):
                self._rebuilt = _parse_and_save(self._text(), self._filename, self._location)
        return None

    def _text(self) -> str:
        """The snapshot's copy of the source text. The file itself may have changed since."""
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
