"""HTTPS and WebDAV. A credential goes only to the server that a URL names, never after it."""

from __future__ import annotations

import base64
import math
import os
import re
import socket
import ssl
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from itertools import cycle
from urllib.parse import urljoin

from gridkit.base.errors import BadInput, printable
from gridkit.storage import faults, revocation
from gridkit.storage.access import (
    CHUNK,
    SILENT_SECONDS,
    Facts,
    Protocol,
    check_size,
    chunks_of,
    compare,
)
from gridkit.storage.faults import TransferFailed
from gridkit.storage.urls import WEB, Url

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from concurrent.futures import Future
    from threading import Event

    from gridkit.storage.access import Access

_BUFFERS = 6
_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_CHECKSUM = {"Want-Digest": "adler32, md5;q=0.5"}
_SETTLED_SECONDS = 2  # a file's time tells its versions apart only once it is this old
_KINDS = {
    **dict.fromkeys((401, 403, 405), faults.FORBIDDEN),
    **dict.fromkeys((404, 410), faults.MISSING),
    **dict.fromkeys((408, 423, 429), faults.DOWN),
    412: faults.EXISTS,
    507: faults.FULL,
}


class _Status(TransferFailed):
    status = 0


class Https(Protocol):
    def __init__(self, access: Access, abandoned: Event) -> None:
        super().__init__(access, abandoned)
        self._connection: HTTPSConnection | None = None
        self._socket: socket.socket | None = None  # a response may outlive its connection
        self._peer = "", False  # its server, and whether that was shown the proxy
        self._asked_for_token: set[str] = set()
        self._software = ""

    def facts(self, url: Url, *, checksum: bool = True) -> Facts:
        response = self._with_checksum("HEAD", url) if checksum else self._request("HEAD", url, {})
        return _facts_in(self._finish(response))

    def _with_checksum(self, method: str, url: Url) -> HTTPResponse:
        """XRootD fails the whole request if it has no checksum, as for a file that is missing."""
        for _ in range(2):
            try:
                return self._request(method, url, _CHECKSUM)
            except _Status as error:
                if error.status not in (403, 405, 500, 501):
                    raise
                try:
                    self._finish(self._request("HEAD", url, {}))
                except _Status as plain:  # which has no body to say more
                    raise (error if plain.status == error.status else plain) from None
        return self._request(method, url, {})

    def get(self, url: Url, path: str, most_bytes: float = math.inf) -> Facts:
        response = self._with_checksum("GET", url)
        if response.status != 200:
            self.close()
            raise TransferFailed(faults.REFUSED, f"HTTP {response.status} is not a whole file")
        said = _facts_in(response)
        try:
            check_size(said.size, most_bytes)
            adler32 = self._save(response, path, most_bytes)
            if said.size is None and not response.chunked:  # a cut would look like its end
                said = self.facts(url)
                if said.size is None and said.adler32 is None and not said.md5:
                    raise TransferFailed(faults.REFUSED, "it gives neither a size nor a checksum")
            compare(path, said, adler32)
        except BaseException:
            self.close()
            raise
        return said

    def _save(self, response: HTTPResponse, path: str, most_bytes: float) -> int:
        """Returns the body's Adler-32. Buffers are summed and written while others fill."""
        size, adler32, pending = 0, 1, deque["Future[int | None]"]()

        def add(data: memoryview) -> None:
            nonlocal adler32
            adler32 = zlib.adler32(data, adler32)

        with open(path, "wb") as file, ThreadPoolExecutor(1) as sums, ThreadPoolExecutor(1) as disk:
            for buffer in cycle(memoryview(bytearray(CHUNK)) for _ in range(_BUFFERS)):
                with self._talking():
                    data = buffer[: response.readinto(buffer)]
                check_size(size := size + len(data), most_bytes)
                pending += [sums.submit(add, data), disk.submit(file.write, data)]
                while len(pending) > (2 * (_BUFFERS - 1) if data else 0):
                    pending.popleft().result()
                if not data:
                    break
        return adler32

    def put(self, path: str, url: Url) -> None:
        try:
            self._finish(self._request("PUT", url, {}, path))
        except _Status as error:
            if error.status not in (404, 409):
                raise
            self._make_folder(url.path.rpartition("/")[0], url)
            self._finish(self._request("PUT", url, {}, path))

    def _make_folder(self, path: str, near: Url) -> None:
        folder = Url(f"{near.scheme}://{near.server}").below(f"{path.lstrip('/')}/")
        try:
            self._finish(self._request("MKCOL", folder, {}))
        except _Status as error:
            if error.status in (404, 409) and (parent := path.rpartition("/")[0]):
                self._make_folder(parent, near)
                with suppress(_Status):  # the upload says what is wrong
                    self._finish(self._request("MKCOL", folder, {}))
            elif error.status != 405:  # it exists
                raise

    def rename(self, url: Url, to: Url, *, replace: bool) -> None:
        # These versions take a Destination as it is written.
        is_literal = re.match(r"XrootD/v(4|5\.[0-5])\.", self._software)
        path = os.fsencode(to.path).decode("latin-1") if is_literal else to.target
        if not "!" <= path[-1] <= "~":
            path += "?"  # an empty query, or they would trim the name, perhaps to another file's
        server = to.server.removesuffix(":443")
        headers = {"Destination": f"https://{server}{path}", "Overwrite": "FT"[replace]}
        self._finish(self._request("MOVE", url, headers))

    def always_replaces(self) -> bool:
        return self._software.startswith("XrootD")

    def remove(self, url: Url) -> None:
        self._finish(self._request("DELETE", url, {}))

    remove_folder = remove

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        if connection and not self._abandoned.is_set():
            connection.close()

    def _request(
        self, method: str, named: Url, headers: Mapping[str, str], body: str = ""
    ) -> HTTPResponse:
        """A successful response, after any redirects. `body` is a file's path."""
        url, token = named, self._access.token_for(named)
        is_storage = named.scheme == "davs" or named.is_on(self._access.hosts)
        for _ in range(_MOST_REDIRECTS):
            self._access.check_host(url)
            is_named = url.server == named.server
            # An ordinary web server gets a token only if it asks.
            with_token = token and is_named and (is_storage or url.server in self._asked_for_token)
            own = {"Authorization": f"Bearer {token}"} if with_token else {}
            response = self._exchange(method, url, {**headers, **own}, body, is_named=is_named)
            if "?" in url.path and self._software.startswith("XrootD"):
                self.close()
                raise TransferFailed(faults.REFUSED, "XRootD would end the name at its ?")
            if 200 <= response.status < 300:
                return response
            with self._talking():
                said = response.read(1000).decode(errors="replace")
            if not response.isclosed() or body:
                self.close()
            if response.status in _REDIRECTS and (location := response.getheader("Location")):
                url = _redirected(url, location)
            elif response.status in (401, 403) and token and is_named and not with_token:
                self._asked_for_token.add(url.server)
            else:
                raise _refusal(response.status, said)
        raise TransferFailed(faults.REFUSED, f"more than {_MOST_REDIRECTS} redirects")

    def _exchange(
        self, method: str, url: Url, headers: dict[str, str], body: str, *, is_named: bool
    ) -> HTTPResponse:
        if self._connection and self._peer == (url.server, is_named):
            with suppress(TransferFailed):  # the server may have closed it meanwhile
                return self._send(method, url, headers, body)
        self.close()
        self._peer = url.server, is_named
        context, cas = partial(self._access.tls, with_proxy=is_named), self._access.cas
        with self._talking():
            host = url.host.strip("[]")
            self._connection = revocation.connect(host, url.port, context, cas, SILENT_SECONDS)
        return self._send(method, url, headers, body)

    def _send(self, method: str, url: Url, headers: dict[str, str], body: str) -> HTTPResponse:
        connection = self._connection
        assert connection
        if body:
            headers["Content-Length"] = str(os.path.getsize(body))
        with self._talking():
            connection.request(method, url.target, headers=headers)
        self._socket = connection.sock
        for chunk in chunks_of(body) if body else ():
            self._go_on()
            try:
                connection.send(chunk)
            except OSError:
                break  # It may have answered already, with a refusal or a redirect.
        with self._talking():
            response = connection.getresponse()
        self._software = response.getheader("Server", "")
        return response

    def _finish(self, response: HTTPResponse) -> HTTPResponse:
        with self._talking():
            response.read(CHUNK)
        if not response.isclosed():
            self.close()
        return response

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Tells the network's errors from those of the node's disk."""
        self._go_on()
        try:
            yield
        except (OSError, HTTPException, UnicodeError) as error:
            self.close()
            self._go_on()
            raise network_fault(error) from None


def network_fault(error: Exception) -> TransferFailed:
    if isinstance(error, ssl.SSLCertVerificationError):
        return TransferFailed(faults.UNTRUSTED, error.verify_message)
    if isinstance(error, ssl.SSLError) and re.search("ALERT.*(CERT|_CA|ACCESS)", str(error.reason)):
        return TransferFailed(faults.FORBIDDEN, f"the proxy is lacking or refused: {error.reason}")
    said = (error.strerror or str(error)) if isinstance(error, OSError) else type(error).__name__
    return TransferFailed(faults.DOWN, printable(said))


def _redirected(url: Url, location: str) -> Url:
    """A Location may hold a credential, so no message shows it."""
    with suppress(BadInput, ValueError):
        if (to := Url(urljoin(f"https://{url.server}{url.target}", location))).scheme in WEB:
            return to
    raise TransferFailed(faults.REFUSED, "it redirects to something other than an HTTPS URL")


def _refusal(status: int, said: str) -> TransferFailed:
    """The body is not shown, since it may repeat the request's credential."""
    kind = _KINDS.get(status, faults.DOWN if status >= 500 else faults.REFUSED)
    if status == 500:  # XRootD's answer for a place that is read-only or full
        kind = faults.kind_of(said.rpartition(";")[2], kind)
    error = _Status(kind, f"HTTP {status}")
    error.status = status
    return error


def _facts_in(response: HTTPResponse) -> Facts:
    def header(name: str) -> str:
        return response.getheader(name, "").strip()

    facts = Facts()
    if re.fullmatch(r"[0-9]{1,18}", header("Content-Length")):
        facts.size = int(header("Content-Length"))
    if found := re.search(r"(?i)\badler32=([0-9a-f]{1,8})\b", header("Digest")):
        facts.adler32 = int(found[1], 16)
    if found := re.search(r"(?i)\bmd5=([a-z0-9+/]{22}==)", header("Digest")):
        facts.md5 = base64.b64decode(found[1]).hex()
    changed, now = (parsedate_tz(header(name)) for name in ("Last-Modified", "Date"))
    tag = "" if header("ETag").startswith("W/") else header("ETag")
    if not changed:
        facts.stamp = tag
    elif now and max(now[0], changed[0]) < 9999:
        is_settled = mktime_tz(now) - mktime_tz(changed) >= _SETTLED_SECONDS
        facts.stamp = f"{tag} {mktime_tz(changed)}" if is_settled else ""
    return facts
