"""Sending trees to the far store and fetching results, in pipelined pieces that can resume."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import time
from collections import deque

from gridkit.backends.batch.tree_stream import Header, Whole, read_trees
from gridkit.backends.ssh.store import digest_of
from gridkit.base.files import has_less_room, is_shallow, remove_file, stamp_of, start_flushing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.place import Progress
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.backends.ssh.link import Lane
    from gridkit.backends.ssh.traffic import Traffic

LARGE = 1 << 18  # bytes, above which a result is fetched by itself, and resumes

_IN_FLIGHT = 8  # pieces
_FIRST_PACKS = 4  # most streams of results end within these
_PAGE = 2000  # names in a message
_PART_BYTES = 100  # that describe a part of a file
_MOST_DIGESTS = 1000
_SETTLED_SECONDS = 2  # a file that is younger could change again with the same stamp

_digests: dict[object, str] = {}  # of large files, by their stamps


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


class Upload:
    """Some trees on their way to the far disk. Only what its store lacks is sent."""

    def __init__(self, lane: Lane, traffic: Traffic, progress: Progress, where: str) -> None:
        self.moved = 0
        self._traffic = traffic
        self._lane, self._progress, self._where = lane, progress, where
        self._total = 0
        self._files: dict[str, tuple[str, int]] = {}  # a path and the size, by digest

    def run(self, copies: Mapping[str, str]) -> None:
        """`copies` has the source of each target."""
        trees = {target: list(self._entries(source)) for target, source in copies.items()}
        large = [digest for digest, (_, size) in self._files.items() if size > LARGE]
        with self._traffic.holding(large, lambda: self.moved, self._progress):
            self._send(self._lacking())
            for target, entries in trees.items():
                for page in _pages(entries):
                    self._lane.ask("describe", page)
                self._lane.ask("build", target)
            while self._lane.unanswered:
                self._lane.answer()

    def show(self) -> None:
        self._progress(_moving(f"sending inputs to {self._where}", self.moved, self._total))

    def _entries(self, source: str) -> Iterator[list[Any]]:
        source = os.path.realpath(source)
        for header in read_trees({"copy": source}, largest=-1):
            assert isinstance(header, Header)
            digest, path = "", source + header.name.removeprefix("copy")
            if stat.S_ISREG(header.mode) and header.size:
                digest = self._digest(path, header.size)
                self._files[digest] = path, header.size
            self._progress()
            yield [header.name, header.mode, header.modified, digest]

    def _digest(self, path: str, size: int) -> str:
        if size <= LARGE:
            return digest_of(path, size, self._progress)
        stamp = stamp_of(found := os.stat(path))
        digest = _digests.get(stamp) or digest_of(path, size, self._progress)
        if found.st_ctime < time.time() - _SETTLED_SECONDS and len(_digests) < _MOST_DIGESTS:
            _digests[stamp] = digest
        return digest

    def _lacking(self) -> dict[str, int]:
        """How many bytes the far store has of each file that it lacks."""
        pages, lacking = _pages([[each, size] for each, (_, size) in self._files.items()]), {}
        for page in pages:
            self._lane.ask("offer", page)
        while self._lane.unanswered > len(pages):
            self._lane.answer()
        for page in pages:
            answers, _ = self._lane.answer()
            if type(answers) is not list or len(answers) != len(page):
                raise self._lane.garbled()
            for (digest, size), have in zip(page, answers):
                if type(have) is not int or not -1 <= have <= size:
                    raise self._lane.garbled()
                if have >= 0:
                    lacking[digest] = have
                    self._total += size
                    self.moved += have
        return lacking

    def _send(self, lacking: Mapping[str, int]) -> None:
        window, parts, blocks, filled = _Window(self._lane, self._traffic), [], [], 0
        for digest, offset in lacking.items():
            path, size = self._files[digest]
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                while True:
                    block = file.read(min(self._traffic.piece, size - offset))
                    if not block and offset < size:
                        raise OSError(errno.EAGAIN, "it has changed while it was sent", path)
                    parts.append([digest, size, offset, len(block)])
                    blocks.append(block)
                    offset += len(block)
                    self.moved += len(block)
                    if (filled := filled + len(block) + _PART_BYTES) >= self._traffic.piece:
                        window.ask("add", parts, data=b"".join(blocks))
                        parts, blocks, filled = [], [], 0
                        if len(window) >= _IN_FLIGHT:
                            window.answer()
                            self.show()
                    if offset == size:
                        break
        self._lane.ask("add", parts, data=b"".join(blocks))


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


def _pages(items: list[Any]) -> list[list[Any]]:
    return [items[first : first + _PAGE] for first in range(0, len(items), _PAGE)]


def _moving(what: str, done: int, total: int) -> str:
    return f"{what}: {done / 1e6:,.1f} of {total / 1e6:,.1f} MB" if total else what
