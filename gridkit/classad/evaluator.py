"""Evaluating a tree in the scope of one ad, with another as its match."""

from __future__ import annotations

import time

from gridkit.classad.ad import ClassAd
from gridkit.classad.functions import find_function
from gridkit.classad.limits import (
    CHARACTERS_PER_STEP,
    MAX_EVALUATION_DEPTH,
    Budget,
    LimitExceeded,
)
from gridkit.classad.operators import BINARY, UNARY, list_item, truth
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
)
from gridkit.classad.values import ERROR, UNDEFINED, fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gridkit.classad.values import Value

# Names with a meaning of their own, unless an ad defines them.
SCOPE_NAMES = frozenset(
    ("my", "self", "parent", "root", "toplevel", "other", "target", "currenttime")
)
_TOO_DEEP = f"evaluation goes deeper than the limit of {MAX_EVALUATION_DEPTH} levels"


def evaluate(
    expr: Expr,
    my: ClassAd | None = None,
    other: ClassAd | None = None,
    budget: Budget | None = None,
) -> Value:
    """The value of `expr` in `my`. Evaluations that are given one `budget` share its limit."""
    evaluation = Evaluation(my, other, budget)
    return evaluation.run(expr, evaluation.my)


def outermost(ad: ClassAd) -> ClassAd:
    while ad.parent is not None:
        ad = ad.parent
    return ad


class Evaluation:
    """The state of one evaluation. Lazy functions are handed it."""

    __slots__ = ("_active", "_depth", "_nested", "budget", "context", "gang", "my", "other")

    def __init__(self, my: ClassAd | None, other: ClassAd | None, budget: Budget | None) -> None:
        self.my = ClassAd.from_entries({}) if my is None else my
        self.other = other
        self.budget = budget or Budget()
        # Inside anyMatch and its kin: the ad that asks, and the ad that `target` means to it.
        self.gang: tuple[ClassAd, ClassAd] | None = None
        # Inside evalInEachContext: the nested ad whose bare names may fall through to the match.
        self.context: ClassAd | None = None
        self._depth = 0
        self._active: set[tuple[int, str]] = set()
        self._nested: dict[tuple[int, int], tuple[NestedAd, ClassAd]] = {}

    def run(self, expr: Expr, scope: ClassAd) -> Value:
        """The outermost call of `value`."""
        try:
            return self.value(expr, scope)
        except RecursionError:
            # The depth limit leaves room, unless the caller is itself deep in the stack.
            raise LimitExceeded(_TOO_DEEP) from None

    def value(self, expr: Expr, scope: ClassAd) -> Value:
        """Evaluate `expr` as if it were written in `scope`."""
        kind = type(expr)
        if kind is Literal:
            value = expr[1]
            self.budget.spend(1 + len(value) // CHARACTERS_PER_STEP if type(value) is str else 1)
            return value
        self.budget.spend(1)
        self._depth += 1
        if self._depth > MAX_EVALUATION_DEPTH:
            raise LimitExceeded(_TOO_DEEP)
        value = _RULES[kind](self, expr, scope)
        self._depth -= 1
        return value

    def counterpart(self, scope: ClassAd) -> ClassAd | None:
        """What `other` means in `scope`."""
        if self.other is not None and outermost(scope) is outermost(self.other):
            return self.my
        return self.other

    def holder(self, key: str, scope: ClassAd, bare: bool) -> ClassAd | None:
        """The ad that defines a name: `scope` or one around it, or for a bare name its match."""
        ad: ClassAd | None = scope
        while ad is not None:
            if key in ad.entries:
                return ad
            ad = ad.parent
        # As in HTCondor, a bare name inside a nested ad does not fall through to the match.
        falls_through = scope is self.my or scope is self.other or scope is self.context
        if bare and falls_through and key not in SCOPE_NAMES:
            ad = self.counterpart(scope)
            if ad is not None:
                return self.holder(key, ad, False)
        return None

    def attribute(self, key: str, ad: ClassAd) -> Value:
        """The value of an attribute that `ad` has. Within itself it is undefined."""
        mark = (id(ad), key)
        if mark in self._active:
            return UNDEFINED
        self._active.add(mark)
        value = self.value(ad.entries[key][1], ad)
        self._active.remove(mark)
        return value

    def select(self, base: Value, key: str) -> Value:
        """`base.key`. Of a list, it is the list of each item's."""
        if type(base) is ClassAd:
            ad = self.holder(key, base, False)
            return self._scope_name(key, base) if ad is None else self.attribute(key, ad)
        if type(base) is list:
            self.budget.spend(len(base))
            return [self.select(item, key) for item in base]
        return UNDEFINED if base is UNDEFINED else ERROR

    def _scope_name(self, key: str, scope: ClassAd) -> Value:
        if key not in SCOPE_NAMES:
            return UNDEFINED
        found: ClassAd | None
        if key == "target" and self.gang and self.gang[0] is outermost(scope):
            found = self.gang[1]
        elif key in ("other", "target"):
            found = self.counterpart(scope)
        elif key in ("my", "self"):
            found = scope
        elif key == "parent":
            found = scope.parent
        elif key == "currenttime":
            return int(time.time())
        else:
            found = outermost(scope)
        return UNDEFINED if found is None else found

    def _reference(self, expr: Reference, scope: ClassAd) -> Value:
        key = expr.key
        ad = self.holder(key, scope, True)
        return self._scope_name(key, scope) if ad is None else self.attribute(key, ad)

    def _select(self, expr: Select, scope: ClassAd) -> Value:
        return self.select(self.value(expr.base, scope), expr.key)

    def _subscript(self, expr: Subscript, scope: ClassAd) -> Value:
        base = self.value(expr.base, scope)
        position = self.value(expr.position, scope)
        if type(base) is ClassAd and type(position) is str:
            key = fold_case(position)
            return self.attribute(key, base) if key in base.entries else UNDEFINED
        return list_item(base, position)

    def _unary(self, expr: Unary, scope: ClassAd) -> Value:
        return UNARY[expr.op](self.value(expr.operand, scope))

    def _binary(self, expr: Binary, scope: ClassAd) -> Value:
        _, op, left, right = expr
        value = self.value(left, scope)
        if op == "?:" and value is not UNDEFINED:
            return value
        return BINARY[op](value, self.value(right, scope))

    def _logical(self, expr: Logical, scope: ClassAd) -> Value:
        connect = BINARY[expr.op]
        decisive = expr.op == "||"
        value = not decisive
        for operand in expr.operands:
            value = connect(value, self.value(operand, scope))
            if value is decisive or value is ERROR:
                break
        return value

    def _conditional(self, expr: Conditional, scope: ClassAd) -> Value:
        test = truth(self.value(expr.test, scope))
        if type(test) is not bool:
            return test
        return self.value(expr.then if test else expr.otherwise, scope)

    def _call(self, expr: Call, scope: ClassAd) -> Value:
        function = find_function(expr.key)
        if function is None or not function.takes(len(expr.args)):
            return ERROR
        if function.lazy:
            return function.body(self, scope, *expr.args)
        return function.apply([self.value(arg, scope) for arg in expr.args], self.budget)

    def _list(self, expr: List, scope: ClassAd) -> Value:
        strings = expr.strings
        if strings is None:
            return [self.value(item, scope) for item in expr.items]
        self.budget.spend(len(strings) // 8 + sum(map(len, strings)) // CHARACTERS_PER_STEP)
        return list(strings)

    def _record(self, expr: NestedAd, scope: ClassAd) -> Value:
        # One ad for each place, or a cycle through it would go unnoticed. The record is kept so
        # that its id stays its own.
        place = (id(expr), id(scope))
        if place not in self._nested:
            self.budget.spend(len(expr.pairs))
            entries = {fold_case(pair[0]): pair for pair in expr.pairs}
            self._nested[place] = (expr, ClassAd.from_entries(entries, scope))
        return self._nested[place][1]


_RULES: dict[type, Callable[[Evaluation, Any, ClassAd], Value]] = {
    Reference: Evaluation._reference,
    Select: Evaluation._select,
    Subscript: Evaluation._subscript,
    Unary: Evaluation._unary,
    Binary: Evaluation._binary,
    Logical: Evaluation._logical,
    Conditional: Evaluation._conditional,
    Call: Evaluation._call,
    List: Evaluation._list,
    NestedAd: Evaluation._record,
}
