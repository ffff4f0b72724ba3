"""HTTPS requests to one ARC CE, with a credential. Any thread may make them."""

from __future__ import annotations

import contextlib
import http.client
import select
import ssl
import threading
import time
from urllib.parse import urljoin, urlsplit

from gridkit.base.errors import printable
from gridkit.base.unix.programs import ProgramFailed, TimedOut
from gridkit.storage import revocation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import BinaryIO

    from gridkit.backends.arc.credentials import Credential

_SILENT_SECONDS = 60
_IDLE_SECONDS = 5  # for which a connection is kept
_GRACE_SECONDS = 120  # after which an answer must keep up _LEAST_RATE
_LEAST_RATE = 10_000  # bytes a second
_CHUNK = 1 << 20
_MOST_REDIRECTS = 3
_REDIRECTS = (301, 302, 303, 307, 308)
_NOT_NOW = (429, 502, 503, 504)
_LONGEST_REST = 900


class Unreachable(TimedOut):
    """No verdict, for a reason that is the CE's or the credential's and not the request's."""


class Refused(ProgramFailed):
    """The server has answered with an error."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class TooLong(ProgramFailed):
    """An answer is longer than its caller allows."""


class Server:
    def __init__(self, url: str, credential: Credential) -> None:
        self.url = url
        self.credential = credential
        self.host, self._port = _origin(url)
        self._lock = threading.Lock()
        self._idle: list[tuple[float, http.client.HTTPSConnection]] = []
        self._version: list[int] = []
        self._rest = 0.0, ""  # until when the server has asked to be left alone, and why

    def request(
        self,
        method: str,
        path: str,
        write: Callable[[bytes], object],
        most_bytes: int,
        body: bytes | BinaryIO | None = None,
        headers: Mapping[str, str] = {},
        on_status: Callable[[int], object] = bool,
    ) -> None:
        """Stream an answer of success to `write`, once `on_status` has been told which it is."""
        url = f"{self.url}/{path}"
        headers = {"Accept": "application/json", **headers, **self.credential.headers()}
        if time.monotonic() < self._rest[0]:
            raise Unreachable(self._rest[1])
        for _ in range(_MOST_REDIRECTS + 1):
            with self._connection() as connection:
                with self._faults():
                    answer = _send(connection, method, url, body, headers)
                if 200 <= answer.status < 300:
                    on_status(answer.status)
                    self._read(answer, write, most_bytes)
                    return
                if answer.status not in _REDIRECTS:
                    raise self._failure(answer)
                connection.close()
            url = self._redirected(url, answer.getheader("Location", ""))
        raise Unreachable(f"{self.host} redirects in a circle")

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].close()

    def _redirected(self, url: str, location: str) -> str:
        with contextlib.suppress(ValueError):
            if _origin(target := urljoin(url, location)) == (self.host, self._port):
                return target
        raise Unreachable(
            f"{self.host} redirects to {printable(location[:200])}, "
            "and a credential is sent to no other host"
        )

    def _failure(self, answer: http.client.HTTPResponse) -> ProgramFailed:
        said = f"{answer.status} {printable(answer.reason[:300])}"
        if answer.status in (401, 403) or "can't be assigned configuration" in said:
            return Unreachable(f"{self.host} does not accept {self.credential.name}: {said}")
        if answer.status not in _NOT_NOW:
            return Refused(answer.status, f"{self.host}: {said}")
        cause, seconds = f"{self.host}: {said}", answer.getheader("Retry-After", "")[:9]
        if seconds.isdecimal():
            self._rest = time.monotonic() + min(int(seconds), _LONGEST_REST), cause
        return Unreachable(cause)

    def _read(
        self, answer: http.client.HTTPResponse, write: Callable[[bytes], object], most_bytes: int
    ) -> None:
        began, size = time.monotonic(), 0
        while size + (answer.length or 0) <= most_bytes:
            with self._faults():
                chunk = answer.read1(_CHUNK)
                if not chunk and answer.length:
                    raise http.client.IncompleteRead(b"")
            if not chunk:
                answer.close()
                return
            if (size := size + len(chunk)) <= most_bytes:
                write(chunk)
            if time.monotonic() - began > _GRACE_SECONDS + size / _LEAST_RATE:
                raise Unreachable(f"{self.host} answers too slowly")
        raise TooLong(f"{self.host} sends more than {most_bytes:,} bytes")

    @contextlib.contextmanager
    def _connection(self) -> Iterator[http.client.HTTPSConnection]:
        """One that has been used is kept for a moment, but never past a renewal."""
        version = self.credential.version()
        connection = self._kept(version) or self._connect()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        with self._lock:
            if connection.sock and version == self._version:
                self._idle.append((time.monotonic(), connection))
            else:
                connection.close()

    def _kept(self, version: list[int]) -> http.client.HTTPSConnection | None:
        with self._lock:
            is_renewed, self._version = version != self._version, version
            while self._idle:
                since, connection = self._idle.pop()
                is_old = is_renewed or time.monotonic() > since + _IDLE_SECONDS
                if not is_old and not _was_closed(connection):
                    return connection
                connection.close()
        return None

    def _connect(self) -> http.client.HTTPSConnection:
        context, cas = self.credential.context, self.credential.cas
        with self._faults():
            connection = revocation.connect(self.host, self._port, context, cas, _SILENT_SECONDS)
        connection.blocksize = _CHUNK
        return connection

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            cause = f"the certificate of {self.host} is not trusted: {error.verify_message}"
            raise Unreachable(cause) from None
        except ssl.SSLError as error:
            said = (error.reason or "the connection was cut").lower().replace("_", " ")
            blamed = f" does not accept {self.credential.name}" if "alert" in said else ""
            raise Unreachable(f"{self.host}{blamed}: {said}") from None
        except OSError as error:
            raise Unreachable(f"{self.host}: {printable(error.strerror or str(error))}") from None
        except (http.client.HTTPException, ValueError):
            raise Unreachable(f"{self.host} gave a broken answer") from None


def _send(
    connection: http.client.HTTPSConnection,
    method: str,
    url: str,
    body: bytes | BinaryIO | None,
    headers: Mapping[str, str],
) -> http.client.HTTPResponse:
    if body is not None and not isinstance(body, bytes):
        headers = {**headers, "Content-Length": str(body.seek(0, 2))}
        body.seek(0)
    parts = urlsplit(url)
    connection.request(method, f"{parts.path}?{parts.query}".removesuffix("?"), body, headers)
    return connection.getresponse()


def _was_closed(connection: http.client.HTTPSConnection) -> bool:
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(0))


def _origin(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or 443
