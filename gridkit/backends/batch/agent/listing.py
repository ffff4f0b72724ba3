"""Reading a batch system's listings: which job is which bundle's, and how full its queues are."""

from __future__ import annotations

import contextlib

from gridkit.backends.batch.scheduler import ACTIVE, ENDED
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from gridkit.backends.batch.agent_folder import ClusterState
    from gridkit.backends.batch.scheduler import BatchQueue, ListedJob, Scheduler

    Listing = dict[str, tuple[ListedJob, int]]  # by bundle number, with the bundle's index

_MOST_ELEMENTS = 1_000_000  # a few bytes of a listing can stand for any number
_LONGEST_NUMBER = 18  # digits
# Of two jobs for one bundle, the later one only finds it claimed.
_PRECEDENCE = {ENDED: 0, ACTIVE: 2}


def by_bundle(listed: list[ListedJob], prefix: str) -> Listing:
    """The jobs whose names have a site's prefix."""
    ours: Listing = {}
    for number, job, index in _elements(listed, prefix):
        if number not in ours or _precedence(job) >= max(1, _precedence(ours[number][0])):
            ours[number] = job, index
    return ours


def _precedence(job: ListedJob) -> int:
    return _PRECEDENCE.get(job.state, 1)


def _elements(listed: list[ListedJob], prefix: str) -> Iterator[tuple[str, ListedJob, int]]:
    """Each bundle's number, job and index."""
    left = _MOST_ELEMENTS
    for job in listed:
        first = job.name.removeprefix(prefix)
        if first != job.name and first.isdecimal() and len(first) <= _LONGEST_NUMBER:
            for span in job.indexes or [range(1)]:
                if (left := left - len(span[: left + 1])) < 0:
                    raise ProgramFailed(f"it lists more than {_MOST_ELEMENTS:,} of the site's jobs")
                yield from ((str(int(first) + index), job, index) for index in span)


def on_record(system: Scheduler, missing: Mapping[str, str], prefix: str) -> Listing:
    """What the system's history has about some jobs. `missing` has their bundles by id.

    Ids are used again, so a record counts only if it has the bundle's name too.
    """
    with contextlib.suppress(ProgramFailed):  # many clusters keep none
        return {
            number: (job, index)
            for number, job, index in _elements(
                system.history([*missing]) if missing else [], prefix
            )
            if missing.get(id_of(system, job, index)) == number
        }
    return {}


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
