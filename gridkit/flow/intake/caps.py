"""A scientist's optional caps: unfinished jobs, disk, and workunits a day."""

from __future__ import annotations

import time

from gridkit.base.errors import NotAllowed, TryLater
from gridkit.state.tables import jobs, registry, usage
from gridkit.state.tables.registry import Scientist

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.site import Site
    from gridkit.state.store import Store

_NO_CAP = 2**62


def check_room(site: Site, owner: str, more_bytes: int = 0) -> None:
    """Refuse one more job if its owner is at a cap."""
    scientist = registry.find(site.store, Scientist, owner)
    if scientist is None or (scientist.max_jobs is None and scientist.max_disk is None):
        return
    site.admit()
    unfinished, size = jobs.totals_of(site.store, owner)
    if scientist.max_jobs is not None and unfinished >= scientist.max_jobs:
        raise TryLater(f"{owner} has {unfinished} unfinished jobs, which is the cap")
    if more_bytes and scientist.max_disk is not None and size + more_bytes > scientist.max_disk:
        raise (NotAllowed if more_bytes > scientist.max_disk else TryLater)(
            f"this job's {more_bytes:,} bytes and the {size:,} that {owner}'s jobs take are "
            f"over the disk cap of {scientist.max_disk:,}; erase old jobs"
        )


def allowance(store: Store, owner: str) -> tuple[int, str]:
    """How many workunits the owner's caps allow now, and what to say when that is none."""
    scientist = registry.find(store, Scientist, owner)
    disk, daily = (scientist.max_disk, scientist.max_daily) if scientist else (None, None)
    if disk is not None and jobs.totals_of(store, owner)[1] >= disk:
        return 0, over_disk_cap(owner, disk)
    if daily is None:
        return _NO_CAP, ""
    left = daily - usage.made_today(store, owner, time.time())
    return left, f"{owner} has reached the cap of {daily:,} workunits a day"


def over_disk_cap(owner: str, cap: int) -> str:
    return f"{owner}'s jobs have reached the disk cap of {cap:,} bytes; erase old jobs"
