"""Gang matching for all CEs at once, with the ads in their lists as a table of its own."""

from __future__ import annotations

from functools import partial
from itertools import compress
from math import ceil

from gridkit.broker.engine.operations import Application
from gridkit.broker.engine.terms import Members, Term
from gridkit.broker.table.attribute import Attribute, is_self_contained
from gridkit.broker.table.column import EXACT, Column, is_exact_number
from gridkit.broker.table.resources import Resources
from gridkit.broker.table.rowsets import picker, to_digits
from gridkit.classad import ERROR, UNDEFINED, ClassAd, LimitExceeded, evaluate, walk
from gridkit.classad.evaluator import SCOPE_NAMES
from gridkit.classad.tree import Call, NestedAd, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gridkit.broker.engine.terms import RowBatch, WorkLimits
    from gridkit.broker.table.column import Verdict
    from gridkit.broker.table.planes import Planes
    from gridkit.classad import Expr
    from gridkit.classad.parser import Entries
    from gridkit.classad.values import Value

    # For a table, what gives the rows where a test is true and false, if the engine can tell.
    NewJudge = Callable[[Resources], Callable[[Expr, WorkLimits], tuple[int, int] | None]]

_VO = "virtualorganisation"
_MOST_TABLES = 32
_MOST_VERDICTS = 64


class _NeedsMore(Exception):
    """The test reads more of the CE or the job, so the plain evaluator must do it."""


class _Only(dict[str, "tuple[str, Expr]"]):
    """The entries of an ad of which only one attribute is at hand."""

    def __init__(self, key: str, entry: tuple[str, Expr] | None) -> None:
        super().__init__({key: entry} if entry else {})
        self._key = key

    def __contains__(self, key: object) -> bool:
        if key != self._key and key not in ("other", "target"):
            raise _NeedsMore
        return super().__contains__(key)


class _Table:
    """A row for each ad that a path such as `other.storage.CloseSEs` lists, for one VO."""

    def __init__(
        self, resources: Resources, path: Expr, key: str, vo: Expr | None, new_judge: NewJudge
    ) -> None:
        self.column = column = resources.attribute(key)
        job = ClassAd.from_entries(_Only(_VO, vo and (_VO, vo)))
        members: list[ClassAd] = []
        self._spans: list[slice] = []
        listing = []
        for cell in column.cells:
            ads = evaluate(path, job, ClassAd.from_entries(_Only(key, cell and (key, cell))))
            listing.append(ads is not UNDEFINED)
            ads = [] if ads is UNDEFINED else ads
            if type(ads) is not list or any(type(ad) is not ClassAd for ad in ads):
                raise _NeedsMore
            self._spans.append(slice(len(members), len(members) + len(ads)))
            members += ads
        self._unlisted = resources.everything ^ column.where(listing)
        self._everything = resources.everything
        # A name that one of the ads lacks is looked up in the ads around it.
        self._outer_names = {*resources.names, *SCOPE_NAMES, *_enclosing_names(members)}
        self._members = _as_resources([ad.entries for ad in members])
        self._judge_rows = new_judge(self._members)
        self._ads = members
        self._fields: dict[str, dict[int, Value]] = {}
        self._ceilings: dict[tuple[str, bool], Planes | None] = {}
        self._verdicts: dict[tuple[Expr, bool], Verdict] = {}

    def verdict(self, test: Expr, *, every: bool, work: WorkLimits) -> Verdict:
        if (test, every) not in self._verdicts:
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            self._verdicts[test, every] = self._judge(test, every, work)
        return self._verdicts[test, every]

    def matching(self, test: Expr, work: WorkLimits) -> Callable[[int], Value]:
        """What whichMatch gives, for a code of the column."""
        true, false = self._judge_members(test, work)
        size = self._members.size
        passed = to_digits(true, size).encode().replace(b"0", b"\0")
        judged = to_digits(true | false, size)
        ads, spans = self._ads, self._spans

        def value(code: int) -> Value:
            span = spans[code]
            if "0" in judged[span]:
                return ERROR
            return list(compress(ads[span], passed[span])) or UNDEFINED

        return value

    def field(self, ads: Term, key: str) -> Term | None:
        """`.key` of one of these ads or a list of them, if that needs no evaluation."""
        # Jobs can make up any number of names, so only those that some ad has are kept.
        if key not in self._members.names or not self._is_plain(key):
            return None
        if key not in self._fields:
            self._fields[key] = dict(zip(map(id, self._ads), self._members.attribute(key).per_row))
        of_ad = self._fields[key]

        def select(base: Value) -> Value:
            if type(base) is list:
                return [of_ad[id(ad)] for ad in base]
            return of_ad[id(base)] if type(base) is ClassAd else base

        return _Field(select, ads, partial(self._ceiling, key))

    def _ceiling(self, key: str, summed: bool) -> Planes | None:
        if (key, summed) not in self._ceilings:
            self._ceilings[key, summed] = self._find_ceiling(key, summed)
        return self._ceilings[key, summed]

    def _find_ceiling(self, key: str, summed: bool) -> Planes | None:
        """`Term.ceiling` for a name, from all the ads that a CE lists. So it holds for any test."""
        field = self._members.attribute(key)
        if not field.all_numbers_in_order or field.ends[1] < field.ends[2]:  # or some are lists
            return None
        listed = [list(filter(is_exact_number, field.per_row[span])) for span in self._spans]
        if any(sum(map(abs, numbers)) >= EXACT // 2 for numbers in listed):
            return None  # a sum could be rounded, or wrap around
        if summed:
            tops = [sum(ceil(each) for each in numbers if each > 0) for numbers in listed]
        else:
            tops = [ceil(max(numbers, default=0)) for numbers in listed]
        return Column.of_values(picker(self.column.codes)(tops)).integers

    def _is_plain(self, key: str) -> bool:
        column = self._members.attribute(key)
        return not (column.formula_rows or (column.missing_rows and key in self._outer_names))

    def _judge_members(self, test: Expr, work: WorkLimits) -> tuple[int, int]:
        is_plain = all(self._is_plain(node.key) for node in walk(test) if type(node) is Select)
        found = is_plain and self._judge_rows(test, work)
        if not found:
            raise _NeedsMore
        return found

    def _judge(self, test: Expr, every: bool, work: WorkLimits) -> Verdict:
        members = self._members
        true, false = self._judge_members(test, work)
        judged = (
            self._everything ^ self._unlisted ^ self._listing(members.everything ^ true ^ false)
        )
        decided = judged & self._listing(false if every else true)
        if every:
            return judged ^ decided, decided, self._unlisted
        return decided, judged ^ decided, self._unlisted

    def _listing(self, members: int) -> int:
        """The CEs that list one of these ads."""
        digits = to_digits(members, self._members.size)
        return members and self.column.where(["1" in digits[span] for span in self._spans])


class _Which(Term):
    """The lists of ads that a whichMatch call gives."""

    def __init__(self, table: _Table, test: Expr, work: WorkLimits) -> None:
        super().__init__(())
        self.source = self._column = table.column
        self._value = table.matching(test, work)

    def _compute(self, batch: RowBatch) -> Sequence[Value]:
        return list(map(self._value, batch.pick(self._column.codes)))

    def tabulated(self, work: WorkLimits) -> None:
        """A column cannot hold lists of ads."""


class _Field(Application):
    """One name's value in each of the ads that a whichMatch call gives."""

    def __init__(
        self, select: Callable[[Value], Value], ads: Term, ceiling: Callable[[bool], Planes | None]
    ) -> None:
        super().__init__(select, [ads])
        self._ceiling = ceiling

    def ceiling(self, *, summed: bool = False) -> Planes | None:
        return self._ceiling(summed)


class Gangs:
    def __init__(self, resources: Resources, new_judge: NewJudge) -> None:
        self._new_judge = new_judge
        self._resources = resources
        self._tables: dict[tuple[Expr, Expr | None], _Table | None] = {}

    def verdict(self, call: Call, job: ClassAd, work: WorkLimits) -> Verdict | None:
        """The verdict of an anyMatch or allMatch call for all CEs.

        None unless the list needs only the job's VO, and the test only the job's constants.
        """
        path, test = call.args
        try:
            table = self._table(path, job)
            every = call.key == "allmatch"
            return table.verdict(_closed(test, job), every=every, work=work) if table else None
        except (_NeedsMore, LimitExceeded):
            return None

    def which(self, call: Call, job: ClassAd, work: WorkLimits) -> Members | None:
        """The ads that a whichMatch call gives, on the same terms as `verdict`."""
        path, test = call.args
        try:
            table = self._table(path, job)
            return Members(_Which(table, _closed(test, job), work), table.field) if table else None
        except (_NeedsMore, LimitExceeded):
            return None

    def _table(self, path: Expr, job: ClassAd) -> _Table | None:
        vo = _constant(job, _VO) if _VO in job.entries else None
        if (path, vo) not in self._tables:
            if len(self._tables) >= _MOST_TABLES:
                del self._tables[next(iter(self._tables))]
            self._tables[path, vo] = None
            self._tables[path, vo] = _Table(
                self._resources, path, _first_key(path), vo, self._new_judge
            )
        return self._tables[path, vo]


def _first_key(path: Expr) -> str:
    """The attribute of the CE with which a path starts."""
    while type(path) is Select:
        if type(path.base) is Reference and path.base.key == "other":
            return path.key
        path = path.base
    raise _NeedsMore


def _closed(test: Expr, job: ClassAd) -> Expr:
    """The test with the job's attributes substituted, so that it reads only `target`."""
    if type(test) is Select and type(test.base) is Reference:
        if test.base.key == "target":
            return test
        if test.base.key in ("my", "self"):
            return _constant(job, test.key)
    if type(test) is Reference:
        return _constant(job, test.key)
    if type(test) is Select or type(test) is NestedAd:
        raise _NeedsMore
    return test.with_children([_closed(child, job) for child in test.children()])


def _constant(job: ClassAd, key: str) -> Expr:
    if key not in job.entries or not is_self_contained(job[key]):
        raise _NeedsMore
    return job[key]


def _enclosing_names(ads: list[ClassAd]) -> set[str]:
    names: set[str] = set()
    for ad in ads:
        while ad.parent is not None:
            ad = ad.parent
            names.update(ad.entries)
    return names


def _as_resources(rows: list[Entries]) -> Resources:
    names = {key: key for key in set().union(*rows)}

    def load(key: str) -> Attribute:
        return Attribute.of_cells(key, [row.get(key, (key, None))[1] for row in rows])

    return Resources(len(rows), 0, names, load)
