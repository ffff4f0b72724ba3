"""PCRE patterns to trees. Patterns and subjects are bytes, held one to a character.

A node is a tuple whose first item names its kind:

    ("set", characters)                     ("group", number, body)
    ("sequence", nodes)                     ("atomic", body)
    ("choice", nodes)                       ("look", body, how far back, negated)
    ("repeat", body, least, most, greedy)   ("anchor", the same in re's syntax)
    ("backreference", number or name, ignore_case)

Options are applied while reading, so that the tree needs none.
"""

from __future__ import annotations

import re

from gridkit.classad.limits import MAX_PATTERN_NESTING, LimitExceeded
from gridkit.classad.regex.charsets import ANY, ESCAPED_SETS, POSIX_SETS, both_cases, span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Node = tuple[Any, ...]

UNBOUNDED = 2**31
START = r"\A"
_MOST_REPEATS = 65535
_END_OF_LAST_LINE = r"(?=\n?\Z)"
_ANCHORS = {"A": START, "z": r"\Z", "Z": _END_OF_LAST_LINE, "b": r"\b", "B": r"(?!\b)"}
_CONTROLS = {"a": "\a", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_QUANTIFIERS = {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}
_NAME = r"([A-Za-z_]\w{0,31})"


class BadPattern(Exception):
    """The pattern is malformed, or uses a part of PCRE that is not supported."""


def _widths(node: Node) -> tuple[int, int]:
    """The fewest and the most characters that a node can match."""
    kind = node[0]
    if kind in ("sequence", "choice"):
        least, most = zip(*map(_widths, node[1])) if node[1] else ((0,), (0,))
        return (sum(least), sum(most)) if kind == "sequence" else (min(least), max(most))
    if kind == "repeat":
        shortest, longest = _widths(node[1])
        return shortest * node[2], longest * node[3]
    if kind in ("group", "atomic"):
        return _widths(node[-1])
    return {"set": (1, 1), "backreference": (0, UNBOUNDED)}.get(kind, (0, 0))


class Syntax:
    """A parsed pattern: its `tree`, how many `groups` it has, and their numbers by name."""

    def __init__(self, pattern: str, options: str) -> None:
        self.groups = 0
        self.names: dict[str, int] = {}
        self._text = re.sub(r"(?s)\\Q(.*?)(?:\\E|\Z)|\\E|(\\.)", _without_quoting, pattern)
        self._at = 0
        self._options = set(options)
        self._referred: list[int | str] = []
        self.tree = self._choice(0)
        known = {*self.names, *range(1, self.groups + 1)}
        if self._at < len(self._text) or not known.issuperset(self._referred):
            raise BadPattern

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _next(self) -> str:
        char = self._peek()
        if not char:
            raise BadPattern
        self._at += 1
        return char

    def _take(self, literal: str) -> bool:
        found = self._text.startswith(literal, self._at)
        self._at += found * len(literal)
        return found

    def _match(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(pattern, re.A).match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _choice(self, level: int) -> Node:
        if level > MAX_PATTERN_NESTING:
            raise LimitExceeded(
                f"a regular expression nests deeper than the limit of {MAX_PATTERN_NESTING} groups"
            )
        branches = [self._sequence(level)]
        while self._take("|"):
            branches.append(self._sequence(level))
        return ("choice", branches) if len(branches) > 1 else branches[0]

    def _sequence(self, level: int) -> Node:
        nodes = []
        while self._skip_comments() not in ("", "|", ")"):
            if self._quantifier():
                raise BadPattern
            node = self._atom(level)
            if node and node[0] != "anchor":
                node = self._repeated(node)
            if node:
                nodes.append(node)
        return ("sequence", nodes)

    def _skip_comments(self) -> str:
        if "x" in self._options:
            self._match(r"(?:[\s\x85]|#[^\n]*|\(\?#[^)]*\))*")
        elif self._text.startswith("(?#", self._at):
            self._match(r"(?:\(\?#[^)]*\))*")
        return self._peek()

    def _quantifier(self) -> tuple[int, int] | None:
        if self._peek() in _QUANTIFIERS:
            return _QUANTIFIERS[self._next()]
        match = self._match(r"\{(\d{1,9})(,?)(\d{0,9})\}") if self._peek() == "{" else None
        if not match:
            return None
        least = int(match[1])
        most = int(match[3]) if match[3] else UNBOUNDED if match[2] else least
        if not least <= most or least > _MOST_REPEATS or _MOST_REPEATS < most < UNBOUNDED:
            raise BadPattern
        return least, most

    def _repeated(self, node: Node) -> Node:
        self._skip_comments()
        counts = self._quantifier()
        if not counts:
            return node
        self._skip_comments()
        if self._take("+"):
            return ("atomic", ("repeat", node, *counts, True))
        return ("repeat", node, *counts, self._take("?") == ("U" in self._options))

    def _atom(self, level: int) -> Node | None:
        char = self._next()
        if char == "(":
            return self._group(level + 1)
        if char == "[":
            return self._bracketed()
        if char == "\\":
            return self._escape()
        if char == ".":
            return ("set", ANY if "s" in self._options else ESCAPED_SETS["N"])
        if char == "^":
            return ("anchor", r"(?:\A|(?<=\n)(?!\Z))" if "m" in self._options else START)
        if char == "$":
            return ("anchor", r"(?=\n|\Z)" if "m" in self._options else _END_OF_LAST_LINE)
        return ("set", self._cased(frozenset(char)))

    def _cased(self, chars: frozenset[str]) -> frozenset[str]:
        return both_cases(chars) if "i" in self._options else chars

    def _group(self, level: int) -> Node | None:
        if not self._take("?"):
            return self._capture(level)
        if match := self._match(r"([imsxU]*)(?:-([imsxU]*))?([:)])"):
            options = self._options.union(match[1]).difference(match[2] or "")
            if match[3] == ":":
                return self._body(level, options)
            self._options = options
            return None
        if match := self._match(r"(<?)([=!])"):
            body = self._body(level, self._options)
            negated = match[2] == "!"
            return _look_behind(body, negated) if match[1] else ("look", body, 0, negated)
        if self._take(">"):
            return ("atomic", self._body(level, self._options))
        if match := self._match(rf"P={_NAME}\)"):
            return self._backreference(match[1])
        match = self._match(rf"P?<{_NAME}>|'{_NAME}'")
        if not match or (match[1] or match[2]) in self.names:
            raise BadPattern
        self.names[match[1] or match[2]] = self.groups + 1
        return self._capture(level)

    def _capture(self, level: int) -> Node:
        self.groups += 1
        return ("group", self.groups, self._body(level, self._options))

    def _body(self, level: int, options: set[str]) -> Node:
        outside, self._options = self._options, options
        body = self._choice(level)
        self._options = outside
        if not self._take(")"):
            raise BadPattern
        return body

    def _backreference(self, group: int | str) -> Node:
        self._referred.append(group)
        return ("backreference", group, "i" in self._options)

    def _escape(self) -> Node:
        char = self._peek()
        if char in _ANCHORS:
            return ("anchor", _ANCHORS[self._next()])
        if char in ESCAPED_SETS:
            return ("set", ESCAPED_SETS[self._next()])
        if char == "k" and (match := self._match(rf"k[<{{']{_NAME}[>}}']")):
            return self._backreference(match[1])
        if char == "g" and (match := self._match(r"g(\{)?(-?\d{1,5})(?(1)\})")):
            number = int(match[2])
            return self._backreference(number if number >= 0 else self.groups + 1 + number)
        if "1" <= char <= "9" and (match := self._match(r"\d{1,5}")):
            if int(match[0]) <= max(9, self.groups) or char in "89":
                return self._backreference(int(match[0]))
            self._at = match.start()
        return ("set", self._cased(frozenset(self._escaped_character())))

    def _escaped_character(self) -> str:
        char = self._next()
        if not (char.isalnum() and char.isascii()):
            return char
        if char in _CONTROLS:
            return _CONTROLS[char]
        self._at -= 1
        code = 256
        if match := self._match(r"(?:x\{([\dA-Fa-f]{1,8})\}|x([\dA-Fa-f]{1,2}))"):
            code = int(match[1] or match[2], 16)
        elif match := self._match(r"[0-7]{1,3}"):
            code = int(match[0], 8)
        elif match := self._match(r"c([ -~])"):
            code = ord(match[1].upper()) ^ 64
        if code > 255:
            raise BadPattern
        return chr(code)

    def _bracketed(self) -> Node:
        if self._match(r"([:.=])[^]]*\1\]"):
            raise BadPattern  # [:digit:] where [[:digit:]] was meant
        negated = self._take("^")
        chars: set[str] = set()
        first = True
        while first or not self._take("]"):
            first = False
            low = self._member()
            if self._match(r"-(?!\])"):
                high = self._member()
                if not (isinstance(low, str) and isinstance(high, str) and low <= high):
                    raise BadPattern
                chars |= self._cased(span(low, high))
            else:
                chars |= self._cased(frozenset(low)) if isinstance(low, str) else low
        return ("set", ANY - chars if negated else frozenset(chars))

    def _member(self) -> str | frozenset[str]:
        if self._peek() == "[" and (match := self._match(r"\[:(\^?)(\w*):\]")):
            if match[2] not in POSIX_SETS:
                raise BadPattern
            chars = self._cased(POSIX_SETS[match[2]])
            return ANY - chars if match[1] else chars
        if not self._take("\\"):
            return self._next()
        if self._peek() in ESCAPED_SETS and self._peek() != "N":
            return ESCAPED_SETS[self._next()]
        return "\b" if self._take("b") else self._escaped_character()


def _look_behind(body: Node, negated: bool) -> Node:
    """A look-behind as one look for each branch, since each has its own fixed width."""
    looks = []
    for branch in body[1] if body[0] == "choice" else [body]:
        least, most = _widths(branch)
        if least != most:
            raise BadPattern
        looks.append(("look", branch, least, negated))
    return ("sequence", looks) if negated else ("atomic", ("choice", looks))


def _without_quoting(match: re.Match[str]) -> str:
    r"""Spells out the text between \Q and \E."""
    return match[2] or "".join(f"\\x{ord(char):02x}" for char in match[1] or "")
