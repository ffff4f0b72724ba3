"""Uploading a file so that it appears whole, and replaces only an earlier attempt's.

Servers replace a file on any rename, whatever they are asked. So an attempt
1. uploads a draft under a name of its own, and verifies it;
2. leaves a receipt with the file's SHA-256, by which a later attempt knows the file;
3. renames the draft, if the name is free or holds what an earlier attempt's receipt describes;
4. removes the receipts of earlier attempts and then their drafts, and verifies the final name.

An earlier attempt that still runs has made its draft before it looks at the name. So either step 4
takes that draft away or sees its rename, or it finds a file that no receipt lets it replace.
"""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

from gridkit.base.copying import same_contents
from gridkit.base.errors import BadInput
from gridkit.base.files import read_file, remove_file
from gridkit.storage import faults
from gridkit.storage.access import adler32_of, compare, digest_of
from gridkit.storage.faults import TransferFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.storage.access import Protocol
    from gridkit.storage.urls import Url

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
        key = hashlib.sha256(os.fsencode(f"{owner}\0{url.name}")).hexdigest()[:24]
        self._prefix = _HIDDEN + key
        self._draft = self._named(attempt, "part")
        self.receipt = self._named(attempt, "sum")
        self._earlier: set[bytes] = set()  # what the receipts of earlier attempts have said
        self._is_drafted = self._may_be_there = False
        self._is_anothers = False  # the name has these very bytes, and no attempt put them there

    def stage(self, server: Protocol, _: Url | None = None) -> None:
        """Steps 1 and 2, after which nothing shows under the final name. It can be repeated."""
        self._must_replace(server)  # to fail before a long transfer
        if self._is_anothers:
            return  # with no receipt, which would let a later attempt replace it
        with ThreadPoolExecutor(1) as beside:
            digest = beside.submit(digest_of, self._path, "sha256")
            adler32 = beside.submit(adler32_of, self._path)
            server.put(self._path, self._draft)
            said = server.facts(self._draft)
        compare(self._path, said, adler32.result())
        if said.adler32 is None and not said.md5:
            self._read_back(server, self._draft)
        with open(self._spare, "w", encoding="ascii") as file:
            file.write(digest.result())
        server.put(self._spare, self.receipt)
        self._is_drafted = True

    def publish(self, server: Protocol, _: Url | None = None) -> None:
        """Steps 3 and 4. It can be repeated."""
        if not self._is_drafted:
            self.stage(server)
        replace = self._must_replace(server) if self._is_drafted else None
        self._is_drafted = False
        if self._is_anothers:
            self.withdraw(server)
        else:
            self._rename(server, replace)
        self._earlier |= self._receipts(server)  # to replace a file that comes just now
        for kind in ("sum", "part"):
            for earlier in range(1, self._attempt):
                _remove(server, self._named(earlier, kind))
        if self._earlier:
            self._read_back(server, self.url)
        elif server.facts(self.url, checksum=False).size not in (None, os.path.getsize(self._path)):
            raise TransferFailed(faults.DAMAGED, "its size has changed with its name")

    def _rename(self, server: Protocol, replace: bool | None) -> None:
        self._may_be_there = True
        if replace is None:
            _remove(server, self._draft)
            return
        try:
            server.rename(self._draft, self.url, replace=replace)
        except TransferFailed as error:
            # A request whose answer was lost is made again, and then finds no draft.
            if error.kind != faults.MISSING or self._must_replace(server) is not None:
                raise

    def withdraw(self, server: Protocol) -> None:
        """Remove what a failed upload has left."""
        _remove(server, self._draft)
        if not self._may_be_there:
            _remove(server, self.receipt)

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


def _remove(server: Protocol, url: Url) -> None:
    try:
        server.remove(url)
    except TransferFailed as error:
        if error.kind != faults.MISSING:
            raise
