"""Recording bundles in the store, and handing them to their CEs once that is committed."""

from __future__ import annotations

import os
from functools import cache
from itertools import takewhile

from gridkit.backends.interface import Launch
from gridkit.base.errors import GridError
from gridkit.bundle.folder import BundleFolder
from gridkit.bundle.records import LOST, OUT_OF_MEMORY
from gridkit.flow.dispatch.fitting import needs_of
from gridkit.flow.dispatch.followers import followers_of
from gridkit.flow.dispatch.packing import bundle_size, pack, within_weight
from gridkit.flow.dispatch.turnover import WINDOW
from gridkit.state.store import log
from gridkit.state.tables import bundles, history, jobs, registry, workunits
from gridkit.state.tables.workunits import READY, SENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.backends.interface import Needs
    from gridkit.flow.ces.elements import Element
    from gridkit.flow.dispatch.fitting import Fitting
    from gridkit.flow.dispatch.rations import Ration
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit


class Outbox:
    """The bundles of one pass."""

    def __init__(self, site: Site, fitting: Fitting, horizon: float, *, urgent: bool) -> None:
        self._site = site
        self._store = site.store
        self._fitting = fitting
        self._horizon = horizon
        self._urgent = urgent
        self._packed: list[tuple[Element, Launch]] = []
        self._open: dict[object, Launch] = {}  # those of them that other jobs may join
        self._has_sent = False

    def clear(self) -> None:
        """Forget the bundles of a pass whose transaction failed."""
        self._packed, self._open = [], {}

    def intakes(self, job: JobRow, candidates: list[Element]) -> dict[Element, int]:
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
                intakes[element] = job.unfinished
                continue
            for each, launch in self._packed:
                if each is element and launch.needs.subproject == job.subproject:
                    intake -= len(launch.manifest.tasks)
            if intake > 0:
                intakes[element] = intake
        return intakes

    def memory_for(self, element: Element) -> int:
        """The MiB that this pass's bundles ask of a CE."""
        return sum(launch.needs.memory for each, launch in self._packed if each is element)

    def gpus_for(self, element: Element) -> int:
        return sum(launch.needs.gpus for each, launch in self._packed if each is element)

    def select(
        self,
        job: JobRow,
        plan: Plan,
        first: Workunit,
        element: Element,
        most: int,
        at_once: int,
        has_time: Callable[[], bool],
        lanes: int = 1,
    ) -> list[Workunit]:
        """`first`, and the ready workunits after it that can share its bundle."""
        size = min(bundle_size(job, at_once, element, self._horizon) * lanes, most)
        if size < 1:
            return []
        if self._may_have_killed_its_runner(job, first):
            return [first]
        is_alike = self._alike(job, plan, first, element, has_time)
        later = workunits.in_state(self._store, job, READY, size - 1, first.idx) if size > 1 else ()
        return within_weight(plan, [first, *takewhile(is_alike, later)])

    def _alike(
        self,
        job: JobRow,
        plan: Plan,
        first: Workunit,
        element: Element,
        has_time: Callable[[], bool],
    ) -> Callable[[Workunit], bool]:
        """The test of whether a workunit can share a bundle with `first`."""
        likeness = cache(lambda: self._fitting.likeness(job, plan, first, element))
        is_quick = plan.uniform and not element.backend.READS_TASKS

        def is_alike(unit: Workunit) -> bool:
            in_time = is_quick or has_time()
            return in_time and self._fitting.likeness(job, plan, unit, element) == likeness()

        return is_alike

    def _may_have_killed_its_runner(self, job: JobRow, unit: Workunit) -> bool:
        """If so it runs alone, so that the next memory kill is certainly its own."""
        last = unit.attempts >= unit.wave and history.last_attempt(self._store, job, unit.idx)
        return bool(last and last.verdict == LOST and last.cause.endswith(OUT_OF_MEMORY))

    def lanes(self, job: JobRow, plan: Plan, unit: Workunit, element: Element) -> int:
        """How many workunits like this one a runner on that CE would run at once."""
        if not element.backlog.node_cores:
            return 1
        return element.backend.lanes(needs_of(self._site, job, plan, unit.idx, unit.line))

    def add(
        self,
        job: JobRow,
        plan: Plan,
        units: list[Workunit],
        element: Element,
        ration: Ration,
        has_time: Callable[[], bool],
        lanes: int = 1,
        sharers: int = 0,
    ) -> None:
        """Record a bundle. It may be one of up to so many `sharers` of a runner."""
        store, first, brokering = self._store, units[0], self._fitting.brokering
        followers: list[Workunit] = []
        if (job.waves or job.blocked) and not self._may_have_killed_its_runner(job, first):
            is_alike = self._alike(job, plan, first, element, has_time)
            followers = followers_of(
                self._site, job, plan, first, element, ration.more - 1, is_alike
            )
        manifest = pack(self._site, job, plan, units, element, self._horizon, followers)
        manifest.most_bytes, manifest.disk_cap = ration.bytes_on(element), ration.disk_cap
        if lanes > 1:  # with no cap, a larger node runs more
            manifest.lanes = lanes if ration.at_once or "slots" in element.options else 0
        if ration.at_once:  # nothing is queued behind it, so it must last until the next pass
            manifest.patience = max(manifest.patience, 3 * self._horizon)
        manifest.broker_info = brokering.broker_info(plan.ad(first.idx, first.line), element)
        needs = needs_of(self._site, job, plan, first.idx, first.line)
        if not job.started and not job.sent and not self._horizon:
            log(store, job.key, "matched", element.name)
        indexes = [unit.idx for unit in units]
        workunits.move(store, job, indexes, READY, SENT)
        if not self._has_sent and not self._packed:
            bundles.skip_to_now(store)
        number = bundles.add(
            store, job.key, element.key, needs.cpus, indexes, min(lanes, len(units))
        )
        if followers:
            bundles.set_followers(store, number, [each.idx for each in followers])
        jobs.update_state(store, job)
        folder = BundleFolder(self._site.layout.bundle(number))
        launch = Launch(folder=folder, manifest=manifest, needs=needs, urgent=self._urgent)
        may_share = sharers and self._may_share(job, plan, first, element, ration, needs)
        if not (may_share and self._join(job, element, launch, sharers)):
            brokering.count(element, needs.cpus, len(units), job.mean_seconds)
            self._packed.append((element, launch))

    def _may_share(
        self,
        job: JobRow,
        plan: Plan,
        unit: Workunit,
        element: Element,
        ration: Ration,
        needs: Needs,
    ) -> bool:
        """Whether it is a job of one workunit, which needs no runner to itself."""
        is_single = job.total == 1 and not (job.waves or plan.job.nodes or unit.attempts)
        is_bounded = job.expires or ration.at_once or ration.disk_cap
        return (
            is_single
            and not (is_bounded or needs.gpus or needs.uses_storage or plan.job.packs_inputs)
            and element.backend.has_own_runner(needs)
            and not registry.get(self._store, registry.Subproject, job.subproject).verifier
        )

    def _join(self, job: JobRow, element: Element, launch: Launch, sharers: int) -> bool:
        """Add it to an earlier bundle of this pass. If there is none, later ones may join it."""
        manifest = launch.manifest
        common = manifest.memory, manifest.broker_info, repr((manifest.versions, manifest.private))
        likeness = element, job.owner, job.subproject, launch.needs.cpus, common
        first = self._open.get(likeness)
        if not first or len(first.members) >= sharers:
            first = self._open[likeness] = launch
            manifest.patience = WINDOW
        bundles.share(self._store, _number(launch), _number(first), len(first.members))
        first.members = [*first.members, manifest]
        return first is not launch

    def numbers(self, ces: set[int]) -> list[int]:
        """Those of this pass's bundles for some CEs."""
        return [_number(launch) for element, launch in self._packed if element.key in ces]

    def number_by_job(self) -> None:
        """Give each CE's bundles of one job consecutive numbers, so that they fit one array."""
        launches = [
            launch for group in self._groups().values() for launch in group if not launch.members
        ]
        old = list(map(_number, launches))
        if old != (new := sorted(old)):
            bundles.renumber(self._store, dict(zip(old, new)))
            for launch, number in zip(launches, new):
                launch.folder = BundleFolder(self._site.layout.bundle(number))

    def _groups(self) -> dict[tuple[Element, str], list[Launch]]:
        groups: dict[tuple[Element, str], list[Launch]] = {}
        for element, launch in self._packed:
            groups.setdefault((element, launch.needs.job_id), []).append(launch)
        return groups

    def launch(self) -> bool:
        """Submit the bundles. Returns whether there were any.

        One that is recorded but never launched is found gone, and its workunits come back.
        """
        groups, self._packed = self._groups(), []
        self._has_sent |= bool(groups)
        faults = []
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
        return bool(groups)


def _number(launch: Launch) -> int:
    return int(os.path.basename(launch.folder.path))
