"""Submitting a job and seeing it to its end, on the local site or on a remote broker."""

from __future__ import annotations

import os

from gridkit.base.errors import EXIT_OK, TryLater, is_error
from gridkit.base.files import remove_file
from gridkit.base.unix.locks import Lock
from gridkit.cli.background import is_suspended
from gridkit.cli.entry import EXIT_INTERRUPTED, at_exit, say
from gridkit.cli.interruption import Interruption
from gridkit.cli.job_commands import Answers
from gridkit.render.progress import ProgressLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.base.answers import StatusOrError
    from gridkit.cli.brokers import Brokers
    from gridkit.cli.run.early import EarlyDelivery
    from gridkit.cli.run.printing import Printer
    from gridkit.cli.submitting import Submitter
    from gridkit.flow.hooks.running import Hooks
    from gridkit.flow.service import Service
    from gridkit.flow.site import Site
    from gridkit.jobs.reading.reader import Submission


def say_cancelled(job_id: str) -> None:
    say(f"cancelled; gk-retry --cancelled {job_id} takes it up again, as does gk-run --resume")


def run_here(
    service: Service,
    submission: Submission,
    slots: int | None,
    started: list[Hooks],
    printer: Printer | None,
    early: EarlyDelivery | None,
    on_accepted: Callable[[str], None],
) -> tuple[StatusOrError, int]:
    """The job's last status, and the exit status if it was interrupted. It adds to `started`."""
    from gridkit.flow.intake.submit import accept

    job_id = submission.job.id
    with Lock(f"{service.site.layout.alone}/{job_id}") as alone:
        try:
            accept(service.site, submission)
            with Interruption() as interruption:
                try:
                    service.site.admitted(job_id)  # or its folder would be taken for a stray
                    _hold_back_later_jobs(service.site, job_id, prints=bool(printer))
                    on_accepted(job_id)
                    _dispatch(service, job_id, slots, interruption, started, printer, early)
                    return next(service.status([job_id])), interruption.exit_status
                finally:
                    # Left behind, it would start by surprise under the next dispatcher.
                    list(service.act("cancel", [job_id]))
                    if started and interruption.number:
                        _verify_the_last(service, job_id, started[0])
        finally:
            remove_file(alone.path)


def _hold_back_later_jobs(site: Site, job_id: str, *, prints: bool) -> None:
    """A job that comes --after this one may read its results, so it must wait for the delivery."""
    folder = site.layout.job(job_id)
    os.makedirs(folder.path, exist_ok=True)
    open(folder.undelivered, "wb").close()

    def let_go(status: int) -> None:
        if status == EXIT_OK or prints:  # a folder would lack what a retry makes
            remove_file(folder.undelivered)
            site.wake_all()

    at_exit.append(let_go)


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
    printer: Printer | None,
    early: EarlyDelivery | None,
) -> None:
    from gridkit.flow.dispatch.dispatcher import Dispatcher
    from gridkit.flow.scope import OneJob

    site = service.site
    with (
        printer.line if printer else ProgressLine() as line,
        Dispatcher(site, OneJob(site, site.admitted(job_id)), slots=slots, warn=say) as dispatcher,
    ):

        def goes_on() -> bool:
            if printer:
                printer.print_ended(site, job_id, lambda: bool(interruption.number))
            if early:
                early.step(site, job_id)
            if line.is_due() and not is_suspended():
                line.show_jobs(list(service.status([job_id])))
            return not interruption.number

        started.append(dispatcher.hooks)
        interruption.on_signal = dispatcher.wake
        dispatcher.drain(goes_on)
        line.show_jobs(list(service.status([job_id])))


def run_remotely(
    brokers: Brokers, submitter: Submitter, on_accepted: Callable[[str], None]
) -> tuple[StatusOrError | None, int]:
    ids: list[str] = []
    submitter.submit(ids.append)
    on_accepted(ids[0])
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
        say_cancelled(ids[0])
    return record, interrupted
