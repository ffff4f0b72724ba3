"""Ways to loosen a clause that some CEs fail, each with the fact about them that suggests it."""

from __future__ import annotations

from collections import Counter
from math import isfinite

from gridkit.base.errors import near_miss
from gridkit.broker.engine.terms import Constant
from gridkit.classad import ERROR, UNDEFINED, ClassAd, rewrite, to_expression, unparse, walk
from gridkit.classad.tree import Binary, Call, Literal, Logical, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.engine.search import Search
    from gridkit.classad import Expr
    from gridkit.classad.values import Value

    # A fact, and what to write instead. A fact may come without a remedy.
    Suggestion = tuple[str, Expr | None]

_MOST_ALTERNATIVES = 8
_LONGEST_WORD = 200


class Suggester:
    """Suggests looser forms of one clause.

    `rows` fail the clause, and `where` says which they are. `everywhere` has every CE's row.
    """

    def __init__(self, search: Search, rows: int, where: str, everywhere: int) -> None:
        self._search = search
        self._rows = rows
        self._where = "" if rows == everywhere else f" {where}"
        self._everywhere = everywhere
        self._gang: Expr | None = None  # the ads that `target` stands for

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
            elif clause.key in ("anymatch", "allmatch") and not self._gang:
                yield from self._gang_test(clause)

    def _comparison(self, clause: Binary) -> Iterator[Suggestion]:
        sides = self._sides(clause)
        if sides is None:
            return
        published, wanted, at = sides
        name, values = _name(published), self._values(published, self._rows)
        like = _alike(values, wanted)
        if not like:
            yield self._mismatch(clause, published, wanted, values)
        elif clause.op != "==" and type(wanted) is not str:
            upward = (clause.op[0] == ">") == (at == 1)
            extreme, word = (max, "largest") if upward else (min, "smallest")
            bound = extreme(like)
            overall = extreme(_alike(self._values(published, self._everywhere), wanted) or like)
            fact = f"the {word} {name} is {unparse(bound)}{self._where * (bound != overall)}"
            yield fact, _with(Binary(f"{clause.op[0]}=", clause.left, clause.right), at, bound)
        elif clause.op == "==":
            if type(wanted) is str:
                nearest = _nearest_word(wanted, like)
            else:
                nearest = min(like, key=lambda value: abs(value - wanted))
            word = "only" if len(set(like)) == 1 else "commonest" if nearest is None else "nearest"
            value = Counter(like).most_common(1)[0][0] if nearest is None else nearest
            yield f"the {word} {name} is {unparse(value)}{self._where}", _with(clause, at, value)

    def _membership(self, clause: Call) -> Iterator[Suggestion]:
        sides = self._sides(clause)
        if sides is None or type(sides[1]) is not str:
            return
        published, wanted, at = sides
        name, values = _name(published), self._values(published, self._rows)
        items = [item for value in values if type(value) is list for item in value]
        if nearest := _nearest_word(wanted, _alike(items, wanted)):
            fact = f"the nearest in {name} is {unparse(nearest)}{self._where}"
            yield fact, _with(clause, at, nearest)
        elif _alike(values, wanted):
            yield f"{name} is a string, not a list", Binary("==", published, Literal(wanted))

    def _pattern(self, clause: Call) -> Iterator[Suggestion]:
        pattern, subject = clause.args
        trial = self._search.plan(Call("regexp", [pattern, Literal("")]))
        if type(trial) is Constant and trial.value is ERROR:
            yield f"{unparse(pattern)} is not a regular expression", None
            return
        if clause.key == "regexp" and list in map(type, self._values(subject, self._rows)):
            yield (
                f"{_name(subject)} is a list, which takes regexpMember",
                Call("regexpMember", clause.args),
            )
        yield "a regular expression respects case", Call(clause.name, [*clause.args, Literal("i")])

    def _gang_test(self, clause: Call) -> Iterator[Suggestion]:
        ads, test = clause.args
        lists = [each for each in self._values(ads, self._everywhere) if type(each) is list]
        names = {name for each in lists for ad in each if type(ad) is ClassAd for name in ad}
        keys = set(map(str.lower, names))
        for node in walk(test):
            if names and type(node) is Select and _is_of_target(node) and node.key not in keys:
                meant = _nearest_word(node.name, sorted(names))
                hint = f"; did you mean {meant}?" if meant else ""
                corrected = _replaced(clause, node, Select(node.base, meant)) if meant else None
                yield f"none of the {_name(ads)} has {node.name}{hint}", corrected
                return
        self._gang = ads
        looser = list(self.suggestions(test))
        self._gang = None
        yield from ((fact, each and clause.with_children([ads, each])) for fact, each in looser)

    def _sides(self, clause: Expr) -> tuple[Expr, Value, int] | None:
        """The operand that depends on the CE, the job's value in the other one, and its place."""
        operands = clause.children()
        for at, term in enumerate(map(self._search.plan, operands)):
            if type(term) is Constant and _is_scalar(term.value):
                published = operands[1 - at]
                is_constant = type(self._search.plan(published)) is Constant
                varies = _is_of_target(published) if self._gang else not is_constant
                return (published, term.value, at) if varies else None
        return None

    def _values(self, expr: Expr, rows: int) -> list[Value]:
        if self._gang and type(expr) is Select and _is_of_target(expr):
            lists = self._search.values(Select(self._gang, expr.name), rows)
            return [value for each in lists if type(each) is list for value in each]
        return self._search.values(expr, rows)

    def _mismatch(
        self, clause: Binary, published: Expr, wanted: Value, values: list[Value]
    ) -> Suggestion:
        """The suggestions for a comparison in which no CE has a value of the job's type."""
        name = _name(published)
        value = next((each for each in values if each is not UNDEFINED), UNDEFINED)
        if type(value) is list:
            return f"{name} is a list, which takes Member", Call(
                "Member", [Literal(wanted), published]
            )
        if not _is_scalar(value):
            return f"{name} is {unparse(value)}{self._where}", None
        is_text = type(value) is str
        converted = [
            Call("real", [each]) if (each is published) == is_text else each
            for each in clause.children()
        ]
        kind = "a string, such as" if is_text else "no string, but a value such as"
        return f"{name} is {kind} {unparse(value)}", clause.with_children(converted)


def _is_of_target(node: Expr) -> bool:
    return type(node) is Select and type(node.base) is Reference and node.base.key == "target"


def _replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite(expr, lambda node: new if node == old else node)


def _is_scalar(value: Value) -> bool:
    return type(value) in (str, bool, int) or (type(value) is float and isfinite(value))


def _alike(values: list[Value], wanted: Value) -> list[Value]:
    """The values that can be compared with `wanted`."""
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
