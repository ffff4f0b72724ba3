"""The broker's rules: which CEs a job may use, in what order, and which one it gets."""

from __future__ import annotations

from math import atan, pi

from gridkit.base.errors import printable
from gridkit.broker.access import Access
from gridkit.broker.placeholders import unknown_state_rows
from gridkit.broker.request import DEFAULT_RANK, Request, of_ce
from gridkit.broker.rowsets import count
from gridkit.broker.search import Search
from gridkit.classad import unparse
from gridkit.classad.tree import Binary, Literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from random import Random

    from gridkit.broker.resources import Resources
    from gridkit.broker.terms import Term
    from gridkit.classad import ClassAd, Expr

_IN_PRODUCTION = Binary("==", of_ce("GlueCEStateStatus"), Literal("Production"))
_JOB_LIMIT = of_ce("GlueCEPolicyMaxTotalJobs")
_FULL = [
    Binary(">", _JOB_LIMIT, Literal(0)),
    Binary(">=", of_ce("GlueCEStateTotalJobs"), _JOB_LIMIT),
]
_MOST_REMEMBERED_VOS = 1000
_LONGEST_LABEL = 200


class Clause:
    """One condition of a match, and the rows that meet it, of which Resources.ids names the CEs.

    `expr` is None for a condition that is not a ClassAd expression.
    """

    def __init__(self, label: str, rows: int, expr: Expr | None = None) -> None:
        label = printable(label)
        self.label = label if len(label) <= _LONGEST_LABEL else label[:_LONGEST_LABEL] + "..."
        self.rows = rows
        self.expr = expr


class Matcher:
    """Matches one job after another against the same CEs, and gets quicker as it goes.

    `vo` overrides a job's VirtualOrganisation. A job that sets one of the broker's attributes
    wrongly raises BadInput, and one that takes too much work raises its subclass LimitExceeded.
    """

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._search = search = Search(resources)
        self._access = Access(resources)
        # Worked out with no job in sight, so that nothing a job defines can change them.
        self._in_production = search.passing([_IN_PRODUCTION], resources.everything)
        self._not_full = resources.everything ^ search.passing(_FULL, resources.everything)
        self._unknown_state = unknown_state_rows(resources)
        self._open_to: dict[tuple[str, str], int] = {}

    def ranked(self, job: ClassAd, vo: str | None = None) -> list[tuple[str, float]]:
        """Every matching CE with its rank, best first. Equals keep the order of the resources."""
        request = Request(job, vo)
        rows = self._matching(request)
        term = self._search.plan(request.rank)
        found = []
        for tier in self._tiers(rows, term):
            ranks = self._search.ranks(request.rank, term, tier)
            found += sorted(ranks, key=lambda pair: -pair[1])
        return [(self.resources.id(row), rank) for row, rank in found]

    def choose(
        self, job: ClassAd, rng: Random, vo: str | None = None, among: Collection[str] | None = None
    ) -> tuple[str, float] | None:
        """The CE that the job goes to, with its rank. `among` limits the choice to these ids."""
        request = Request(job, vo)
        rows = self._matching(request, -1 if among is None else self.resources.rows_of(among))
        search = self._search
        term = search.plan(request.rank)
        for tier in self._tiers(rows, term):
            if request.fuzziness is not None:
                if ranks := search.ranks(request.rank, term, tier):
                    row, rank = _draw_fuzzily(ranks, request.fuzziness, rng)
                    return self.resources.id(row), rank
            elif best := search.best(request.rank, term, tier):
                rank, tied = best
                return self.resources.id(rng.choice(tied) if len(tied) > 1 else tied[0]), rank
        return None

    def clauses(self, job: ClassAd, vo: str | None = None) -> list[Clause]:
        """All that a CE must meet, the automatic requirements first. Each is judged alone."""
        request = Request(job, vo)
        shown, admitted = self._access.rows(request.vo, request.fqan)
        who = request.vo if request.fqan == f"/{request.vo}" else request.fqan
        who = f"the VO {who}" if who else "a job without a VirtualOrganisation"
        clauses = [
            Clause(f"admits {who}", admitted),
            Clause(unparse(_IN_PRODUCTION), shown & self._in_production, _IN_PRODUCTION),
            Clause("has room for a job (GlueCEPolicyMaxTotalJobs)", shown & self._not_full),
        ]
        notes = [(f" (from {name})", expr) for name, expr in request.sizes]
        self._search.start_job(request.job)
        for note, expr in notes + [("", expr) for expr in request.clauses]:
            clauses.append(Clause(unparse(expr) + note, self._search.passing([expr], shown), expr))
        return clauses

    def why_not(self, job: ClassAd, vo: str | None = None) -> str:
        """One line on why the job matches no CE. It is empty if the job does match."""
        if not self.resources.size:
            return "there is no CE"
        rows = self.resources.everything
        for clause in self.clauses(job, vo):
            condition = f"meets {clause.label}" if clause.expr else clause.label
            if not clause.rows:
                return f"no CE {condition}"
            if not rows & clause.rows:
                return f"no CE {condition} among the {count(rows)} that earlier clauses leave"
            rows &= clause.rows
        if self.ranked(job, vo):
            return ""
        rank = Request(job, vo).rank
        label = Clause(unparse(rank), rows).label
        which = "the default Rank" if rank is DEFAULT_RANK else "the Rank"
        return f"{which} {label} is undefined or not a number on every CE that matches"

    def _matching(self, request: Request, among: int = -1) -> int:
        identity = (request.vo, request.fqan)
        rows = self._open_to.get(identity)
        if rows is None:
            if len(self._open_to) >= _MOST_REMEMBERED_VOS:
                self._open_to.clear()
            rows = self._access.rows(*identity)[1] & self._in_production & self._not_full
            self._open_to[identity] = rows
        clauses = request.clauses
        if request.sizes:
            clauses = [expr for _, expr in request.sizes] + clauses
        self._search.start_job(request.job)
        return self._search.passing(clauses, rows if among < 0 else rows & among)

    def _tiers(self, rows: int, rank: Term) -> Iterator[int]:
        """Sound CEs, then those ranked on a placeholder limit, then those of unknown state."""
        unknown = rows & self._unknown_state
        rows ^= unknown
        doubtful = rows & rank.placeholders
        return filter(None, (rows ^ doubtful, doubtful, unknown))


def _draw_fuzzily(ranks: list[tuple[int, float]], factor: float, rng: Random) -> tuple[int, float]:
    mean = sum([rank / len(ranks) for _, rank in ranks])
    # `factor and` keeps a factor of 0 away from a difference that has overflowed.
    weights = [atan(factor and factor * (rank - mean)) + pi / 2 for _, rank in ranks]
    return rng.choices(ranks, weights)[0] if any(weights) else rng.choice(ranks)
