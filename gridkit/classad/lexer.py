"""Text to tokens, and tokens to the leaves of a tree.

A token is just its text. Positions are worked out only when something has failed.
"""

from __future__ import annotations

import re
from functools import cache
from itertools import islice

from gridkit.base.errors import SourceError
from gridkit.classad.limits import LimitExceeded
from gridkit.classad.tree import Expr, List, Literal, Reference, Select
from gridkit.classad.values import (
    ERROR,
    INT_MAX,
    INT_MIN,
    UNDEFINED,
    from_bytes,
    to_bytes,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

END = ""
CONSTANTS = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
RESERVED = {*CONSTANTS, "is", "isnt"}
ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}

# An unclosed quote or comment runs to the end, so that no text is ever scanned twice.
COMMENT = r"#[^\n]*|//[^\n]*|/\*.*?\*/"
STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"?'
PLAIN_STRING = r'"[^"\\\0]*"'
QUOTED_NAME = r"'[^'\\]*(?:\\.[^'\\]*)*'?"
_LINE_FORM_STRING = r'"(?:\\"(?!\s*\Z)|[^"])*"?'
# Two short cuts: `other.Name` is one token, and so is a whole list of plain strings.
_PATH = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|)"
_STRING_LIST = rf"\{{\s*{PLAIN_STRING}(?:\s*,\s*{PLAIN_STRING}){{0,9999}}\s*\}}"
_NUMBER = r"\.?\d[\w.]*(?:(?<=[eE])[-+]\w*)?"
_OPERATOR = r"&&|\|\||=[?!]=|[=!<>]=|<<|>>>?|\?\s*:"

_FACTORS = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_SURE_DIGITS = 18  # so many always fit in 64 bits
_new = tuple.__new__
_LONGEST_CACHED_TOKEN = 200
_MOST_CACHED_TOKENS = 20_000


def _token_pattern(*strings: str) -> re.Pattern[str]:
    unclosed_comment = r"/\*(?!.*?\*/).*"
    tokens = (_PATH, "[;,()]", *strings, _OPERATOR, _NUMBER, QUOTED_NAME, "[^#/]|/(?![/*])")
    return re.compile(rf"\s*(?:({'|'.join(tokens)}|{unclosed_comment})|{COMMENT}|\Z)", re.S | re.A)


@cache
def _plain_pattern() -> re.Pattern[str]:
    return _token_pattern(STRING, _STRING_LIST)


def plain_tokens(text: str) -> list[str]:
    """The same as Span.tokens, for a whole text that is not in the line form."""
    return [*filter(None, _plain_pattern().findall(text)), END, END]


class SourceLimitExceeded(SourceError, LimitExceeded):
    """A limit that was passed at a known place."""


class BadToken(Exception):
    """A token that is malformed in itself."""

    def __init__(self, token: str, cause: str) -> None:
        self.token = token
        self.cause = cause


class Span:
    """A stretch of a file's text. With `line_form`, it is one line of the form without `;`."""

    __slots__ = ("end", "filename", "first_line", "line_form", "start", "text")

    def __init__(
        self,
        text: str,
        filename: str,
        first_line: int,
        start: int,
        end: int,
        line_form: bool = False,
    ) -> None:
        self.text = text
        self.filename = filename
        self.first_line = first_line
        self.start = start
        self.end = end
        self.line_form = line_form

    def part(self, start: int, end: int, line_form: bool = False) -> Span:
        return Span(self.text, self.filename, self.first_line, start, end, line_form)

    def tokens(self) -> list[str]:
        """The tokens, and END twice, so that a parser can look ahead without a check."""
        if not self.line_form:
            return plain_tokens(self.text[self.start : self.end])
        found = filter(None, _line_form_pattern().findall(self.text, self.start, self.end))
        return [*(_with_escapes(token) if token[0] == '"' else token for token in found), END, END]

    def places(self) -> Iterator[tuple[int, int]]:
        """Where each token starts and ends."""
        for match in self._pattern().finditer(self.text, self.start, self.end):
            if match[1]:
                yield match.span(1)

    def error(self, cause: str, offset: int, kind: type[SourceError] = SourceError) -> SourceError:
        return kind(cause, self.filename, self.text, offset, self.first_line)

    def error_at_token(self, index: int, cause: str) -> SourceError:
        return self.error(cause, next(islice(self.places(), index, None))[0])

    def _pattern(self) -> re.Pattern[str]:
        return _line_form_pattern() if self.line_form else _plain_pattern()


@cache
def _line_form_pattern() -> re.Pattern[str]:
    return _token_pattern(_LINE_FORM_STRING)


def _with_escapes(token: str) -> str:
    """Double a token's backslashes. In the line form, only one before a quote escapes."""
    return token[:-1].replace("\\", "\\\\").replace('\\\\"', '\\"') + token[-1]


def is_plain_name(word: str) -> bool:
    return word.isidentifier() and word.isascii() and word.lower() not in RESERVED


def is_number(token: str) -> bool:
    return "0" <= token.removeprefix(".")[:1] <= "9"


class _Leaves(dict[str, "Expr | None"]):
    """Each token's leaf, or None for punctuation. Ads repeat their words, so this is a cache."""

    def __missing__(self, token: str) -> Expr | None:
        leaf = make_leaf(token)
        if len(token) <= _LONGEST_CACHED_TOKEN:
            if len(self) >= _MOST_CACHED_TOKENS:
                self.clear()
            self[token] = leaf
        return leaf


LEAVES = _Leaves()


def make_leaf(token: str) -> Expr | None:
    if token.isdigit() and len(token) <= _SURE_DIGITS and token.isascii():
        return _new(Literal, (Literal, int(token), token))
    first = token[:1]
    if first == '"':
        return _new(Literal, (Literal, unquote(token), ""))
    if first == "{":
        return List.of_strings(token.split('"')[1::2]) if token != "{" else None
    if is_number(token):
        return number_literal(token)
    if first == "'":
        if token == "''":
            raise BadToken(token, "a name cannot be empty; strings take double quotes")
        return Reference(unquote(token))
    if first.isidentifier() and first.isascii():
        return _word(token)
    if token.startswith("/*"):
        raise BadToken(token, "this comment is never closed")
    return None


def _word(token: str) -> Expr | None:
    first, _, second = token.partition(".")
    key = first.lower()
    if second.lower() in RESERVED:
        raise BadToken(token, f"{second} is a reserved word; as a name it needs single quotes")
    if key in RESERVED and key not in CONSTANTS:
        return None
    leaf = Literal(CONSTANTS[key]) if key in CONSTANTS else Reference(first)
    return Select(leaf, second) if second else leaf


def number_literal(token: str, negative: bool = False) -> Literal:
    sign = "-" if negative else ""
    if token.isdigit():
        number = int(sign + (token.lstrip("0")[:20] or "0"))
        if not INT_MIN <= number <= INT_MAX:
            raise BadToken(token, "this integer does not fit in 64 bits; write it as a real")
        return Literal(number, sign + token)
    match = re.fullmatch(r"((?:\d+|\d*\.\d+)(?:e[-+]?\d+)?)([bkmgt]?)", token.lower())
    if not match:
        raise BadToken(token, "this is not a number; a string needs double quotes")
    return Literal(float(sign + match[1]) * _FACTORS.get(match[2], 1), sign + token)


def unquote(token: str) -> str:
    body = token[1:-1]
    has_escapes = "\\" in body
    ends_escaped = has_escapes and (len(body) - len(body.rstrip("\\"))) % 2
    if len(token) < 2 or token[-1] != token[0] or ends_escaped:
        raise BadToken(token, "this quote is never closed")
    if has_escapes:
        body = from_bytes(to_bytes(re.sub(r"(?s)\\([0-3][0-7][0-7]|[0-7]{1,2}|.)", _escaped, body)))
    if "\0" in body:
        raise BadToken(token, "a string cannot hold a NUL character")
    return body


def _escaped(match: re.Match[str]) -> str:
    escape = match[1]
    if "0" <= escape[0] <= "7":
        return from_bytes(bytes([int(escape, 8)]))
    return ESCAPES.get(escape, escape)
