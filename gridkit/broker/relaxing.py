"""Ways to loosen a clause that some CEs fail, each with the fact about them that suggests it."""

from __future__ import annotations

from collections import Counter
from math import isfinite

from gridkit.base.errors import near_miss
from gridkit.broker.terms import Constant
from gridkit.classad import UNDEFINED, to_expression, unparse
from gridkit.classad.tree import Binary, Call, Literal, Logical, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.search import Search
    from gridkit.classad import Expr
    from gridkit.classad.values import Value

    # A fact, and what to write instead. A fact may come without a remedy.
    Suggestion = tuple[str, Expr | None]

_AMONG_THE_REST = " among the CEs that meet the rest"
_MOST_ALTERNATIVES = 8
_LONGEST_WORD = 200


class Relaxer:
    """`rows` fail the clause and meet the rest. `everywhere` has a row for every CE."""

    def __init__(self, search: Search, rows: int, everywhere: int) -> None:
        self._search = search
        self._rows = rows
        self._everywhere = everywhere

    def suggestions(self, clause: Expr) -> Iterator[Suggestion]:
        if type(clause) is Logical and clause.op == "||":
            operands = clause.operands
            for at, operand in enumerate(operands[:_MOST_ALTERNATIVES]):
                for fact, looser in self.suggestions(operand):
                    if looser:
                        yield fact, Logical("||", (*operands[:at], looser, *operands[at + 1 :]))
        elif type(clause) is Binary and clause.op in ("<", "<=", "==", ">=", ">"):
            yield from self._comparison(clause)
        elif type(clause) is Call and len(clause.args) == 2:
            if clause.key == "member":
                yield from self._membership(clause)
            elif clause.key in ("regexp", "regexpmember"):
                yield from self._pattern(clause)

    def _comparison(self, clause: Binary) -> Iterator[Suggestion]:
        sides = self._sides(clause)
        if sides is None:
            return
        published, wanted, at = sides
        name, values = _name(published), self._values(published, self._rows)
        like = _alike(values, wanted)
        if not like:
            yield _mismatch(clause, published, wanted, values)
        elif clause.op != "==" and type(wanted) is not str:
            upward = (clause.op[0] == ">") == (at == 1)
            extreme, word = (max, "largest") if upward else (min, "smallest")
            bound = extreme(like)
            overall = extreme(_alike(self._values(published, self._everywhere), wanted) or like)
            fact = f"the {word} {name} is {unparse(bound)}{_AMONG_THE_REST * (bound != overall)}"
            yield fact, _with(Binary(f"{clause.op[0]}=", clause.left, clause.right), at, bound)
        elif clause.op == "==":
            if type(wanted) is str:
                nearest = _nearest_word(wanted, like)
            else:
                nearest = min(like, key=lambda value: abs(value - wanted))
            word = "commonest" if nearest is None else "nearest"
            value = Counter(like).most_common(1)[0][0] if nearest is None else nearest
            yield f"the {word} {name} is {unparse(value)}{self._scope}", _with(clause, at, value)

    def _membership(self, clause: Call) -> Iterator[Suggestion]:
        sides = self._sides(clause)
        if sides is None or type(sides[1]) is not str:
            return
        published, wanted, at = sides
        name, values = _name(published), self._values(published, self._rows)
        items = [item for value in values if type(value) is list for item in value]
        if nearest := _nearest_word(wanted, _alike(items, wanted)):
            fact = f"the nearest in {name} is {unparse(nearest)}{self._scope}"
            yield fact, _with(clause, at, nearest)
        elif _alike(values, wanted):
            yield f"{name} is a string, not a list", Binary("==", published, Literal(wanted))

    def _pattern(self, clause: Call) -> Iterator[Suggestion]:
        pattern, subject = clause.args
        if self._values(Call("isError", [Call("regexp", [pattern, Literal("")])]), self._rows)[0]:
            yield f"{unparse(pattern)} is not a regular expression", None
            return
        if clause.key == "regexp" and list in map(type, self._values(subject, self._rows)):
            yield f"{_name(subject)} is a list", Call("regexpMember", clause.args)
        yield "a regular expression respects case", Call(clause.name, [*clause.args, Literal("i")])

    @property
    def _scope(self) -> str:
        return _AMONG_THE_REST * (self._rows != self._everywhere)

    def _sides(self, clause: Expr) -> tuple[Expr, Value, int] | None:
        """The operand that depends on the CE, the job's value in the other one, and its place."""
        operands = clause.children()
        terms = list(map(self._search.plan, operands))
        for at, term in enumerate(terms):
            if type(term) is Constant and _is_scalar(term.value):
                published = operands[1 - at]
                is_constant = type(terms[1 - at]) is Constant
                return None if is_constant else (published, term.value, at)
        return None

    def _values(self, expr: Expr, rows: int) -> list[Value]:
        return self._search.values(expr, rows)


def _mismatch(clause: Binary, published: Expr, wanted: Value, values: list[Value]) -> Suggestion:
    name = _name(published)
    value = next((each for each in values if each is not UNDEFINED), UNDEFINED)
    if type(value) is list:
        return f"{name} is a list", Call("Member", [Literal(wanted), published])
    if type(value) is str:
        converted = [Call("real", [each]) if each is published else each for each in clause[2:]]
        return f"{name} is a string, such as {unparse(value)}", clause.with_children(converted)
    if _is_scalar(value):
        converted = [each if each is published else Call("real", [each]) for each in clause[2:]]
        return f"{name} is no string, but {unparse(value)}", clause.with_children(converted)
    return f"{name} is {unparse(value)}{_AMONG_THE_REST}", None


def _is_scalar(value: Value) -> bool:
    return type(value) in (str, bool, int) or (type(value) is float and isfinite(value))


def _alike(values: list[Value], wanted: Value) -> list[Value]:
    """Those that can be compared with `wanted`."""
    is_text = type(wanted) is str
    return [value for value in values if _is_scalar(value) and (type(value) is str) == is_text]


def _nearest_word(wanted: str, words: list[str]) -> str | None:
    return near_miss(wanted, list(dict.fromkeys(words))) if len(wanted) < _LONGEST_WORD else None


def _with(clause: Expr, at: int, value: Value) -> Expr:
    operands = list(clause.children())
    operands[at] = to_expression(value)
    return clause.with_children(operands)


def _name(expr: Expr) -> str:
    return expr.name if isinstance(expr, (Reference, Select)) else f"value of {unparse(expr)}"
