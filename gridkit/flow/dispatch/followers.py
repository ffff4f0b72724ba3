"""Choosing the DAG nodes or waves that a runner may go on to after a bundle's only workunit.

They stay blocked in the store. Each joins the bundle in the commit that makes the one before done.
"""

from __future__ import annotations

from itertools import islice, takewhile

from gridkit.flow.dispatch.fitting import needs_of
from gridkit.flow.dispatch.packing import within_weight
from gridkit.flow.intake.caps import allowance
from gridkit.state.tables import registry, workunits
from gridkit.state.tables.workunits import BLOCKED, DONE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.flow.ces.elements import Element
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_MOST_WAVES = 1000
_MOST_NODES = 200  # whose plans are all remembered until they are packed


def followers_of(
    site: Site,
    job: JobRow,
    plan: Plan,
    first: Workunit,
    element: Element,
    most: int,
    is_alike: Callable[[Workunit], bool],
) -> list[Workunit]:
    """Only short steps are worth it, and only if none of the job's other workunits waits."""
    store, record = site.store, plan.job
    others_wait = job.ready > 1 or job.due or job.cursor < job.total
    if others_wait or not job.mean_seconds:
        return []
    if record.uses_storage or record.reused or record.script or record.rules < 2:
        return []  # the dispatcher or the feeder has a part in each step
    subproject = registry.get(store, registry.Subproject, job.subproject)
    needs = needs_of(site, job, plan, first.idx, first.line)
    if subproject.verifier or not element.backend.has_own_runner(needs):
        return []
    if record.nodes and (subproject.assimilator or job.unassimilated):
        return []  # a node gets its parents' files as the assimilator leaves them
    if allowance(store, job.owner)[1]:
        return []  # a daily cap counts followers only once they have run
    in_time = int(element.backend.pace().seconds / job.mean_seconds)
    count = max(0, min(_MOST_WAVES if job.waves else _MOST_NODES, in_time, most))
    if job.waves:  # the wave at the cap is the collector's to judge
        return [first] * min(count, record.max_waves - first.wave - 1)
    nodes = takewhile(is_alike, islice(_nodes_after(store, job, plan, first), count))
    return within_weight(plan, [first, *nodes])[1:]


def _nodes_after(store: Store, job: JobRow, plan: Plan, unit: Workunit) -> Iterator[Workunit]:
    """Each is the only child of the one before it, and waits for nothing else."""
    nodes, dag, at = plan.job.nodes, plan.dag, plan.node_of(unit.idx, unit.line)
    while "sweep" not in nodes[at] and len(dag.children[at]) == 1:
        (child,) = dag.children[at]
        others = [parent for parent in nodes[child]["after"] if parent != at]
        units = workunits.by_index(store, job, [*others, child])
        if units[child].state != BLOCKED or dag.must_prepare(child, ""):
            return
        if any(units[each].state != DONE or "sweep" in nodes[each] for each in others):
            return
        yield units[child]
        at = child
