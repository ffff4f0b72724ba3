"""The order of a DAG's nodes at run time."""

from __future__ import annotations

from gridkit.bundle.records import Outcome
from gridkit.state.tables import history, workunits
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
        nodes = self._plan.job.nodes
        done: dict[int, bool] = {}

        def is_done(index: int) -> bool:
            if index not in done:
                done[index] = (
                    workunits.by_index(self._store, self._job, [index])[index].state == DONE
                )
            return done[index]

        # Nodes tend to finish in order, so the last parent is the likeliest to be unfinished.
        free = [at for at in sorted(candidates) if all(map(is_done, reversed(nodes[at]["after"])))]
        workunits.move(self._store, self._job, free, BLOCKED, DUE)

    def after_success(self, indexes: Iterable[int]) -> None:
        self.release({child for index in indexes for child in self._plan.children[index]})

    def after_failure(self, index: int) -> None:
        """Its descendants will never run. Nothing else is affected."""
        stopped = []
        pending = list(self._plan.children[index])
        while pending:
            node = pending.pop()
            if workunits.move(self._store, self._job, [node], BLOCKED, CANCELLED):
                stopped.append(node)
                pending += self._plan.children[node]
        cause, detail = "not run, since a node before it failed", self._plan.name(index, "")
        outcomes = [Outcome(index=node, cause=cause, detail=detail) for node in stopped]
        history.count_causes(self._store, self._job, outcomes, failure=True)
