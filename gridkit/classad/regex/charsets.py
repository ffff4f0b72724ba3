"""The named sets of characters, as the C locale has them."""

from __future__ import annotations

import re


def span(low: str, high: str) -> frozenset[str]:
    return frozenset(map(chr, range(ord(low), ord(high) + 1)))


ANY = span("\0", "\xff")
_DIGITS = span("0", "9")
_LETTERS = span("A", "Z") | span("a", "z")

POSIX_SETS = {
    "alnum": _LETTERS | _DIGITS,
    "alpha": _LETTERS,
    "ascii": span("\0", "\x7f"),
    "blank": frozenset(" \t"),
    "cntrl": span("\0", "\x1f") | {"\x7f"},
    "digit": _DIGITS,
    "graph": span("!", "~"),
    "lower": span("a", "z"),
    "print": span(" ", "~"),
    "punct": span("!", "~") - _LETTERS - _DIGITS,
    "space": span("\t", "\r") | {" "},
    "upper": span("A", "Z"),
    "word": _LETTERS | _DIGITS | {"_"},
    "xdigit": _DIGITS | span("A", "F") | span("a", "f"),
}

ESCAPED_SETS = {
    "d": _DIGITS,
    "h": frozenset(" \t\xa0"),
    "s": POSIX_SETS["space"],
    "v": span("\n", "\r") | {"\x85"},
    "w": POSIX_SETS["word"],
}
ESCAPED_SETS.update({letter.upper(): ANY - chars for letter, chars in ESCAPED_SETS.items()})
ESCAPED_SETS["N"] = ANY - {"\n"}


def both_cases(chars: frozenset[str]) -> frozenset[str]:
    return chars.union(map(str.swapcase, chars & _LETTERS))


def in_re_syntax(chars: frozenset[str]) -> str:
    if len(chars) == 1:
        return re.escape(*chars)
    negated = len(chars) > len(ANY) // 2
    listed = re.escape("".join(sorted(ANY - chars if negated else chars)))
    if not listed:
        return "(?s:.)" if negated else r"[^\s\S]"
    return f"[^{listed}]" if negated else f"[{listed}]"
