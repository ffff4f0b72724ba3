"""A cache of parsed attributes and clauses, by their text. Ads in bulk repeat most of both.

An ad's text is cut at each `;`, and an attribute's at each `&&`, without regard to strings,
comments or brackets. A cut inside one of those leaves a piece that does not parse by itself. So if
every piece does, the cuts were right; and if not, the text is parsed whole.
"""

from __future__ import annotations

import re

from gridkit.classad.lexer import END, LEAVES, PLAIN_STRING, BadToken, make_leaf, plain_tokens
from gridkit.classad.parser import TooDeep, Unexpected, read_attributes, read_conjunct
from gridkit.classad.tree import Binary, Literal, Logical, Reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gridkit.classad.parser import Entries
    from gridkit.classad.tree import Expr

_MOST_CHARACTERS = 1 << 20
# What ends a piece. A string or a comment that the piece leaves open would swallow it.
_ENDING = [";", END, END]
_is_plain_string = re.compile(PLAIN_STRING).fullmatch
_ZERO = Literal(0)
_new = tuple.__new__


class _Cache(dict[str, "Any"]):
    """What each text is read as, or None if it cannot be."""

    def __init__(self, read: Callable[[str], object]) -> None:
        self._read = read
        self._room = _MOST_CHARACTERS

    def __missing__(self, text: str) -> Any:
        self._room = room = self._room - len(text)
        if room < 0:
            self.clear()
            self._room = _MOST_CHARACTERS
        found = self[text] = _or_none(self._read, text)
        return found


def _or_none(read: Callable[[str], object], text: str) -> Any:
    try:
        return read(text)
    except (Unexpected, BadToken, TooDeep):
        return None


def _name(text: str) -> Expr | None:
    tokens = plain_tokens(text + ";")
    return name if tokens[1:] == _ENDING and type(name := LEAVES[tokens[0]]) is Reference else None


def _clause(text: str) -> Expr | None:
    # What differs from ad to ad is mostly a plain string, or the number at the end of a limit.
    bare = text.strip(" ")
    if bare[-1:] == '"' and _is_plain_string(bare):
        return _new(Literal, (Literal, bare[1:-1], ""))
    head, _, last = bare.rpartition(" ")
    if last.isdigit() and last.isascii() and last != "0" and (number := make_leaf(last)):
        if not head:
            return number
        like = _CLAUSES[head + " 0"]
        if type(like) is Binary and like[3] == _ZERO:
            return _new(Binary, (Binary, like[1], like[2], number))
    tokens = plain_tokens(text + ";")
    if tokens[1:] == _ENDING:
        return LEAVES[tokens[0]]
    expr, at = read_conjunct(tokens)
    return expr if tokens[at:] == _ENDING else None


def _attribute(text: str) -> Entries | None:
    written, _, value = text.partition("=")
    name = _NAMES[written]
    if name and value[:1] not in "=?!":  # which would make another operator of the `=`
        if "&&" not in value:
            if expr := _or_none(_clause, value):
                return {name[2]: (name[1], expr)}
        elif all(clauses := tuple(map(_CLAUSES.__getitem__, value.split("&&")))):
            return {name[2]: (name[1], _new(Logical, (Logical, "&&", clauses)))}
    tokens = plain_tokens(text + ";")
    return read_attributes(tokens, 0, END)[0] if tokens[-3:] == _ENDING else None


_NAMES, _CLAUSES, _ATTRIBUTES = _Cache(_name), _Cache(_clause), _Cache(_attribute)


def known_entries(body: str) -> Entries | None:
    """The attributes in what stands between an ad's brackets. None if it must be parsed whole."""
    entries: Entries = {}
    for piece in body.split(";"):
        found = _ATTRIBUTES[piece]
        if found is None:
            return None
        entries |= found
    return entries
