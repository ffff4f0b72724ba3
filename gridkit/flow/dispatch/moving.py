"""Taking back a bundle that waits in one CE's queue while another CE could start it."""

from __future__ import annotations

import time
from collections import Counter

from gridkit.state.tables import bundles, jobs, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.ces.elements import Element, Elements
    from gridkit.flow.dispatch.fitting import Fitting
    from gridkit.flow.dispatch.matching import Matching
    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_WAITED = 1.0  # seconds, in which a bundle that can start has done so
_OFFERS = 5  # of one job's bundles that may find no taker in a round


def starts_at_once(element: Element, cpus: int, memory: int) -> bool:
    backend = element.backend
    has_cores = backend.has_free_cores(element.backlog.cores, cpus)
    return has_cores and (not memory or memory <= backend.memory_left())


class Mover:
    """It moves work out of queues that cost nothing to leave, and work that is stuck in a cluster.

    Nothing goes back and forth, since a cluster that has let a job wait beside idle cores is not
    taken for idle until it has started one.
    """

    def __init__(
        self, store: Store, elements: Elements, fitting: Fitting, matching: Matching
    ) -> None:
        self._store = store
        self._elements = elements
        self._fitting = fitting
        self._matching = matching
        self._due = 0.0

    def is_due(self) -> bool:
        return len(self._elements.by_key) > 1 and time.monotonic() > self._due

    def take_back(self, find_out: Callable[[], list[BundleRow]], *, only_clusters: bool) -> None:
        """The next collection returns their workunits, and the next pass sends those."""
        paces = {each.key: each.backend.pace() for each in self._elements.all}
        if only_clusters and all(each.replans for each in paces.values()):
            return
        self._due = time.monotonic() + _WAITED
        takers = [each for each in self._elements.all if each.is_open and paces[each.key].serial]
        self._elements.count(out := find_out())
        if not any(starts_at_once(each, 1, 0) for each in takers):
            return
        waiting = [
            each
            for each in out
            if not (only_clusters and paces[each.ce].replans)
            and self._waits(each, is_free_to_leave=paces[each.ce].replans)
        ]
        # Those on their way back have first claim to the idle cores. Then the newest go.
        waiting.sort(key=lambda each: (not each.folder.is_recalled(), -each.number))
        declined: Counter[int] = Counter()
        for bundle in waiting:
            idle = [
                each
                for each in takers
                if each.key != bundle.ce
                and (paces[each.key].replans or not paces[bundle.ce].replans)
                and starts_at_once(each, bundle.cpus, 0)
            ]
            if idle and declined[bundle.job] < _OFFERS and not self._offer(bundle, idle):
                declined[bundle.job] += 1

    def _waits(self, bundle: BundleRow, *, is_free_to_leave: bool) -> bool:
        if is_free_to_leave:
            has_waited = bundle.created < time.time() - _WAITED
        else:
            has_waited = (
                self._elements.by_key[bundle.ce].backend.whereabouts(bundle.folder).is_stuck
            )
        return has_waited and not bundle.stop and not bundle.folder.started()

    def _offer(self, bundle: BundleRow, idle: list[Element]) -> bool:
        """Returns whether one of them would take it."""
        store, takers = self._store, []

        def offer(job: JobRow, plan: Plan) -> None:
            first = bundles.pending(store, bundle)[:1]
            for unit in workunits.by_index(store, job, first).values():
                asks = plan.template(unit.idx, unit.line)
                for each in self._fitting.candidates(job, plan, unit):
                    has_gpus = not asks.gpus or asks.gpus <= each.backend.gpus_left()
                    if each in idle and has_gpus and starts_at_once(each, bundle.cpus, asks.memory):
                        takers.append(each)

        if job := jobs.by_key(store, bundle.job):
            self._fitting.brokering.refresh()
            self._matching.guarded(job, offer)
        if not takers:
            return False
        for _ in range(bundle.lanes):
            takers[0].backlog.add(bundle.cpus, bundle.unfinished, bundle.mean_seconds)
        self._matching.changed |= not bundle.folder.is_recalled()
        bundle.folder.recall()
        self._elements.by_key[bundle.ce].backend.withdraw([bundle.folder])
        return True
