"""How long a job may still run, by its own features and its machine's."""

from __future__ import annotations

import time

from gridkit.node.features.source import Source, Unreadable, machine_source, score_per_core
from gridkit.node.usage import cpu_seconds_of_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

WALL = "wall_limit"
CPU = "cpu_limit"
JOB_SHUTDOWN = "shutdowntime_job"
SHUTDOWN = "shutdowntime"

FOR_EVER = float("inf")


class TimeLeft:
    """One reading of the features that an environment names."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.ends: dict[str, float] = {}  # the time at which each known limit is reached
        self.doubt = ""  # why there may be other limits
        self.cores = 1.0
        self.cpu_seconds: float | None = None
        location = environment.get("JOBFEATURES")
        self.job = Source(location) if location else None
        self.machine = machine_source(environment.get("MACHINEFEATURES"))
        try:
            self._read_shutdown(self.machine, SHUTDOWN)
        except Unreadable as error:
            self.doubt = str(error)
        try:
            if self.job and location:
                self.cores = self.job.number("allocated_cpu", "allocated_CPU") or 1.0
                self._read_shutdown(self.job, JOB_SHUTDOWN)
                self._read_limits(self.job, location)
            elif not self.ends:
                self.doubt = self.doubt or "JOBFEATURES is not set"
        except Unreadable as error:
            self.doubt = str(error)

    def seconds(self) -> float:
        """The seconds until the first known limit; infinite if there is none."""
        return max(0.0, min(self.ends.values(), default=FOR_EVER) - time.time())

    def first_limit(self) -> str | None:
        return min(self.ends, key=self.ends.__getitem__, default=None)

    def score_per_core(self) -> float | None:
        job = self.job
        if not job:
            return score_per_core(self.machine)
        if score := job.number_if_readable("hs06_job"):
            return score / self.cores
        is_old = job.number_if_readable("jobstart") and not job.number_if_readable("jobstart_secs")
        return score_per_core(self.machine, site_is_of_2011=bool(is_old))

    def _read_shutdown(self, source: Source, key: str) -> None:
        if when := source.number(key):
            self.ends[key] = when

    def _read_limits(self, job: Source, location: str) -> None:
        start = job.number("jobstart_secs", "jobstart")
        wall = job.number("wall_limit_secs", "wall_limit")
        if start and wall:
            self.ends[WALL] = start + wall
        cpu = job.number("cpu_limit_secs", "cpu_limit")
        if cpu:
            self.cpu_seconds = max(0.0, cpu - cpu_seconds_of_job(location))
            self.ends[CPU] = time.time() + self.cpu_seconds / self.cores
        if not start:
            raise Unreadable(f"{job.location} has no jobstart, so the job's limits are not known")
        if wall == 0 or cpu == 0:
            raise Unreadable(f"{job.location} has a limit of 0, which may mean anything")
