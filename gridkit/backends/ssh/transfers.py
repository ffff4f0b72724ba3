"""Sending trees to the far store and fetching results, in pipelined pieces that can resume."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import time
from collections import Counter, deque
from itertools import zip_longest

from gridkit.backends.batch.tree_stream import Header, Whole, numbered, read_trees
from gridkit.backends.ssh.store import Digest, digest_of
from gridkit.base.files import has_less_room, is_shallow, remove_file, stamp_of, start_flushing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.place import Progress
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.backends.ssh.link import Lane
    from gridkit.backends.ssh.traffic import Traffic

LARGE = 1 << 18  # bytes, above which a result is fetched by itself, and an input has a hint

_IN_FLIGHT = 8  # pieces
_FIRST_PACKS = 4  # most streams of results end within these
_PAGE = 2000  # names in a message
_PART_BYTES = 150  # that describe a part of a file
_MOST_NAMES = 1000
_SETTLED_SECONDS = 2  # a file that is younger could change again with the same stamp

_names: dict[object, str] = {}  # of large files, by their stamps


class _Window:
    """The pieces of one copy that are in flight."""

    def __init__(self, lane: Lane, traffic: Traffic) -> None:
        self._lane, self._traffic = lane, traffic
        self._sent: deque[tuple[float, int]] = deque()

    def __len__(self) -> int:
        return len(self._sent)

    def ask(self, name: str, *arguments: object, data: bytes = b"") -> None:
        self._sent.append((time.monotonic(), len(data)))
        self._lane.ask(name, *arguments, data=data)

    def answer(self) -> tuple[Any, bytes]:
        while self._lane.unanswered > len(self._sent):
            self._lane.answer()
        (value, data), (sent, size) = self._lane.answer(), self._sent.popleft()
        self._traffic.note_piece(size + len(data), time.monotonic() - sent)
        return value, data


class _File:
    """An input. `key` names its bytes on their way, and `name` in the store, once it is known."""

    def __init__(self, path: str, size: int, progress: Progress) -> None:
        self.path, self.size, self._progress = path, size, progress
        self._stamp: object = None
        if size <= LARGE:
            self.hint = ""
            self.key = self.name = digest_of(path, size, progress)
            return
        stamp = stamp_of(found := os.stat(path))
        self._written = found.st_mtime_ns
        if found.st_ctime < time.time() - _SETTLED_SECONDS:
            self._stamp = stamp
        self.hint = f"{size}.{digest_of(path, LARGE, progress)[:16]}-"
        self.key = self.hint + hashlib.sha256(repr((path, stamp)).encode()).hexdigest()[:32]
        self.name = _names.get(stamp, "")

    def digest_of_first(self, size: int) -> Digest:
        return Digest().read(self.path, size, self._progress)

    def name_by(self, digest: Digest) -> None:
        """The far end's check cannot tell if the digest is of two versions of the file."""
        if os.stat(self.path).st_mtime_ns != self._written:
            raise _changed(self.path)
        self.name = self.hint + digest.text()
        if self._stamp and len(_names) < _MOST_NAMES:
            _names[self._stamp] = self.name


class Upload:
    """Some trees on their way to the far disk. Only what its store lacks is sent.

    A large file is read only once, as it is sent, unless there is another that begins like it.
    """

    def __init__(self, lane: Lane, traffic: Traffic, progress: Progress, where: str) -> None:
        self.moved = 0
        self._traffic = traffic
        self._lane, self._progress, self._where = lane, progress, where
        self._total = 0
        self._files: list[_File] = []

    def run(self, copies: Mapping[str, str]) -> None:
        """`copies` has the source of each target."""
        entries = list(self._entries(numbered(copies.values())))
        hints = Counter(each.hint for each in self._files if each.hint)
        with self._traffic.holding([*hints], lambda: self.moved, self._progress):
            self._name_lookalikes(hints)
            self._send(self._lacking())
            named = [[*entry, file.name if file else ""] for *entry, file in entries]
            for page, targets in zip_longest(_pages(named), _pages([*copies]), fillvalue=()):
                self._lane.ask("describe", page, targets)
            self._lane.ask("build")
            while self._lane.unanswered:
                self._lane.answer()

    def show(self) -> None:
        self._progress(_moving(f"sending inputs to {self._where}", self.moved, self._total))

    def _entries(self, sources: Mapping[str, str]) -> Iterator[tuple[str, int, int, _File | None]]:
        for header in read_trees(sources, largest=-1):
            assert isinstance(header, Header)
            top, slash, rest = header.name.partition("/")
            file, path = None, sources[top] + slash + rest
            if stat.S_ISREG(header.mode) and header.size:
                self._files.append(file := _File(path, header.size, self._progress))
            self._progress()
            yield header.name, header.mode, header.modified, file

    def _name_lookalikes(self, hints: Counter[str]) -> None:
        if not (unnamed := [each for each in self._files if not each.name]):
            return
        stored, _ = self._lane.call("stored_hints", [*hints])
        if type(stored) is not list or any(type(each) is not str for each in stored):
            raise self._lane.garbled()
        alike = hints + Counter(stored)
        for file in (each for each in unnamed if alike[each.hint] > 1):
            file.name_by(file.digest_of_first(file.size))

    def _lacking(self) -> dict[_File, int]:
        """How many bytes the far store has of each file that it lacks."""
        pages = _pages([*{each.name or each.key: each for each in self._files}.values()])
        for page in pages:
            self._lane.ask("offer", [[each.key, each.name, each.size] for each in page])
        while self._lane.unanswered > len(pages):
            self._lane.answer()
        lacking = {}
        for page in pages:
            answers, _ = self._lane.answer()
            if type(answers) is not list or len(answers) != len(page):
                raise self._lane.garbled()
            for file, have in zip(page, answers):
                if type(have) is not int or not -1 <= have <= file.size:
                    raise self._lane.garbled()
                if have >= 0:
                    lacking[file] = have
                    self._total += file.size
                    self.moved += have
        return lacking

    def _send(self, lacking: Mapping[_File, int]) -> None:
        window, parts, blocks, filled = _Window(self._lane, self._traffic), [], [], 0
        for file, have in lacking.items():
            for offset, block in self._blocks(file, have):
                parts.append([file.key, file.name, file.size, offset, len(block)])
                blocks.append(block)
                self.moved += len(block)
                if (filled := filled + len(block) + _PART_BYTES) >= self._traffic.piece:
                    window.ask("add", parts, data=b"".join(blocks))
                    parts, blocks, filled = [], [], 0
                    if len(window) >= _IN_FLIGHT:
                        window.answer()
                        self.show()
        self._lane.ask("add", parts, data=b"".join(blocks))

    def _blocks(self, file: _File, offset: int) -> Iterator[tuple[int, bytes]]:
        """At least one, each with its offset. The file has its name before the last."""
        digest = None if file.name else file.digest_of_first(offset)
        with open(file.path, "rb", buffering=0) as opened:
            opened.seek(offset)
            while True:
                block = opened.read(min(self._traffic.piece, file.size - offset))
                if not block and offset < file.size:
                    raise _changed(file.path)
                is_last = offset + len(block) == file.size
                if digest:
                    digest.update(block)
                    if is_last:
                        file.name_by(digest)
                yield offset, block
                if is_last:
                    return
                offset += len(block)


class Download:
    """A stream of results. A large file waits in the folder `partial` until it is whole.

    Large files have a lane of their own, since the stream's next pieces are already in flight.
    """

    def __init__(
        self, lanes: Sequence[Lane], traffic: Traffic, progress: Progress, where: str, partial: str
    ) -> None:
        self._traffic = traffic
        self._lane, self._large = lanes
        self._progress, self._where, self._partial = progress, where, partial

    def stream(self, folder: str, names: Sequence[str]) -> Iterator[Piece]:
        """Each header is handed on as it comes, so that the caller can stop at too many."""
        self._lane.ask("open", folder, names, LARGE)
        for piece in self._pieces(frozenset(names)):
            yield piece
            if isinstance(piece, Header) and stat.S_ISREG(piece.mode) and piece.size > LARGE:
                yield Whole(path=self._fetch(f"{folder}/{piece.name}", piece))

    def _pieces(self, names: frozenset[str]) -> Iterator[Piece]:
        window, left, depth = _Window(self._lane, self._traffic), 0, _FIRST_PACKS
        while True:
            while len(window) < depth:
                window.ask("pack", self._traffic.piece)
            items, data = window.answer()
            depth, at = _IN_FLIGHT, 0
            if type(items) is not list or not items:
                raise self._lane.garbled()
            for item in items:
                if item is None:
                    return
                if type(item) is int and 0 < item <= min(left, len(data) - at):
                    yield data[at : at + item]
                    at, left = at + item, left - item
                    continue
                header = self._header(item, names)
                left = header.size if stat.S_ISREG(header.mode) and header.size <= LARGE else 0
                yield header

    def _header(self, item: Any, names: frozenset[str]) -> Header:
        if type(item) is list and list(map(type, item)) == [str, int, int, int]:
            name, mode, modified, size = item
            top, _, rest = name.partition("/")
            if (
                top in names
                and _is_path(name)
                and is_shallow(rest)
                and 0 <= mode < 1 << 16
                and stat.S_IFMT(mode) in (stat.S_IFREG, stat.S_IFDIR)
                and abs(modified) < 1 << 63
                and 0 <= size < 1 << 62
            ):
                return Header(name=name, mode=mode, modified=modified, size=size)
        raise self._lane.garbled()

    def _fetch(self, source: str, header: Header) -> str:
        identity = ascii((source, header.size, header.modified)).encode()
        path = f"{self._partial}/{hashlib.sha256(identity).hexdigest()[:32]}"
        if not os.path.isdir(self._partial):
            os.mkdir(self._partial)
        have = asked = self._resumable(source, path, header.size)
        if has_less_room(self._partial, header.size - have):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._partial)
        window, sizes = _Window(self._large, self._traffic), deque[int]()
        with open(path, "ab") as file:
            while have < header.size:
                while asked < header.size and len(window) < _IN_FLIGHT:
                    sizes.append(min(self._traffic.piece, header.size - asked))
                    window.ask("read", source, asked, sizes[-1])
                    asked += sizes[-1]
                _, data = window.answer()
                if len(data) != sizes.popleft():
                    raise OSError(errno.EAGAIN, "it has changed while it was fetched", source)
                file.write(data)
                start_flushing(file.fileno(), have, len(data))
                have += len(data)
                self._progress(_moving(f"fetching a result from {self._where}", have, header.size))
        return path

    def _resumable(self, source: str, path: str, size: int) -> int:
        """The bytes that an earlier try has left, if they are still the file's first."""
        have = os.path.getsize(path) if os.path.exists(path) else 0
        if 0 < have <= size:
            self._large.ask("digest", source, have)
            ours = digest_of(path, have, self._progress)
            if self._large.answer()[0] == ours:
                return have
        remove_file(path)
        return 0


def _is_path(name: str) -> bool:
    try:
        return b"\0" not in os.fsencode(name)
    except UnicodeError:
        return False


def _changed(path: str) -> OSError:
    return OSError(errno.EAGAIN, "it has changed while it was sent", path)


def _pages(items: list[Any]) -> list[list[Any]]:
    return [items[first : first + _PAGE] for first in range(0, len(items), _PAGE)]


def _moving(what: str, done: int, total: int) -> str:
    return f"{what}: {done / 1e6:,.1f} of {total / 1e6:,.1f} MB" if total else what
