"""Resources from a file, through a cache of its parsed columns.

A snapshot is the columns, a copy of the text that it was made from, and a table of contents. It is
used only if the file equals that copy byte for byte, so no clock or hash is trusted. The exception
is a file that gridkit wrote itself, as long as its inode, size and times are those that it gave it.
Each part has a checksum, and whatever goes wrong with the cache costs only the time to parse the
file again.
"""

from __future__ import annotations

import gc
import io
import marshal
import os
import sys
from functools import partial
from zlib import crc32

from gridkit import __version__
from gridkit.base.errors import TryLater
from gridkit.base.files import change_stamp, make_folder, remove_file, write_atomically
from gridkit.base.home import home_folder
from gridkit.base.text import display_name, read_blocks
from gridkit.broker.table.attribute import Attribute, StoredAttribute
from gridkit.broker.table.resources import Resources
from gridkit.classad import ClassAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from gridkit.broker.table.source import Source

    # A column's key, or that with _POSTINGS or the number of a block of its nested cells.
    PartName = str | tuple[str, int]

MOST_SNAPSHOTS = 8

# Raise the format whenever the same text would give other columns, or they are stored otherwise.
_STAMP = f"gridkit {__version__} snapshot 7, {sys.byteorder}, Python {sys.version}\n".encode()
_SUFFIX = ".snapshot"
_CHUNK = 1 << 16
_STORAGE = "SEs"  # in capitals, which no column's key has
_POSTINGS = -1
_FRAME = 8  # the last bytes: the length and the checksum of the table of contents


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
    from gridkit.broker.table.source import MAX_RESOURCES_SIZE, blocks_of, copy_text, new_source

    with new_source() as source:
        copy_text(read_blocks(path, MAX_RESOURCES_SIZE), display_name(path), source)
        # Pipes, and files whose line ends had to be changed, can only be compared after reading.
        if snapshot and snapshot.is_of(blocks_of(source)):
            return snapshot.resources()
        return _parse_and_save(source, display_name(path), location)


def save_snapshot(resources: Resources, source: Source, path: str) -> None:
    """Cache a resources file that the caller has just parsed and written."""
    _try_to_save(resources, source, _location_for(path), change_stamp(path))


def _location_for(path: str) -> str:
    key = crc32(os.fsencode(os.path.abspath(path)))
    return os.path.join(home_folder(), "cache", f"{key:08x}{_SUFFIX}")


def _parse_and_save(source: Source, filename: str, location: str) -> Resources:
    from gridkit.broker.table.parsing import parse_source

    # These are millions of objects in no cycles. Collecting would walk them again and again.
    gc.disable()
    try:
        resources = parse_source(source, filename)
        _try_to_save(resources, source, location, None)
        gc.freeze()
    finally:
        gc.enable()
    return resources


def _try_to_save(resources: Resources, source: Source, location: str, stamp: Any) -> None:
    try:
        make_folder(home_folder(), 0o700)
        make_folder(os.path.dirname(location), 0o700)
        _make_room(location)
        write_atomically(location, _content(resources, source, stamp), durable=False, mode=0o600)
    except OSError:
        pass  # an unwritable cache only makes the next start as slow as this one


def _parts(resources: Resources) -> Iterator[tuple[PartName, bytes]]:
    for key in resources.names:
        attribute = resources.attribute(key)
        yield key, marshal.dumps(attribute.store())
        if attribute.postings:
            yield (key, _POSTINGS), marshal.dumps(attribute.postings)
        for block in range(attribute.nested.blocks):
            yield (key, block), attribute.nested.pickled(block)
    if resources.storage:
        import pickle

        yield _STORAGE, pickle.dumps({key: ad.entries for key, ad in resources.storage.items()})


def _content(resources: Resources, source: Source, stamp: Any) -> Iterator[bytes]:
    from gridkit.broker.table.source import blocks_of

    yield _STAMP
    places, offset = {}, len(_STAMP)
    for name, part in _parts(resources):
        places[name] = offset, len(part), crc32(part)
        offset += len(part)
        yield part
    length = checksum = 0
    for block in blocks_of(source):
        length, checksum = length + len(block), crc32(block, checksum)
        yield block
    table = (resources.size, resources.view_rows, resources.names, list(resources.problems))
    contents = marshal.dumps((table, places, (offset, length, checksum), stamp))
    yield contents + len(contents).to_bytes(4, "big") + crc32(contents).to_bytes(4, "big")


def _make_room(location: str) -> None:
    """Remove the snapshots that were used longest ago, and what killed writers left with them."""
    with os.scandir(os.path.dirname(location)) as entries:
        others = [each for each in entries if _SUFFIX in each.name and each.path != location]
    others.sort(key=lambda entry: -entry.stat().st_mtime_ns)
    for entry in others[MOST_SNAPSHOTS - 1 :]:
        remove_file(entry.path)


class _Snapshot:
    """An open snapshot file. It stays open, so that columns read later match the first."""

    def __init__(self, location: str, filename: str) -> None:
        self._location = location
        self._filename = filename
        self._descriptor = -1
        self._descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)
        self._rebuilt: dict[PartName, bytes] = {}
        end = os.fstat(self._descriptor).st_size - _FRAME
        frame = os.pread(self._descriptor, _FRAME, max(0, end))
        length, checksum = (int.from_bytes(part, "big") for part in (frame[:4], frame[4:]))
        if os.pread(self._descriptor, len(_STAMP), 0) != _STAMP or not 0 < length <= end:
            raise _Damaged
        contents = marshal.loads(self._read((end - length, length, checksum)))
        self._table, self._places, self._source, self._stamp = contents

    def __del__(self, close: Any = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)

    def is_of_file(self, path: str) -> bool:
        """Whether the snapshot was made from this file. A pipe is never read."""
        if path == "-" or not os.path.isfile(path):
            return False
        if self._stamp and self._stamp == change_stamp(path):
            return True
        try:
            with open(path, "rb", buffering=0) as file:
                return self.is_of(iter(partial(file.read, _CHUNK), b""))
        except OSError:
            return False

    def is_of(self, blocks: Iterable[bytes]) -> bool:
        offset, length, _ = self._source
        at = 0
        try:
            for block in blocks:
                if block != os.pread(self._descriptor, len(block), offset + at):
                    return False
                at += len(block)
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
        def postings() -> Any:
            name = key, _POSTINGS
            return marshal.loads(self._part(name)) if name in self._places else {}

        stored = marshal.loads(self._part(key))
        return StoredAttribute(stored, postings, lambda block: self._part((key, block)))

    def _storage(self) -> dict[str, ClassAd]:
        if _STORAGE not in self._places:
            return {}
        import pickle

        ses = pickle.loads(self._part(_STORAGE))
        return {key: ClassAd.from_entries(entries) for key, entries in ses.items()}

    def _part(self, name: PartName) -> bytes:
        """One stored part. Once any is found damaged, all are made again."""
        if not self._rebuilt:
            try:
                return self._read(self._places[name])
            except (OSError, _Damaged):
                parsed = _parse_and_save(self._text(), self._filename, self._location)
                self._rebuilt = dict(_parts(parsed))
        return self._rebuilt[name]

    def _text(self) -> Source:
        """The snapshot's copy of the source text. The file itself may have changed since."""
        try:
            return io.BytesIO(self._read(self._source))
        except _Damaged:
            remove_file(self._location)
            raise TryLater(f"{self._location} was overwritten while in use") from None

    def _read(self, place: tuple[int, int, int]) -> bytes:
        offset, length, checksum = place
        data = os.pread(self._descriptor, length, offset)
        if len(data) != length or crc32(data) != checksum:
            raise _Damaged
        return data
