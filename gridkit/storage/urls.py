"""The URL of a file on a storage element, and the list of hosts that a site allows."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

PORTS = {"https": 443, "davs": 443, "root": 1094, "gsiftp": 2811}
WEB = ("https", "davs")

_LONGEST = 8000
_HOST = r"([a-z0-9](?:[a-z0-9_.-]{0,252})|\[[0-9a-f:.]{2,45}\])(?::([0-9]{1,5}))?"
_URL = re.compile(rf"([a-z][a-z0-9+.-]*)://{_HOST}(/[^?]*)?(?:\?(.*))?", re.I | re.A | re.S)
_UNESCAPED = "/:@!$&'()+,;=~"


class Url:
    """A checked URL. As a string it lacks its query, which may be a signature. Raises BadInput."""

    def __init__(self, text: str) -> None:
        self.text = text
        found = _URL.fullmatch(text) if len(text) <= _LONGEST else None
        if re.match(r"[^/]*//[^/]*@", text):
            raise BadInput("a URL cannot hold a user or a password; give a proxy or a token")
        if not found or not 0 < int(found[3] or 1) < 65536 or not text.isprintable():
            raise BadInput(f"{self} is not a URL like davs://HOST:PORT/PATH")
        self.scheme, self.host = found[1].lower(), found[2].lower()
        if self.scheme not in PORTS:
            raise BadInput(f"{self} cannot be reached; use {'://, '.join(PORTS)}://")
        self.port = int(found[3] or PORTS[self.scheme])
        self.query = found[5] or ""
        self._written = found[4] or "/"
        self.path = unquote(self._written, errors="surrogateescape")
        self.name = self.path.rpartition("/")[2]
        if not self.path.isprintable() or ".." in self.path.split("/"):
            raise BadInput(f"{self} holds a control character or a step upwards")
        # The clients of these would read them as options and patterns.
        if self.scheme not in WEB and (found[5] is not None or re.search(r"[*?\[]", self.path)):
            raise BadInput(f"{self} cannot hold ?, * or [")

    def __str__(self) -> str:
        return printable(self.text.partition("?")[0][:300])

    @property
    def server(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def target(self) -> str:
        """The path and query, as a request names them."""
        query = quote(self.query, f"{_UNESCAPED}%?*[]")
        return quote(self._written, f"{_UNESCAPED}%*") + (query and f"?{query}")

    @property
    def plain(self) -> str:
        """One spelling, with no query, and no character that ends a field of the catalogue."""
        port = "" if self.port == PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}{escape(self.path)}"

    def beside(self, name: str) -> Url:
        """Another file in the same folder."""
        return Url(f"{self.plain.rpartition('/')[0]}/{escape(name)}")

    def below(self, path: str) -> Url:
        return Url(f"{self.plain.rstrip('/')}/{escape(path)}")

    def is_on(self, hosts: Iterable[str]) -> bool:
        """Each is HOST or HOST:PORT."""
        return any(each in (self.host, self.server) for each in hosts)


def escape(text: str) -> str:
    return quote(text, "/:@+=", errors="surrogateescape")


def host_entry(text: str) -> str:
    if not re.fullmatch(_HOST, text, re.I | re.A):
        raise ValueError(f"{text[:80]!r} is not HOST or HOST:PORT")
    return text.lower()


def is_usable(text: str) -> bool:
    try:
        return bool(Url(text))
    except BadInput:
        return False
