"""LDIF text as typed entries. A malformed entry is kept with its fault, for the join to weigh.

A directory is many times larger as objects than as text. So only each entry's name and place are
kept, and its attributes are read from the text whenever they are needed.
"""

from __future__ import annotations

import re
from binascii import a2b_base64
from collections import deque
from functools import cache, lru_cache
from sys import intern

from gridkit.base.errors import printable
from gridkit.broker.glue.schema import LISTS, kind_of, literal
from gridkit.broker.table.source import blocks_of, line_numbers, pieces, read_at
from gridkit.classad.tree import List, Literal
from gridkit.classad.values import from_bytes, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

    from gridkit.broker.table.resources import Problem
    from gridkit.broker.table.source import Source
    from gridkit.classad.parser import Entries
    from gridkit.classad.values import Value

    Name = tuple[str, str, tuple[str, str]]  # an entry's kind, its name, and what is above it
    Fault = tuple[str, str]  # a line's text, and what is wrong with it
    Content = tuple[Entries, Fault | None]

_ENTRY_START = re.compile(rb"\n([dD][nN] *:.*(?:\n .*)*)")
_MOST_OPEN_ENTRIES = 8000
_MOST_KNOWN_LINES = 50_000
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

    All are in lower case; `name` is the key as written.
    """

    __slots__ = ("_directory", "above", "content", "key", "kind", "name", "offset", "size")

    def __init__(self, directory: Directory | None, offset: int, size: int, dn: Name) -> None:
        self._directory = directory
        self.offset = offset
        self.size = size
        self.kind, self.name, self.above = dn
        key = self.name.lower()
        self.key = self.name if key == self.name else key  # one string in place of two
        self.content: Content | None = None  # while the directory keeps it

    def _read(self) -> Content:
        return self._directory.open(self) if self._directory else ({}, None)

    @property
    def attributes(self) -> Entries:
        return (self.content or self._read())[0]

    @property
    def fault(self) -> Fault | None:
        return (self.content or self._read())[1]

    def get(self, key: str) -> Value:
        """The value of a single-valued attribute, or None."""
        found = self.attributes.get(key)
        return found[1].value if found and type(found[1]) is Literal else None

    def words(self, *keys: str) -> tuple[str, ...]:
        """The strings in the first of these attributes that the entry has."""
        attributes = (self.content or self._read())[0]
        for key in keys:
            if found := attributes.get(key):
                cell = found[1]
                if type(cell) is List:
                    return cell.strings or ()
                return (cell.value,) if type(cell) is Literal and type(cell.value) is str else ()
        return ()

    def excerpt(self, keys: tuple[str, ...]) -> Entry:
        """The entry with at least these attributes, which is quicker to read than all."""
        if self.content or not self._directory:
            return self
        part = Entry(None, self.offset, self.size, (self.kind, self.name, self.above))
        part.content = self._directory.read_only(self, keys)
        return part

    def word(self, *keys: str) -> str:
        return (self.words(*keys) or ("",))[0]


class Directory:
    """The entries of the wanted kinds. Others are passed over unread."""

    def __init__(self, source: Source, kinds: Collection[str]) -> None:
        self._source = source
        self._lines = _Lines()
        self._by_kind: dict[str, list[Entry]] = {kind: [] for kind in kinds}
        self._problems: dict[tuple[int, str], None] = {}
        self._cuts: dict[Entry, Fault] = {}
        self._open: deque[Entry] = deque()
        offset = 0
        for piece in pieces(blocks_of(source), b"\ndn:"):
            self._find_entries(offset, piece)
            offset += len(piece)

    def close(self) -> None:
        """Free the entries now. They refer to their directory, so only a collection would."""
        vars(self).clear()

    def entries(self, kind: str) -> list[Entry]:
        return self._by_kind[kind]

    def are_sound(self, entries: Collection[Entry], cost: str) -> bool:
        """Whether all these entries are well formed. Reports each that is not, and what is lost."""
        faulty = [entry for entry in entries if entry.fault]
        for entry in faulty:
            line, cause = entry.fault or ("", "")
            # So much of a line comes before ldapsearch folds it.
            text = read_at(self._source, entry.offset, entry.size)
            found = text.find(f"\n{line[:75]}".encode()) + 1
            self.report(entry.offset + found, f"{cause}; {cost}")
        return not faulty

    def report(self, offset: int, message: str) -> None:
        self._problems[offset, printable(message)] = None

    def problems(self) -> list[Problem]:
        found = sorted(self._problems)
        lines = line_numbers(self._source, [offset for offset, _ in found])
        return [(line, message) for line, (_, message) in zip(lines, found)]

    def _find_entries(self, offset: int, text: bytes) -> None:
        dns = list(_ENTRY_START.finditer(b"\n" + text))
        starts = [*(dn.start() for dn in dns), len(text)]
        self._read_gap(offset, text[: starts[0]].decode(), None)
        for dn, start, end in zip(dns, starts, starts[1:]):
            entry = None
            if name := self._read_name(offset + start, dn[1].decode().replace("\n ", "")):
                entry = Entry(self, offset + start, end - start, name)
                self._by_kind[entry.kind].append(entry)
            gap = text.find(b"\n\n", start, end) + 2
            if 1 < gap < end:
                self._read_gap(offset + gap, text[gap:end].decode(), entry)

    def _read_name(self, offset: int, dn: str) -> Name | None:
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
        return intern(kind), _unescape(parts[2]), _above(parts[3] or "", parts[4] or "")

    def open(self, entry: Entry) -> Content:
        """Read an entry's attributes. It keeps them until many others have been read."""
        attributes, fault = self._read_lines(self._body(entry).split("\n")[1:])
        entry.content = content = attributes, fault or self._cuts.get(entry)
        self._open.append(entry)
        if len(self._open) > _MOST_OPEN_ENTRIES:
            self._open.popleft().content = None
        return content

    def read_only(self, entry: Entry, keys: tuple[str, ...]) -> Content:
        """An entry's attributes whose names start with one of these."""
        return self._read_lines(_lines_starting(keys).findall(self._body(entry)))

    def _body(self, entry: Entry) -> str:
        text = read_at(self._source, entry.offset, entry.size).decode()
        return text.partition("\n\n")[0].replace("\n ", "")

    def _read_lines(self, lines: list[str]) -> Content:
        attributes: dict[str, Any] = {}
        lists: dict[str, list[str]] = {}
        fault = None
        known = self._lines
        for line in lines:
            key, pair = known[line]
            if key in LISTS:
                if key in lists:
                    lists[key].append(pair[1])
                else:
                    lists[key] = [pair[1]]
                    attributes[key] = pair
            elif not key:
                if pair:
                    fault = fault or (line, pair)
            elif key not in attributes:
                attributes[key] = pair
            elif attributes[key] != pair and key.startswith("glue"):
                fault = fault or (line, f"{pair[0]} may have only one value")
        for key, items in lists.items():
            attributes[key] = (attributes[key][0], List.of_strings(items))
        return attributes, fault

    def _read_gap(self, offset: int, gap: str, before: Entry | None) -> None:
        """Attributes that follow an empty line: an entry that lost its DN, or the rest of one."""
        # Made a comment, the rest of a folded line keeps its length.
        stray = _STRAY.search(gap.replace("\n ", "\n#"))
        if not stray:
            return
        if before and "=" not in stray[0] and "objectclass" not in gap.lower():
            self._cuts[before] = stray[0], "an empty line cuts this entry in two"
        else:
            offset += len(gap[: stray.start()].encode())
            self.report(offset, "expected dn: to start an entry; it is left out")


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
        if len(self) >= _MOST_KNOWN_LINES:
            self.clear()
        self[line] = found
        return found


@lru_cache(maxsize=4096)
def _attribute(written: str) -> tuple[str, str, type]:
    """An attribute's name, key and type. The key is empty if the text is not a name."""
    found = _NAME.fullmatch(written)
    name = found[1] if found else ""
    return name, name.lower(), kind_of(name.lower())


@cache
def _lines_starting(keys: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"\n((?i:{'|'.join(keys)}).*)", re.ASCII)


@lru_cache(maxsize=256)
def _above(kind: str, key: str) -> tuple[str, str]:
    """The second part of a DN. The entries under one parent share it."""
    return (intern(kind.strip().lower()), _unescape(key).lower()) if kind else ("", "")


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
