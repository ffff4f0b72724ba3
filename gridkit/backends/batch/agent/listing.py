"""Reading a batch system's listings: which job is which bundle's, and how full its queues are."""

from __future__ import annotations

import contextlib

from gridkit.backends.batch.scheduler import ENDED
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from gridkit.backends.batch.agent_folder import ClusterState
    from gridkit.backends.batch.scheduler import BatchQueue, ListedJob, Scheduler

    Listing = dict[str, tuple[ListedJob, int]]  # by bundle number, with the bundle's index


def by_bundle(listed: list[ListedJob], prefix: str) -> Listing:
    """The jobs whose names have a site's prefix."""
    ours: Listing = {}
    for job in listed:
        first = job.name.removeprefix(prefix)
        if first != job.name and first.isdecimal():
            for index in _indexes(job):
                # Of two jobs for one bundle, one may have ended on finding it claimed.
                if str(int(first) + index) not in ours or job.state != ENDED:
                    ours[str(int(first) + index)] = job, index
    return ours


def on_record(system: Scheduler, missing: Mapping[str, str]) -> Listing:
    """What the system's history has about some jobs. `missing` has their bundles by id."""
    found = {}
    with contextlib.suppress(ProgramFailed):  # many clusters keep none
        for job in system.history([*missing]) if missing else ():
            for index in _indexes(job):
                if number := missing.get(id_of(system, job, index)):
                    found[number] = job, index
    return found


def id_of(system: Scheduler, job: ListedJob, index: int) -> str:
    return system.element_id(job.id, index) if job.indexes else job.id


def add_crowd(
    queues: Mapping[str, BatchQueue], state: ClusterState, queue_of_ce: Mapping[str, str]
) -> None:
    """Complete the queues' counts, for a system that counts other users' jobs apart."""
    if state.crowd is None:
        return
    for name, queue in queues.items():
        queue.running, queue.waiting, waited = state.crowd.get(name, (0, 0, 0))
        mean = waited / max(1, queue.waiting)
        for ce, (running, waiting, _) in state.own.items():
            if queue_of_ce.get(ce) == name:
                queue.running, queue.waiting = queue.running + running, queue.waiting + waiting
        queue.waited = mean * queue.waiting


def _indexes(job: ListedJob) -> Iterator[int]:
    return (index for span in job.indexes or [range(1)] for index in span)
