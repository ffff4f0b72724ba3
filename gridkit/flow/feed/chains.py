"""Jobs that were submitted with --after: starting each, or failing it, when the other has ended."""

from __future__ import annotations

from gridkit.base.errors import is_error
from gridkit.jobs.naming import UnknownJob
from gridkit.state.store import log
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

_ENDINGS = {"failed": "has failed", "cancelled": "was cancelled"}
_UNDELIVERED = "it waits for the results of {} to be delivered, by its gk-run or else by gk-output"


def follow(site: Site) -> bool:
    """Returns whether any job was started or failed."""
    changed = False
    while jobs.done_waiting(site.store):
        with site.store:
            if not sum(_decide(site, job) for job in jobs.done_waiting(site.store)):
                break
        changed = True
    return changed


def _decide(site: Site, job: JobRow) -> bool:
    left, undelivered = [], []
    for other in job.after.split():
        try:
            row = site.look_up(other)
        except UnknownJob:
            state = "erased"
        else:
            if jobs.lets_others_start(site.store, row):
                continue
            state = row.state
        if state in (*_ENDINGS, "erased"):
            reason = f"it was to run after {other}, which {_ENDINGS.get(state, 'was erased')}"
            if state != "erased":
                reason += "; once that is retried, gk-retry takes this one up"
            jobs.stop(site.store, job, jobs.EXPIRED, reason)
            return True
        left.append(other)
        undelivered += [other] * (state == "done")
    if left and left == job.after.split():  # the first is undelivered, or in the spool alone
        if undelivered and job.reason != (reason := _UNDELIVERED.format(undelivered[0])):
            jobs.change(site.store, job, reason=reason)
        return False
    jobs.change(site.store, job, after="".join(f"{other} " for other in left))
    if not left:
        log(site.store, job.key, "released", "the jobs before it are done")
    jobs.stop(site.store, job, None)
    return True


def why_waiting(site: Site, job: JobRow) -> str:
    """For the owner of a job that waits for another: how that one stands."""
    from gridkit.flow.service import Service

    for other in Service(site).status(job.after.split()[:1]):
        if not is_error(other) and not other["ended"]:
            why = other["reason"] and f"; that one is {other['state']}: {other['reason']}"
            return f"{job.reason}{why}"
    return job.reason
