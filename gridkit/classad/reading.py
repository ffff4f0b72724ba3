"""Whole texts to ads and expressions: the three dialects, and messages that point at a mistake."""

from __future__ import annotations

import re
from functools import cache
from itertools import islice

from gridkit.base.errors import SourceError, printable
from gridkit.classad.ad import ClassAd
from gridkit.classad.lexer import (
    COMMENT,
    END,
    QUOTED_NAME,
    STRING,
    BadToken,
    SourceLimitExceeded,
    Span,
)
from gridkit.classad.limits import MAX_AD_SIZE, MAX_NESTING, LimitExceeded
from gridkit.classad.parser import TooDeep, Unexpected, read_attributes, read_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.classad.tree import Expr

_FAILURES = (Unexpected, BadToken, TooDeep)
_LONGEST_QUOTED_TOKEN = 30
_GAP = rf"[\s;]*({COMMENT}|)"
_LONGEST_PIECED_AD = 1 << 16
_SEPARATORS = ("';'", "','", "',' or '}'", "',' or ')'", "']'", "')'")


def parse_expression(text: str, filename: str = "<expression>", first_line: int = 1) -> Expr:
    """One expression. `first_line` is the number that messages give to the text's first line."""
    span = Span(text, filename, first_line, 0, len(text))
    tokens = _tokens(span)
    try:
        expr, at = read_expression(tokens, 0)
        if tokens[at] != END:
            raise Unexpected(at, "an operator")
    except _FAILURES as failure:
        raise _explain(failure, span, tokens) from None
    return expr


def parse_ad(text: str, filename: str = "<ad>", first_line: int = 1) -> ClassAd:
    """One ad: bracketed, bare JDL, or one `Name = value` a line."""
    span = Span(text, filename, first_line, 0, len(text))
    try:
        return _parse_span(span)
    except SourceError as error:
        paragraphs = [] if isinstance(error, LimitExceeded) else _line_form(span)
        if not paragraphs:
            raise
    return _parse_lines([line for paragraph in paragraphs for line in paragraph])


def parse_ads(text: str, filename: str = "<ads>", first_line: int = 1) -> Iterator[ClassAd]:
    """Ads that follow one another: bracketed, or in the line form with blank lines between."""
    whole = Span(text, filename, first_line, 0, len(text))
    start = skip_gap(text, 0)
    if not text.startswith("[", start):
        paragraphs = _line_form(whole)
        if paragraphs:
            yield from map(_parse_lines, paragraphs)
        elif start < len(text):
            yield _parse_span(whole)
        return
    for ad, end in closed_ads(text, filename, first_line, start):
        yield ad
        start = end
    start = skip_gap(text, start)
    if start < len(text):
        if text[start] != "[":
            raise whole.error("expected '[' to start the next ad", start)
        yield _parse_span(whole.part(start, len(text)))


def closed_ads(
    text: str, filename: str, first_line: int, start: int
) -> Iterator[tuple[ClassAd, int]]:
    """Bracketed ads, each with the offset after it, up to other text or an unclosed ad."""
    from gridkit.classad.phrases import known_entries

    while True:
        start = start + 1 if text.startswith("\n[", start) else skip_gap(text, start)
        if not text.startswith("[", start):
            return
        end = text.find("]", start, start + _LONGEST_PIECED_AD) + 1
        if end and (entries := known_entries(text[start + 1 : end - 1])) is not None:
            ad = ClassAd.from_entries(
                entries, None, (Span(text, filename, first_line, start, end),)
            )
        elif end := find_ad_end(text, start) or 0:
            ad = _parse_span(Span(text, filename, first_line, start, end))
        else:
            return
        yield ad, end
        start = end


def find_ad_end(text: str, start: int = 0) -> int | None:
    """The offset after the `]` that closes the first ad from `start`; None if there is none yet.

    With this, a reader of a pipe can tell when a whole ad has arrived.
    """
    skip = _to_next_bracket().match
    level = 0
    while (match := skip(text, start)) and match.end() > start:
        start = match.end()
        if match[1] == "[":
            level += 1
        elif match[1]:
            level -= 1
            if level <= 0:
                return start
    return None


@cache
def _to_next_bracket() -> re.Pattern[str]:
    """Its count bounds the memory."""
    plain = r"""[^]["'#/]*"""
    opaque = rf"{STRING}|{QUOTED_NAME}|{COMMENT}|/\*.*|/"
    return re.compile(rf"{plain}(?:(?:{opaque}){plain}){{0,999}}([][]?)", re.S)


def skip_gap(text: str, at: int) -> int:
    skip = re.compile(_GAP, re.S | re.A).match
    while match := skip(text, at):
        at = match.end()
        if not match[1]:
            break
    return at


def _tokens(span: Span) -> list[str]:
    _check_size(span, span.end)
    return span.tokens()


def _check_size(span: Span, end: int) -> None:
    if end - span.start > MAX_AD_SIZE:
        cause = f"longer than the limit of {MAX_AD_SIZE:,} characters"
        raise span.error(cause, span.start, SourceLimitExceeded)


def _parse_span(span: Span) -> ClassAd:
    tokens = _tokens(span)
    if tokens[0] == END:
        raise span.error("there is no ad here; the text is empty, or all comments", span.start)
    try:
        if tokens[0] != "[":
            entries, _ = read_attributes(tokens, 0, END)
        else:
            entries, at = read_attributes(tokens, 1, "]")
            while tokens[at] == ";":
                at += 1
            if tokens[at] != END:
                raise Unexpected(at, "nothing after the ad's closing ']'")
    except _FAILURES as failure:
        raise _explain(failure, span, tokens) from None
    return ClassAd.from_entries(entries, sources=(span,))


def _line_form(whole: Span) -> list[list[Span]]:
    """The lines of each paragraph; none unless the text is in the line form.

    That form has several lines that start `name =`, and no `;` after any attribute. So a JDL file
    that lacks only some of its semicolons is never taken for it.
    """
    paragraphs: list[list[Span]] = []
    attributes = end = 0
    for match in re.finditer(r"(?m)^[ \t]*[^\s#].*", whole.text):
        line = whole.part(*match.span(), line_form=True)
        tokens = _tokens(line)
        if tokens[0] == END:
            continue
        if tokens[0] == "[" or _has_semicolon(tokens):
            return []
        attributes += tokens[1] == "="
        if not paragraphs or re.search(r"\n[ \t\r]*\n", whole.text[end : line.start]):
            paragraphs.append([])
        paragraphs[-1].append(line)
        end = line.end
    return paragraphs if attributes > 1 else []


def _has_semicolon(tokens: list[str]) -> bool:
    """Whether there is one outside all brackets."""
    level = 0
    for token in tokens:
        level += (token in ("[", "(")) - (token in ("]", ")"))
        if token == ";" and level <= 0:
            return True
    return False


def _parse_lines(lines: list[Span]) -> ClassAd:
    _check_size(lines[0], lines[-1].end)
    entries = {}
    for line in lines:
        entries.update(_parse_span(line).entries)
    return ClassAd.from_entries(entries, sources=lines)


def _explain(
    failure: Unexpected | BadToken | TooDeep, span: Span, tokens: list[str]
) -> SourceError:
    index = tokens.index(failure.token) if isinstance(failure, BadToken) else failure.index
    places = list(islice(span.places(), max(0, index - 1), index + 1))
    before, after = places.pop(0) if index and places else (span.start, span.start)
    offset = places[0][0] if places else after
    if isinstance(failure, BadToken):
        return span.error(failure.cause, offset)
    if isinstance(failure, TooDeep):
        cause = f"nested deeper than the limit of {MAX_NESTING} levels"
        return span.error(cause, offset, SourceLimitExceeded)

    token = tokens[index]
    if span.text.startswith('"', before) and "\n" in span.text[before:after]:
        return span.error("this string runs past its line; is its closing quote missing?", before)
    if token != END and token[0] in "\u201c\u201d\u2018\u2019":
        return span.error('this is a typographic quote; strings take plain " quotes', offset)
    if token == "=" and failure.wanted in (*_SEPARATORS, "an operator"):
        return span.error("unexpected '='; to compare, write '=='", offset)
    if failure.wanted in _SEPARATORS and "\n" in span.text[after:offset]:
        # The place to mend is the end of the earlier line.
        offset = after
    cause = f"expected {failure.wanted} before {_describe(token)}"
    if span.line_form:
        cause += "; in a file without ';', each line is one attribute"
    return span.error(cause, offset)


def _describe(token: str) -> str:
    if token == END:
        return "the end"
    if len(token) == 1 and not (token.isascii() and token.isprintable()):
        return f"the character U+{ord(token):04X}"
    if len(token) > _LONGEST_QUOTED_TOKEN:
        token = token[:_LONGEST_QUOTED_TOKEN] + "..."
    return printable(token if token[0] in "\"'" else f"'{token}'")
