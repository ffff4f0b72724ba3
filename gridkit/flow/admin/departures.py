"""What happens to a scientist's jobs and history when they lose a grant or their nick."""

from __future__ import annotations

from gridkit.base.errors import BadInput
from gridkit.flow.site import local_user
from gridkit.state.tables import jobs, nicks, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow


def revoke(site: Site, nick: str, subproject: str) -> list[str]:
    """Take back a grant, and hold the unfinished jobs that it allowed. Returns their ids."""
    with site.store as store:
        if not registry.revoke(store, nick, subproject):
            raise BadInput(f"{nick} does not hold {subproject}")
        affected = [job for job in _jobs_of(site, nick) if job.subproject == subproject]
        return _hold(site, affected, jobs.GRANT_REVOKED)


def retire(site: Site, nick: str) -> tuple[str, list[str]]:
    """Move all that is stored under a nick to a name that nobody can have, and hold the jobs.

    Returns that name, and the ids of the jobs that were held.
    """
    with site.store as store:
        affected = _jobs_of(site, nick)
        name = nicks.retire(store, nick)
        if nick == local_user():  # the account's own jobs and history stay its own
            for job in affected:
                jobs.change(store, job, owner=name)
        else:
            nicks.rename_owner(store, nick, name)
        return name, _hold(site, affected, jobs.OWNER_REMOVED)


def has_leftovers(site: Site, nick: str) -> bool:
    """Whether an earlier holder of a nick that is free has left anything under it."""
    if nick == local_user():
        return bool(_jobs_of(site, nick))
    return nicks.owns_anything(site.store, nick)


def _jobs_of(site: Site, nick: str) -> list[JobRow]:
    owned = list(jobs.every(site.store, nick))
    return [job for job in owned if _is_remote(site, job)] if nick == local_user() else owned


def _is_remote(site: Site, job: JobRow) -> bool:
    try:
        return site.record(job.id).remote
    except BadInput:  # its archive is damaged
        return True


def _hold(site: Site, affected: list[JobRow], reason: str) -> list[str]:
    going = [job for job in affected if not job.ended and job.stop not in jobs.FOR_GOOD]
    for job in going:
        jobs.impose_hold(site.store, job, reason)
    return [job.id for job in going]
