"""Tokens to trees, by precedence climbing.

Each function takes the tokens and an index, and returns what it read with the next index.
"""

from __future__ import annotations

from gridkit.classad.lexer import END, LEAVES, is_number, number_literal, unquote
from gridkit.classad.limits import MAX_NESTING
from gridkit.classad.operators import POSTFIX_PRECEDENCE, PRECEDENCE, UNARY, UNARY_PRECEDENCE
from gridkit.classad.tree import (
    Binary,
    Call,
    Conditional,
    Expr,
    List,
    Literal,
    Logical,
    NestedAd,
    Reference,
    Select,
    Subscript,
    Unary,
    depth,
)
from gridkit.classad.values import from_bytes, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    Entries = dict[str, tuple[str, Expr]]

_new = tuple.__new__

_SYNONYMS = {"=?=": "is", "=!=": "isnt"}
_SYNONYMS.update({i + s: "is" for i in "iI" for s in "sS"})
_SYNONYMS.update({i + s + n + t: "isnt" for i in "iI" for s in "sS" for n in "nN" for t in "tT"})
_INFIX = {op: (op, level) for op, level in PRECEDENCE.items()}
_INFIX.update({spelling: _INFIX[op] for spelling, op in _SYNONYMS.items()})
_CLOSERS = frozenset((";", ",", ")", "]", "}", ":", END))
_LAST_LOGICAL_LEVEL = PRECEDENCE["&&"]
# A level of the tree takes at most two calls here: one for the operand, one for its parentheses.
_MAX_CALLS = 2 * MAX_NESTING


class Unexpected(Exception):
    """The token at `index` is not what the grammar wants there."""

    def __init__(self, index: int, wanted: str) -> None:
        self.index = index
        self.wanted = wanted


class TooDeep(Exception):
    """What starts at `index` is nested too deeply."""

    def __init__(self, index: int) -> None:
        self.index = index


def read_attributes(tokens: list[str], at: int, closer: str, calls: int = 0) -> tuple[Entries, int]:
    """`name = expression; ...` up to and including `closer`."""
    entries: Entries = {}
    while True:
        token = tokens[at]
        if token == closer:
            return entries, at + 1
        if token == ";":
            at += 1
            continue
        name = LEAVES[token]
        if type(name) is not Reference:
            raise Unexpected(at, "']'" if token == END else "an attribute name")
        if tokens[at + 1] != "=":
            raise Unexpected(at + 1, "'='")
        if calls:
            expr, at = _expression(tokens, at + 2, 0, calls + 1)
        else:
            expr, at = read_expression(tokens, at + 2)
        entries[name[2]] = (name[1], expr)
        token = tokens[at]
        if token == ";":
            at += 1
        elif token == ":" and is_number(tokens[at - 1]):
            raise Unexpected(at, "double quotes around a time")
        elif token != closer:
            raise Unexpected(at, "']'" if token == END else "';'")


def read_expression(tokens: list[str], start: int) -> tuple[Expr, int]:
    """An outermost expression."""
    expr, at = _expression(tokens, start, 0, 1)
    # Only now is the exact depth known. A token adds two levels at most, as `a.b` does.
    if at - start > MAX_NESTING // 2 and depth(expr) > MAX_NESTING:
        raise TooDeep(start)
    return expr, at


def read_conjunct(tokens: list[str]) -> tuple[Expr, int]:
    """An operand of an outermost `&&`. One that is long enough to be too deep is refused."""
    if len(tokens) >= MAX_NESTING // 2:
        raise TooDeep(0)
    return _expression(tokens, 0, _LAST_LOGICAL_LEVEL, 2)


def _expression(tokens: list[str], at: int, floor: int, calls: int) -> tuple[Expr, int]:
    """An operand, and all the operators after it that bind tighter than `floor`."""
    left = LEAVES[tokens[at]]
    if calls > _MAX_CALLS:
        raise TooDeep(at)
    if left is None:
        token = tokens[at]
        if token == "(":
            left, at = _expression(tokens, at + 1, 0, calls + 1)
            if tokens[at] != ")":
                raise Unexpected(at, "')'")
            at += 1
        elif token in UNARY:
            left, at = _prefixed(tokens, at, calls + 1)
        else:
            left, at = _composite(tokens, at, calls + 1)
        token = tokens[at]
    else:
        at += 1
        token = tokens[at]
        if token == "(" and type(left) is Reference:
            args, at = _items(tokens, at + 1, ")", calls + 1)
            left = _new(Call, (Call, left[1], left[2], args))
            token = tokens[at]

    chained = 0
    while token not in _CLOSERS:
        chained += 1
        if chained > MAX_NESTING:
            raise TooDeep(at)
        infix = _INFIX.get(token)
        if infix:
            op, level = infix
            if level <= floor:
                break
            right, at = _expression(tokens, at + 1, level, calls + 1)
            if level > _LAST_LOGICAL_LEVEL:
                left = _new(Binary, (Binary, op, left, right))
            else:
                operands = [left, right]
                while tokens[at] == op:
                    right, at = _expression(tokens, at + 1, level, calls + 1)
                    operands.append(right)
                left = _new(Logical, (Logical, op, tuple(operands)))
        elif token == "?":
            if floor:
                break
            then, at = _expression(tokens, at + 1, 0, calls + 1)
            otherwise, at = _expression(tokens, _after(tokens, at, ":"), 0, calls + 1)
            left = Conditional(left, then, otherwise)
        elif token[0] == "?":
            right, at = _expression(tokens, at + 1, POSTFIX_PRECEDENCE, calls + 1)
            left = Binary("?:", left, right)
        elif token == "[":
            position, at = _expression(tokens, at + 1, 0, calls + 1)
            left, at = Subscript(left, position), _after(tokens, at, "]")
        elif token == ".":
            left, at = _selection(tokens, at + 1, left), at + 2
        elif token[0] == '"' and tokens[at - 1][0] == '"':
            left, at = _adjacent_strings(tokens, at - 1)
        else:
            break
        token = tokens[at]
    return left, at


def _prefixed(tokens: list[str], at: int, calls: int) -> tuple[Expr, int]:
    op = tokens[at]
    if op == "-" and is_number(tokens[at + 1]):
        return number_literal(tokens[at + 1], negative=True), at + 2
    operand, at = _expression(tokens, at + 1, UNARY_PRECEDENCE, calls + 1)
    return _new(Unary, (Unary, op, operand)), at


def _composite(tokens: list[str], at: int, calls: int) -> tuple[Expr, int]:
    token = tokens[at]
    if token == "{":
        items, at = _items(tokens, at + 1, "}", calls)
        return List(items), at
    if token == "[":
        entries, at = read_attributes(tokens, at + 1, "]", calls)
        return NestedAd(entries.values()), at
    if token == ".":
        return _selection(tokens, at + 1, Reference("root")), at + 2
    raise Unexpected(at, "a value")


def _items(tokens: list[str], at: int, closer: str, calls: int) -> tuple[tuple[Expr, ...], int]:
    if tokens[at] == closer:
        return (), at + 1
    items = []
    while True:
        # HTCondor would join the two strings, and a file would silently drop out of a sandbox.
        if closer == "}" and tokens[at][:1] == tokens[at + 1][:1] == '"':
            raise Unexpected(at + 1, "','")
        item, at = _expression(tokens, at, 0, calls + 1)
        items.append(item)
        token = tokens[at]
        at += 1
        if token == closer:
            return tuple(items), at
        if token != "," and (token != ";" or closer != ")"):
            raise Unexpected(at - 1, f"',' or '{closer}'")


def _selection(tokens: list[str], at: int, base: Expr) -> Expr:
    name = LEAVES[tokens[at]]
    if type(name) is Reference:
        return Select(base, name.name)
    if type(name) is not Select or type(name.base) is not Reference:
        raise Unexpected(at, "a name")
    return Select(Select(base, name.base.name), name.name)


def _adjacent_strings(tokens: list[str], at: int) -> tuple[Expr, int]:
    parts = []
    while tokens[at][:1] == '"':
        parts.append(unquote(tokens[at]))
        at += 1
    return Literal(from_bytes(to_bytes("".join(parts)))), at


def _after(tokens: list[str], at: int, wanted: str) -> int:
    if tokens[at] != wanted:
        raise Unexpected(at, f"'{wanted}'")
    return at + 1
