"""Uploading a file so that it appears whole, and replaces only an earlier attempt's.

Most servers replace a file on any rename, whatever they are asked. So an attempt
1. uploads a draft under a name of its own, and verifies it;
2. leaves a receipt with the file's SHA-256, by which a later attempt knows the file;
3. renames the draft, if the name is free or holds what an earlier attempt's receipt describes;
4. removes the receipts of earlier attempts and then their drafts, and verifies the final name.

An earlier attempt that still runs has made its draft before it looks at the name. So either step 4
takes that draft away or sees its rename, or it finds a file that no receipt lets it replace.

Different workunits take turns at step 3. The draft lies in a folder of its own, which is renamed to
one that all who want that name share. That fails for as long as another's draft is in there.
"""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gridkit.base.copying import same_contents
from gridkit.base.errors import BadInput
from gridkit.base.files import read_file, remove_file
from gridkit.storage import faults
from gridkit.storage.access import adler32_of, compare, digest_of
from gridkit.storage.faults import TransferFailed
from gridkit.storage.urls import Url

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.storage.access import Protocol

_HIDDEN = ".gridkit-"


class Upload:
    """`owner` names the workunit, `attempt` counts from 1, and `spare` is a free local path."""

    def __init__(self, path: str, url: Url, owner: str, attempt: int, spare: str) -> None:
        if url.name.lower().startswith(_HIDDEN):  # it could pass for a receipt
            raise BadInput(f"{url}: names that start with {_HIDDEN} are gridkit's own")
        self.url = url
        self._path = path
        self._attempt = attempt
        self._spare = spare
        self._prefix = _hidden(f"{owner}\0{url.name}")
        self._turn = url.beside(f"{_hidden(url.name)}.turn")
        self._draft = self._named(attempt, "part")
        self._takes_turns = False
        self.receipt = self._named(attempt, "sum")
        self._earlier: set[bytes] = set()  # what the receipts of earlier attempts have said
        self._is_drafted = self._may_be_there = False
        self._is_anothers = False  # the name has these very bytes, and no attempt put them there

    def stage(self, server: Protocol, _: Url | None = None) -> None:
        """Steps 1 and 2, after which nothing shows under the final name. It can be repeated."""
        self._must_replace(server)  # to fail before a long transfer
        self._takes_turns = server.always_replaces()
        if self._is_anothers:
            return  # with no receipt, which would let a later attempt replace it
        self._draft = self._drafts(self._attempt)[0]
        digest = hashlib.sha256()
        with ThreadPoolExecutor(1) as beside:
            adler32 = beside.submit(adler32_of, self._path, digest.update)
            server.put(self._path, self._draft)
            said = server.facts(self._draft)
        compare(self._path, said, adler32.result())
        if said.adler32 is None and not said.md5:
            self._read_back(server, self._draft)
        with open(self._spare, "w", encoding="ascii") as file:
            file.write(digest.hexdigest())
        server.put(self._spare, self.receipt)
        self._is_drafted = True

    def publish(self, server: Protocol, _: Url | None = None) -> None:
        """Steps 3 and 4. It can be repeated."""
        if not self._is_drafted:
            self.stage(server)
        if self._is_drafted and self._takes_turns:
            self._take_turn(server)
        replace = self._must_replace(server) if self._is_drafted else None
        self._is_drafted = False
        if self._is_anothers:
            self.withdraw(server)
        else:
            self._rename(server, replace)
        self._earlier |= self._receipts(server)  # to replace a file that comes just now
        for earlier in range(1, self._attempt):
            _remove(server, self._named(earlier, "sum"))
        for earlier in range(1, self._attempt):
            self._remove_drafts(server, earlier)
        if self._earlier:
            self._read_back(server, self.url)
        elif server.facts(self.url, checksum=False).size not in (None, os.path.getsize(self._path)):
            raise TransferFailed(faults.DAMAGED, "its size has changed with its name")

    def _take_turn(self, server: Protocol) -> None:
        """A server that renames no folders is used without turns."""
        if self._enter(server):
            return
        was_taken = _exists(server, self._turn)  # which shows that it renames them
        for earlier in range(1, self._attempt):
            self._remove_drafts(server, earlier)
        _remove_folder(server, self._turn)  # some servers replace no empty one
        if not self._enter(server) and (was_taken or _exists(server, self._turn)):
            raise TransferFailed(faults.BUSY, f"if not, remove {self._turn}")

    def _enter(self, server: Protocol) -> bool:
        """Try to make the draft's folder the shared one."""
        _, shared = self._drafts(self._attempt)
        try:
            server.rename(self._named(self._attempt, "new"), self._turn, replace=False)
        except TransferFailed:
            if not _exists(server, shared):  # or an earlier request has done it
                return False
        self._draft = shared
        return True

    def _rename(self, server: Protocol, replace: bool | None) -> None:
        self._may_be_there = True
        if replace is None:
            self._remove_drafts(server, self._attempt)
            return
        try:
            server.rename(self._draft, self.url, replace=replace)
        except TransferFailed as error:
            # A request whose answer was lost is made again, and then finds no draft.
            if error.kind != faults.MISSING or self._must_replace(server) is not None:
                raise
        if self._takes_turns:
            _remove_folder(server, _folder_of(self._draft))

    def withdraw(self, server: Protocol) -> None:
        """Remove what a failed upload has left."""
        self._remove_drafts(server, self._attempt)
        if not self._may_be_there:
            _remove(server, self.receipt)

    def _drafts(self, attempt: int) -> list[Url]:
        """The places through which an attempt's draft goes."""
        draft = self._named(attempt, "part")
        folders = (self._named(attempt, "new"), self._turn) if self._takes_turns else ()
        return [folder.below(draft.name) for folder in folders] or [draft]

    def _remove_drafts(self, server: Protocol, attempt: int) -> None:
        for draft in self._drafts(attempt):
            _remove(server, draft)
            if self._takes_turns:
                _remove_folder(server, _folder_of(draft))

    def _must_replace(self, server: Protocol) -> bool | None:
        """False if the name is free, and None if it has these very bytes."""
        self._is_anothers = False
        try:
            size = server.facts(self.url, checksum=False).size
        except TransferFailed as error:
            if error.kind == faults.MISSING:
                return False
            raise
        allowed = self._receipts(server) | self._earlier
        if allowed or size in (None, os.path.getsize(self._path)):
            server.get(self.url, self._spare)  # Adler-32 is too weak to tell files apart
            is_ours = bool(allowed) and digest_of(self._spare, "sha256").encode() in allowed
            if same_contents(self._spare, self._path):
                self._is_anothers = not (is_ours or self._may_be_there)
                return None
            if is_ours:
                return True
        raise TransferFailed(faults.EXISTS, "remove it, or choose another name")

    def _read_back(self, server: Protocol, url: Url) -> None:
        server.get(url, self._spare)
        if not same_contents(self._spare, self._path):
            raise TransferFailed(faults.DAMAGED, "it reads back with other bytes")

    def _receipts(self, server: Protocol) -> set[bytes]:
        named = (self._named(earlier, "sum") for earlier in range(1, self._attempt))
        return {self._read(server, url) for url in named} - {b""}

    def _read(self, server: Protocol, url: Url) -> bytes:
        try:
            server.get(url, self._spare)
            return read_file(self._spare)
        except TransferFailed as error:
            if error.kind == faults.MISSING:
                return b""
            raise
        finally:
            remove_file(self._spare)

    def _named(self, attempt: int, kind: str) -> Url:
        return self.url.beside(f"{self._prefix}.{attempt}.{kind}")


def _hidden(text: str) -> str:
    return _HIDDEN + hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _folder_of(url: Url) -> Url:
    return Url(url.plain.rpartition("/")[0])


def _exists(server: Protocol, url: Url) -> bool:
    try:
        server.facts(url, checksum=False)
    except TransferFailed as error:
        if error.kind not in (faults.MISSING, faults.REFUSED):
            raise
        return error.kind == faults.REFUSED  # it is a folder
    return True


def _remove_folder(server: Protocol, url: Url) -> None:
    with suppress(TransferFailed):  # it is gone, or another's draft is in it
        server.remove_folder(url)


def _remove(server: Protocol, url: Url) -> None:
    try:
        server.remove(url)
    except TransferFailed as error:
        if error.kind != faults.MISSING:
            raise
