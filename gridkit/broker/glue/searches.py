"""Telling from what ldapsearch prints around its entries whether each search came to its end."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput, printable
from gridkit.broker.table.source import blocks_of, line_numbers, pieces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.table.source import Source

_MARKS = re.compile(
    rb"\n(?:# (?:(?P<extended>extended LDIF(?:\s+#\s+# LDAPv\d)?)"
    rb"|(?P<header>LDAPv\d)|(?P<end>search result))"
    rb"|(?i:result): *(?P<result>.*?)"
    rb"|(?:# )?pagedresults: .*?cookie=(?P<cookie>.*?)"
    # What ldapsearch says on standard error, which 2>&1 puts among the entries.
    rb"|(?P<error>ldap_\w+[^\n]*\(-?\d+\)|[A-Z][a-z]+ [a-z ]+ \(\d+\))"
    rb") *(?=\n|\Z)"
)


def check_complete(source: Source, filename: str) -> bool:
    """Refuse a search that failed or was cut off. Returns whether a trailer vouches for the text.

    Each header calls for a trailer, and each page of a paged search for the next. With -LL,
    ldapsearch prints none of these.
    """

    def refusal(offset: int, cause: str) -> BadInput:
        line = next(line_numbers(source, [offset]))
        return BadInput(f"{filename}:{line}: {printable(cause[:200])}")

    awaited, began, ended, more_pages = "", 0, False, False
    for offset, kind, text in _marks(source):
        if _is_failure(kind, text):
            raise refusal(offset, f"the search failed: {text or 'no result'}")
        if kind == "cookie":
            more_pages = bool(text)
        elif kind in ("result", awaited):
            awaited, ended = "", True
        elif kind in ("extended", "header"):
            if awaited:
                break
            awaited, began = "result" if kind == "extended" else "end", offset
    if awaited or more_pages:
        raise refusal(began, "the search that starts here is cut off before its final result")
    return ended


def failures(source: Source) -> list[str]:
    """What ldapsearch has said about each search that failed."""
    return [text for _, kind, text in _marks(source) if _is_failure(kind, text)]


def _is_failure(kind: str, text: str) -> bool:
    return kind == "error" or (kind == "result" and text.split()[:1] != ["0"])


def _marks(source: Source) -> Iterator[tuple[int, str, str]]:
    """Each one's offset, kind and text."""
    offset = 0
    for piece in pieces(blocks_of(source), b"\ndn:"):
        for mark in _MARKS.finditer(b"\n" + piece):
            kind = mark.lastgroup or ""
            yield offset + mark.start(), kind, mark[kind].decode(errors="replace")
        offset += len(piece)
