"""Accepting a job: through the door, past the owner's caps, and into the spool."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import NotAllowed, TryLater
from gridkit.base.text import display_name, read_text
from gridkit.broker.request import Request
from gridkit.classad import MAX_AD_SIZE
from gridkit.flow.site import Site, local_user
from gridkit.jobs.door import Door, Submission
from gridkit.jobs.job import Job, new_job_id
from gridkit.jobs.placeholders import PARAM
from gridkit.jobs.sandbox import Sandbox
from gridkit.state import archive, jobs, registry
from gridkit.state.registry import Scientist, Subproject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence

    from gridkit.jobs.attributes import Attributes

# So that a job finds the same programs under cron as in its submitter's shell.
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH")


def new_local_job(**chosen: object) -> Job:
    """What is known of a job before its file is read. A choice of None is no choice."""
    job = Job(id=new_job_id(), owner=local_user(), submitted=time.time())
    job.variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    vars(job).update({name: value for name, value in chosen.items() if value is not None})
    return job


def check_local(
    site: Site,
    job: Job,
    path: str,
    files: Sequence[str],
    amend: Callable[[Attributes], None] | None = None,
) -> Submission:
    """Read a job from this machine's files. Nothing is stored."""
    sandbox = Sandbox(["", os.path.dirname(path)], files)
    return check(site, job, read_text(path, MAX_AD_SIZE), display_name(path), sandbox, amend)


def check(
    site: Site,
    job: Job,
    text: str,
    filename: str,
    sandbox: Sandbox,
    amend: Callable[[Attributes], None] | None = None,
) -> Submission:
    store = site.store

    def installed(subproject: str) -> tuple[Collection[str], Collection[str]]:
        if job.owner != local_user() and subproject not in registry.granted(store, job.owner):
            raise NotAllowed(f"{job.owner} is not authorised for the subproject {subproject}")
        registry.get(store, Subproject, subproject)
        apps = registry.programs(store, registry.APP, subproject)
        return apps, registry.programs(store, registry.SCRIPT, subproject)

    def amend_and_check(attributes: Attributes) -> None:
        if amend:
            amend(attributes)
        if not (PARAM in text or "{{" in text):
            Request(attributes.ad, None)  # refuses what the broker would refuse later

    submission = Door(job, sandbox, installed, amend_and_check).admit(text, filename)
    job.bytes = archive.measure(submission)
    return submission


def accept(site: Site, submission: Submission) -> None:
    """When this returns, the job is safely on disk. The same id again changes nothing."""
    job = submission.job
    if not site.spool.path_of(job.id):
        _check_caps(site, job)
    site.spool.accept(
        job.id, lambda file: archive.write(submission, file), lambda: _check_caps(site, job)
    )
    site.ring()


def _check_caps(site: Site, job: Job) -> None:
    scientist = registry.find(site.store, Scientist, job.owner)
    if scientist is None or (scientist.max_jobs is None and scientist.max_disk is None):
        return
    site.admit()
    unfinished, size = jobs.totals_of(site.store, job.owner)
    if scientist.max_jobs is not None and unfinished >= scientist.max_jobs:
        raise TryLater(f"{job.owner} has {unfinished} unfinished jobs, which is the cap")
    if scientist.max_disk is not None and size + job.bytes > scientist.max_disk:
        raise (NotAllowed if job.bytes > scientist.max_disk else TryLater)(
            f"this job's {job.bytes:,} bytes and the {size:,} that {job.owner}'s jobs take are "
            f"over the disk cap of {scientist.max_disk:,}; erase old jobs"
        )
