"""Why a job matches the CEs that it does, and the least that it must change to match any."""

from __future__ import annotations

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.broker.clause import Clause, shortened
from gridkit.broker.explain.suggestions import Suggester
from gridkit.broker.explain.typos import TypoFinder
from gridkit.broker.request import DEFAULT_RANK, MatchRequest, of_ce
from gridkit.broker.table.resources import ID
from gridkit.broker.table.rowsets import count
from gridkit.classad import UNDEFINED, unparse, walk
from gridkit.classad.evaluator import SCOPE_NAMES
from gridkit.classad.tree import Binary, Literal, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from gridkit.broker.data.locality import Locality
    from gridkit.broker.engine.search import Search
    from gridkit.broker.explain.suggestions import Suggestion
    from gridkit.broker.table.resources import Resources
    from gridkit.classad import Expr

    Fields = dict[str, Any]

_MOST_EDITS = 10
_MOST_ALTERNATIVES = 5
_MOST_VALUES = 10


class Explanation:
    """One job's match, clause by clause.

    Use it before the matcher is given another job. Its records are in gk-match(1).
    """

    def __init__(
        self,
        resources: Resources,
        search: Search,
        request: MatchRequest,
        shown: int,
        clauses: list[Clause],
        locality: Locality | None,
    ) -> None:
        self._resources = resources
        self._search = search
        self._request = request
        self._shown = shown  # one row for each CE
        self._clauses = clauses
        self._locality = locality
        which = "the default Rank" if request.rank is DEFAULT_RANK else "the Rank"
        self._rank_name = f"{which} {shortened(unparse(request.rank))}"
        rankable = self._search.rankable(request.rank, self._shown)
        self._rank = Clause(f"has a number for {self._rank_name}", rankable, request.rank, own=True)
        self._clauses.append(self._rank)
        self._where = "among the CEs that meet the rest"
        typos = TypoFinder(request.job, self._resources)
        self._corrected: dict[Clause, Expr] = {}
        for clause in self._clauses:
            if clause.own and clause.expr:
                self._corrected[clause], clause.hints = typos.read(clause.expr)

    def of_all(self) -> Fields:
        left, tallies = self._shown, []
        for clause in self._steps():
            before, left = left, left & clause.rows
            if clause is self._rank:
                unranked = self._resources.ids(before ^ left)
            tally = {"clause": clause.label, "alone": count(clause.rows), "left": count(left)}
            tallies.append({**tally, "hints": list(map(shortened, clause.hints))})
        return {
            "ces": count(self._shown),
            "matches": count(left),
            "clauses": tallies,
            "unranked": unranked,
            "changes": [] if left else self._changes(),
        }

    def of_ce(self, ce: str) -> Fields:
        row = self._resources.rows_of([ce]) & self._shown
        if not row:
            hint = did_you_mean(ce, self._resources.attribute(ID).values)
            raise BadInput(f"there is no CE {printable(ce)}{hint}")
        self._where = "on this CE"
        steps = self._steps()
        verdicts = [
            {
                "clause": clause.label,
                "met": bool(clause.rows & row),
                "value": clause.expr and self._text(clause.expr, row),
                "reads": self._readings(clause, row),
                "hints": list(map(shortened, clause.hints)),
            }
            for clause in steps
        ]
        failed = [clause for clause in steps if not clause.rows & row]
        can_change = failed and len(failed) <= _MOST_EDITS and all(each.own for each in failed)
        changes = [self._change(failed, row)] if can_change else []
        return {"ce": ce, "matches": int(not failed), "clauses": verdicts, "changes": changes}

    def summary(self) -> str:
        """One line on why no CE matches. It is empty if one does."""
        named = self._shown & self._resources.rows_of([self._request.submit_to])
        left = named or self._shown
        for clause in self._clauses:
            if not left & clause.rows:
                if named:
                    loss = f"SubmitTo names {self._request.submit_to}, which fails: {clause.label}"
                    advice = clause.hints
                else:
                    loss = self._loss(clause, left)
                    advice = clause.hints or self._facts(clause, left)
                return "; ".join([loss, *map(shortened, advice[:3])])
            left &= clause.rows
        return ""

    def _loss(self, clause: Clause, left: int) -> str:
        if clause is self._rank:
            return f"{self._rank_name} is undefined or not a number on every CE that matches"
        loss = f"no CE meets {clause.label}" if clause.expr else f"no CE {clause.label}"
        return f"{loss} among the {count(left)} that earlier clauses leave" if clause.rows else loss

    def _facts(self, blocking: Clause, left: int) -> list[str]:
        """Hints on how to pass one clause, or to match if only that clause fails."""
        if not blocking.own:
            return []
        rows = self._meeting([each for each in self._clauses if each is not blocking])
        if not rows:
            rows, self._where = left, "among the CEs that earlier clauses leave"
        self._search.start_job(self._request.job)
        fact, _ = self._remedy(blocking, rows)
        return [fact] if fact else []

    def _steps(self) -> list[Clause]:
        """The clauses in order, and last the cut by closeness to the job's data."""
        locality = self._locality
        left = self._meeting(self._clauses)
        if not (locality and left):
            return self._clauses
        return [*self._clauses, locality.best_clause(self._shown, left)]

    def _meeting(self, clauses: list[Clause]) -> int:
        rows = self._shown
        for clause in clauses:
            rows &= clause.rows
        return rows

    def _nearest(self) -> int:
        """The CEs that fail the fewest of the job's own clauses, and none of the others."""
        # failing[n] holds the CEs that fail at most n of the clauses so far.
        failing = [self._meeting([each for each in self._clauses if not each.own])]
        failing *= _MOST_EDITS + 1
        for clause in self._clauses:
            failing = [rows & clause.rows | fewer for rows, fewer in zip(failing, [0, *failing])]
        return next(filter(None, failing), 0)

    def _changes(self) -> list[Fields]:
        """The sets of edits that give a match, each with the fewest clauses changed."""
        changes: list[Fields] = []
        left = self._nearest()
        for clause in self._clauses:
            while len(changes) < _MOST_ALTERNATIVES and (rows := left & ~clause.rows):
                failed = [each for each in self._clauses if not each.rows & rows & -rows]
                for each in failed:
                    rows &= ~each.rows
                changes.append(self._change(failed, rows))
                left ^= rows
        return changes

    def _change(self, failed: list[Clause], rows: int) -> Fields:
        """Edits after which some of `rows`, which fail just these clauses, match."""
        self._search.start_job(self._request.job)
        edits = []
        matches = self._meeting([each for each in self._clauses if each not in failed])
        for clause in failed:
            fact, instead = self._remedy(clause, rows)
            if instead:
                matches = self._passing(clause, instead, matches)
                rows &= matches
            because, text = fact and shortened(fact), instead and printable(unparse(instead))
            edits.append({"clause": clause.label, "because": because or None, "instead": text})
        if locality := self._locality:
            matches = locality.nearest(matches)
        return {"edits": edits, "matches": count(matches)}

    def _remedy(self, clause: Clause, rows: int) -> Suggestion:
        """A replacement for this clause that some of `rows` meet. None means to drop it."""
        for fact, instead in self._suggestions(clause, rows):
            if instead is None or self._passing(clause, instead, rows):
                return fact, instead
        return "", None

    def _suggestions(self, clause: Clause, rows: int) -> Iterator[Suggestion]:
        corrected = self._corrected[clause]
        if corrected != clause.expr:
            yield "", corrected
        if clause is self._rank:
            yield "", Binary("?:", corrected, Literal(0))
            yield "", Literal(0)
        yield from Suggester(self._search, rows, self._where, self._shown).suggestions(corrected)

    def _passing(self, clause: Clause, expr: Expr, rows: int) -> int:
        if clause is self._rank:
            return self._search.rankable(expr, rows)
        return self._search.passing([expr], rows)

    def _readings(self, clause: Clause, row: int) -> dict[str, str]:
        """The value of each name in a clause, as it is on one CE."""
        nodes = [*map(of_ce, clause.reads), *(walk(clause.expr) if clause.expr else ())]
        names = list(dict.fromkeys(filter(_is_attribute, nodes)))[:_MOST_VALUES]
        return {unparse(name): self._text(name, row) for name in names}

    def _text(self, expr: Expr, row: int) -> str:
        return shortened(unparse(next(iter(self._search.values(expr, row)), UNDEFINED)))


def _is_attribute(node: Expr) -> bool:
    if type(node) is Select:
        return type(node.base) is Reference and node.base.key in ("other", "my", "self")
    return type(node) is Reference and node.key not in SCOPE_NAMES
