"""Erasing jobs, and telling how much a run has left on its broker."""

from __future__ import annotations

from gridkit.base.errors import EXIT_BAD_INPUT, EXIT_OK, is_error, printable
from gridkit.base.home import home_folder
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers
from gridkit.cli.resume.pruning import prune_records
from gridkit.cli.resume.settling import status_of
from gridkit.cli.run.hooks import await_hooks
from gridkit.client.address import split_id
from gridkit.jobs.results import run_notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gridkit.base.answers import JobStatus
    from gridkit.cli.brokers import Brokers
    from gridkit.cli.resume.run import Run

_WORTH_TELLING = 100 << 20


def erase(
    brokers: Brokers,
    words: Sequence[str],
    *,
    may_be_gone: bool = False,
    before_pruning: Callable[[], None] = lambda: None,
) -> int:
    """Erase jobs, and the records of their runs. Returns the exit status."""
    brokers.destroys = True
    records = brokers.about(words, lambda to, ids: to.act("erase", ids))
    answers = Answers(each for each in records if not (may_be_gone and _is_unknown(each)))
    erased = set()
    for record in answers:
        erased.add(record["id"])
        if record["note"]:
            say(printable(record["note"]))

    def exists(job_id: str) -> bool:
        """Another broker is not asked, since it may be slow or gone."""
        is_here = "@" not in job_id and brokers.is_local
        return not is_here or not _is_unknown(next(brokers.local().status([job_id])))

    before_pruning()
    prune_records(erased, exists)
    return answers.exit_status


def erase_or_tell(brokers: Brokers, run: Run, job: JobStatus, status: int) -> int:
    """The last step of a run that has this exit status so far. Returns the final one."""
    to_erase = run.to_erase(job["id"])
    if to_erase and status == EXIT_OK:
        statuses = (job if each == job["id"] else status_of(brokers, each) for each in to_erase)
        finished = [each["id"] for each in statuses if each and _is_owed_nothing(brokers, each)]
        run.unerased = ""
        if run.is_detached and job["id"] in finished:
            run_notes.note_erased(job)
        # A resume that waits for the record must not find a job that is about to go.
        return erase(brokers, finished, may_be_gone=True, before_pruning=run.unlock)
    run.tell_if_unerased()
    if job["bytes"] >= _WORTH_TELLING:
        where = split_id(job["id"])[0] or home_folder()
        advice = "" if to_erase else ", and gk-run --erase would have"
        say(
            f"{job['bytes'] >> 20:,} MiB of inputs and results stay in {where}; "
            f"gk-erase {job['id']} frees them{advice}"
        )
    return status


def _is_owed_nothing(brokers: Brokers, job: JobStatus) -> bool:
    """Erasing a job drops the calls that are still to be made for it."""
    now = await_hooks(brokers, job)
    if owed := now and now.get("owed"):
        what = "the assimilator" if owed["assimilator"] else "a notification"
        say(f"{job['id']} is not erased, since it still waits for {what}; gk-log tells more")
    return not owed


def _is_unknown(record: object) -> bool:
    return is_error(record) and record["exit"] == EXIT_BAD_INPUT
