"""Expressions as immutable trees.

A node is a tuple that starts with its class, so trees compare and hash at C speed and can key a
cache. A literal carries its spelling, which keeps `1`, `1.0` and `true` apart. Parentheses leave no
node. Parsed trees are at most MAX_NESTING deep, because lists and chains of `&&` or `||` are flat.
"""

from __future__ import annotations

from operator import itemgetter

from gridkit.classad.values import INT_MAX, INT_MIN, Special, fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any

    from gridkit.classad.values import Value

_new = tuple.__new__


def _field(index: int) -> Any:
    return property(itemgetter(index))


class Expr(tuple["Any", ...]):
    """The base of all nodes."""

    __slots__ = ()

    def children(self) -> Sequence[Expr]:
        """The operands, in source order."""
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
        """The same node over other operands."""
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self[1:]!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, tuple(self)


def _restore(*fields: Any) -> Any:
    return _new(fields[0], fields)


class Literal(Expr):
    """A bool, int, finite float, str, UNDEFINED or ERROR.

    `spelling` is a number as it was written, such as `007` or `2K`. It is empty for a string.
    """

    __slots__ = ()
    value: Value = _field(1)
    spelling: str = _field(2)

    def __new__(cls, value: Value, spelling: str = "") -> Literal:
        kind = type(value)
        if kind is not str and not spelling:
            if kind is int and not INT_MIN <= value <= INT_MAX:
                raise OverflowError("a ClassAd integer has 64 bits")
            if kind not in (bool, int, float, Special):
                raise TypeError(f"{kind.__name__} is not a ClassAd type")
            spelling = repr(value).lower()
        return _new(cls, (cls, value, spelling))


class Reference(Expr):
    """A bare name. `key` is the name in lower case. `other` and `my` are names too."""

    __slots__ = ()
    name: str = _field(1)
    key: str = _field(2)

    def __new__(cls, name: str) -> Reference:
        return _new(cls, (cls, name, fold_case(name)))


class Select(Expr):
    """`base.name`."""

    __slots__ = ()
    base: Expr = _field(1)
    name: str = _field(2)
    key: str = _field(3)

    def __new__(cls, base: Expr, name: str) -> Select:
        return _new(cls, (cls, base, name, fold_case(name)))

    def children(self) -> Sequence[Expr]:
        return self[1:2]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Select(children[0], self.name)


class Subscript(Expr):
    """`base[position]`."""

    __slots__ = ()
    base: Expr = _field(1)
    position: Expr = _field(2)

    def __new__(cls, base: Expr, position: Expr) -> Subscript:
        return _new(cls, (cls, base, position))

    def children(self) -> Sequence[Expr]:
        return self[1:]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Subscript(*children)


class Unary(Expr):
    """`op` is a key of operators.UNARY."""

    __slots__ = ()
    op: str = _field(1)
    operand: Expr = _field(2)

    def __new__(cls, op: str, operand: Expr) -> Unary:
        return _new(cls, (cls, op, operand))

    def children(self) -> Sequence[Expr]:
        return self[2:]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Unary(self.op, children[0])


class Binary(Expr):
    """`op` is a key of operators.BINARY. `=?=` and `=!=` are held as `is` and `isnt`."""

    __slots__ = ()
    op: str = _field(1)
    left: Expr = _field(2)
    right: Expr = _field(3)

    def __new__(cls, op: str, left: Expr, right: Expr) -> Binary:
        return _new(cls, (cls, op, left, right))

    def children(self) -> Sequence[Expr]:
        return self[2:]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Binary(self.op, *children)


class Logical(Expr):
    """Two or more operands joined by `&&` or `||`. A chain in parentheses is one operand."""

    __slots__ = ()
    op: str = _field(1)
    operands: tuple[Expr, ...] = _field(2)

    def __new__(cls, op: str, operands: Iterable[Expr]) -> Logical:
        return _new(cls, (cls, op, tuple(operands)))

    def children(self) -> Sequence[Expr]:
        return self.operands

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Logical(self.op, children)


class Conditional(Expr):
    """`test ? then : otherwise`."""

    __slots__ = ()
    test: Expr = _field(1)
    then: Expr = _field(2)
    otherwise: Expr = _field(3)

    def __new__(cls, test: Expr, then: Expr, otherwise: Expr) -> Conditional:
        return _new(cls, (cls, test, then, otherwise))

    def children(self) -> Sequence[Expr]:
        return self[1:]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Conditional(*children)


class Call(Expr):
    """`name(args)`. `key` is the name in lower case."""

    __slots__ = ()
    name: str = _field(1)
    key: str = _field(2)
    args: tuple[Expr, ...] = _field(3)

    def __new__(cls, name: str, args: Iterable[Expr]) -> Call:
        return _new(cls, (cls, name, fold_case(name), tuple(args)))

    def children(self) -> Sequence[Expr]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Call(self.name, children)


class List(Expr):
    """`{items}`. When all are string literals, `strings` holds their values; else it is None."""

    __slots__ = ()
    strings: tuple[str, ...] | None = _field(1)

    def __new__(cls, items: Iterable[Expr]) -> List:
        nodes = tuple(items)
        for node in nodes:
            if type(node) is not Literal or node.spelling:
                return _new(cls, (cls, None, nodes))
        return cls.of_strings([node[1] for node in nodes])

    @classmethod
    def of_strings(cls, strings: Iterable[str]) -> List:
        """A list of strings, whose items get nodes only on demand. Resource ads have many."""
        return _new(cls, (cls, tuple(strings), None))

    @property
    def items(self) -> tuple[Expr, ...]:
        strings = self.strings
        return self[2] if strings is None else tuple(map(Literal, strings))

    def children(self) -> Sequence[Expr]:
        return self.items

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return List(children)


class NestedAd(Expr):
    """`[name = expression; ...]` inside an expression. It evaluates to a ClassAd."""

    __slots__ = ()
    pairs: tuple[tuple[str, Expr], ...] = _field(1)

    def __new__(cls, pairs: Iterable[tuple[str, Expr]]) -> NestedAd:
        return _new(cls, (cls, tuple(pairs)))

    def children(self) -> Sequence[Expr]:
        return [expr for _, expr in self.pairs]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return NestedAd(zip([name for name, _ in self.pairs], children))


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first, in source order."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children())


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild a tree from the leaves up, with each node replaced by `change(node)`."""
    children = expr.children()
    if children:
        expr = expr.with_children([rewrite(child, change) for child in children])
    return change(expr)


def depth(expr: Expr) -> int:
    """The number of nodes on the longest way down."""
    levels = 0
    level = [expr]
    while level:
        levels += 1
        level = [child for node in level for child in node.children()]
    return levels
