"""The order of a DAG's nodes at run time."""

from __future__ import annotations

from functools import cache

from gridkit.bundle.records import Outcome
from gridkit.state.tables import history, sweeps, workunits
from gridkit.state.tables.workunits import BLOCKED, CANCELLED, DONE, DUE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow


class Dependencies:
    def __init__(self, store: Store, job: JobRow, plan: Plan) -> None:
        self._store = store
        self._job = job
        self._plan = plan

    def release(self, candidates: Iterable[int]) -> None:
        """Let those go on that wait for nothing any more."""
        nodes, is_done = self._plan.job.nodes, cache(self._is_done)
        # Nodes tend to finish in order, so the last parent is the likeliest to be unfinished.
        free = [
            at
            for at in sorted(candidates)
            if at >= len(nodes) or all(map(is_done, reversed(nodes[at]["after"])))
        ]
        workunits.move(self._store, self._job, free, BLOCKED, DUE)

    def _is_done(self, node: int) -> bool:
        """Also past the assimilator, which may change the files that later nodes read."""
        store, job = self._store, self._job
        if workunits.by_index(store, job, [node])[node].state != DONE:
            return False
        sweep = "sweep" in self._plan.job.nodes[node] and sweeps.of_node(store, job, node)
        if sweep and not sweeps.is_rest_done(store, job, sweep):
            return False
        ranges = sweep.ranges() if sweep else [range(node, node + 1)]
        return not any(history.awaits_assimilator(store, job, each) for each in ranges)

    def after_success(self, nodes: Iterable[int]) -> None:
        """A workunit of each of these nodes is done, or has been assimilated."""
        self.release({child for node in set(nodes) for child in self._plan.dag.children[node]})

    def after_failure(self, index: int) -> None:
        """A workunit of this node has failed. Its descendants will never run; the rest go on."""
        stopped = []
        pending = list(self._plan.dag.children[index])
        while pending:
            node = pending.pop()
            if workunits.move(self._store, self._job, [node], BLOCKED, CANCELLED):
                stopped.append(node)
                pending += self._plan.dag.children[node]
        cause, detail = "not run, since a node before it failed", self._plan.name(index, "")
        outcomes = [Outcome(index=node, cause=cause, detail=detail) for node in stopped]
        history.count_causes(self._store, self._job, outcomes, failure=True)
