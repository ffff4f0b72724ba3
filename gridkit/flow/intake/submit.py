"""Accepting a job: read it, check the owner's caps, and put it in the spool."""

from __future__ import annotations

import os
from functools import partial

from gridkit.base.errors import BadInput, NotAllowed, TryLater, printable
from gridkit.base.unix.locks import Lock
from gridkit.flow.intake.caps import check_room
from gridkit.flow.intake.checks import vet
from gridkit.flow.site import Site, local_user
from gridkit.jobs.job import Job, has_random_id, new_job
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.jobs.reading.reader import Installed, JobReader, Submission
from gridkit.state import archive
from gridkit.state.spool import Arrival
from gridkit.state.tables import jobs, registry
from gridkit.state.tables.registry import Subproject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gridkit.base.errors import GridError
    from gridkit.jobs.attributes import Attributes

DEFAULT_SUBPROJECT = "default"
MOST_AWAITED = 100

# So that a job finds the same programs under cron as in its submitter's shell.
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH")


def new_local_job(also_recorded: Sequence[str] = (), /, **chosen: object) -> Job:
    names = (*_PASSED_ON, *also_recorded)
    variables = {name: os.environ[name] for name in names if name in os.environ}
    chosen["owner"] = chosen.get("owner") or local_user()
    return new_job(**chosen, variables=variables, passed_on=os.environ)


def check(
    site: Site,
    job: Job,
    text: str,
    filename: str,
    sandbox: InputFiles,
    amend: Callable[[Attributes], None] | None = None,
) -> Submission:
    store = site.store

    def installed(name: str) -> Installed:
        if job.remote or job.owner != local_user():
            held = registry.granted(store, job.owner)
            name = name or (held[0] if len(held) == 1 else DEFAULT_SUBPROJECT)
            if name not in held:
                raise NotAllowed(
                    f"{job.owner} is not authorised for the subproject {printable(name)}; "
                    f"they hold {', '.join(held) or 'none'}"
                )
        name = registry.get(store, Subproject, name or DEFAULT_SUBPROJECT).name
        apps, scripts = (
            registry.programs(store, kind, name) for kind in (registry.APP, registry.SCRIPT)
        )
        return Installed(name=name, apps=apps, scripts=scripts)

    if job.after:
        job.after = _still_awaited(site, job)
    described: list[Attributes] = []

    def amend_and_note(attributes: Attributes) -> None:
        if amend:
            amend(attributes)
        described.append(attributes)

    submission = JobReader(job, sandbox, installed, amend_and_note).admit(text, filename)
    vet(site, submission, described)
    return submission


def _still_awaited(site: Site, job: Job) -> list[str]:
    """Those of `after` that hold it back. To a scientist, another's job is as unknown as none."""
    from gridkit.flow.service import Service

    if len(job.after) > MOST_AWAITED:
        raise BadInput(f"a job can come after at most {MOST_AWAITED:,} others")
    service = Service(site, job.owner if job.remote or job.owner != local_user() else None)
    others = {other.id: other for other in map(service.job, service.resolve(job.after))}
    others.pop(job.id, None)
    return [other.id for other in others.values() if not jobs.lets_others_start(site.store, other)]


def accept(site: Site, submission: Submission) -> None:
    """Put a job safely on disk. The same id a second time changes nothing."""
    if fault := accept_all(site, [submission])[0]:
        raise fault


def accept_all(site: Site, submissions: Sequence[Submission]) -> list[GridError | OSError | None]:
    """Likewise many, for the price of one. Returns what `Spool.accept` does."""
    if any(_is_being_erased(site, each.job) for each in submissions):
        with Lock(site.layout.removal_lock):
            pass  # a removal that was under way has ended
    faults = site.spool.accept(
        [
            Arrival(
                id=each.job.id,
                write=partial(archive.write, each),
                check=partial(check_room, site, each.job.owner, each.job.bytes),
                check_id=partial(_refuse_if_being_erased, site, each.job),
            )
            for each in submissions
        ]
    )
    # So that each learns of the other's end, though that is then erased.
    site.admit([e.job.id for e, fault in zip(submissions, faults) if e.job.after and not fault])
    site.wake_all()
    return faults


def _is_being_erased(site: Site, job: Job) -> bool:
    """Whether the last job with this one's token has not quite gone."""
    earlier = not has_random_id(job.id, job.submitted) and jobs.by_id(site.store, job.id)
    return bool(earlier and earlier.stop == jobs.ERASED)


def _refuse_if_being_erased(site: Site, job: Job) -> None:
    if _is_being_erased(site, job):
        raise TryLater(
            f"{job.id}, the last job with this token, is still being erased; if that was "
            "interrupted, gk-admin check finishes it"
        )
