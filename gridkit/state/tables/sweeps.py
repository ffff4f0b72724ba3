"""The indexes that a DAG's sweeps were given when they started."""

from __future__ import annotations

from gridkit.base.record import Record
from gridkit.state.tables import jobs, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow

_UNDONE = ", ".join(map(str, range(1, len(workunits.COUNTERS))))


class Sweep(Record):
    node: int  # its place, which is also the index of its first workunit
    count: int
    rest: int  # the index of its second; the others follow
    offset: int  # where the row of the next one to make starts

    @property
    def end(self) -> int:
        return self.rest + max(0, self.count - 1)

    def ranges(self) -> list[range]:
        """Its workunits' indexes, in order."""
        return [range(self.node, self.node + min(1, self.count)), range(self.rest, self.end)]


def add(store: Store, job: JobRow, node: int, count: int, offset: int) -> None:
    sweep = Sweep(node=node, count=count, rest=job.total, offset=offset)
    store.insert("sweeps", job=job.key, **vars(sweep))
    jobs.change(store, job, total=sweep.end)


def of_node(store: Store, job: JobRow, node: int) -> Sweep | None:
    return store.one(Sweep, "SELECT * FROM sweeps WHERE job = ? AND node = ?", job.key, node)


def every(store: Store, job: JobRow) -> list[Sweep]:
    return store.all(Sweep, "SELECT * FROM sweeps WHERE job = ? ORDER BY node", job.key)


def in_order(store: Store, job: JobRow, only: int | None = None) -> list[range]:
    """The indexes of the workunits made so far, node by node; or those of the node at a place."""
    found = every(store, job)
    nodes = min((each.rest for each in found), default=job.cursor)
    start, stop = (0, nodes) if only is None else (only, only + 1)
    ranges = []
    for sweep in found:
        if start <= sweep.node < stop:
            ranges += [range(start, sweep.node), *sweep.ranges()]
            start = sweep.node + 1
    ranges.append(range(start, stop))
    return [range(each.start, min(each.stop, job.cursor)) for each in ranges]


def at_cursor(store: Store, job: JobRow) -> Sweep | None:
    """The one whose workunits are made next."""
    sql = "SELECT * FROM sweeps WHERE job = ?1 AND rest <= ?2 AND ?2 < rest + count - 1"
    return store.one(Sweep, sql, job.key, job.cursor)


def advance(store: Store, job: JobRow, sweep: Sweep, size: int) -> None:
    sql = "UPDATE sweeps SET offset = offset + ? WHERE job = ? AND node = ?"
    store.execute(sql, size, job.key, sweep.node)


def is_rest_done(store: Store, job: JobRow, sweep: Sweep) -> bool:
    sql = f"""SELECT 1 FROM workunits INDEXED BY workunits_undone WHERE job = ?
              AND state IN ({_UNDONE}) AND state != 0 AND idx >= ? AND idx < ? LIMIT 1"""
    is_made = sweep.count < 2 or job.cursor >= sweep.end
    return is_made and not store.value(sql, job.key, sweep.rest, sweep.end)
