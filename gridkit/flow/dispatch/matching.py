"""Matching waiting jobs to CEs: each new one at once, and all of them again from time to time.

What is found is stored as bars on the job and its workunits, so that no pass has to find it again.
"""

from __future__ import annotations

import time
from collections import Counter

from gridkit.base.errors import BadInput
from gridkit.flow.dispatch.fitting import are_alike
from gridkit.flow.faults import reason_to_hold
from gridkit.state.tables import jobs, workunits
from gridkit.state.tables.workunits import DUE, PARKED, READY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.flow.ces.elements import Element
    from gridkit.flow.dispatch.fitting import Fitting
    from gridkit.flow.scope import WholeSite
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

# CPU seconds. A job's turn ends soon after the first, unless single evaluations are slow.
_TURN_SECONDS = 0.1
_SLOW_TURN_SECONDS = 0.5
_SLOW_TURNS = 3
_SLICE_SECONDS = 0.01  # of matching in one pass
_JOBS_AT_ONCE = 50
_REMATCH_SECONDS = 5.0
_REST_FACTOR = 20  # so that matching again takes a twentieth of the time


class Matching:
    """Its methods are called in a transaction."""

    def __init__(self, site: Site, scope: WholeSite, fitting: Fitting) -> None:
        self.changed = False  # some job has been stopped, set going or set aside
        self.has_more = False  # a look was cut short for want of time
        self.rematch_at = 0.0  # when the next slice of matching again is due
        self._site = site
        self._store = site.store
        self._scope = scope
        self._fitting = fitting
        self._rematched: int | None = None  # the last job's key, while a rematch is under way
        self._is_urgent = True
        self._turn_began = 0.0
        self._slow_turns: Counter[int] = Counter()

    def guarded(self, job: JobRow, action: Callable[[JobRow, Plan], object]) -> None:
        """Give a job a turn. What is wrong with it, such as a costly expression, holds it alone."""
        try:
            plan = self._site.plan(job.id)
            self._turn_began = time.thread_time()
            action(job, plan)
            if time.thread_time() > self._turn_began + _SLOW_TURN_SECONDS:
                self._slow_turns[job.key] += 1
                if self._slow_turns[job.key] % _SLOW_TURNS == 0:
                    raise BadInput("its expressions take too long to evaluate")
        except Exception as error:
            jobs.stop(self._store, job, jobs.HELD, reason_to_hold(error))
            self.changed = True

    def has_time(self) -> bool:
        """Whether the job in hand may go on to another workunit."""
        return time.thread_time() < self._turn_began + _TURN_SECONDS

    def for_untried(self, job: JobRow, plan: Plan) -> list[Element] | None:
        """The candidates of its untried workunits, if those are alike. With none, it is stopped."""
        if not are_alike(plan):
            return None
        candidates = self._fitting.candidates(job, plan, None)
        stop = None if candidates else jobs.UNMATCHED
        reason = "" if candidates else self._fitting.why_not(job, plan, None)
        if stop != job.stop:
            jobs.stop(self._store, job, stop, reason)
            self.changed = True
        elif stop and reason != job.reason:
            jobs.change(self._store, job, reason=reason)
        return candidates

    def fitting_units(
        self, job: JobRow, plan: Plan, room: list[Element], *, retries_only: bool = False
    ) -> Iterator[tuple[Workunit, list[Element]]]:
        """The ready workunits that fit a CE in `room`, with their candidates.

        The others are barred as they pass, or set aside if they fit no CE at all.
        """
        store, after = self._store, -1
        wanted = workunits.Wanted([each.key for each in room], retries_only=retries_only)
        while found := wanted.among(store, job, READY, 1, after):
            (unit,) = found
            candidates, after = self._fitting.candidates(job, plan, unit), unit.idx
            if not candidates:
                self._park(job, plan, unit)
            elif room and set(room).isdisjoint(candidates):
                workunits.bar(store, job, unit, self._fitting.bars(candidates))
            else:
                yield unit, candidates
            if not self.has_time():
                self.has_more = True
                return

    def _park(self, job: JobRow, plan: Plan, unit: Workunit) -> None:
        if not job.parked:
            reason = f"workunit {unit.idx}: {self._fitting.why_not(job, plan, unit)}"
            jobs.change(self._store, job, reason=reason)
        workunits.move(self._store, job, [unit.idx], READY, PARKED)
        jobs.update_state(self._store, job)
        self.changed = True

    def check_new(self) -> None:
        """Look at new jobs, so that one which matches nothing says so though every CE is busy."""
        until = time.monotonic() + _SLICE_SECONDS
        for job in self._scope.unchecked(_JOBS_AT_ONCE):
            jobs.change(self._store, job, checked=1)
            self.guarded(job, self._match)
            self.has_more = True
            if time.monotonic() > until:
                return

    def hurry(self) -> None:
        """Match all jobs again now, since the CEs have changed."""
        self.rematch_at, self._rematched, self._is_urgent = 0.0, None, True

    @property
    def is_behind(self) -> bool:
        """Whether some jobs have yet to be matched to the CEs as they now are."""
        return self._is_urgent

    def rematch(self) -> None:
        """Go on matching all jobs again, for a moment."""
        began = time.monotonic()
        found = self._scope.to_rematch(self._rematched or 0, _JOBS_AT_ONCE)
        is_last = len(found) < _JOBS_AT_ONCE
        for job in found:
            if time.monotonic() > began + _SLICE_SECONDS:
                is_last = False
                break
            if job.checked and self._scope.includes(job.key):
                self.guarded(job, self._match_again)
            self._rematched = job.key
        now = time.monotonic()
        # Even an urgent one pauses, or no other process could write to the store.
        rest = (now - began) * (0.5 if self._is_urgent else _REST_FACTOR)
        if is_last:
            rest, self._rematched, self._is_urgent = max(rest, _REMATCH_SECONDS), None, False
        self.rematch_at = now + rest

    def charge(self, seconds: float) -> None:
        """Put off the next rematch for time spent on setting again the bars that it lifts."""
        if not self._is_urgent and self._rematched is None:
            self.rematch_at += _REST_FACTOR * seconds

    def _match(self, job: JobRow, plan: Plan) -> None:
        untried, barred = self.for_untried(job, plan), ""
        if untried is None:
            next(self.fitting_units(job, plan, []), None)
        elif untried and (bars := self._fitting.bars(untried)):
            barred = "" if workunits.any_retry(self._store, job) else bars
        if barred != job.barred:
            jobs.change(self._store, job, barred=barred)

    def _match_again(self, job: JobRow, plan: Plan) -> None:
        store = self._store
        if not (job.ready or job.due or job.parked or job.cursor < job.total or job.stop):
            return
        if job.stop and not are_alike(plan):
            jobs.stop(store, job, None)  # its workunits are judged one by one
        if job.ready or job.due:
            workunits.lift_bars(store, job)
        self._match(job, plan)
        # When there is no time for all, each has the same chance of a look.
        parked = workunits.in_state(store, job, PARKED) if job.parked and not job.stop else []
        if parked:
            from random import shuffle

            shuffle(parked)
        for unit in parked:
            if self._fitting.candidates(job, plan, unit):
                workunits.move_all(store, job, PARKED, DUE)
                jobs.update_state(store, job)
                self.changed = True
            if not job.parked or not self.has_time():
                break
