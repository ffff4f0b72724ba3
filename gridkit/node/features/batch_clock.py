"""Asking the batch system when this job will end, which a suspension or an operator can change."""

from __future__ import annotations

import time

from gridkit.node.features.source import Source, Unreadable
from gridkit.node.system import pairs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_SECONDS_TO_ANSWER = 3
_YEAR = 365 * 86400  # Slurm ends an unlimited job a year from its start
_PBS_LAG = 120  # by which its count of the time used may be behind


def batch_job_id(environment: Mapping[str, str]) -> str:
    """Empty outside the batch systems that can be asked."""
    return environment.get("SLURM_JOB_ID") or environment.get("PBS_JOBID", "")


def are_the_jobs_own(features: Source | None, environment: Mapping[str, str]) -> bool:
    """False for those of a pilot inside the job, whose shorter limit must not be raised."""
    try:
        return features is not None and features.text("job_id") == batch_job_id(environment)
    except Unreadable:
        return False


def counts_suspension(environment: Mapping[str, str]) -> bool:
    """Whether the job's clock runs on while it is suspended, as Grid Engine's and HTCondor's do."""
    return "SGE_JOB_SPOOL_DIR" in environment or "_CONDOR_JOB_AD" in environment


def ask_end(environment: Mapping[str, str]) -> float | None:
    """The time at which the job's wall limit is reached; None if there is no answer."""
    if not (job_id := batch_job_id(environment)):
        return None
    from gridkit.base.errors import GridError
    from gridkit.node.settings import job_settings

    try:
        settings = job_settings(None)
        path = f"{environment.get('PATH') or settings.path}:{settings.path}"
        environment = {**environment, "PATH": path, "LC_ALL": "C", "SLURM_TIME_FORMAT": "%s"}
        if "SLURM_JOB_ID" not in environment:
            return pbs_end(_ask(("qstat", "-f", job_id), environment), time.time())
        if settings.ask_slurm:
            command = ("squeue", "-h", "--all", f"--jobs={job_id}", "--Format=JobID:|,EndTime:")
            return slurm_end(_ask(command, environment), job_id)
    except (GridError, OSError, ValueError, KeyError):
        pass  # The limit stays as it was last known.
    return None


def _ask(command: Sequence[str], environment: Mapping[str, str]) -> str:
    from gridkit.base.unix.programs import output_of

    # A workunit's folder may hold an input that is named like the command.
    path = ":".join(each for each in environment["PATH"].split(":") if each.startswith("/"))
    return output_of(command, {**environment, "PATH": path}, _SECONDS_TO_ANSWER)


def slurm_end(listing: str, job_id: str) -> float:
    """One element of an array has the array's own id, and asking for it lists them all."""
    end = pairs(listing, "|")[job_id]
    return time.time() + _YEAR if end in ("NONE", "Unknown") else int(end)


def pbs_end(listing: str, now: float) -> float:
    """From `qstat -f`. Only the time used shows a suspension, and it lags."""
    from gridkit.node.hooks.hook import clock_seconds

    said = pairs(listing, " = ")
    limit = clock_seconds(said["Resource_List.walltime"])
    end = time.mktime(time.strptime(said.get("stime") or said["start_time"])) + limit
    if used := said.get("resources_used.walltime"):
        return max(end, now + limit - clock_seconds(used) - _PBS_LAG)
    return end
