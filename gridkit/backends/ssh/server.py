"""The far end of an ssh connection: it answers a place's calls with that host's own files.

It runs from memory, and leaves as soon as the broker has gone or fallen silent.
"""

from __future__ import annotations

import errno
import json
import os
import queue
import stat
import sys
import threading
import time

from gridkit.backends.batch.place import Orders, SharedPaths
from gridkit.backends.batch.this_host import ThisHost
from gridkit.backends.batch.tree_stream import Header, Whole, read_trees
from gridkit.backends.ssh import own_folder
from gridkit.backends.ssh.store import Store, digest_of
from gridkit.backends.ssh.wire import FAILURE, PROGRESS, RESULT, Channel, Throttle
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.folder import encode_report
from gridkit.bundle.records import Manifest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from gridkit.backends.batch.tree_stream import Piece

    Call = tuple[str, list[Any], bytes]

# The calls that go to ThisHost as they are.
_PLAIN = ("find_command", "variables", "user", "run", "listing", "end_of", "pack_bundle")
_PROGRESS_SECONDS = 0.25
_LAST_CALLS_SECONDS = 65  # a command that is under way is ended by its own deadline before this
_HEADER_BYTES = 100
_SWEEP_SECONDS = 60
_LAST_TIME = (1 << 63) - 1  # nanoseconds, in 2262; the near end takes a later one for garbled

_hosts: dict[str, ThisHost] = {}  # by agent
_sweeps: dict[str, Throttle] = {}  # by store


class _Lane:
    """The calls of one lane, and what they keep between them. A call's bytes are in `data`."""

    def __init__(self, channel: Channel, number: int, sources: dict[str, str]) -> None:
        self.calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self.data = b""
        self._channel, self._number, self._sources = channel, number, sources
        self._throttle = Throttle(_PROGRESS_SECONDS)
        self._reply = b""
        self._manifests = bytearray()
        self._entries: list[list[Any]] = []
        self._targets: list[str] = []
        self._pieces: Iterator[Piece] = iter(())
        self.thread = threading.Thread(target=self._answer_all, daemon=True)
        self.thread.start()

    def _answer_all(self) -> None:
        failure: list[object] = []
        while (call := self.calls.get())[0]:
            (name, arguments, self.data), self._reply = call, b""
            try:
                if not failure:
                    method: Callable[..., Any] = getattr(
                        ThisHost() if name in _PLAIN else self, name
                    )
                    self._channel.send([self._number, RESULT, method(*arguments)], self._reply)
                    continue
            except ProgramFailed as error:
                failure = [type(error).__name__, 0, str(error), ""]
            except OSError as error:
                said, path = error.strerror or str(error), str(error.filename or "")
                failure = ["", error.errno or 0, said, path]
            self._channel.send([self._number, FAILURE, failure])

    def _progress(self, transfer: str = "") -> None:
        if self._throttle.is_due():
            self._channel.send([self._number, PROGRESS, None])

    def facts(self) -> list[str]:
        return [ThisHost().home(), ThisHost().python()]

    def run_workstation(self, code: str, words: list[str], stdin: str) -> str | None:
        """None if it needs to be sent that code."""
        if not own_folder.load_code(code, self.data, self._sources):
            return None
        return own_folder.run_workstation(words, stdin)

    def enter(self, agent: str, shared: str, site: str) -> None:
        """Name the site's folder that the lane's other calls are about."""
        self._host = _hosts.setdefault(agent, ThisHost(agent))
        self._paths = SharedPaths(shared, site)
        self._store = Store(self._paths.store, self._progress, agent)

    def prepare(self, create: bool, keep_inputs: float) -> str:
        trouble = self._host.prepare(self._paths, create=create)
        is_first = self._paths.store not in _sweeps
        if _sweeps.setdefault(self._paths.store, Throttle(_SWEEP_SECONDS)).is_due() or is_first:
            self._store.sweep(keep_inputs)
        return trouble

    def add_manifests(self) -> None:
        """More of the JSON for `create_bundles`, which has each manifest by its bundle's path."""
        self._manifests += self.data

    def create_bundles(self) -> None:
        manifests, self._manifests = json.loads(self._manifests), bytearray()
        records = {path: Manifest(**fields) for path, fields in manifests.items()}
        self._host.create_bundles(self._paths, records, self._progress)

    def visit(self, orders: list[dict[str, Any]]) -> dict[str, Any]:
        began = time.monotonic()
        seen = ThisHost().visit([Orders(**each) for each in orders], self._progress)
        return {"sightings": list(map(vars, seen)), "seconds": time.monotonic() - began}

    def pass_questions(self, bundle: str, names: list[str]) -> list[int]:
        answers = ThisHost().pass_questions(bundle, names)
        self._reply = b"".join(answers.get(name, b"") for name in names)
        return [len(answers.get(name, b"")) for name in names]

    def report(self, bundle: str, serial: str) -> list[list[int]]:
        report, extents = ThisHost().report(bundle, serial, self._progress)
        self._reply = encode_report(report)
        return [[index, *extent] for index, extent in extents.items()]

    def discard(self, doomed: list[str]) -> None:
        self._host.discard(self._paths, doomed, self._progress)

    def tidy(self) -> None:
        self._host.tidy(self._paths)

    def enrol(self, user: str, is_workstation: bool) -> None:
        own_folder.enrol(self._paths.root, user, is_workstation)

    def leave(self, user: str, keeps_shared: bool) -> None:
        own_folder.leave(self._paths, user, keeps_shared)

    def stored_hints(self, hints: list[str]) -> list[str]:
        return [*self._store.hints().intersection(hints)]

    def offer(self, files: list[list[Any]]) -> list[int]:
        """See Store.begin."""
        self._store.make()
        return [self._store.begin(*each) for each in files]

    def add(self, parts: list[list[Any]]) -> None:
        rest = memoryview(self.data)
        for key, name, size, offset, length in parts:
            self._store.add(key, name, size, offset, rest[:length])
            self._progress()
            rest = rest[length:]

    def describe(self, entries: list[list[Any]], targets: list[str]) -> None:
        """More for `build`. An entry has a name, its mode and time, and any stored name."""
        self._entries += entries
        self._targets += targets

    def build(self) -> None:
        def pieces() -> Iterator[Piece]:
            for name, mode, modified, stored in self._entries:
                yield Header(name=name, mode=mode, modified=modified)
                if stored:
                    yield Whole(path=f"{self._store.folder}/{stored}")

        try:
            self._host.put_stream(self._paths, self._targets, pieces(), self._progress)
        except FileNotFoundError as error:
            if os.path.dirname(error.filename) != self._store.folder:
                raise
            raise OSError(errno.EAGAIN, "a stored input has gone, and is sent again") from None
        self._entries, self._targets = [], []

    def open(self, folder: str, names: list[str], largest: int) -> None:
        """Begin a stream of results for `pack`. Files over `largest` are left to `read`."""
        sources = {name: f"{folder}/{name}" for name in names}
        self._pieces = read_trees(sources, are_results=True, largest=largest)

    def pack(self, size: int) -> list[Any]:
        """About so many bytes of the stream: headers, lengths of blocks, and None at its end."""
        items: list[Any] = []
        blocks = []
        while size > 0 and (not items or items[-1] is not None):
            piece = next(self._pieces, None)
            if isinstance(piece, Header):
                modified = max(-_LAST_TIME, min(piece.modified, _LAST_TIME))
                items.append([piece.name, piece.mode, modified, piece.size])
                size -= _HEADER_BYTES + len(piece.name)
            elif isinstance(piece, bytes):
                items.append(len(piece))
                blocks.append(piece)
                size -= len(piece)
            else:
                items.append(None)
            self._progress()
        self._reply = b"".join(blocks)
        return items

    def digest(self, path: str, size: int) -> str:
        """Of a result's first bytes."""
        os.close(_open_plain(path))
        return digest_of(path, size, self._progress)

    def read(self, path: str, offset: int, size: int) -> None:
        descriptor = _open_plain(path)
        try:
            self._reply = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)


def _open_plain(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is no longer a plain file", path)
    return descriptor


def _die(ended: threading.ExceptHookArgs) -> None:
    """A lane that has died would keep its caller waiting for ever."""
    sys.excepthook(ended.exc_type, ended.exc_value or ended.exc_type(), ended.exc_traceback)
    os._exit(1)


def serve(sources: dict[str, str], silence: float) -> None:
    """`sources` has the text of each module that may be imported, by its path."""
    # No child may inherit the connection, or print into it.
    channel, nothing = Channel(os.dup(0), os.dup(1), silence), os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    threading.excepthook = _die
    lanes: dict[int, _Lane] = {}
    try:
        while True:
            (number, name, arguments), data = channel.receive()
            if name and number not in lanes:
                lanes[number] = _Lane(channel, number, sources)
            if lane := lanes.get(number) if name else lanes.pop(number, None):
                lane.calls.put((name, arguments, data))
    except (EOFError, OSError):
        deadline = time.monotonic() + _LAST_CALLS_SECONDS
        for lane in lanes.values():
            lane.calls.put(("", [], b""))
        for lane in lanes.values():
            lane.thread.join(max(0, deadline - time.monotonic()))
    os._exit(0)
