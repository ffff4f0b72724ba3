"""root:// URLs, through xrdcp and xrdfs."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from functools import partial

from gridkit.storage import faults
from gridkit.storage.access import SILENT_SECONDS, Facts, Protocol, check_size_of
from gridkit.storage.faults import TransferFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.storage.urls import Url

_SETTINGS = {
    "XRD_CONNECTIONRETRY": "1",  # or it would wait for half an hour
    "XRD_CONNECTIONWINDOW": "30",
    "XRD_STREAMTIMEOUT": str(SILENT_SECONDS),
    "XRD_METALINKPROCESSING": "0",  # a file is fetched as it is, whatever its name
}


class XRootD(Protocol):
    CLIENTS = (("xrdcp",), ("xrdfs",))

    def facts(self, url: Url, *, checksum: bool = True) -> Facts:
        said = self._ask(url, "stat", _path(url))
        size = re.search(r"(?m)^Size: +(\d+)", said)
        if not size or re.search(r"(?m)^Flags:.*IsDir", said):
            raise TransferFailed(faults.REFUSED, "it is not a file")
        facts = Facts(size=int(size[1]))
        if not checksum:
            return facts
        try:
            kind, _, value = self._ask(url, "query", "checksum", _path(url)).partition(" ")
        except TransferFailed as error:
            if "[3013]" not in error.detail:  # the server computes none
                raise
            return facts
        with suppress(ValueError):
            if kind == "adler32":
                facts.adler32 = int(value, 16)
            elif kind == "md5":
                facts.md5 = value.strip().lower()
            facts.stamp = " ".join(re.findall(r"(?m)^(?:Id|MTime):.*", said))
        return facts

    def get(self, url: Url, path: str, most_bytes: float = math.inf) -> Facts:
        words = ("--nopbar", "--force", _address(url), path)
        watch = partial(check_size_of, path, most_bytes)
        self._client(url, "xrdcp", *words, watch=watch)
        try:
            return self.check(url, path)
        except TransferFailed as error:
            if error.kind != faults.MISSING:
                raise
        # The server redirects only the opening of a file, so only xrdcp can ask its holder.
        self._client(url, "xrdcp", "--cksum", "adler32", *words, watch=watch)
        return Facts()

    def put(self, path: str, url: Url) -> None:
        # xrdcp would read a ? in the file's own name as the start of options.
        with open(path, "rb") as file:
            source = f"/proc/{os.getpid()}/fd/{file.fileno()}" if "?" in path else path
            self._client(url, "xrdcp", "--nopbar", "--force", "--path", source, _address(url))

    def rename(self, url: Url, to: Url, *, replace: bool) -> None:
        self._ask(url, "mv", _path(url), _path(to))

    def remove(self, url: Url) -> None:
        self._ask(url, "rm", _path(url))

    def remove_folder(self, url: Url) -> None:
        self._ask(url, "rmdir", _path(url))

    def close(self) -> None:
        """Each client has its own connection."""

    def _ask(self, url: Url, *words: str) -> str:
        return self._client(url, "xrdfs", f"root://{url.server}", *words)

    def _client(self, url: Url, *words: str, watch: Callable[[], None] = lambda: None) -> str:
        """A client follows a redirect to any host, and would take a token along."""
        access, settings = self._access, dict(_SETTINGS)
        if token := access.token_for(url):
            settings["BEARER_TOKEN"] = token
        if access.only_hosts:
            kinds = ["gsi"] * bool(access.proxy) + ["ztn"] * bool(token)
            settings["XrdSecPROTOCOL"] = ",".join(kinds) or "none"
        if access.only_hosts or token:
            settings["XRD_REDIRECTLIMIT"] = "0"
        try:
            return self._run(url, words, settings, watch)
        except TransferFailed as error:
            if "redirect limit" in error.detail.lower():
                cause = "it redirects, and xrdcp cannot be kept to a list of hosts; use davs://"
                raise TransferFailed(faults.REFUSED, cause) from None
            raise


def _path(url: Url) -> str:
    return f"/{url.path.lstrip('/')}"


def _address(url: Url) -> str:
    return f"root://{url.server}/{_path(url)}"
