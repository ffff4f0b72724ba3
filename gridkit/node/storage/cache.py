"""The node's copies of a job's large inputs from storage elements.

The server is asked before each use, so a copy is never given out once the file has changed.
"""

from __future__ import annotations

import hashlib
import math
import os
from contextlib import suppress

from gridkit.base.copying import copy_file
from gridkit.base.files import change_stamp, read_file, remove_file, remove_tree
from gridkit.base.unix.locks import Lock
from gridkit.node.sandbox.large_inputs import make_cache
from gridkit.node.system import boot_id
from gridkit.storage.access import check_size_of
from gridkit.storage.faults import Abandoned, TransferFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Event

    from gridkit.storage.access import Facts, Protocol
    from gridkit.storage.urls import Url

LARGE = 1 << 20

_LOCK_POLL = 0.02


class FetchedCache:
    """`home` is the job's folder on the node. Runners share it, and take turns for each URL."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._folder = f"{home}/fetched"
        self._in_use = Lock(f"{home}/fetched.lock")
        self._is_open = False
        self._small: set[str] = set()

    def fetch(
        self,
        server: Protocol,
        url: Url,
        target: str,
        stop: Event,
        *,
        shared: bool,
        most_bytes: float = math.inf,
    ) -> Facts:
        """Make `target` a file of its own. Unless `shared`, it is kept only at its second use."""
        remove_file(target)
        entry = f"{self._folder}/{hashlib.sha256(os.fsencode(url.text)).hexdigest()[:32]}"
        if url.text in self._small or not (shared or os.path.exists(f"{entry}.lock")):
            facts = server.get(url, target, most_bytes)
            if os.path.getsize(target) >= LARGE:
                self._small.discard(url.text)
                self._open()
                os.close(os.open(f"{entry}.lock", os.O_CREAT | os.O_WRONLY, 0o600))
            return facts
        self._open()
        turn = Lock(f"{entry}.lock")
        while not turn.acquire(wait=False):
            if stop.wait(_LOCK_POLL):
                raise Abandoned
        try:
            facts = self._current(server, url, entry, most_bytes)
            check_size_of(entry, most_bytes)
            if os.path.getsize(entry) < LARGE or not facts.version:
                self._small.add(url.text)
                _move(entry, target)
                return facts
            with open(entry, "rb") as copy:  # it may be replaced as soon as the turn has passed
                turn.release()
                copy_file(f"/proc/self/fd/{copy.fileno()}", target)
        finally:
            turn.release()
        return facts

    def _current(self, server: Protocol, url: Url, entry: str, most_bytes: float) -> Facts:
        if os.path.exists(entry):
            try:
                if read_file(f"{entry}.version") == _record(facts := server.facts(url), entry):
                    return facts
            except TransferFailed as error:
                if error.may_pass:  # otherwise it may allow only a download
                    raise
            os.unlink(entry)
        try:
            facts = server.get(url, f"{entry}.part", most_bytes)
            os.rename(f"{entry}.part", entry)
        finally:
            remove_file(f"{entry}.part")
        with open(f"{entry}.version", "wb") as file:
            file.write(_record(facts, entry) if facts.version else b"")
        return facts

    def _open(self) -> None:
        while not self._is_open:
            make_cache(self._home)
            with suppress(FileNotFoundError):  # the last runner has just removed it
                self._in_use.acquire(shared=True)
                self._is_open = os.fstat(self._in_use.fileno()).st_nlink > 0
            if not self._is_open:
                self._in_use.release()
        os.makedirs(self._folder, exist_ok=True)

    def close(self, *, keep: bool) -> None:
        """Unless it is to be kept, the last runner on the node removes it."""
        self._in_use.release()
        with suppress(OSError):
            if self._is_open and not keep and self._in_use.acquire(wait=False, create=False):
                remove_tree(self._folder)
                os.unlink(self._in_use.path)
                os.rmdir(self._home)
        self._in_use.release()


def _record(facts: Facts, entry: str) -> bytes:
    """Nothing here is synced, so it is good only until the machine restarts."""
    return f"{boot_id()} {change_stamp(entry)} {facts.version}".encode(errors="replace")


def _move(source: str, target: str) -> None:
    try:
        os.rename(source, target)
    except OSError:  # another file system
        copy_file(source, target)
        os.unlink(source)
