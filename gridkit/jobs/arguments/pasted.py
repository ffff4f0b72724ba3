"""Finding the look-alikes of spaces, quotes and dashes that come with pasted text."""

from __future__ import annotations

import re
import unicodedata

_QUOTES = "\xab\xb4\xbb\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\uff02\uff07"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d"
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0"


def look_alike(unquoted: str) -> str:
    """A message about the first look-alike character in the text, or "" if it has none."""
    for found in re.finditer(r"[^\0-\x7f]", unquoted):
        char, at = found[0], found.start()
        category = unicodedata.category(char)
        if category.startswith("Z"):
            advice = "type an ordinary space"
        elif category in ("Cc", "Cf") or char in _BLANK_LETTERS:
            advice = "it is invisible, so type that part again"
        elif char in _QUOTES:
            advice = "type a straight quote"
        elif char in _DASHES and re.search(r"[\s=]-?\Z", f" {unquoted[max(0, at - 2) : at]}"[-2:]):
            advice = "type - or --"
        else:
            continue
        name = unicodedata.name(char, "control character").lower()
        return f"U+{ord(char):04X} ({name}): {advice}, or put it inside '...' if it is meant"
    return ""
