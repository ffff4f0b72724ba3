"""Sending workunits to the CEs that have room: whose turn it is, and which workunit goes where."""

from __future__ import annotations

import time
from collections import Counter
from functools import cached_property

from gridkit.base.files import spare_room
from gridkit.flow.dispatch.fair_share import Shares
from gridkit.flow.dispatch.fitting import Fitting
from gridkit.flow.dispatch.matching import Matching
from gridkit.flow.dispatch.moving import Mover, starts_at_once
from gridkit.flow.dispatch.rations import Ration, ration_for
from gridkit.flow.dispatch.turnover import WINDOW
from gridkit.flow.feed import pool
from gridkit.state.tables import jobs, waiting, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.ces.elements import Element, Elements
    from gridkit.flow.dispatch.outbox import Outbox
    from gridkit.flow.dispatch.turnover import Turnover
    from gridkit.flow.feed.feeder import Feeder
    from gridkit.flow.scope import WholeSite
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

MOST_UNVERIFIED_BUNDLES = 500  # of one subproject, before it is sent no more

_SHORTEST_SECONDS = 0.01  # what an unmeasured workunit is taken to need, when work is queued ahead
_BARRING_SECONDS = 0.05  # in one pass
_MOST_PASSED_OVER = 50  # jobs in one pass, in looking for some to queue only to save passes


class Sender:
    """Call it with the dispatch lock held.

    It first fills the CEs' free slots, and then their queues as far as `horizon` asks.
    """

    def __init__(
        self,
        site: Site,
        elements: Elements,
        scope: WholeSite,
        feeder: Feeder,
        turnover: Turnover,
        horizon: float,
    ) -> None:
        self._site = site
        self._store = site.store
        self._elements = elements
        self._scope = scope
        self._feeder = feeder
        self._turnover = turnover
        self._horizon = horizon
        self._fitting = Fitting(site, elements)
        self.matching = Matching(site, scope, self._fitting)
        self._mover = Mover(site.store, elements, self._fitting, self.matching)
        self._lanes_of: Counter[int] = Counter()  # each job's workunits that may run at once
        self._rows_on: Counter[int] = Counter()  # each CE's bundles, counting each job in one
        self._unverified: Counter[str] = Counter()
        self._capped: set[str] = set()  # owners who get no more in this pass
        self._ration = Ration()  # of the job in hand
        self._barring_seconds = 0.0
        self._passed_over = 0
        self._fills_slots = self._ends_pass = False

    @cached_property
    def _outbox(self) -> Outbox:
        """A pass with nothing to send does without the code that makes bundles."""
        from gridkit.flow.dispatch.outbox import Outbox

        return Outbox(self._site, self._fitting, self._horizon, urgent=bool(self._scope.only_job))

    def send(self) -> bool:
        """One pass. Returns whether anything changed."""
        changed = self._send_waiting()
        if self._mover.is_due():
            only_clusters = changed or bool(self._horizon)
            self._mover.take_back(self._scope.bundles, only_clusters=only_clusters)
        return changed or self.matching.changed

    def _send_waiting(self) -> bool:
        matching, scope = self.matching, self._scope
        matching.changed = matching.has_more = self._ends_pass = False
        rematch = time.monotonic() >= matching.rematch_at
        if not scope.any_waits() and not (rematch and scope.to_rematch(0, 1)):
            if rematch:
                matching.rematch()
            return False
        out = scope.competing_bundles()
        self._lanes_of = Counter()
        for each in out:
            self._lanes_of[each.job] += each.lanes if each.unfinished else 0
        self._rows_on = Counter(each.ce for each in out if each.unfinished)
        self._unverified = Counter(each.subproject for each in out if each.unverified)
        self._barring_seconds, self._passed_over = 0.0, 0
        self._capped.clear()
        self._outbox.clear()
        with self._store, self._store.settings_fixed():
            self._elements.refresh()
            self._elements.count(out)
            self._fitting.brokering.refresh()
            if rematch:
                matching.rematch()
            matching.check_new()
            # Asked first, since a CE may cease to be brisk while bundles are queued ahead on it.
            brisk = {each.key for each in self._elements.all if self._turnover.depth(each)}
            shares = None
            for self._fills_slots in (True, False):
                if self._room() and not self._ends_pass and spare_room(self._site.layout.jobs) > 0:
                    shares = shares or Shares(self._store, out)
                    self._fill(shares)
            self._outbox.number_by_job()
        if not self._horizon:
            self._turnover.note_queued(self._outbox.numbers(brisk))
        matching.charge(self._barring_seconds)
        return self._outbox.launch() or matching.changed

    def _room(self) -> list[Element]:
        has_room = self._has_free_slot if self._fills_slots else self._may_run_dry
        return [each for each in self._elements.all if each.is_open and has_room(each)]

    def _has_free_slot(self, element: Element) -> bool:
        return element.backlog.cores < element.backend.room()

    def _may_run_dry(self, element: Element) -> bool:
        """Whether its queue may run out before a dispatcher looks again."""
        backlog, room, pace = element.backlog, element.backend.room(), element.backend.pace()
        if self._horizon:
            seconds = backlog.seconds(unmeasured=_SHORTEST_SECONDS)
            is_short = seconds < 2 * self._horizon * room or backlog.cores < 2 * room
        else:
            seconds = backlog.seconds()
            lacks_spares = backlog.cores < 2 * room and seconds < pace.spare_below * backlog.cores
            is_short = lacks_spares or seconds < pace.ahead_seconds * room
            if self._rows_on[element.key] < self._turnover.depth(element):
                is_short = backlog.seconds(unmeasured=0) < WINDOW * room
        return pace.serial and pace.queues and is_short and backlog.bundles < pace.deepest * room

    def _fill(self, shares: Shares) -> None:
        lines: dict[str, list[waiting.Line]] = {}
        for line in self._scope.lines([each.key for each in self._room()]):
            lines.setdefault(line.owner, []).append(line)
        while lines and not self._ends_pass and (room := self._room()):
            owner, keys = shares.next_of(lines), [each.key for each in room]
            firsts = [
                (line, job)
                for line in lines[owner]
                if not waiting.barred_ces(line.barred).issuperset(keys)
                if (job := self._scope.first_in(line))
            ]
            lines[owner] = [line for line, _ in firsts]
            if firsts and owner not in self._capped:
                line, job = min(firsts, key=lambda each: (-each[1].priority, each[1].position))
                self._give_turn(job, line, room, shares)
            else:
                del lines[owner]

    def _give_turn(
        self, job: JobRow, line: waiting.Line, room: list[Element], shares: Shares
    ) -> None:
        began, before = time.monotonic(), (self._lanes_of[job.key], job.barred, job.stop)
        self.matching.guarded(job, lambda job, plan: self._turn(job, plan, line, room, shares))
        if self._lanes_of[job.key] > before[0]:
            return
        line.passed = job
        if self._only_saves_passes(room):
            self._passed_over += 1
            self._ends_pass |= self._passed_over > _MOST_PASSED_OVER
        if (job.barred, job.stop) != before[1:] or not self.matching.has_time():
            self._barring_seconds += time.monotonic() - began
        # The bars are stored, so the next pass gets further, and others have the lock in between.
        if (job.barred, job.stop) != before[1:] and self._barring_seconds > _BARRING_SECONDS:
            self._ends_pass = self.matching.has_more = True

    def _only_saves_passes(self, room: list[Element]) -> bool:
        """Whether work is being queued just because these CEs get through it so fast."""
        return not (self._fills_slots or self._horizon) and all(map(self._turnover.depth, room))

    def _turn(
        self, job: JobRow, plan: Plan, line: waiting.Line, room: list[Element], shares: Shares
    ) -> None:
        """Send one bundle of a job, after having its workunits made if need be."""
        if self._unverified[job.subproject] >= MOST_UNVERIFIED_BUNDLES:
            line.refused.add(job.subproject)
            return
        is_expired = job.expires and job.expires < time.time()
        if is_expired or 0 < plan.job.max_running <= self._lanes_of[job.key]:
            return
        untried = self.matching.for_untried(job, plan)
        if untried == []:
            return
        self._ration = ration = ration_for(self._site, job, plan)
        if ration.cores <= 0:
            self._capped.add(job.owner)
        if min(ration.more, ration.cores) <= 0 or not (self._fills_slots or ration.may_queue):
            return
        usable = [each for each in room if untried is None or each in untried]
        if untried and usable and not self._outbox.intakes(job, untried).keys() & usable:
            if line.barred == self._fitting.bars(untried):
                line.refused.add(job.subproject)
            return
        while not self._send_ready(job, plan, room, shares, retries_only=not usable):
            if not self.matching.has_time():
                self.matching.has_more = True
                return
            # A retry that has been given back to the feeder may want another CE than the rest.
            may_make = usable or (job.due and workunits.any_retry(self._store, job))
            made = self._make(job, room, untried_too=bool(usable)) if may_make else pool.NONE_LEFT
            if made == pool.NONE_LEFT:
                self._bar(job, room, untried)
            elif made == pool.NOT_NOW:
                line.unfed.add(job.subproject)
            self._ends_pass |= made == pool.BEGUN  # it keeps its turn if that is quick
            self.matching.changed |= made in (pool.MADE, pool.BEGUN)
            if made != pool.MADE or not job.ready:
                return

    def _send_ready(
        self, job: JobRow, plan: Plan, room: list[Element], shares: Shares, *, retries_only: bool
    ) -> bool:
        """Send a bundle if one can go. Returns whether any ready workunit fits a CE in `room`."""
        fits = False
        units = self.matching.fitting_units(job, plan, room, retries_only=retries_only)
        for unit, candidates in units:
            intakes = self._outbox.intakes(job, candidates)
            among, brokering = [each for each in intakes if each in room], self._fitting.brokering
            among = (
                self._freest(among, plan, unit) if self._fills_slots else brokering.soonest(among)
            )
            fits = True
            if element := brokering.choose(plan.ad(unit.idx, unit.line), among):
                self._send(job, plan, unit, element, intakes[element], shares)
                break
            if plan.uniform and unit.attempts < unit.wave:
                break  # the others would fare no better
        return fits

    def _freest(self, among: list[Element], plan: Plan, unit: Workunit) -> list[Element]:
        """The CEs where it starts at once, or else those where it would be the first to wait."""
        template = plan.template(unit.idx, unit.line)
        if template.gpus:
            left = {each: each.backend.gpus_left() - self._outbox.gpus_for(each) for each in among}
            enough = [each for each in among if left[each] >= template.gpus]
            among = enough or [each for each in among if left[each] >= 0]
        packed = {each: template.memory and self._outbox.memory_for(each) for each in among}
        return [
            each
            for each in among
            if starts_at_once(each, template.cpus, template.memory + packed[each])
        ] or [
            each
            for each in among
            if not template.memory or packed[each] <= each.backend.memory_left()
        ]

    def _send(
        self, job: JobRow, plan: Plan, first: Workunit, element: Element, most: int, shares: Shares
    ) -> None:
        ration, cpus = self._ration, plan.template(first.idx, first.line).cpus
        if cpus > ration.cores:
            self._capped.add(job.owner)  # or their smaller workunits would keep it out for ever
            return
        most = min(most, ration.more)
        if not element.backend.pace().serial:
            most = min(most, ration.cores // cpus)
        elif not ration.may_queue:
            ration.at_once = ration.at_once or element.slots
        at_once, has_time = ration.at_once, self.matching.has_time
        lanes = min(self._outbox.lanes(job, plan, first, element), ration.cores // cpus)
        if plan.job.max_running:
            lanes = min(lanes, plan.job.max_running - self._lanes_of[job.key])
        if self._is_too_little_to_queue(job, element, most, lanes):
            return
        if chosen := self._outbox.select(job, plan, first, element, most, at_once, has_time, lanes):
            sharers = 0 if self._fills_slots or self._horizon else self._turnover.sharers(element)
            self._outbox.add(job, plan, chosen, element, ration, has_time, lanes, sharers)
            self._rows_on[element.key] += 1
            shares.charge(job.owner, cpus, len(chosen) * job.mean_seconds)
            self._lanes_of[job.key] += min(lanes, len(chosen))

    def _is_too_little_to_queue(self, job: JobRow, element: Element, most: int, lanes: int) -> bool:
        """A pool near MAX frees a few workunits at each pass, which are not worth a batch job."""
        from gridkit.flow.dispatch.packing import bundle_size

        if self._fills_slots or self._horizon or element.backend.pace().replans:
            return False

        def is_short() -> bool:
            size = bundle_size(job, self._ration.at_once, element, 0) * lanes
            return bool(job.can_make) and job.ready < min(size, most)

        if is_short():
            wanted = workunits.Wanted([element.key], retries_only=False)
            self._feeder.pool(job.subproject).make_for(job, wanted, idle=False)
        return is_short()

    def _make(self, job: JobRow, room: list[Element], *, untried_too: bool) -> str:
        # One with nothing out must have its turn, since no slot of a brisk CE ever comes free.
        if job.sent and self._only_saves_passes(room):
            return pool.NOT_THIS_JOB  # near MAX, its script would be called for a few at a time
        if job.ready and not self._fills_slots:
            return pool.NOT_THIS_JOB  # only an idle slot is worth looking further into a job
        wanted = workunits.Wanted([each.key for each in room], retries_only=not untried_too)
        return self._feeder.pool(job.subproject).make_for(job, wanted, idle=self._fills_slots)

    def _bar(self, job: JobRow, room: list[Element], untried: list[Element] | None) -> None:
        """Note that none of its waiting workunits fits a CE in `room`."""
        barred = waiting.barred_ces(job.barred) | {each.key for each in room}
        if untried and not workunits.any_retry(self._store, job):
            barred |= waiting.barred_ces(self._fitting.bars(untried))
        jobs.change(self._store, job, barred=waiting.bars(barred))
