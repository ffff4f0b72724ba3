"""The runner inside a batch job: its features, and whether it may start."""

from __future__ import annotations

import os
import time

from gridkit.bundle.shared import SHORT_OF_TIME, SHUTTING_DOWN
from gridkit.node.features.batch_clock import are_the_jobs_own
from gridkit.node.features.folder import FeatureFolder
from gridkit.node.features.job import Allocation, job_values
from gridkit.node.features.timeleft import JOB_SHUTDOWN, SHUTDOWN, WALL, TimeLeft
from gridkit.node.runner.batch_job.gpus import gpu_variables
from gridkit.node.runner.batch_job.job_clock import JobClock
from gridkit.node.runner.limits import NodeLimits, seconds_needed
from gridkit.node.runner.memory_watch import MemoryWatch
from gridkit.node.runner.runner import Runner
from gridkit.node.usage import own_kill_counter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest

WRITE_SECONDS = 1.0  # between writes to the shared folder, each of which costs the head node
_GROUPS_SLACK = 1.25  # a control group that allows more than this times the job's memory is shared


class JobRunner(Runner):
    """`memory` says which of the job's lanes it is."""

    IS_BATCH_JOB = True
    _next_write = 0.0

    def __init__(self, folder: BundleFolder, manifest: Manifest, memory: MemoryWatch) -> None:
        super().__init__(folder, manifest)
        self.memory = memory
        if manifest.memory:
            self._kill_counter = own_kill_counter(memory.limit * _GROUPS_SLACK)
        self.variables.update(
            gpu_variables(os.environ, gpus_each(manifest), memory.lane, memory.lanes)
        )
        is_own = are_the_jobs_own(self._node_limits.left.job, os.environ)
        self._node_limits.clock = JobClock(f"{manifest.scratch_root}/job-end", may_raise=is_own)
        if self._node_limits.memory:
            self._node_limits.memory //= memory.lanes

    def publish_news(self) -> None:
        if time.monotonic() > self._next_write:
            self.publish_now()

    def publish_now(self) -> None:
        self._next_write = time.monotonic() + WRITE_SECONDS
        self.folder.flush_count()
        super().publish_now()


def provide_features(folder: str, job: Allocation) -> None:
    """For a cluster whose own hooks do not say how long the job may run."""
    left = TimeLeft(os.environ)
    if not left.job or (job.wall and WALL not in left.ends):
        os.mkdir(folder)
        FeatureFolder(folder).update(job_values(job, None))
        os.environ["JOBFEATURES"] = folder


def why_not_to_start(manifest: Manifest) -> str:
    """The claim with which to leave the node at once; empty if a workunit may start."""
    limits, first = NodeLimits(), {**manifest.shared, **next(iter(manifest.tasks), {})}
    if limits.seconds_left() >= seconds_needed(manifest.expected_seconds, first.get("deadline", 0)):
        return ""
    return SHUTTING_DOWN if limits.left.first_limit() in (SHUTDOWN, JOB_SHUTDOWN) else SHORT_OF_TIME


def gpus_each(manifest: Manifest) -> int:
    return int(manifest.variables.get("GRIDKIT_GPUS", 0))
