"""Slurm: Prolog and Epilog as root, in an environment that slurmd makes, and TaskProlog."""

from __future__ import annotations

import os
import re

from gridkit.base.units import parse_size
from gridkit.base.unix.programs import ProgramFailed
from gridkit.node.features import jobfolders
from gridkit.node.hooks.hook import Hook, clock_seconds, variable
from gridkit.node.system import pairs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.features.job import Allocation

# No field here is free text, so a job's name cannot forge one.
_FIELDS = "JobID:|,StartTime:|,TimeLimit:|,MinMemory:|,tres-alloc:"
_YEAR = 365 * 86400  # Slurm ends an unlimited job a year from its start


class SlurmHook(Hook):
    def job_id(self) -> str:
        return variable("SLURM_JOB_ID")

    def export(self) -> None:
        if jobfolders.written_folder(self.settings.folder, self.job_id()):
            super().export()
        else:
            # Slurm skips the Prolog of a job that comes back to the node soon after a requeue.
            self.start()
            jobfolders.sweep(jobfolders.own_parent(self.settings))

    def describe(self, job: Allocation) -> None:
        job.cores = cores_here()
        start, end = (os.environ.get(f"SLURM_JOB_{name}_TIME", "") for name in ("START", "END"))
        is_told = start.isdecimal() and end.isdecimal() and 0 < int(start) < int(end)
        if is_told:
            job.start, job.wall = int(start), int(end) - int(start)
            job.wall = job.wall if job.wall < _YEAR else None
        elif not self.settings.ask_slurm:
            raise ValueError("Slurm before 23.02 has to be asked, and ask_slurm is off")
        if not self.settings.ask_slurm:
            return
        try:
            start, limit, memory, resources = self._ask_controller(job.job_id)
        except ProgramFailed as error:
            if not is_told:
                raise
            self.log(f"job {job.job_id}: its memory is unknown: {error}")
            return
        if not is_told:
            job.start, job.wall = int(start), time_limit(limit)
        job.memory = memory_here(memory, resources, job.cores)

    def _ask_controller(self, job_id: str) -> list[str]:
        passed_on = {name: os.environ[name] for name in ("SLURM_CONF",) if name in os.environ}
        command = ("squeue", "--noheader", "--all", f"--jobs={job_id}", f"--Format={_FIELDS}")
        # One element of an array has the array's own id, and asking for it lists them all.
        for line in self.ask(*command, SLURM_TIME_FORMAT="%s", **passed_on).splitlines():
            listed, *fields = (field.strip() for field in line.split("|"))
            if listed == job_id:
                return fields
        raise ProgramFailed("squeue does not list the job")


def cores_here() -> int | None:
    counts = expand_counts(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    if len(set(counts)) == 1:
        return counts[0]
    nodes = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    return dict(zip(expand_hosts(nodes), counts)).get(os.environ.get("SLURMD_NODENAME", ""))


def expand_counts(text: str) -> list[int]:
    """Expand counts such as `4(x2),8`."""
    parts = (each.rstrip(")").partition("(x") for each in text.split(",") if each)
    return [int(count) for count, _, times in parts for _ in range(int(times or 1))]


def expand_hosts(text: str) -> list[str]:
    """Expand hosts such as `wn[08-10,12],rack[1-2]n[1-2]`."""
    hosts = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        names = [""]
        for fixed, ranges in re.findall(r"([^\[]+)|\[([^\]]*)\]", pattern):
            endings = [fixed] if fixed else _numbers(ranges)
            names = [name + ending for name in names for ending in endings]
        hosts += names
    return hosts


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges)
        for number in range(int(first), int(last or first) + 1)
    ]


def time_limit(text: str) -> float | None:
    """Parse squeue's `[[D-]H:]M:S`."""
    if text == "UNLIMITED":
        return None
    days, _, clock = text.rpartition("-")
    return int(days or 0) * 86400 + clock_seconds(clock)


def memory_here(requested: str, resources: str, cores: int | None) -> float | None:
    """The job's memory on this node. The total shows if a request is per core or per node."""
    given = pairs(resources.replace(",", "\n"))
    if not {"mem", "cpu", "node"} <= given.keys():
        return None
    total, cpus, nodes = parse_size(given["mem"]), int(given["cpu"]), int(given["node"])
    if nodes == 1:
        return total
    each = parse_size(requested)
    if not each:
        return None  # all of each node, and nodes may differ
    if abs(total - each * nodes) <= abs(total - each * cpus):
        return each
    return each * cores if cores else None


HOOK = SlurmHook
