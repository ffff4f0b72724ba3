"""The broker's rules: which CEs a job may use, in what order, and which one it gets."""

from __future__ import annotations

from functools import cached_property
from math import atan, pi

from gridkit.base.errors import near_miss
from gridkit.broker.access import Access
from gridkit.broker.engine.search import Search
from gridkit.broker.placeholders import unknown_state_rows
from gridkit.broker.request import MatchRequest, of_ce
from gridkit.broker.table.resources import ID
from gridkit.broker.table.rowsets import count
from gridkit.classad import unparse
from gridkit.classad.tree import Binary, Literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable
    from random import Random

    from gridkit.broker.clause import Clause
    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.broker.data.locality import Locality
    from gridkit.broker.data.storage import Storage
    from gridkit.broker.engine.search import Pending
    from gridkit.broker.engine.terms import Term
    from gridkit.broker.explain.explanation import Explanation
    from gridkit.broker.table.resources import Resources
    from gridkit.classad import ClassAd

_IN_PRODUCTION = Binary("==", of_ce("GlueCEStateStatus"), Literal("Production"))
_JOBS, _JOB_LIMIT = "GlueCEStateTotalJobs", "GlueCEPolicyMaxTotalJobs"
_FULL = [Binary(">", of_ce(_JOB_LIMIT), Literal(0)), Binary(">=", of_ce(_JOBS), of_ce(_JOB_LIMIT))]
_MOST_REMEMBERED_VOS = 1000


class Matcher:
    """Matches one job after another against the same CEs, and gets quicker as it goes.

    `vo` overrides a job's VirtualOrganisation. A job that sets one of the broker's attributes
    wrongly raises BadInput, and one that takes too much work raises its subclass LimitExceeded.
    `catalogue` is called for each job that has InputData.
    """

    def __init__(
        self, resources: Resources, catalogue: Callable[[], Catalogue] | None = None
    ) -> None:
        self.resources = resources
        self._catalogue = catalogue
        self.search = search = Search(resources)
        self._access = Access(resources)
        # Worked out with no job in sight, so that nothing a job defines can change them.
        self._in_production = search.passing([_IN_PRODUCTION], resources.everything)
        self._not_full = resources.everything ^ search.passing(_FULL, resources.everything)
        self._unknown_state = unknown_state_rows(resources)
        self._open_to: dict[tuple[str, str], int] = {}

    def ranked(
        self, job: ClassAd, vo: str | None = None, among: Collection[str] | None = None
    ) -> list[tuple[str, float]]:
        """Every matching CE with its rank, best first. Equals keep the order of the resources."""
        request = MatchRequest(job, vo)
        rows = self.search.visit(*self._narrowed(request, among))
        term = self.search.plan(request.rank)
        found = []
        for tier in self._tiers(rows, term):
            ranks = self.search.ranks(request.rank, term, tier)
            found += sorted(ranks, key=lambda pair: -pair[1])
        ids = self.resources.attribute(ID)
        return [(ids.values[ids.codes[row]], rank) for row, rank in found]

    def choose(
        self, job: ClassAd, rng: Random, vo: str | None = None, among: Collection[str] | None = None
    ) -> tuple[str, float] | None:
        """The CE that the job goes to, with its rank. `among` limits the choice to these ids."""
        request = MatchRequest(job, vo)
        pending, rows = self._narrowed(request, among)
        search = self.search
        term = search.plan(request.rank)
        for tier in self._tiers(rows, term):
            if not tier:
                continue
            if request.fuzziness is not None:
                if ranks := search.ranks(request.rank, term, search.visit(pending, tier)):
                    row, rank = _draw_fuzzily(ranks, request.fuzziness, rng)
                    return self.resources.id(row), rank
            elif best := search.best(request.rank, term, tier, pending):
                rank, tied = best
                return self.resources.id(rng.choice(tied) if len(tied) > 1 else tied[0]), rank
        return None

    def clauses(self, job: ClassAd, vo: str | None = None) -> list[Clause]:
        """All that a CE must meet, the automatic requirements first. Each is judged alone."""
        from gridkit.broker.clause import Clause

        request = MatchRequest(job, vo)
        shown = self.rows_seen_by(request)
        room = "has room for a job (GlueCEPolicyMaxTotalJobs)"
        clauses = [
            self._access_clause(request),
            Clause(unparse(_IN_PRODUCTION), shown & self._in_production, _IN_PRODUCTION),
            Clause(room, shown & self._not_full, reads=[_JOBS, _JOB_LIMIT]),
        ]
        notes = [(f" (from {name})", expr) for name, expr in request.implied]
        self.search.start_job(request.job)
        for note, expr in notes + [("", expr) for expr in request.clauses]:
            rows = self.search.passing([expr], shown)
            clauses.append(Clause(unparse(expr) + note, rows, expr, own=True))
        if locality := self.locality(request):
            clauses.append(locality.clause(shown))
        return clauses

    def explain(self, job: ClassAd, vo: str | None = None) -> Explanation:
        from gridkit.broker.explain.explanation import Explanation

        request, clauses = MatchRequest(job, vo), self.clauses(job, vo)
        shown, locality = self.rows_seen_by(request), self.locality(request)
        return Explanation(self.resources, self.search, request, shown, clauses, locality)

    def why_not(self, job: ClassAd, vo: str | None = None) -> str:
        """One line on why the job matches no CE. It is empty if the job does match."""
        return self.explain(job, vo).summary() if self.resources.size else "there is no CE"

    def rows_seen_by(self, request: MatchRequest) -> int:
        """One row for each CE: its view for the job, or else its own."""
        return self._access.rows(request.vo, request.fqan)[0]

    def locality(self, request: MatchRequest) -> Locality | None:
        """How close the CEs are to a job's InputData, if it has any."""
        if not (request.data and request.data.names):
            return None
        from gridkit.broker.data.locality import Locality

        return Locality(request.data, self._catalogue and self._catalogue(), self.storage)

    @cached_property
    def storage(self) -> Storage:
        from gridkit.broker.data.storage import Storage

        return Storage(self.resources)

    def _access_clause(self, request: MatchRequest) -> Clause:
        from gridkit.broker.clause import Clause

        vo = request.vo
        shown, admitted = self._access.rows(vo, request.fqan)
        who = vo if request.fqan == f"/{vo}" else request.fqan
        who = f"the VO {who}" if who else "a job without a VirtualOrganisation"
        reads, hints = ["GlueCEAccessControlBaseRule"], []
        if excluded := count(shown & self._access.excluded(vo)):
            reads.append("ExcludedVOs")
            hints.append(f"the site lists in gridkit.conf close {excluded:,} of the CEs to it")
        elif not admitted and (meant := near_miss(vo, self._access.vos())) not in (
            None,
            vo.lower(),
        ):
            hints.append(f"did you mean {meant}?")
        return Clause(f"admits {who}", admitted, reads=reads, hints=hints)

    def _narrowed(
        self, request: MatchRequest, among: Collection[str] | None
    ) -> tuple[Pending, int]:
        """The clauses that no index answers, and the rows that meet everything else."""
        identity = (request.vo, request.fqan)
        rows = self._open_to.get(identity)
        if rows is None:
            if len(self._open_to) >= _MOST_REMEMBERED_VOS:
                self._open_to.clear()
            rows = self._access.rows(*identity)[1] & self._in_production & self._not_full
            self._open_to[identity] = rows
        if among is not None:
            rows &= self.resources.rows_of(among)
        clauses = request.clauses
        if request.implied:
            clauses = [*(expr for _, expr in request.implied), *clauses]
        search = self.search
        search.start_job(request.job)
        if request.data and (locality := self.locality(request)):
            rows = search.passing(clauses, rows) & locality.at_least(1)
            return [], locality.nearest(search.rankable(request.rank, rows))
        return search.narrow(clauses, rows)

    def _tiers(self, rows: int, rank: Term) -> Iterable[int]:
        """The rows in order of trust: sound, ranked on a placeholder limit, of unknown state."""
        unknown = rows & self._unknown_state
        rows ^= unknown
        if not rank.placeholders:
            return rows, unknown
        doubtful = rows & rank.placeholders
        return rows ^ doubtful, doubtful, unknown


def _draw_fuzzily(ranks: list[tuple[int, float]], factor: float, rng: Random) -> tuple[int, float]:
    mean = sum([rank / len(ranks) for _, rank in ranks])
    # `factor and` keeps a factor of 0 away from a difference that has overflowed.
    weights = [atan(factor and factor * (rank - mean)) + pi / 2 for _, rank in ranks]
    return rng.choices(ranks, weights)[0] if any(weights) else rng.choice(ranks)
