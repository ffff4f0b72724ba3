"""The part of a batch that is a DAG's own: starting its nodes, and making its sweeps' lines."""

from __future__ import annotations

from gridkit.bundle.records import Outcome
from gridkit.flow.collect.dependencies import Dependencies
from gridkit.flow.feed.rows import read_rows
from gridkit.jobs.dag import line_for, prepared_folder
from gridkit.jobs.job import ROWS
from gridkit.state.tables import history, sweeps, workunits
from gridkit.state.tables.workunits import BLOCKED, DONE, DUE, FAILED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit


class NodeBatch:
    """`due` has the workunits that the batch means to make ready."""

    def __init__(self, site: Site, job: JobRow, due: Sequence[Workunit]) -> None:
        plan = site.plan(job.id)
        self._site = site
        self._job = job
        self._plan = plan
        self._to_prepare = [each.idx for each in due if plan.dag.must_prepare(each.idx, each.line)]
        self._prepared: dict[int, tuple[int, str]] = {}  # by node: its workunits, and its first row
        self._lacking: list[Outcome] = []
        self._sweep = sweeps.at_cursor(site.store, job) if 0 < job.cursor < job.total else None
        self.most_new = self._sweep.end - job.cursor if self._sweep else job.total - job.cursor
        self.is_slow = bool(self._to_prepare)

    def make(self, new: int, abandoned: Callable[[], bool]) -> list[str]:
        """Prepare the nodes that need it, and return so many new lines. A thread may run it."""
        for at in self._to_prepare:
            self._prepare(at, abandoned)
        if not (sweep := self._sweep):
            return []
        rows = enumerate(self._rows(sweep.node, sweep.offset, new), self._job.cursor - sweep.rest)
        return [line_for(sweep.node, before + 1, row) for before, row in rows]

    def _prepare(self, at: int, abandoned: Callable[[], bool]) -> None:
        from gridkit.flow.feed.node_inputs import Lacking, NodeInputs

        try:
            found = NodeInputs(
                self._site.layout, self._job, self._plan.job, at, abandoned
            ).prepare()
        except Lacking as lack:
            self._lacking.append(
                Outcome(index=at, cause=lack.args[0], detail="".join(lack.args[1:]))
            )
            return
        count = self._plan.of_node(at).job.total if found is None else found
        self._prepared[at] = count, "".join(self._rows(at, self._start_of(at), min(1, count)))

    def _start_of(self, at: int) -> int:
        node = self._plan.job.nodes[at]
        return 0 if "each" in node else int(node.get("offset", 0))

    def _rows(self, at: int, offset: int, count: int) -> list[str]:
        from gridkit.flow.feed.node_inputs import EACH_ROWS

        if self._plan.of_node(at).job.source != ROWS:
            return [""] * count
        folder = self._site.layout.job(self._job.id)
        found = f"{prepared_folder(folder.files, at)}/{EACH_ROWS}"
        return read_rows(
            found if "each" in self._plan.job.nodes[at] else folder.rows, offset, count
        )

    def start_nodes(self, job: JobRow) -> None:
        """In a transaction, record what `make` has found out."""
        store, plan = self._site.store, self._plan
        dependencies = Dependencies(store, job, plan)
        if not job.cursor:
            workunits.add(store, job, [""] * job.total, BLOCKED)
            dependencies.release(range(job.total))
        units = workunits.by_index(store, job, self._to_prepare).values()
        # The job may have been cancelled meanwhile, or another feeder may have been quicker.
        waiting = {each.idx for each in units if each.state == DUE and not each.line}
        for at in sorted(waiting.intersection(self._prepared)):
            count, row = self._prepared[at]
            if "sweep" in plan.job.nodes[at]:
                sweeps.add(store, job, at, count, self._start_of(at) + len(row) + 1)
            if count:
                workunits.set_line(store, job, at, line_for(at, 0, row))
            else:
                workunits.move(store, job, [at], DUE, DONE)
                dependencies.after_success([at])
                cause = f"node {plan.name(at, '')} had no files to run for"
                history.count_causes(store, job, [Outcome(index=at, cause=cause)], failure=False)
        for outcome in self._lacking:
            if outcome.index in waiting:
                workunits.move(store, job, [outcome.index], DUE, FAILED)
                history.count_causes(store, job, [outcome], failure=True)
                dependencies.after_failure(outcome.index)

    def may_go(self, unit: Workunit) -> bool:
        return not self._plan.dag.must_prepare(unit.idx, unit.line)

    def note_made(self, job: JobRow, lines: Sequence[str]) -> None:
        if self._sweep and lines:
            size = sum(len(line.split(" ", 2)[2]) + 1 for line in lines)
            sweeps.advance(self._site.store, job, self._sweep, size)
