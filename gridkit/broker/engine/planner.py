"""Expressions to terms: names are resolved, constants folded, and equal terms made one object."""

from __future__ import annotations

from functools import cached_property
from itertools import islice

from gridkit.broker.engine.operations import (
    Application,
    Builtin,
    Choice,
    Comparison,
    Connective,
    Extreme,
    Membership,
    Negation,
    Operation,
    Regexp,
    Total,
)
from gridkit.broker.engine.terms import (
    ALL_ROWS,
    CACHE_BYTES,
    Constant,
    Known,
    Members,
    Opaque,
    Published,
    RowBatch,
    WorkLimits,
)
from gridkit.broker.table.attribute import field
from gridkit.broker.table.column import OUTCOMES
from gridkit.classad import ERROR, UNDEFINED, ClassAd, LimitExceeded
from gridkit.classad.evaluator import SCOPE_NAMES
from gridkit.classad.functions import find_function
from gridkit.classad.limits import CHARACTERS_PER_STEP, MAX_STEPS
from gridkit.classad.operators import list_item, truth
from gridkit.classad.tree import (
    Binary,
    Call,
    Conditional,
    List,
    Literal,
    Logical,
    NestedAd,
    Reference,
    Select,
    Subscript,
    Unary,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Sequence
    from typing import Any

    from gridkit.broker.engine.gangs import Gangs
    from gridkit.broker.engine.terms import Term
    from gridkit.broker.table.column import Verdict
    from gridkit.broker.table.resources import Resources
    from gridkit.classad import Expr

# Anything deeper or larger goes to the plain evaluator, which knows the exact limits.
_MAX_DEPTH = 80
# The CEs may write one attribute in this many different formulas before the rest count as hard.
_MOST_FORMULAS = 16
_BYTES_PER_TERM = 700
_JUDGES_PER_CACHE = 32

_QUICKER_BUILTINS = {
    "member": Membership,
    "regexp": Regexp,
    "min": Extreme,
    "max": Extreme,
    "sum": Total,
    "avg": Total,
}
# These look only at a value's type and length, so they may be given Members.
_BLIND_TO_ADS = frozenset(("is", "isnt", "size", "isundefined", "iserror", "islist", "isclassad"))
_GANG_FUNCTIONS = ("anymatch", "allmatch", "whichmatch")
_OPAQUE = Opaque()
_UNDEFINED = Literal(UNDEFINED)
_NOW = Call("time", ())


class _Nested(Opaque):
    """An ad written inside an expression."""

    def __init__(self, record: NestedAd) -> None:
        super().__init__()
        self.record = record


class Planner:
    """Plans the expressions of one job at a time. `in_ce` says in which ad an expression stands."""

    def __init__(self, resources: Resources) -> None:
        self.work = WorkLimits(resources.size)
        self._resources = resources
        self._bytes_per_term = _BYTES_PER_TERM + resources.size // 4
        self._job = ClassAd()
        self._for_any_job: tuple[dict[Expr, Term], dict[Expr, Term]] = ({}, {})
        # The terms that `plan` would give this job at once.
        self.ready = self._for_any_job[False]
        self._made: dict[Hashable, Term] = {}
        # The terms of the attributes that this job has led to. One in the making is opaque, which
        # leaves a cycle to the plain evaluator.
        self._named: dict[tuple[str, bool], Term] = {}
        # Counts each look at the job. A term whose planning leaves it alone fits every job.
        self._job_reads = 0
        self._depth = 0
        self._scopes_redefined = False
        self._ce_scopes_redefined = not SCOPE_NAMES.isdisjoint(resources.names)

    def _evict(self) -> None:
        """Shrink the caches to the terms that are columns or in use, or further if need be."""
        tabulated = [term for term in self._made.values() if term.column]
        visited = [term for term in self._made.values() if term.visits > 0 and not term.kind]
        caches: list[dict[Any, Term]] = [self._made, *self._for_any_job]
        for worth_keeping in (tabulated + visited, tabulated, []):
            kept = _with_operands(worth_keeping)
            entries = [term for cache in caches for term in cache.values() if term in kept]
            size = sum(map(_entry_bytes, entries))
            size += sum(term.column_bytes + self.work.size for term in kept)
            if size <= CACHE_BYTES // 2:
                break
        for cache in caches:
            for key in [key for key, term in cache.items() if term not in kept]:
                del cache[key]
        self.work.room = CACHE_BYTES - size

    def start_job(self, job: ClassAd) -> None:
        if self.work.room <= 0:
            self._evict()
        self.work.start_job()
        self._job = job
        self._named = {}
        self._depth = 0
        self._scopes_redefined = not SCOPE_NAMES.isdisjoint(job.entries) or (
            job.parent is not None and any(map(self._is_inherited, SCOPE_NAMES))
        )
        self.ready = {} if self._scopes_redefined else self._for_any_job[False]

    def plan(self, expr: Expr) -> Term:
        """The term for an expression that stands in the job."""
        if self._scopes_redefined:
            return _OPAQUE
        return self._for_any_job[False].get(expr) or self._plan_anew(expr, False)

    def _plan(self, expr: Expr, in_ce: bool) -> Term:
        return self._for_any_job[in_ce].get(expr) or self._plan_anew(expr, in_ce)

    def _plan_anew(self, expr: Expr, in_ce: bool) -> Term:
        if self._depth > _MAX_DEPTH:
            self._job_reads += 1
            return _OPAQUE
        reads = self._job_reads
        self._depth += 1
        term = _RULES[type(expr)](self, expr, in_ce)
        self._depth -= 1
        if reads == self._job_reads:
            self._for_any_job[in_ce][expr] = term
            self.work.take_room(_entry_bytes(term))
        return term

    def _keep(self, key: Hashable, term: Term) -> Term:
        if term.depth > _MAX_DEPTH or term.steps > MAX_STEPS:
            term = Opaque([term])
        self._made[key] = term
        self.work.take_room(self._bytes_per_term)
        return term

    def _fold(self, term: Term) -> Term:
        """The term's one value, if its operands are all constant."""
        for operand in term.operands:
            if type(operand) is not Constant:
                return term
        if term.volatile or term.steps > MAX_STEPS:
            return term
        try:
            value = term.values(RowBatch([0], False, self.work))[0]
        except LimitExceeded:
            # It may stand in a branch that is never taken.
            return _OPAQUE
        if type(value) is str or type(value) is list:
            self.work.take_room(len(value) * (1 if type(value) is str else CHARACTERS_PER_STEP))
        return Constant(value, term.steps)

    def _literal(self, expr: Literal, in_ce: bool) -> Term:
        return Constant(expr.value)

    def _record(self, expr: NestedAd, in_ce: bool) -> Term:
        self._job_reads += 1  # not worth keeping, and its size is unknown
        return _Nested(expr)

    def _list(self, expr: List, in_ce: bool) -> Term:
        if expr.strings is not None:
            size = sum(map(len, expr.strings)) // CHARACTERS_PER_STEP
            return Constant(list(expr.strings), 1 + len(expr.strings) + size)
        return self._application(_list_of, [self._plan(item, in_ce) for item in expr.items])

    def _subscript(self, expr: Subscript, in_ce: bool) -> Term:
        base, position = self._plan(expr.base, in_ce), self._plan(expr.position, in_ce)
        if type(base) is Members and position.kind is int and not position.irregular:
            return Members(Application(list_item, (base.ads, position)), base.field)
        return self._application(_item, [base, position])

    def _application(self, function: Callable[..., Any], operands: list[Term]) -> Term:
        key = (function, *operands)
        return self._made.get(key) or self._keep(key, self._fold(Application(function, operands)))

    def _unary(self, expr: Unary, in_ce: bool) -> Term:
        return self._operator(expr.op, self._plan(expr.operand, in_ce))

    def _binary(self, expr: Binary, in_ce: bool) -> Term:
        _, op, left, right = expr
        first, second = self._plan(left, in_ce), self._plan(right, in_ce)
        if op != "?:":
            return self._operator(op, first, second)
        if first.volatile:
            return Opaque([first, second])
        absent = self._operator("is", first, self._plan(_UNDEFINED, in_ce))
        return self._choice(absent, second, first)

    def _operator(self, op: str, *operands: Term) -> Term:
        key = (op, operands)
        term = self._made.get(key)
        if term is not None:
            return term
        if op in OUTCOMES:
            term = Comparison(op, operands, self.work)
        elif op == "!":
            term = Negation(operands)
        elif op in ("&&", "||"):
            term = Connective(op, operands)
        else:
            term = Operation(op, _unwrapped(op, operands), self.work)
        return self._keep(key, self._fold(term))

    def _logical(self, expr: Logical, in_ce: bool) -> Term:
        return self._operator(expr.op, *[self._plan(item, in_ce) for item in expr.operands])

    def _conditional(self, expr: Conditional | Call, in_ce: bool) -> Term:
        return self._choice(*[self._plan(child, in_ce) for child in expr.children()])

    def _choice(self, *operands: Term) -> Term:
        test, then, otherwise = operands
        if type(test) is Constant and type(taken := truth(test.value)) is bool:
            return then if taken else otherwise
        return self._made.get(operands) or self._keep(operands, Choice(operands, self.work))

    def _call(self, expr: Call, in_ce: bool) -> Term:
        function = find_function(expr.key)
        if function is None or not function.takes(len(expr.args)):
            self._job_reads += 1  # not worth keeping, and its size is unknown
            return Constant(ERROR)
        if expr.key == "ifthenelse":
            return self._conditional(expr, in_ce)
        if expr.key in _GANG_FUNCTIONS and not in_ce and (gang := self._gang(expr)):
            return gang
        operands = _unwrapped(expr.key, [self._plan(arg, in_ce) for arg in expr.args])
        if function.lazy:
            return Opaque(operands)
        key = (function, *operands)
        kind = _QUICKER_BUILTINS.get(expr.key, Builtin)
        return self._made.get(key) or self._keep(key, self._fold(kind(function, operands)))

    def _gang(self, expr: Call) -> Term | None:
        self._job_reads += 1
        if self._ce_scopes_redefined or self._job.parent is not None:
            return None
        if expr.key == "whichmatch":
            self.work.take_room(2 * self.work.size)
            return self._gangs.which(expr, self._job, self.work)
        verdict = self._gangs.verdict(expr, self._job, self.work)
        return verdict and self._known(verdict)

    @cached_property
    def _gangs(self) -> Gangs:
        from gridkit.broker.engine.gangs import Gangs

        return Gangs(self._resources, _RowJudge)

    def _reference(self, expr: Reference, in_ce: bool) -> Term:
        key = expr.key
        if key in SCOPE_NAMES:
            return self._plan(_NOW, in_ce) if key == "currenttime" else _OPAQUE
        if not in_ce:
            return self._of_job(key) or self._of_ce(key)
        own, missing = self._of_ce(key), self._resources.attribute(key).missing_rows
        fallback = self._of_job(key) if missing else None
        return self._in_rows(missing, fallback, own) if fallback else own

    def _select(self, expr: Select, in_ce: bool) -> Term:
        base, key = expr.base, expr.key
        if key in SCOPE_NAMES:
            return _OPAQUE
        if type(base) is Reference and base.key in ("my", "self", "other", "target"):
            if in_ce == (base.key in ("my", "self")):
                return self._of_ce(key)
            return self._of_job(key) or self._plan(_UNDEFINED, in_ce)
        outer = self._plan(base, in_ce)
        if type(outer) is _Nested and (inner := field(outer.record, key)):
            return self._plan(inner, in_ce)
        if type(outer) is Members and (selected := outer.field(outer.ads, key)):
            return selected
        if type(outer) is not Published:
            return Opaque([outer])
        if (outer, key) not in self._made:
            nested = Published(outer.column.select(key), self.work)
            nested.hold(nested.column, self.work)
            self._keep((outer, key), nested)
        return self._made[outer, key]

    def _is_inherited(self, key: str) -> bool:
        ad = self._job.parent
        while ad is not None and key not in ad.entries:
            ad = ad.parent
        return ad is not None

    def _of_job(self, key: str) -> Term | None:
        self._job_reads += 1
        entry = self._job.entries.get(key)
        if entry is None:
            return _OPAQUE if self._is_inherited(key) else None
        name = (key, False)
        if name not in self._named:
            self._named[name] = _OPAQUE
            self._named[name] = self._plan(entry[1], False)
        return self._named[name]

    def _of_ce(self, key: str) -> Term:
        if key not in self._resources.names:
            return self._plan(_UNDEFINED, False)
        attribute = self._resources.attribute(key)
        term = self._made.get(key) or self._keep(key, Published(attribute, self.work))
        if not attribute.formulas or self._ce_scopes_redefined:
            return term
        name = (key, True)
        if name in self._named:
            self._job_reads += 1
            return self._named[name]
        self._named[name] = _OPAQUE
        for code, formula in islice(attribute.formulas.items(), _MOST_FORMULAS):
            case = _OPAQUE if type(formula) is NestedAd else self._plan(formula, True)
            if case.hard != ALL_ROWS:
                term = self._in_rows(attribute.between(code, code + 1), case, term)
        self._named[name] = term
        return term

    def _in_rows(self, rows: int, inside: Term, outside: Term) -> Term:
        return self._choice(self._known((rows, self.work.everything ^ rows, 0)), inside, outside)

    def _known(self, verdict: Verdict) -> Term:
        return self._made.get(verdict) or self._keep(verdict, Known(verdict, self.work))


def _unwrapped(name: str, operands: Sequence[Term]) -> Sequence[Term]:
    if name not in _BLIND_TO_ADS:
        return operands
    return [each.ads if type(each) is Members else each for each in operands]


def _with_operands(terms: list[Term]) -> set[Term]:
    found: set[Term] = set()
    pending = terms.copy()
    while pending:
        term = pending.pop()
        if term not in found:
            found.add(term)
            pending += term.operands
    return found


def _entry_bytes(term: Term) -> int:
    return _BYTES_PER_TERM + term.steps * CHARACTERS_PER_STEP


def _item(base: Any, position: Any) -> Any:
    # The only ads among a term's values are those that functions return, which hold no names.
    if type(base) is ClassAd and type(position) is str:
        return base.evaluate(position)
    return list_item(base, position)


def _list_of(*items: Any) -> list[Any]:
    return list(items)


_RULES: dict[type, Callable[[Planner, Any, bool], Term]] = {
    Literal: Planner._literal,
    Reference: Planner._reference,
    Select: Planner._select,
    Subscript: Planner._subscript,
    Unary: Planner._unary,
    Binary: Planner._binary,
    Logical: Planner._logical,
    Conditional: Planner._conditional,
    Call: Planner._call,
    List: Planner._list,
    NestedAd: Planner._record,
}


class _RowJudge:
    """Judges one test after another on a table of listed ads, and keeps a little for the next."""

    def __init__(self, table: Resources) -> None:
        self._table = table
        self._planner = Planner(table)

    def __call__(self, test: Expr, work: WorkLimits) -> tuple[int, int] | None:
        """The rows where it is true and where it is false. None if it needs the plain evaluator."""
        if self._planner.work.room < CACHE_BYTES - CACHE_BYTES // _JUDGES_PER_CACHE:
            self._planner = Planner(self._table)
        planner, own, rows = self._planner, self._planner.work, self._table.everything
        planner._depth, own.budget, own.spare = 0, work.budget, work.spare
        term = planner.plan(test)
        if term.hard or term.volatile:
            return None
        if term.logical:
            return term.verdict(rows, own)[:2]
        terms = [planner.plan(Binary("is", test, Literal(each))) for each in (True, False)]
        true, false = (each.verdict(rows, own)[0] for each in terms)
        return true, false
