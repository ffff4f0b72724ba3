"""Sending ready workunits to the CEs that have room, by fair share and by the broker's choice."""

from __future__ import annotations

import random
import time
from collections import Counter
from functools import cached_property
from itertools import takewhile

from gridkit.backends.interface import Launch, Needs
from gridkit.base.errors import BadInput, GridError
from gridkit.bundle.folder import BundleFolder
from gridkit.flow.dispatch.fair_share import Shares
from gridkit.flow.dispatch.packing import bundle_size, needs_of, pack, within_weight
from gridkit.flow.faults import reason_to_hold
from gridkit.state.store import log
from gridkit.state.tables import bundles, history, jobs, registry, workunits
from gridkit.state.tables.workunits import PARKED, READY, SENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.ces.elements import Element, Elements
    from gridkit.flow.dispatch.brokering import Brokering
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_LOOK_AHEAD = 500  # jobs of an owner, or workunits of a job, passed over for want of room
_SHORTEST_SECONDS = 0.01  # what an unmeasured workunit is taken to need, when work is queued ahead
_CHECKED_AT_ONCE = 500
# CPU seconds. A turn ends soon after the first, unless single evaluations are slow.
_TURN_SECONDS = 0.1
_SLOW_TURN_SECONDS = 0.5
_SLOW_TURNS = 3


class Sender:
    """Call it with the dispatch lock held. With `alone`, it sends that one job."""

    def __init__(
        self, site: Site, elements: Elements, alone: JobRow | None, horizon: float
    ) -> None:
        self._site = site
        self._store = site.store
        self._elements = elements
        self._alone = alone
        self._horizon = horizon
        self._packed: list[tuple[Element, Launch]] = []
        self._bundles_of: Counter[int] = Counter()
        self._turn_began = 0.0
        self._slow_turns: Counter[int] = Counter()
        self._elsewhere: set[int] = set()
        self._changed = False
        self._has_sent = False

    @cached_property
    def _brokering(self) -> Brokering:
        """A pass with nothing to send does without the broker."""
        from gridkit.flow.dispatch.brokering import Brokering

        return Brokering(self._elements)

    def send(self, *, rematch: bool) -> bool:
        """With `rematch`, waiting jobs get another look. Returns whether anything changed."""
        store = self._store
        self._changed, self._packed = False, []
        if not (rematch and jobs.waiting_for_a_match(store)) and not jobs.owners_with_ready(store):
            return False
        # A job run alone competes with nobody here: its CE puts it first.
        out = bundles.out(store, self._alone.key if self._alone else None)
        self._bundles_of = Counter(each.job for each in out if each.unreported)
        self._elsewhere = set() if self._alone else self._site.running_alone()
        with store:
            self._elements.refresh()
            self._elements.count(out)
            self._brokering.refresh()
            for job in filter(self._is_mine, jobs.waiting_for_a_match(store) if rematch else ()):
                self._guarded(job, self._rematch)
            if rematch and not any(each.is_open for each in self._elements.all):
                jobs.uncheck_ready(store)  # nothing below would look at them
            for job in filter(self._is_mine, jobs.unchecked(store, _CHECKED_AT_ONCE)):
                jobs.change(store, job, checked=1)
                self._guarded(job, lambda job, plan: self._first_that_fits(job, plan, -1))
                self._changed = True
            shares = Shares(store, out)
            self._fill(shares, self._free_elements)
            self._fill(shares, self._least_busy_elements)
        self._launch()
        return self._changed

    def _is_mine(self, job: JobRow) -> bool:
        return job.key == self._alone.key if self._alone else job.key not in self._elsewhere

    def _free_elements(self, among: list[Element]) -> list[Element]:
        return [each for each in among if each.backlog.cores < each.backend.room()]

    def _least_busy_elements(self, among: list[Element]) -> list[Element]:
        """Those whose queue runs out first, if it may do so before a dispatcher looks again."""
        return self._brokering.soonest([each for each in among if self._may_run_dry(each)])

    def _may_run_dry(self, element: Element) -> bool:
        backlog, room, pace = element.backlog, element.backend.room(), element.backend.pace()
        if self._horizon:
            seconds = backlog.seconds(unmeasured=_SHORTEST_SECONDS)
            is_short = seconds < 2 * self._horizon * room or backlog.cores < 2 * room
        else:
            is_short = backlog.seconds() < pace.ahead_seconds * room
        return pace.serial and pace.queues and is_short and backlog.bundles < pace.deepest * room

    def _fill(self, shares: Shares, with_room: Callable[[list[Element]], list[Element]]) -> None:
        store = self._store
        owners = [self._alone.owner] if self._alone else jobs.owners_with_ready(store)
        passed = dict.fromkeys(owners, 0)
        while passed and with_room([each for each in self._elements.all if each.is_open]):
            owner = min(passed, key=shares.score)
            if self._alone:
                job = None if passed[owner] else jobs.by_key(store, self._alone.key)
            else:
                job = jobs.with_ready(store, owner, passed[owner])
            if job is None or job.stop or not job.ready or passed[owner] > _LOOK_AHEAD:
                del passed[owner]
                continue
            before = len(self._packed)
            if self._is_mine(job):
                self._guarded(job, lambda job, plan: self._pack_one(job, plan, shares, with_room))
            if len(self._packed) == before and job.ready and not job.stop:
                passed[owner] += 1

    def _guarded(self, job: JobRow, action: Callable[[JobRow, Plan], object]) -> None:
        """What is wrong with one job, such as a costly expression, holds that job alone."""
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
            self._changed = True

    def _has_time(self) -> bool:
        """Whether the job in hand may go on to another workunit."""
        return time.thread_time() < self._turn_began + _TURN_SECONDS

    def _needs(self, job: JobRow, plan: Plan, index: int, line: str) -> Needs:
        needs = needs_of(self._site, job, plan, index, line)
        if any(each.backend.READS_TASKS for each in self._elements.all):
            folder = self._site.layout.job(job.id)
            needs.task = plan.task(index, line, folder.files, needs.apps, folder.output)
            needs.input_folder = folder.files
        return needs

    def _able(self, needs: Needs) -> frozenset[str]:
        """The CEs whose back ends can run such a workunit."""
        return frozenset(
            each.name for each in self._elements.all if not each.backend.refusal(needs)
        )

    def _fits(self, job: JobRow, plan: Plan, index: int, line: str) -> bool:
        able = self._able(self._needs(job, plan, index, line))
        return bool(self._brokering.fits(plan.ad(index, line), able))

    def _others_may_fit(self, job: JobRow, plan: Plan, index: int, line: str) -> bool:
        """For a uniform job: whether it fits, leaving aside this workunit's arguments and files."""
        able = self._able(needs_of(self._site, job, plan, index, line))
        return bool(self._brokering.fits(plan.ad(index, line), able))

    def _why_not(self, job: JobRow, plan: Plan, index: int, line: str) -> str:
        ad, needs = plan.ad(index, line), self._needs(job, plan, index, line)
        matching = dict(self._brokering.fits(ad))
        for element in self._elements.all:
            if element.name in matching:
                return f"{element.name} matches, but {element.backend.refusal(needs)}"
        return self._brokering.why_not(ad)

    def _pack_one(
        self,
        job: JobRow,
        plan: Plan,
        shares: Shares,
        with_room: Callable[[list[Element]], list[Element]],
    ) -> None:
        if 0 < plan.job.max_running <= self._bundles_of[job.key]:
            return
        if job.expires and job.expires < time.time():
            return
        after = -1
        for _ in range(_LOOK_AHEAD):
            first = self._first_that_fits(job, plan, after)
            if first is None:
                return
            ad = plan.ad(first.idx, first.line)
            intakes = self._intakes(job, self._candidates(job, plan, first))
            element = self._brokering.choose(ad, with_room(list(intakes)))
            if element:
                break
            if (plan.uniform and not (first.deep or first.shallow)) or not self._has_time():
                return
            after = first.idx
        else:
            return
        store = self._store
        size = min(bundle_size(job, plan, element, self._horizon), intakes[element])
        if size < 1:
            return
        likeness = self._likeness(job, plan, first, element)
        is_quick = plan.uniform and not element.backend.READS_TASKS
        units = list(
            takewhile(
                lambda unit: (
                    (is_quick or self._has_time())
                    and self._likeness(job, plan, unit, element) == likeness
                ),
                workunits.in_state(store, job, READY, size, first.idx - 1),
            )
        ) or [first]
        units = within_weight(plan, units)
        manifest = pack(self._site, job, plan, units, element, self._horizon)
        manifest.broker_info = self._brokering.broker_info(ad, element)
        needs = needs_of(self._site, job, plan, first.idx, first.line)
        cpus = needs.cpus
        indexes = [unit.idx for unit in units]
        workunits.move(store, job, indexes, READY, SENT)
        if not self._has_sent and not self._packed:
            bundles.skip_to_now(store)
        number = bundles.add(store, job.key, element.row.key, cpus, indexes)
        if not job.started and not self._bundles_of[job.key] and not self._horizon:
            log(store, job.key, "matched", element.name)
        jobs.settle(store, job)
        self._brokering.count(element, cpus, len(units), job.mean_seconds)
        shares.charge(job.owner, cpus, len(units) * job.mean_seconds)
        self._bundles_of[job.key] += 1
        bundle = BundleFolder(self._site.layout.bundle(number))
        launch = Launch(folder=bundle, manifest=manifest, needs=needs, urgent=bool(self._alone))
        self._packed.append((element, launch))
        self._changed = True

    def _intakes(self, job: JobRow, candidates: list[Element]) -> dict[Element, int]:
        """How many of the job's workunits each would take now, for those that would take any."""
        subproject = registry.get(self._store, registry.Subproject, job.subproject)
        least, most = subproject.min, subproject.max
        if len(candidates) > 1:
            # Together they stay under MIN, or the feeder would make nothing for a CE that is idle.
            most = max(1, (least - 1) // len(candidates))
            least = most // 2 + 1
        intakes = {}
        for element in candidates:
            intake = element.backend.intake(job.subproject, least, most)
            if intake is None:
                intakes[element] = job.ready
                continue
            for each, launch in self._packed:
                if each is element and launch.needs.subproject == job.subproject:
                    intake -= len(launch.manifest.tasks)
            if intake > 0:
                intakes[element] = intake
        return intakes

    def _first_that_fits(self, job: JobRow, plan: Plan, after: int) -> Workunit | None:
        """The next ready workunit that some CE would take. Those before it are set aside."""
        store = self._store
        while found := workunits.in_state(store, job, READY, 1, after):
            (unit,) = found
            if self._fits(job, plan, unit.idx, unit.line):
                return unit
            self._changed = True
            if plan.uniform and not self._others_may_fit(job, plan, unit.idx, unit.line):
                jobs.stop(store, job, jobs.UNMATCHED, self._why_not(job, plan, unit.idx, unit.line))
                break
            if not job.parked:
                reason = self._why_not(job, plan, unit.idx, unit.line)
                jobs.change(store, job, reason=f"workunit {unit.idx}: {reason}")
            workunits.move(store, job, [unit.idx], READY, PARKED)
            jobs.settle(store, job)
            if not self._has_time():
                break
        return None

    def _rematch(self, job: JobRow, plan: Plan) -> None:
        store = self._store
        if job.stop == jobs.UNMATCHED:
            first = workunits.in_state(store, job, READY, 1)
            index, line = (first[0].idx, first[0].line) if first else (0, "")
            if not first or self._others_may_fit(job, plan, index, line):
                jobs.stop(store, job, None)
                self._changed = True
            elif (reason := self._why_not(job, plan, index, line)) != job.reason:
                jobs.change(store, job, reason=reason)
            return
        # When there is no time for all, each has the same chance of a look.
        parked = workunits.in_state(store, job, PARKED)
        random.shuffle(parked)
        looked_at = takewhile(lambda _: self._has_time(), parked)
        if any(self._fits(job, plan, unit.idx, unit.line) for unit in looked_at):
            workunits.move_all(store, job, PARKED, workunits.DUE)
            jobs.settle(store, job)
            self._changed = True

    def _candidates(self, job: JobRow, plan: Plan, unit: Workunit) -> list[Element]:
        """The CEs that fit, without those to avoid, unless that would leave none."""
        ad, elements, fits = plan.ad(unit.idx, unit.line), self._elements.all, self._brokering.fits
        tried = self._tried(job, unit)
        hosts = {each.host() for each in elements if each.name in tried}
        rested = {each.name for each in elements if each.is_rested()}
        siblings = {each.name for each in elements if hosts and each.host() in hosts}
        # The broker is asked anew, since CEs that are close to fewer inputs may now come into play.
        among = self._able(self._needs(job, plan, unit.idx, unit.line))
        fitting = fits(ad, among)
        for avoided in filter(None, (rested, tried, siblings)):
            if others := fits(ad, among - avoided):
                among, fitting = among - avoided, others
        names = dict(fitting)
        return [each for each in elements if each.name in names]

    def _tried(self, job: JobRow, unit: Workunit) -> frozenset[str]:
        if unit.attempts < unit.wave or len(self._elements.by_key) == 1:
            return frozenset()
        return history.ces_that_failed(self._store, job, unit)

    def _likeness(self, job: JobRow, plan: Plan, unit: Workunit, element: Element) -> object:
        """Workunits that are alike in this can share a bundle for that CE."""
        backend = element.backend
        if backend.READS_TASKS and backend.refusal(self._needs(job, plan, unit.idx, unit.line)):
            return None
        if plan.uniform:
            return self._tried(job, unit)
        ad, needs = (
            plan.ad(unit.idx, unit.line),
            needs_of(self._site, job, plan, unit.idx, unit.line),
        )
        brokered = self._brokering.fits(ad), self._brokering.broker_info(ad, element)
        return self._tried(job, unit), brokered, vars(needs)

    def _launch(self) -> None:
        """One that is recorded but never launched is found gone, and its workunits come back."""
        packed, self._packed = self._packed, []
        self._has_sent |= bool(packed)
        faults = []
        groups: dict[tuple[Element, str], list[Launch]] = {}
        for element, launch in packed:
            groups.setdefault((element, launch.needs.job_id), []).append(launch)
        for (element, _), launches in groups.items():
            try:
                element.backend.submit(launches)
            except (OSError, GridError) as fault:
                faults.append(fault)  # the other jobs and CEs still get theirs
                for launch in launches:
                    launch.folder.recall()
                element.backend.withdraw([launch.folder for launch in launches])
        if faults:
            raise faults[0]
