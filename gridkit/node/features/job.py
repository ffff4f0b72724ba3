"""What a job is allowed, and the keys of both generations that say so."""

from __future__ import annotations

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.features.folder import Values


class Allocation(Record):
    """One job's share of this node, in real seconds and bytes. None, like 0, is no limit."""

    job_id: str
    start: float | None = None  # None if the limits are not known
    wall: float | None = None
    cpu: float | None = None
    cores: int | None = None
    memory: float | None = None
    swap: float | None = None
    scratch: float | None = None
    shutdown: float | None = None
    grace: float | None = None


def job_values(job: Allocation, score_per_core: float | None) -> Values:
    start, wall = _whole(job.start), _whole(job.wall)
    cpu = _whole(job.cpu or (wall and job.cores and wall * job.cores))
    return {
        "job_id": job.job_id,
        "allocated_cpu": job.cores,
        "hs06_job": score_per_core * job.cores if score_per_core and job.cores else None,
        "wall_limit": wall,
        "wall_limit_secs": wall,
        "cpu_limit": cpu,
        "cpu_limit_secs": cpu,
        "max_rss_bytes": _whole(job.memory),
        "max_swap_bytes": None if job.swap is None else int(job.swap),
        "scratch_limit_bytes": _whole(job.scratch),
        "shutdowntime_job": _whole(job.shutdown),
        "grace_secs_job": _whole(job.grace),
        # Written last: a reader that finds a start and no limit assumes that there is no limit.
        "jobstart": start,
        "jobstart_secs": start,
    }


def _whole(value: float | None) -> int | None:
    return max(1, int(value)) if value else None
