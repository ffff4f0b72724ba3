"""Putting one workunit's values in the place of `_PARAM_`, `{{column}}`, `{}` and its kin."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput
from gridkit.classad import ClassAd, Expr, rewrite, walk
from gridkit.classad.tree import Call, List, Literal, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence

PARAM = "_PARAM_"

# What neither a shell, a glob nor an expansion of variables would read as syntax.
is_plain = re.compile(r"[\w.,:/+=@%-]+", re.ASCII).fullmatch

VALUE, SEQUENCE = "{}", "{#}"


def _without_extension(path: str) -> str:
    stem, dot, extension = path.rpartition(".")
    return stem if dot and "/" not in extension else path


def _folder_of(path: str) -> str:
    return os.path.dirname(path.rstrip("/") or path[:1]) or "."


# What each makes of a value, as in GNU parallel.
PATH_PARTS: dict[str, Callable[[str], str]] = {
    VALUE: str,
    "{.}": _without_extension,
    "{/}": os.path.basename,
    "{//}": _folder_of,
    "{/.}": lambda path: _without_extension(os.path.basename(path)),
}
PATH_PLACEHOLDERS = (*PATH_PARTS, SEQUENCE)
COLUMN = r"\{\{([^{}]+)\}\}"


def with_parts(row: Sequence[str], index: int, path_tokens: Sequence[str]) -> Sequence[str]:
    """A workunit's row, and then its value for each of these PATH_PLACEHOLDERS."""
    if not path_tokens:
        return row
    parts = (
        str(index + 1) if each == SEQUENCE else PATH_PARTS[each](row[0]) for each in path_tokens
    )
    return [*row, *parts]


class Placeholders:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self._place = {token: at for at, token in enumerate(tokens)}
        self.pattern = "|".join(map(re.escape, tokens)) or "(?!)"
        self._pattern = re.compile(self.pattern)

    def are_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    def places_in(self, text: str) -> list[int]:
        """For each placeholder in the text, in order, the place of its value."""
        return [self._place[token] for token in self._pattern.findall(text)]

    def fill(self, text: str, values: Sequence[str]) -> str:
        """Put the values in. A value that looks like a placeholder stays as it is."""
        if len(values) == 1:
            return text.replace(self.tokens[0], values[0])
        return self._pattern.sub(lambda found: values[self._place[found[0]]], text)

    def set_apart(self, text: str, dollar: str) -> str:
        """Keep a $ or $NAME from running on into a value. `dollar` is how to write a plain one."""

        def closed(found: re.Match[str]) -> str:
            return found[0] if found[1] is None else f"${{{found[1]}}}" if found[1] else dollar

        if "$" not in text:
            return text
        pattern = rf"\$\$|\\\$|\$(|[A-Za-z_]\w*?)(?={self.pattern})"
        return re.sub(pattern, closed, text)

    def fill_names(self, text: str, values: Sequence[str]) -> str:
        """Fill in only the placeholders that are part of the name in a ${NAME}."""

        def filled(found: re.Match[str]) -> str:
            name = self.fill(found[1] or "", values)
            if found[1] and not (name.isascii() and name.isidentifier()):
                raise BadInput(f"{name[:100]!r} is not the name of a variable")
            return f"${{{name}" if name else found[0]

        if "${" not in text:
            return text
        return re.sub(rf"\$\$|\$\{{((?:{self.pattern}|\w)+)", filled, text)

    def fill_ad(self, ad: ClassAd, values: Sequence[str], names: Collection[str]) -> ClassAd:
        """A copy of the ad, with the named attributes filled in."""

        def change(node: Expr) -> Expr:
            if type(node) is Reference and node.name in self._place:
                return _literal(values[self._place[node.name]])
            return rename(node, lambda text: self.fill(text, values))

        filled = ad.copy()
        for name in names:
            filled[ad.entries[name][0]] = rewrite(ad[name], change)
        return filled

    def dependents(self, ad: ClassAd) -> set[str]:
        """The attributes, in lower case, whose values may differ between workunits."""
        if not self.tokens:
            return set()
        found: set[str] = set()
        users: dict[str, list[str]] = {}
        for key, (_, expr) in ad.entries.items():
            for node in walk(expr):
                if self.are_in(text_of(node)) or (type(node) is Call and node.key == "eval"):
                    found.add(key)
                elif isinstance(node, (Reference, Select)):
                    users.setdefault(node.key, []).append(key)
        pending = list(found)
        while pending:
            more = set(users.get(pending.pop(), ())) - found
            found |= more
            pending += more
        return found


def text_of(node: Expr) -> str:
    """The string or name that a node holds, if any."""
    if isinstance(node, (Reference, Select)):
        return node.name
    return node.value if type(node) is Literal and type(node.value) is str else ""


def rename(node: Expr, change: Callable[[str], str]) -> Expr:
    """The node with its string or name changed."""
    text = text_of(node)
    if not text:
        return node
    if type(node) is Select:
        return Select(node.base, change(text))
    return Reference(change(text)) if type(node) is Reference else Literal(change(text))


def is_written_out(expr: Expr) -> bool:
    """Whether it is a string or a list of strings, with nothing to compute."""
    return type(expr) is Literal or (type(expr) is List and expr.strings is not None)


def _literal(value: str) -> Literal:
    if re.fullmatch(r"-?\d{1,18}", value, re.ASCII):
        return Literal(int(value))
    if re.fullmatch(r"-?\d{1,18}\.\d+([eE][-+]?\d\d?)?", value, re.ASCII):
        return Literal(float(value))
    return Literal(value)
