"""Erasing old jobs, except those whose results nobody has taken."""

from __future__ import annotations

import time

from gridkit.flow.admin import control
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow


def purge(
    site: Site, seconds: float, *, dry_run: bool, unfetched: bool
) -> Iterator[tuple[JobRow, bool]]:
    """Yield each job that ended longer ago than this, and whether it is erased or spared."""
    for listed in site.every_job():
        # Read again, since erasing the others takes time in which it may be retried.
        job = listed.ended and jobs.by_key(site.store, listed.key)
        if job and job.ended and job.ended < time.time() - seconds and job.stop != jobs.ERASED:
            is_erased = unfetched or not _has_untaken_results(job)
            if is_erased and not dry_run:
                control.erase(site, job.id)
            yield job, is_erased


def _has_untaken_results(job: JobRow) -> bool:
    is_assimilated = 0 < job.done <= job.assimilated
    return bool(job.started or job.sent) and not (job.fetched or job.cleared or is_assimilated)
