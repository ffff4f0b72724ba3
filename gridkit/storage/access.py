"""What every protocol shares: the credentials, what is known of a file, and checksums."""

from __future__ import annotations

import math
import os
import ssl
import threading
import zlib
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gridkit.base.errors import printable
from gridkit.base.record import Record
from gridkit.base.unix import programs
from gridkit.storage import faults
from gridkit.storage.faults import Abandoned, NoClient, TransferFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from gridkit.storage.urls import Url

CHUNK = 1 << 20
SILENT_SECONDS = 120  # after which a server counts as down

_CACHED_CHUNK = 1 << 18  # which fits the cache of a core
_GRID_CAS = "/etc/grid-security/certificates"
_LONGEST_TRANSFER = 7 * 86400
_MOST_TOKEN_BYTES = 1 << 16


class Access(Record):
    """Who the node is to the servers, and which of them it may ask."""

    proxy: str = ""
    token: str = ""
    token_file: str = ""
    trusted_cas: str = ""
    token_is_the_sites: bool = False  # and so is only for `hosts`
    hosts: Sequence[str] = ()
    only_hosts: bool = False  # and none of the account's other credentials
    variables: Mapping[str, str] = {}  # for the clients

    @property
    def cas(self) -> str:
        return self.trusted_cas or _GRID_CAS

    def check_host(self, url: Url) -> None:
        if self.only_hosts and not url.is_on(self.hosts):
            raise TransferFailed(faults.UNLISTED, url.server)

    def token_for(self, url: Url) -> str:
        if self.token_is_the_sites and not url.is_on(self.hosts):
            return ""
        token = self.token
        if self.token_file and not token:
            try:
                with open(self.token_file, encoding="utf-8-sig", errors="replace") as file:
                    token = file.read(_MOST_TOKEN_BYTES)
            except OSError as error:
                cause = f"the token's file cannot be read: {error.strerror}"
                raise TransferFailed(faults.FORBIDDEN, cause) from None
        token = token.strip()
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise TransferFailed(faults.FORBIDDEN, "the bearer token is not one word")
        return token

    def tls(self, *, with_proxy: bool) -> ssl.SSLContext:
        """It checks the server against the grid's authorities and the system's."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        system = ssl.get_default_verify_paths()
        # A folder is read as needed, and the system's one big file would cost 30 ms.
        if system.capath and any(name.endswith(".0") for name in os.listdir(system.capath)):
            context.load_verify_locations(capath=system.capath)
        else:
            context.load_default_certs()
        context.load_verify_locations(capath=self.cas)
        if with_proxy and self.proxy:
            try:
                context.load_cert_chain(self.proxy, password="")
            except OSError as error:
                cause = f"the proxy cannot be used: {error.strerror}"
                raise TransferFailed(faults.FORBIDDEN, cause) from None
        return context


class Facts(Record):
    """What a server says of a file."""

    size: int | None = None
    adler32: int | None = None
    md5: str = ""
    stamp: str = ""  # differs once the file has changed; empty if the server cannot tell

    @property
    def version(self) -> str:
        """Empty if a change might go unseen."""
        is_known = self.stamp or self.md5 or self.adler32 is not None
        return f"{self.size} {self.adler32} {self.md5} {self.stamp}" if is_known else ""


class Protocol(ABC):
    """One kind of server. Its methods raise TransferFailed, or OSError for the node's own disk."""

    CLIENTS: Sequence[Sequence[str]] = ()  # of each group, the node needs one program

    def __init__(self, access: Access, abandoned: threading.Event) -> None:
        self._access = access
        self._abandoned = abandoned
        path = access.variables.get("PATH", programs.SYSTEM_PATH)
        self._clients = []
        for group in self.CLIENTS:
            found = [name for name in group if programs.find_program(name, path)]
            if not found:
                raise NoClient(" or ".join(group))
            self._clients.append(found[0])

    @abstractmethod
    def facts(self, url: Url, *, checksum: bool = True) -> Facts:
        """A server may have to read the whole file for its checksum."""

    @abstractmethod
    def get(self, url: Url, path: str, most_bytes: float = math.inf) -> Facts:
        """Download a file and compare it with what the server says. Returns that."""

    @abstractmethod
    def put(self, path: str, url: Url) -> None:
        """Upload a file to a name that is free, making its folders."""

    @abstractmethod
    def rename(self, url: Url, to: Url, *, replace: bool) -> None:
        """A file, or a folder. No server replaces a folder that holds a file."""

    def always_replaces(self) -> bool:
        """Whether the server that was last asked replaces a file, whatever `rename` tells it."""
        return True

    @abstractmethod
    def remove(self, url: Url) -> None: ...

    @abstractmethod
    def remove_folder(self, url: Url) -> None:
        """A server that `always_replaces` refuses unless it is empty."""

    @abstractmethod
    def close(self) -> None:
        """End any connection. Another thread may call it, to interrupt a transfer."""

    def check(self, url: Url, path: str) -> Facts:
        """Compare a local file with the server's, while both ends work out their checksums."""
        with ThreadPoolExecutor(1) as beside:
            own = beside.submit(adler32_of, path)
            said = self.facts(url)
        compare(path, said, own.result())
        return said

    def _go_on(self) -> None:
        if self._abandoned.is_set():
            raise Abandoned

    def _run(
        self,
        url: Url,
        words: Sequence[str],
        more: Mapping[str, str],
        watch: Callable[[], None] = lambda: None,
    ) -> str:
        """The output of a client, which sees no credential but those chosen for it.

        `watch` is called as it runs and afterwards, and may raise.
        """

        def is_abandoned() -> bool:
            watch()
            return self._abandoned.is_set()

        access = self._access
        access.check_host(url)
        variables = {
            name: value
            for name, value in access.variables.items()
            if not name.startswith(("BEARER_TOKEN", "X509_", "XrdSecGSI"))
        }
        variables.update(more, LC_ALL="C", X509_CERT_DIR=access.cas)
        variables["X509_USER_PROXY"] = access.proxy or os.devnull
        variables["X509_USER_CERT"] = variables["X509_USER_KEY"] = access.proxy or os.devnull
        try:
            done = programs.run(words, variables, _LONGEST_TRANSFER, abandoned=is_abandoned)
        except programs.NotStarted:
            raise NoClient(words[0]) from None
        except programs.ProgramFailed as error:
            self._go_on()
            raise TransferFailed(faults.DOWN, f"{words[0]}: {error.cause}") from None
        watch()
        if done.status:
            raise failure(url, done.errors or f"{words[0]} failed", more.get("BEARER_TOKEN", ""))
        return done.output.decode(errors="replace")


def failure(
    url: Url, message: str, token: str = "", otherwise: str = faults.DOWN
) -> TransferFailed:
    """The fault that a client's or a server's message describes."""
    said = " ".join(
        (message.replace(token, "TOKEN") if token else message).replace("\0", "").split()
    )
    # A file's own name must not be taken for the server's words.
    words = " ".join(word for word in said.split() if "/" not in word or "read/only" in word)
    kind = faults.kind_of(words.replace(url.host, ""), otherwise)
    return TransferFailed(kind, printable(said[-300:]))


def check_size(size: int | None, most_bytes: float) -> None:
    if size and size > most_bytes:
        raise TransferFailed(faults.TOO_LARGE, f"it has more than the {most_bytes:,} bytes left")


def check_size_of(path: str, most_bytes: float) -> None:
    with suppress(FileNotFoundError):
        check_size(os.path.getsize(path), most_bytes)


def chunks_of(path: str) -> Iterator[memoryview]:
    """Each is overwritten by the next."""
    buffer = memoryview(bytearray(_CACHED_CHUNK))
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(buffer):
            yield buffer[:count]


def adler32_of(path: str, also: Callable[[memoryview], None] = lambda _: None) -> int:
    """`also` is shown the file's bytes too, which spares it a pass of its own."""
    value = 1
    for chunk in chunks_of(path):
        value = zlib.adler32(chunk, value)
        also(chunk)
    return value


def digest_of(path: str, algorithm: str) -> str:
    import hashlib

    digest = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks_of(path):
        digest.update(chunk)
    return digest.hexdigest()


def compare(path: str, said: Facts, adler32: int) -> None:
    """Raise TransferFailed unless a file is as the server says. `adler32` is its own."""
    size = os.path.getsize(path)
    if said.size not in (None, size):
        raise TransferFailed(faults.DAMAGED, f"{size:,} bytes here, and {said.size:,} there")
    if said.adler32 is not None:
        if adler32 != said.adler32:
            cause = f"its Adler-32 is {adler32:08x} here, and {said.adler32:08x} there"
            raise TransferFailed(faults.DAMAGED, cause)
    elif said.md5 and said.md5 != digest_of(path, "md5"):
        raise TransferFailed(faults.DAMAGED, "its MD5 is not the server's")
