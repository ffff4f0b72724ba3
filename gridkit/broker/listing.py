"""The CEs that pass some filters, whatever their state, and their values."""

from __future__ import annotations

from gridkit.base.errors import did_you_mean, printable
from gridkit.broker.table.combining import describe
from gridkit.broker.table.resources import ID
from gridkit.broker.table.rowsets import picker, to_rows
from gridkit.classad import ClassAd, evaluate, walk
from gridkit.classad.evaluator import SCOPE_NAMES
from gridkit.classad.tree import NestedAd, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator, Sequence

    from gridkit.broker.table.resources import Resources
    from gridkit.classad import Expr
    from gridkit.classad.values import Value


class Listing:
    """The CEs that pass some filters.

    `who` is a VO or an FQAN. Expressions are read as in a job that has nothing but that VO.
    """

    def __init__(
        self, resources: Resources, who: str | None, ids: Collection[str], conditions: list[Expr]
    ) -> None:
        self._resources = resources
        self._as_viewed = who is not None
        self.job = ClassAd()
        rows = resources.everything ^ resources.view_rows
        if who is not None:
            from gridkit.broker.access import Access
            from gridkit.classad.fqan import vo_of

            vo = vo_of(who)
            self.job["VirtualOrganisation"] = vo
            rows = Access(resources).rows(vo, vo and f"/{who.lstrip('/')}")[1]
        if ids:
            rows &= resources.rows_of(ids)
        if conditions:
            from gridkit.broker.engine.search import Search

            search = Search(resources)
            search.start_job(self.job)
            rows = search.passing(conditions, rows)
        self._rows = to_rows(rows)
        self._pick = picker(self._rows)
        self.ids: list[str] = self.values(Reference(ID))

    def values(self, expr: Expr) -> list[Value]:
        """An expression's value for each CE."""
        values, places = self.shared_values(expr)
        return list(picker(places)(values))

    def shared_values(self, expr: Expr) -> tuple[list[Value], Sequence[int]]:
        """Some values, and for each CE the place among them of the expression's value."""
        resources = self._resources
        if type(expr) is Reference and expr.key not in self.job and expr.key not in SCOPE_NAMES:
            column = resources.attribute(expr.key)
            if not column.formula_rows:
                return column.values, self._pick(column.codes)
        values = [evaluate(expr, self.job, resources.ad(row)) for row in self._rows]
        return values, range(len(values))

    def ads(self) -> Iterator[ClassAd]:
        """The CEs, with the VO's view applied or else with all their views; then the SEs."""
        resources = self._resources
        for row in self._rows:
            yield resources.ad(row) if self._as_viewed else describe(resources, row)
        yield from resources.storage.values()

    def unknown_names(self, exprs: Iterable[Expr]) -> list[str]:
        """A remark on each attribute that no CE has."""
        names = self._resources.names
        used = {}
        for node in (node for expr in exprs for node in _outside_nested_ads(expr)):
            if type(node) is Reference or (type(node) is Select and _is_other(node.base)):
                used[node.key] = node.name
        return [
            f"no CE has {printable(name)}{did_you_mean(name, list(names.values()))}"
            for key, name in used.items()
            if key not in names and key not in SCOPE_NAMES and key not in self.job
        ]


def _is_other(expr: Expr) -> bool:
    return type(expr) is Reference and expr.key == "other"


def _outside_nested_ads(expr: Expr) -> list[Expr]:
    """An expression's nodes; none if it holds an ad, where names mean other things."""
    nodes = list(walk(expr))
    return [] if any(type(node) is NestedAd for node in nodes) else nodes
