"""What a job that came through the minishell may bring and run."""

from __future__ import annotations

from gridkit.base.text import read_text
from gridkit.flow.intake.checks import check_size_of_nodes
from gridkit.flow.intake.submit import check
from gridkit.flow.intake.vo_claims import assign_vo
from gridkit.jobs.job import JOB_FILE, MAX_REMOTE_JOB_FILE, new_job
from gridkit.jobs.reading.input_files import UploadedFiles
from gridkit.jobs.screening import NeedsGrant
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.flow.site import Site
    from gridkit.jobs.reading.reader import Submission


def check_upload(site: Site, nick: str, folder: str, chosen: Mapping[str, object]) -> Submission:
    """Read and check an uploaded job.

    A job gets the wider rights only if it needs them, since they narrow where it can run.
    """
    # Read anew: an upload can take long, and a right may have been taken away meanwhile.
    scientist = registry.get(site.store, registry.Scientist, nick)
    text = read_text(f"{folder}/{JOB_FILE}", MAX_REMOTE_JOB_FILE)

    def checked(*, own_executables: bool) -> Submission:
        job = new_job(owner=nick, remote=True, own_executables=own_executables, **chosen)
        sandbox = UploadedFiles(folder)
        submission = check(
            site, job, text, JOB_FILE, sandbox, lambda each: assign_vo(each, scientist)
        )
        check_size_of_nodes(job)
        return submission

    try:
        return checked(own_executables=False)
    except NeedsGrant:
        if scientist.account is None:
            raise
    return checked(own_executables=True)
