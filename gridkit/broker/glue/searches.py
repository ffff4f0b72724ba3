"""Telling from what ldapsearch prints around its entries whether each search came to its end."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput, printable

_MARKS = re.compile(
    r"\n(?:# (?:(?P<extended>extended LDIF)|(?P<header>LDAPv\d)|(?P<end>search result))"
    r"|(?i:result): *(?P<result>.*?)"
    r"|(?:# )?pagedresults: .*?cookie=(?P<cookie>.*?)"
    # What ldapsearch says on standard error, which 2>&1 puts among the entries.
    r"|(?P<error>ldap_\w+[^\n]*\(-?\d+\)|[A-Z][a-z]+ [a-z ]+ \(\d+\))"
    r") *(?=\n|\Z)"
)


def check_complete(text: str, filename: str) -> bool:
    """Refuse a search that failed or was cut off. Returns whether a trailer vouches for the text.

    Each header calls for a trailer, and each page of a paged search for the next. With -LL,
    ldapsearch prints none of these.
    """

    def refusal(offset: int, cause: str) -> BadInput:
        line = text.count("\n", 0, offset) + 1
        return BadInput(f"{filename}:{line}: {printable(cause[:200])}")

    awaited, began, ended, more_pages = "", 0, False, False
    for mark in _MARKS.finditer("\n" + text):
        kind = mark.lastgroup
        if kind == "error" or (kind == "result" and mark[kind].split()[:1] != ["0"]):
            raise refusal(mark.start(), f"the search failed: {mark[kind] or 'no result'}")
        if kind == "cookie":
            more_pages = bool(mark[kind])
        elif kind in ("result", awaited):
            awaited, ended = "", True
        elif kind in ("extended", "header"):
            if not awaited:
                awaited, began = "result" if kind == "extended" else "end", mark.start()
            elif text[began : mark.start()].split() != ["#", "extended", "LDIF", "#"]:
                break
    if awaited or more_pages:
        raise refusal(began, "the search that starts here is cut off before its final result")
    return ended
