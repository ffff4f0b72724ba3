"""gk-run: submit one job, run it to the end and deliver its output."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput, TryLater, is_error
from gridkit.base.files import list_folder, remove_file, remove_tree
from gridkit.base.units import whole_number
from gridkit.base.unix.locks import Lock, say_waiting
from gridkit.cli.arguments import Parser
from gridkit.cli.background import continue_in_child, detach, is_suspended
from gridkit.cli.brokers import Brokers
from gridkit.cli.commands.jobs.output import fetch
from gridkit.cli.entry import EXIT_INTERRUPTED, say
from gridkit.cli.interruption import Interruption
from gridkit.cli.job_commands import Answers, report_outcomes
from gridkit.cli.submitting import Submitter, add_job_arguments
from gridkit.client.address import split_id
from gridkit.jobs.delivery import earlier_results, sync_with_parents
from gridkit.render.progress import ProgressLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.base.answers import StatusOrError
    from gridkit.flow.hooks.running import Hooks
    from gridkit.flow.service import Service

MAX_SLOTS = 4096


def main(argv: list[str]) -> int:
    parser = Parser("gk-run", "Run one job to the end, and print the folder that has its output.")
    parser.add_argument(
        "--slots", metavar="N", type=whole_number(1, MAX_SLOTS), help="the local cores to use"
    )
    parser.add_argument("--output", metavar="DIR", help="by default, a new folder output-ID")
    parser.add_argument("--force", action="store_true", help="replace earlier results in DIR")
    add_job_arguments(parser)
    options = parser.parse_args(argv)
    brokers = Brokers(options.broker)
    submitter = Submitter.from_options(brokers, options)  # the job's VO may change the brokers
    if options.slots and not brokers.is_local:
        parser.error("--slots is for the local site, and a remote broker is configured")
    if not brokers.is_local:
        return _conclude(brokers, options, *_run_remotely(brokers, submitter, options))
    continue_in_child()
    started: list[Hooks] = []
    try:
        status = _conclude(brokers, options, *_run_here(brokers, submitter, options, started))
        if any(hooks.calls() for hooks in started):
            detach(status)  # Ctrl-C is prompt, and yet leaves no hook's work half done
        return status
    finally:
        for hooks in started:
            hooks.finish(say_waiting, lambda: False)


def _conclude(
    brokers: Brokers, options: Namespace, record: StatusOrError | None, interrupted: int
) -> int:
    """Explain how the job has ended, and deliver its output. Returns the exit status."""
    if record is None:  # interrupted before the broker's first word on the job
        return interrupted
    if is_error(record):  # it has been erased
        raise BadInput(record["error"])
    job_id = record["id"]
    if interrupted:
        _say_cancelled(job_id)
    status = interrupted or report_outcomes([record])
    if not (record["started"] or record["counts"]["running"]):
        return status
    folder = options.output or f"output-{split_id(job_id)[1]}"
    delivered = _deliver(brokers, job_id, folder, force=options.force)
    return status or delivered


def _say_cancelled(job_id: str) -> None:
    say(f"cancelled; gk-retry --cancelled {job_id} takes it up again")


def _deliver(brokers: Brokers, job_id: str, folder: str, *, force: bool) -> int:
    """Fetch the results and print their folder. Earlier ones are kept until these are on disk."""
    os.makedirs(folder, exist_ok=True)
    earlier = earlier_results(folder) if force else []
    aside = f"{folder}/.replaced-by-{split_id(job_id)[1]}"
    answers = Answers(fetch(brokers, [job_id], folder, lambda _, at: f"{folder}/{at}", force=False))
    try:
        if earlier:
            os.mkdir(aside)
        for path in earlier:
            if not os.access(path, os.W_OK):
                os.chmod(path, 0o700)  # or it cannot move to another folder
            os.rename(path, f"{aside}/{os.path.basename(path)}")
        fetched = list(answers)
        if not answers.exit_status:
            remove_tree(aside)
    finally:
        if os.path.isdir(aside):
            say(f"the earlier results are kept in {aside}")
    sync_with_parents([folder])
    if fetched:
        print(folder)
    return answers.exit_status


def _run_here(
    brokers: Brokers, submitter: Submitter, options: Namespace, started: list[Hooks]
) -> tuple[StatusOrError, int]:
    """The job's last status, and the exit status if it was interrupted. It adds to `started`."""
    submission = submitter.checked_locally()
    from gridkit.flow.intake.submit import accept

    service, job_id = brokers.local(), submission.job.id
    _check_folder(options.output or f"output-{job_id}", submission.job.total, force=options.force)
    with Lock(f"{service.site.layout.alone}/{job_id}") as alone:
        try:
            accept(service.site, submission)
            with Interruption() as interruption:
                try:
                    _dispatch(service, job_id, options.slots, interruption, started)
                    return next(service.status([job_id])), interruption.exit_status
                finally:
                    # Left behind, it would start by surprise under the next dispatcher.
                    list(service.act("cancel", [job_id]))
                    if started and interruption.number:
                        _verify_the_last(service, job_id, started[0])
        finally:
            remove_file(alone.path)


def _verify_the_last(service: Service, job_id: str, hooks: Hooks) -> None:
    from gridkit.flow.admin.control import verify_briefly
    from gridkit.state.tables import jobs

    job = jobs.by_id(service.site.store, job_id)
    if job and (count := verify_briefly(service.site, hooks.verifier, job)):
        say(f"{count:,} of its results wait for the verifier, which gk-dispatch will call")
    hooks.start_no_more()


def _dispatch(
    service: Service,
    job_id: str,
    slots: int | None,
    interruption: Interruption,
    started: list[Hooks],
) -> None:
    from gridkit.flow.dispatch.dispatcher import Dispatcher
    from gridkit.flow.scope import OneJob

    site = service.site
    with (
        ProgressLine() as line,
        Dispatcher(site, OneJob(site, site.admitted(job_id)), slots=slots, warn=say) as dispatcher,
    ):

        def goes_on() -> bool:
            if line.is_due() and not is_suspended():
                line.show_jobs(list(service.status([job_id])))
            return not interruption.number

        started.append(dispatcher.hooks)
        interruption.on_signal = dispatcher.wake
        dispatcher.drain(goes_on)
        line.show_jobs(list(service.status([job_id])))


def _run_remotely(
    brokers: Brokers, submitter: Submitter, options: Namespace
) -> tuple[StatusOrError | None, int]:
    _check_folder(options.output or "output-", 0, force=options.force)
    ids: list[str] = []
    submitter.submit(ids.append)
    records: list[StatusOrError] = []
    interrupted = 0
    try:
        with ProgressLine() as line:
            for records in brokers.wait(ids, None):
                line.show_jobs(records)
    except KeyboardInterrupt:
        interrupted = EXIT_INTERRUPTED
    except TryLater as error:
        raise TryLater(f"{error}; the job goes on as {ids[0]}") from None
    record = records[0] if records else None
    if record is None or not (is_error(record) or record["ended"]):
        list(Answers(brokers.about(ids, lambda to, ids: to.act("cancel", ids))))
    if record is None:
        _say_cancelled(ids[0])
    return record, interrupted


def _check_folder(folder: str, total: int, *, force: bool) -> None:
    """Refuse an output folder that cannot take the results, before any work is done."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"{nearest} is not a folder that you can write to")
    earlier = set(earlier_results(folder))
    if earlier and not force:
        raise BadInput(
            f"{folder} holds earlier results; choose another, or replace them with --force"
        )
    for name in list_folder(folder):
        if name.isdecimal() and int(name) < total and f"{folder}/{name}" not in earlier:
            raise BadInput(f"{folder}/{name} is in the way of workunit {name}'s output")
