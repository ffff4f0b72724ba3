"""Which of a host's waiting jobs start now, within its cores, memory and GPUs.

A local CE's starter and a workstation's queue both follow these rules.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import TypeVar

    from gridkit.backends.gpus.devices import GpuPool
    from gridkit.backends.gpus.leases import GpuLease

    Waiting = TypeVar("Waiting", bound="Demand")

GPU_POLL = 0.2  # seconds; another site does not say when it lets go of one


class Demand(ABC):
    """What a job asks for, and the totals of the CE that sent it."""

    cpus: int
    slots: int
    memory: int  # MiB
    total_memory: int
    gpus: int
    group = ""  # if set, only the jobs of this group count against its slots

    @abstractmethod
    def pool(self) -> GpuPool: ...

    def fits_beside(self, others: Sequence[Demand]) -> bool:
        cpus = sum(each.cpus for each in others if self.group in ("", each.group))
        memory = sum(each.memory for each in others)
        has_memory = not (self.memory and others) or memory + self.memory <= self.total_memory
        return has_memory and (not cpus or cpus + self.cpus <= self.slots)


def admit(
    waiting: Iterable[Waiting], running: Iterable[Demand]
) -> Iterator[tuple[Waiting, GpuLease]]:
    """Those to start, in order, each with its GPUs held. The caller releases them."""
    from gridkit.backends.gpus.leases import GpuLease

    started = list(running)
    awaits_memory, await_gpus, await_cores = False, set(), set()
    for job in waiting:
        if job.group in await_cores or (job.memory and awaits_memory):
            continue
        lease = GpuLease()
        if job.gpus and (job.group in await_gpus or not lease.take(job.pool(), job.gpus)):
            await_gpus.add(job.group)  # work that needs none goes past it
        elif job.fits_beside(started):
            started.append(job)
            yield job, lease
        else:
            lease.release()
            if job.memory and job.cpus == 1:
                awaits_memory = True  # whatever frees its memory frees a core too
            else:
                await_cores.add(job.group)  # or small workunits would starve a wide one


def host_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
