"""What a job may have out at once: by MaxRunning, its owner's caps and the site's free disk."""

from __future__ import annotations

from gridkit.base.files import spare_room
from gridkit.base.record import Record
from gridkit.flow.ces.elements import backend_for
from gridkit.state.tables import bundles, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.ces.elements import Element
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow

UNLIMITED = 2**62

_ASSUMED_BYTES = 100 << 20  # of a result, until one has come back to an owner with a disk cap


class Ration(Record):
    at_once: int = 0  # of its workunits, if that is limited; nothing is then queued behind them
    more: int = UNLIMITED  # workunits that may be sent now
    cores: int = UNLIMITED  # that its owner may still take
    disk_cap: int = 0
    disk_left: int = 0  # under that cap
    bundles_out: int = 0  # its owner's, under that cap

    @property
    def may_queue(self) -> bool:
        """Whether a bundle may wait behind others. Each runs one workunit, whatever that leaves."""
        return not self.disk_cap or self.bundles_out < self.disk_left // _ASSUMED_BYTES

    def bytes_on(self, element: Element) -> int:
        """The bytes of results after which a runner is to hand back the rest; 0 for any."""
        if not self.disk_cap:
            return 0
        if self.bundles_out >= element.slots:
            return min(_ASSUMED_BYTES, self.disk_left // self.bundles_out) // 2 + 1
        return self.disk_left // element.slots // 2 + 1


def ration_for(site: Site, job: JobRow, plan: Plan) -> Ration:
    """In a transaction."""
    store, ration = site.store, Ration(at_once=plan.job.max_running)
    ended = job.done + job.failed
    each = max(0, job.bytes - plan.job.bytes) // max(1, ended)
    room = spare_room(site.layout.jobs)
    if room < each and not job.sent:
        return Ration(more=0)
    owner = registry.find(store, registry.Scientist, job.owner)
    if owner and owner.max_disk is not None:
        left = owner.max_disk - jobs.totals_of(store, job.owner)[1]
        if left <= 0:
            return Ration(more=0, cores=0)
        room, each = min(room, left), each if ended else _ASSUMED_BYTES
        # The owner's other jobs may be filling the same room.
        others = [out for out in bundles.out(store) if out.owner == job.owner]
        ration.disk_cap, ration.disk_left, ration.bundles_out = owner.max_disk, left, len(others)
        ration.more = max(1, room // max(1, each)) - sum(out.unreported for out in others)
    elif each:
        ration.more = max(1, room // each) - job.sent
    if owner and owner.max_cores is not None:
        ration.cores = owner.max_cores - cores_out(site, job.owner)
        ration.at_once = min(ration.at_once or UNLIMITED, owner.max_cores)
    return ration


def cores_out(site: Site, owner: str) -> int:
    """The cores that an owner's bundles use, or may take at any moment."""
    out = [each for each in bundles.one_of_each(bundles.out(site.store)) if each.owner == owner]
    used = {each.ce for each in out}
    ces = [ce for ce in registry.every(site.store, registry.CE) if ce.key in used]
    side_by_side = {ce.key for ce in ces if not backend_for(site, ce).pace().serial}
    return sum(
        each.cpus * (each.unfinished if each.ce in side_by_side else each.lanes) for each in out
    )
