"""Deciding how many workunits fit in a batch job at once, and running its bundle that way."""

from __future__ import annotations

import os

from gridkit.node.runner.batch_job.gpus import count_gpus
from gridkit.node.runner.batch_job.job_runner import JobRunner, gpus_each
from gridkit.node.runner.limits import NodeLimits
from gridkit.node.runner.memory_watch import MemoryWatch
from gridkit.node.usage import is_killed_as_a_group, memory_limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest
    from gridkit.node.features.job import Allocation

_SAFE_SHARE = 0.95  # of a limit at which the kernel would end more than the one workunit


def count_lanes(manifest: Manifest, cores: int, memory: int, gpus: int) -> int:
    """How many workunits fit at once in so many cores, bytes and GPUs."""
    fits = [len(manifest.tasks), cores // int(manifest.variables["GRIDKIT_CPUS"])]
    fits += [manifest.lanes] if manifest.lanes else []
    fits += [(memory >> 20) // manifest.memory] if manifest.memory else []
    fits += [gpus // each] if (each := gpus_each(manifest)) else []
    return max(1, min(fits))


def run_job(folder: BundleFolder, manifest: Manifest, job: Allocation) -> None:
    """Run the bundle in as many lanes as the job has room for."""
    hard = memory_limit()
    memory = int(min(hard, job.memory or NodeLimits().memory or hard))
    lanes = count_lanes(manifest, job.cores or 1, memory, count_gpus(os.environ))
    if lanes > 1 or is_killed_as_a_group():
        memory = min(memory, int(hard * _SAFE_SHARE))
    if lanes == 1:
        JobRunner(folder, manifest, MemoryWatch(memory)).run()
    else:
        from gridkit.node.runner.batch_job.lanes import Lanes

        Lanes(folder, manifest, lanes, memory).run()
