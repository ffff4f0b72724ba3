"""The proxy or token with which an ARC CE is asked, and the copy of it that a job is given."""

from __future__ import annotations

import os
import ssl
import time
from codecs import BOM_UTF8

from gridkit.backends.arc.settings import CAS, PROXY, PROXY_MAKER, TOKEN
from gridkit.base.files import change_stamp, remove_file
from gridkit.base.unix.programs import SYSTEM_PATH, ProgramFailed, output_of
from gridkit.storage.expiry import end_of_proxy, end_of_token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_MOST_BYTES = 64 << 10
_LONGEST_MINUTES = 24 * 60  # of a job's proxy
_COPY_SECONDS = 3 * 3600  # after which that is made anew


class BadCredential(ProgramFailed):
    """It is missing, damaged or expired."""


class Credential:
    """`variables` name its files. They are read at each use, so a renewal needs no notice."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variable = TOKEN if TOKEN in variables else PROXY
        self.path = variables[self.variable]
        self.name = f"the {'token' if self.variable == TOKEN else 'proxy'} {self.path}"
        self.cas = variables.get(CAS, "")

    def version(self) -> list[int]:
        """It changes with the file."""
        return list(change_stamp(self.path) or ())

    def version_for_jobs(self) -> list[int]:
        """It changes with time too, since a job's proxy may end long before this one."""
        return [*self.version(), int(time.time() // _COPY_SECONDS)]

    def read(self) -> tuple[bytes, float]:
        """Its text, and when it ends. Raises BadCredential."""
        try:
            with open(self.path, "rb") as file:
                text = file.read(_MOST_BYTES).removeprefix(BOM_UTF8).strip()
            end = end_of_token(text) if self.variable == TOKEN else end_of_proxy(text)
        except OSError as error:
            raise BadCredential(f"{self.name} cannot be read: {error.strerror}") from None
        except (ValueError, IndexError):
            raise BadCredential(f"{self.name} is damaged") from None
        if end <= time.time():
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(end))
            raise BadCredential(f"{self.name} expired at {when}; renew it")
        return text, end

    def headers(self) -> dict[str, str]:
        text, _ = self.read()
        return {"Authorization": f"Bearer {text.decode()}"} if self.variable == TOKEN else {}

    def context(self) -> ssl.SSLContext:
        """It checks the server's certificate and name."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.cas:
            context.load_verify_locations(capath=self.cas)
        else:
            context.load_default_certs()
        try:
            if self.variable == PROXY:
                context.load_cert_chain(self.path, password="")
        except OSError:
            raise BadCredential(f"{self.name} has no usable key") from None
        return context

    def for_a_job(self, folder: str) -> bytes:
        """The token, or a limited proxy with a new key, which CEs take no jobs from."""
        text, end = self.read()
        if self.variable == TOKEN:
            return text
        minutes = int(min((end - time.time()) // 60, _LONGEST_MINUTES))
        if not minutes:
            raise BadCredential(f"{self.name} ends within a minute; renew it")
        path = f"{folder}/proxy.{os.urandom(6).hex()}"
        command = [PROXY_MAKER, "-q", "-limited", "-bits", "2048", "-out", path]
        command += [
            "-cert",
            self.path,
            "-key",
            self.path,
            "-valid",
            f"{minutes // 60}:{minutes % 60}",
        ]
        try:
            output_of(command, {"PATH": f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"}, 60)
            with open(path, "rb") as file:
                return file.read()
        finally:
            remove_file(path)
