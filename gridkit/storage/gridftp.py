"""gsiftp:// URLs, through globus-url-copy or gfal-copy.

The first cannot rename or remove a file, so those commands go over a control connection.
"""

from __future__ import annotations

import base64
import math
import os
import re
import socket
import ssl
from contextlib import suppress

from gridkit.storage import faults
from gridkit.storage.access import (
    SILENT_SECONDS,
    Facts,
    Protocol,
    check_size,
    check_size_of,
    failure,
)
from gridkit.storage.faults import TransferFailed
from gridkit.storage.https import network_fault
from gridkit.storage.urls import escape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.storage.urls import Url

_LONGEST_REPLY = 1 << 17
_CHECKSUM_SECONDS = 3600
_LAST_LINE = re.compile(rb"(?m)^\d{3} .*\n")


class _Control:
    """FTP with the security of RFC 2228, whose tokens are TLS records in base 64."""

    def __init__(self, url: Url, context: ssl.SSLContext) -> None:
        self.server = url.server
        host = url.host.strip("[]")
        self.socket = socket.create_connection((host, url.port), SILENT_SECONDS)
        self._lines = self.socket.makefile("rb")
        self._received, self._to_send = ssl.MemoryBIO(), ssl.MemoryBIO()
        context.maximum_version = ssl.TLSVersion.TLSv1_2  # GSI frames later ones in its own way
        self._tls = context.wrap_bio(self._received, self._to_send, server_hostname=host)

    def log_in(self) -> str:
        """Returns the last reply."""
        self._reply()
        self.socket.sendall(b"AUTH GSSAPI\r\n")
        reply = self._reply()
        while reply.startswith(b"33"):
            try:
                self._tls.do_handshake()
                self._tls.write(b"0")  # no credential is delegated
            except ssl.SSLWantReadError:
                pass
            self._send(b"ADAT")
            reply = self._reply()
            if found := re.search(rb"ADAT=(\S+)", reply):
                self._received.write(base64.b64decode(found[1]))
        if not reply.startswith(b"235"):
            return reply.decode(errors="replace")
        said = self.ask("USER :globus-mapping:")
        said = self.ask("PASS none") if said.startswith("3") else said
        return self.ask("TYPE I") if said.startswith("2") else said

    def ask(self, command: str) -> str:
        self._tls.write(os.fsencode(f"{command}\r\n"))
        self._send(b"ENC")
        while True:
            reply = self._reply()
            if reply.startswith(b"63"):
                self._received.write(b"".join(base64.b64decode(r[4:]) for r in reply.splitlines()))
                reply = b""
                with suppress(ssl.SSLWantReadError):
                    while more := self._tls.read():
                        reply += more
            elif not reply.startswith((b"4", b"5")):
                raise ConnectionError(0, "it answered without protection")
            if not reply.startswith(b"1"):  # a sign of progress
                return reply.decode(errors="replace").strip("\0\r\n")

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self._lines.close()
        self.socket.close()

    def _send(self, verb: bytes) -> None:
        self.socket.sendall(b"%s %s\r\n" % (verb, base64.b64encode(self._to_send.read())))

    def _reply(self) -> bytes:
        reply = line = b""
        while not _LAST_LINE.match(line):
            reply += (line := self._lines.readline(_LONGEST_REPLY))
            if not line or len(reply) > _LONGEST_REPLY:
                raise ConnectionError(0, "its answer was cut short")
        return reply


class GridFtp(Protocol):
    CLIENTS = (("globus-url-copy", "gfal-copy"),)

    _control: _Control | None = None

    def facts(self, url: Url, *, checksum: bool = True) -> Facts:
        listed = self._ask(url, f"MLST {url.path}").lower()
        size = re.search(r"\bsize=(\d+);", listed)
        if not size or re.search(r"\btype=.?dir;", listed):
            raise TransferFailed(faults.REFUSED, "it is not a file")
        facts = Facts(size=int(size[1]))
        for kind in ("ADLER32", "MD5") if checksum else ():
            try:
                value = self._ask(url, f"CKSM {kind} 0 -1 {url.path}", _CHECKSUM_SECONDS)[4:]
            except TransferFailed as error:
                if error.kind != faults.REFUSED:
                    raise
                continue
            if kind == "MD5":
                facts.md5 = value.strip().lower()
            elif re.fullmatch(r"[0-9a-fA-F]{1,8}", value.strip()):
                facts.adler32 = int(value, 16)
            facts.stamp = " ".join(re.findall(r"\b(?:modify|unique)=[^;]*", listed))
            break
        return facts

    def get(self, url: Url, path: str, most_bytes: float = math.inf) -> Facts:
        said = self.facts(url, checksum=False)  # which tells faults apart better than a client
        check_size(said.size, most_bytes)
        words = self._copying(url.plain, f"file://{escape(path)}")
        self._run(url, words, {}, lambda: check_size_of(path, most_bytes))
        return self.check(url, path)

    def put(self, path: str, url: Url) -> None:
        try:
            self._run(url, self._copying(f"file://{escape(path)}", url.plain), {})
        except TransferFailed as error:
            if error.kind == faults.MISSING:  # a client hides why it could make no folder
                self._make_folder(url, url.path.rpartition("/")[0])
            raise

    def _make_folder(self, near: Url, path: str) -> None:
        try:
            self._ask(near, f"MKD {path}")
        except TransferFailed as error:
            if error.kind != faults.MISSING or not (parent := path.rpartition("/")[0]):
                raise
            self._make_folder(near, parent)

    def rename(self, url: Url, to: Url, *, replace: bool) -> None:
        self._ask(url, f"RNFR {url.path}")
        self._ask(url, f"RNTO {to.path}")

    def remove(self, url: Url) -> None:
        self._ask(url, f"DELE {url.path}")

    def remove_folder(self, url: Url) -> None:
        self._ask(url, f"RMD {url.path}")

    def close(self) -> None:
        control, self._control = self._control, None
        if control:
            control.close()

    def _copying(self, source: str, target: str) -> list[str]:
        if self._clients[0] == "gfal-copy":
            options = ["--force", "--parent", "--timeout", "0", "--transfer-timeout", "604800"]
        else:
            options = ["-create-dest", "-stall-timeout", str(SILENT_SECONDS)]
        return [self._clients[0], *options, source, target]

    def _ask(self, url: Url, command: str, seconds: int = SILENT_SECONDS) -> str:
        self._go_on()
        try:
            control = self._connect(url)
            control.socket.settimeout(seconds)
            reply = control.ask(command)
        except (OSError, ValueError) as error:
            self.close()
            self._go_on()
            raise network_fault(error) from None
        if not reply.startswith(("2", "3")):
            if reply.startswith("4"):
                self.close()
            raise failure(url, reply, otherwise=faults.DOWN if reply < "5" else faults.REFUSED)
        return reply

    def _connect(self, url: Url) -> _Control:
        self._access.check_host(url)
        if not self._access.proxy:
            raise TransferFailed(faults.FORBIDDEN, "gsiftp:// needs a proxy, and there is none")
        if not self._control or self._control.server != url.server:
            self.close()
            self._control = _Control(url, self._access.tls(with_proxy=True))
            if not (reply := self._control.log_in()).startswith("2"):
                self.close()
                kind = faults.DOWN if reply.startswith("4") else faults.FORBIDDEN
                raise TransferFailed(kind, failure(url, reply).detail)
        return self._control
