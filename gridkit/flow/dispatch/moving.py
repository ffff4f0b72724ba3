"""Taking back a bundle that waits in one CE's queue while another CE could start it."""

from __future__ import annotations

import time

from gridkit.state.tables import bundles, jobs, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.ces.elements import Element, Elements
    from gridkit.flow.dispatch.fitting import Fitting
    from gridkit.flow.dispatch.matching import Matching
    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_WAITED = 1.0  # seconds, in which a bundle that can start has done so


def starts_at_once(element: Element, cpus: int, memory: int) -> bool:
    backlog, backend = element.backlog, element.backend
    has_cores = not backlog.cores or backlog.cores + cpus <= backend.room()
    return has_cores and (not memory or memory <= backend.memory_left())


class Mover:
    """It moves work only between CEs whose queues cost nothing to leave, and are known exactly."""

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

    def take_back(self, out: list[BundleRow]) -> None:
        """The next collection returns their workunits, and the next pass sends those."""
        self._due = time.monotonic() + _WAITED
        known = {each.key: each for each in self._elements.all if each.backend.pace().replans}
        self._elements.count(out)
        for bundle in out:
            idle = [
                each
                for each in known.values()
                if each.key != bundle.ce and each.is_open and starts_at_once(each, bundle.cpus, 0)
            ]
            has_waited = bundle.ce in known and bundle.created < time.time() - _WAITED
            if idle and has_waited and not bundle.stop and not bundle.folder.started():
                self._offer(bundle, idle)

    def _offer(self, bundle: BundleRow, idle: list[Element]) -> None:
        store = self._store

        def offer(job: JobRow, plan: Plan) -> None:
            first = bundles.pending(store, bundle)[:1]
            for unit in workunits.by_index(store, job, first).values():
                memory = plan.template(unit.idx, unit.line).memory
                for each in self._fitting.candidates(job, plan, unit):
                    if each in idle and starts_at_once(each, bundle.cpus, memory):
                        each.backlog.add(bundle.cpus, bundle.unfinished, bundle.mean_seconds)
                        bundle.folder.recall()
                        self._elements.by_key[bundle.ce].backend.withdraw([bundle.folder])
                        self._matching.changed = True
                        return

        if job := jobs.by_key(store, bundle.job):
            self._fitting.brokering.refresh()
            self._matching.guarded(job, offer)
