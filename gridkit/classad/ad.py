"""The ad: a mapping of names to expressions."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from functools import partial

from gridkit.base.errors import BadInput
from gridkit.classad.lexer import LEAVES
from gridkit.classad.tree import Call, Expr, List, Literal, NestedAd, Reference
from gridkit.classad.values import UNDEFINED, AbsTime, RelTime, fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from gridkit.classad.lexer import Span
    from gridkit.classad.parser import Entries
    from gridkit.classad.values import Value


class ClassAd(MutableMapping[str, Expr]):
    """A mapping of attribute names to expressions.

    Names ignore case, and keep their spelling and order. Assigned values become expressions.

    `entries` maps each name in lower case to (name, expression), for code that must be quick.
    `parent` is the enclosing ad, when this one is the value of a nested `[...]`.
    """

    __slots__ = ("_sources", "entries", "parent")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, attributes: Mapping[str, Value] | Iterable[tuple[str, Value]] = ()) -> None:
        self.entries: Entries = {}
        self.parent: ClassAd | None = None
        self._sources: Sequence[Span] = ()
        self.update(attributes)

    @classmethod
    def from_entries(
        cls, entries: Entries, parent: ClassAd | None = None, sources: Sequence[Span] = ()
    ) -> ClassAd:
        """An ad that takes over a ready-made `entries`."""
        ad = cls.__new__(cls)
        ad.entries = entries
        ad.parent = parent
        ad._sources = sources
        return ad

    def __getitem__(self, name: str) -> Expr:
        entry = self.entries.get(fold_case(name))
        if entry is None:
            raise KeyError(name)
        return entry[1]

    def __setitem__(self, name: str, value: Value) -> None:
        self.entries[fold_case(name)] = (name, to_expression(value))

    def __delitem__(self, name: str) -> None:
        del self.entries[fold_case(name)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and fold_case(name) in self.entries

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.entries.values())

    def __len__(self) -> int:
        return len(self.entries)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ClassAd)
            and len(self) == len(other)
            and all(other.get(name) == expr for name, expr in self.entries.values())
        )

    def __repr__(self) -> str:
        return f"ClassAd({dict(self)!r})"

    def copy(self) -> ClassAd:
        return self.from_entries(self.entries.copy(), self.parent, self._sources)

    def evaluate(self, name: str, other: ClassAd | None = None) -> Value:
        """The value of one of this ad's own attributes; UNDEFINED if it has none of that name."""
        entry = self.entries.get(fold_case(name))
        if entry is None:
            return UNDEFINED
        expr = entry[1]
        if type(expr) is Literal:
            return expr.value
        if type(expr) is List and expr.strings is not None:
            return list(expr.strings)
        from gridkit.classad.evaluator import evaluate

        return evaluate(Reference(name), self, other)

    def offset(self, name: str) -> int | None:
        """Where an attribute's name stands in the parsed text. This scans the text again."""
        place = self._place(name)
        return place[1] if place else None

    def error_at(self, name: str, cause: str) -> BadInput:
        """An error to raise about an attribute, with its file, line and column if it has any."""
        place = self._place(name)
        return place[0].error(cause, place[1]) if place else BadInput(cause)

    def repeats(self) -> Iterator[tuple[str, bool, Callable[[str], BadInput]]]:
        """Each name that its text sets again, in it or in an ad within it.

        With it come whether the value is an ad, and a maker of errors at that place.
        """
        scopes: list[set[str]] = [set()]
        for span in self._sources:
            tokens = span.tokens()
            for at, token in enumerate(tokens):
                if token == "[":
                    scopes.append(set())
                elif token == "]":
                    scopes.pop()
                elif token == "=" and type(name := LEAVES[tokens[at - 1]]) is Reference:
                    if name.key in scopes[-1]:
                        yield name.name, tokens[at + 1] == "[", partial(span.error_at_token, at - 1)
                    scopes[-1].add(name.key)

    def _place(self, name: str) -> tuple[Span, int] | None:
        key = fold_case(name)
        found = None
        for span in self._sources:
            tokens = span.tokens()
            level = -1 if tokens[0] == "[" else 0
            for token, following, (offset, _) in zip(tokens, tokens[1:], span.places()):
                level += (token == "[") - (token == "]")
                if level == 0 and following == "=":
                    leaf = LEAVES[token]
                    if type(leaf) is Reference and leaf.key == key:
                        found = (span, offset)
        return found


def to_expression(value: Value) -> Expr:
    """The expression that evaluates to a Python value. A str is a string, never parsed."""
    if isinstance(value, Expr):
        return value
    if type(value) is float and value - value != 0:
        return Call("real", [Literal("NaN" if value != value else str(value).upper())])
    if isinstance(value, (list, tuple)):
        return List(map(to_expression, value))
    if type(value) is AbsTime:
        return _moment_expression(value)
    if type(value) is RelTime:
        return Call("relTime", [to_expression(value.seconds)])
    if isinstance(value, Mapping):
        return NestedAd((value if type(value) is ClassAd else ClassAd(value)).entries.values())
    return Literal(value)


def _moment_expression(moment: AbsTime) -> Expr:
    """A moment as text where that loses nothing, and otherwise as numbers."""
    from gridkit.classad.functions.timetext import parse_moment, time_text

    text = time_text(moment)
    exact = text and parse_moment(text) == moment
    return Call("absTime", map(Literal, [text] if exact else [moment.seconds, moment.offset]))
