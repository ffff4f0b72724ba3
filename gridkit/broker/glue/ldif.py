"""LDIF text as typed entries. A malformed entry is kept with its fault, for the join to weigh."""

from __future__ import annotations

import re
from binascii import a2b_base64
from functools import lru_cache

from gridkit.base.errors import printable
from gridkit.broker.glue.schema import LISTS, kind_of, literal
from gridkit.classad.tree import List, Literal
from gridkit.classad.values import from_bytes, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

    from gridkit.broker.table.resources import Problem
    from gridkit.classad.parser import Entries
    from gridkit.classad.values import Value

_ENTRY_START = re.compile(r"\n(?=[dD][nN] *:)")
_NAME = re.compile(r"([A-Za-z][\w-]*)(?:;[\w;-]+)? *", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_RDN = r"([^=,]*)=([^,\\]*(?:\\.[^,\\]*)*)"
_DN = re.compile(rf"{_RDN}(?:,{_RDN})?")
_DN_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|(.))")
# What ldapsearch prints between entries.
_BETWEEN = "version|search|result|ref|control|pagedresults|text|matchedDN"
_STRAY = re.compile(rf"^(?!#|(?:{_BETWEEN}):).*\S", re.MULTILINE | re.IGNORECASE)


class Entry:
    """`kind` and `key` are the two sides of the DN's first part, and `above` is its second part.

    All are in lower case; `name` is the key as written. `fault` is a line's text and its cause.
    """

    __slots__ = ("above", "attributes", "fault", "key", "kind", "name", "offset")

    def __init__(self, offset: int, kind: str, name: str, above: tuple[str, str]) -> None:
        self.offset = offset
        self.kind = kind
        self.name = name
        self.key = name.lower()
        self.above = above
        self.attributes: Entries = {}
        self.fault: tuple[str, str] | None = None

    def get(self, key: str) -> Value:
        """The value of a single-valued attribute, or None."""
        found = self.attributes.get(key)
        return found[1].value if found and type(found[1]) is Literal else None

    def words(self, *keys: str) -> tuple[str, ...]:
        """The strings in the first of these attributes that the entry has."""
        for key in keys:
            if found := self.attributes.get(key):
                cell = found[1]
                if type(cell) is List:
                    return cell.strings or ()
                return (cell.value,) if type(cell) is Literal and type(cell.value) is str else ()
        return ()

    def word(self, *keys: str) -> str:
        return (self.words(*keys) or ("",))[0]


class Directory:
    """The entries of the wanted kinds. Others are passed over unread."""

    def __init__(self, text: str, kinds: Collection[str]) -> None:
        self._text = text
        self._lines = _Lines()
        self._by_kind: dict[str, list[Entry]] = {kind: [] for kind in kinds}
        self._problems: dict[tuple[int, str], None] = {}
        starts = [found.start() for found in _ENTRY_START.finditer("\n" + text)]
        self._read_gap(0, text[: starts[0]] if starts else text, None)
        for start, end in zip(starts, [*starts[1:], len(text)]):
            body, _, gap = text[start:end].partition("\n\n")
            entry = self._read_entry(start, body)
            if gap:
                self._read_gap(start + len(body) + 2, gap, entry)

    def entries(self, kind: str) -> list[Entry]:
        return self._by_kind[kind]

    def are_sound(self, entries: Collection[Entry], cost: str) -> bool:
        """Whether all these entries are well formed. Reports each that is not, and what is lost."""
        faulty = [entry for entry in entries if entry.fault]
        for entry in faulty:
            line, cause = entry.fault or ("", "")
            following = _ENTRY_START.search(self._text, entry.offset)
            end = following.start() if following else None
            # So much of a line comes before ldapsearch folds it.
            found = self._text.find(f"\n{line[:75]}", entry.offset, end) + 1
            self.report(found or entry.offset, f"{cause}; {cost}")
        return not faulty

    def report(self, offset: int, message: str) -> None:
        self._problems[offset, printable(message)] = None

    def problems(self) -> list[Problem]:
        found = []
        line, counted = 1, 0
        for offset, message in sorted(self._problems):
            line += self._text.count("\n", counted, offset)
            counted = offset
            found.append((line, message))
        return found

    def _read_entry(self, offset: int, body: str) -> Entry | None:
        dn, *lines = body.replace("\n ", "").split("\n")
        try:
            parts = _DN.match(_text_of(dn.partition(":")[2]))
        except ValueError:
            parts = None
        if not parts:
            if dn.partition(":")[2].strip():
                self.report(offset, "this is no distinguished name; the entry is left out")
            return None
        kind = parts[1].strip().lower()
        if kind not in self._by_kind:
            return None
        above = (parts[3].strip().lower(), _unescape(parts[4]).lower()) if parts[3] else ("", "")
        entry = Entry(offset, kind, _unescape(parts[2]), above)
        self._fill(entry, lines)
        self._by_kind[kind].append(entry)
        return entry

    def _fill(self, entry: Entry, lines: list[str]) -> None:
        attributes: dict[str, Any] = entry.attributes
        lists: dict[str, list[str]] = {}
        for line in lines:
            key, pair = self._lines[line]
            if key in LISTS:
                if key in lists:
                    lists[key].append(pair[1])
                else:
                    lists[key] = [pair[1]]
                    attributes[key] = pair
            elif not key:
                if pair:
                    entry.fault = entry.fault or (line, pair)
            elif attributes.setdefault(key, pair) != pair and key.startswith("glue"):
                entry.fault = entry.fault or (line, f"{pair[0]} may have only one value")
        for key, items in lists.items():
            attributes[key] = (attributes[key][0], List.of_strings(items))

    def _read_gap(self, offset: int, gap: str, before: Entry | None) -> None:
        """Attributes that follow an empty line: an entry that lost its DN, or the rest of one."""
        # Made a comment, the rest of a folded line keeps its length.
        stray = _STRAY.search(gap.replace("\n ", "\n#"))
        if not stray:
            return
        if before and "=" not in stray[0] and "objectclass" not in gap.lower():
            before.fault = before.fault or (stray[0], "an empty line cuts this entry in two")
        else:
            self.report(offset + stray.start(), "expected dn: to start an entry; it is left out")


class _Lines(dict[str, tuple[str, "Any"]]):
    """Most lines of a directory repeat, so each is read once, and its result is shared.

    The result is (key, (name, value)), or else ("", the fault if there is one).
    """

    def __missing__(self, line: str) -> tuple[str, Any]:
        written, colon, rest = line.partition(":")
        name, key, kind = _attribute(written)
        found: tuple[str, Any]
        if key and colon:
            try:
                text = _text_of(rest)
                found = key, (name, text if kind is list else literal(kind, text))
            except ValueError as error:
                found = "", f"{name} {error}"
        elif line.startswith("#") or not line.strip():
            return "", None
        else:
            found = "", "expected name: value"
        self[line] = found
        return found


@lru_cache(maxsize=4096)
def _attribute(written: str) -> tuple[str, str, type]:
    """An attribute's name, key and type. The key is empty if the text is not a name."""
    found = _NAME.fullmatch(written)
    name = found[1] if found else ""
    return name, name.lower(), kind_of(name.lower())


def _text_of(rest: str) -> str:
    """A value, from what follows the first colon of its line."""
    if rest.startswith("<"):
        raise ValueError("is given as a URL, which is not followed")
    if not rest.startswith(":"):
        return rest.strip()
    encoded = rest[1:].strip()
    if len(encoded) % 4 or not _BASE64.fullmatch(encoded):
        raise ValueError("is not valid base64")
    return a2b_base64(encoded).decode(errors="replace").strip()


def _unescape(value: str) -> str:
    def character(escape: re.Match[bytes]) -> bytes:
        return escape[2] or bytes.fromhex(escape[1].decode())

    if "\\" in value:
        value = from_bytes(_DN_ESCAPE.sub(character, to_bytes(value)))
    return value.strip()
