"""How long a job may still run, by its own features and its machine's."""

from __future__ import annotations

import time

from gridkit.node.features.source import Source, Unreadable, machine_source, score_per_core
from gridkit.node.usage import cpu_seconds_of_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

WALL = "wall_limit"
CPU = "cpu_limit"
JOB_SHUTDOWN = "shutdowntime_job"
SHUTDOWN = "shutdowntime"
_CORES = "allocated_cpu"

FOR_EVER = float("inf")


class TimeLeft:
    """One reading of the features that an environment names."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.ends: dict[str, float] = {}  # the time at which each known limit is reached
        self.unknown: dict[str, str] = {}  # why, for each limit that could not be read
        self.cores = 1.0
        self.cpu_seconds: float | None = None
        self.cpu_follows_wall = False  # its CPU limit is just its wall limit on all its cores
        self._cpu_over = 0.0  # the seconds used beyond that limit
        location = environment.get("JOBFEATURES")
        self.job = job = Source(location) if location else None
        self.machine = machine_source(environment.get("MACHINEFEATURES"))
        self._try(lambda: self._read_shutdown(self.machine, SHUTDOWN), SHUTDOWN)
        if job and location:
            self._try(lambda: self._read_cores(job), _CORES)
            self._try(lambda: self._read_limits(job, location), WALL, CPU)
            self._try(lambda: self._read_shutdown(job, JOB_SHUTDOWN), JOB_SHUTDOWN)

    @property
    def doubt(self) -> str:
        """Why there may be other limits."""
        unset = "" if self.job or self.ends else "JOBFEATURES is not set"
        return next(iter(self.unknown.values()), unset)

    def fall_back_on(self, earlier: TimeLeft) -> None:
        """A limit that cannot be read now stays as it was last seen."""
        for name in self.unknown.keys() & earlier.ends.keys():
            self.ends.setdefault(name, earlier.ends[name])
        if CPU in self.unknown and self.cpu_seconds is None:
            self.cpu_seconds = earlier.cpu_seconds

    def move_end(self, end: float) -> None:
        """Take the batch system's latest word on when the wall limit is reached."""
        if self.cpu_follows_wall and self.cpu_seconds is not None:
            more = (end - self.ends[WALL]) * self.cores - self._cpu_over
            self._set_cpu_seconds(self.cpu_seconds + more)
        self.ends[WALL] = end

    def _set_cpu_seconds(self, left: float) -> None:
        self.cpu_seconds, self._cpu_over = max(0.0, left), max(0.0, -left)
        self.ends[CPU] = time.time() + self.cpu_seconds / self.cores

    def seconds(self) -> float:
        """The seconds until the first known limit; infinite if there is none."""
        return max(0.0, min(self.ends.values(), default=FOR_EVER) - time.time())

    def first_limit(self) -> str | None:
        return min(self.ends, key=self.ends.__getitem__, default=None)

    def score_per_core(self) -> float | None:
        job = self.job
        if not job:
            return score_per_core(self.machine)
        if _CORES not in self.unknown and (score := job.number_if_readable("hs06_job")):
            return score / self.cores
        is_old = job.number_if_readable("jobstart") and not job.number_if_readable("jobstart_secs")
        return score_per_core(self.machine, site_is_of_2011=bool(is_old))

    def _try(self, read: Callable[[], None], *limits: str) -> None:
        try:
            read()
        except Unreadable as error:
            self.unknown.update(dict.fromkeys(limits, str(error)))

    def _read_cores(self, job: Source) -> None:
        self.cores = job.number(_CORES, "allocated_CPU") or 1.0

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
            self._set_cpu_seconds(cpu - cpu_seconds_of_job(location))
            self.cpu_follows_wall = bool(start and wall and cpu == wall * self.cores)
        if not start:
            raise Unreadable(f"{job.location} has no jobstart, so the job's limits are not known")
        if wall == 0 or cpu == 0:
            raise Unreadable(f"{job.location} has a limit of 0, which may mean anything")
