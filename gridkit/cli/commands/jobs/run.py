"""gk-run: submit one job, run it to the end and deliver its output."""

from __future__ import annotations

import os

from gridkit.base.errors import EXIT_OK, BadInput, GridError, is_error
from gridkit.base.files import remove_tree
from gridkit.base.units import whole_number
from gridkit.base.unix.locks import say_waiting
from gridkit.cli.arguments import Parser
from gridkit.cli.background import continue_in_child, detach
from gridkit.cli.brokers import Brokers
from gridkit.cli.detached import Detachment, forget, note_erasure
from gridkit.cli.entry import say
from gridkit.cli.job_commands import report_outcomes
from gridkit.cli.one_line.options import USAGE, parse_job_arguments
from gridkit.cli.resume.run import Run
from gridkit.cli.run.erasing import erase_or_tell
from gridkit.cli.run.execution import run_here, run_remotely, say_cancelled
from gridkit.cli.run.folder import default_folder, deliver, deliver_with_index
from gridkit.cli.run.index import add_indexes
from gridkit.cli.run.printing import Printer
from gridkit.cli.submitting import Submitter, add_job_arguments, jdl_of
from gridkit.jobs.results import reuse
from gridkit.jobs.results.names import INDEX_FILE
from gridkit.jobs.results.run_notes import note_repeated

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.base.answers import JobStatus, StatusOrError
    from gridkit.flow.hooks.running import Hooks

MAX_SLOTS = 4096


def main(argv: list[str]) -> int:
    parser = Parser(
        "gk-run", "Run one job or command to the end, and give its output.", usage=USAGE
    )
    parser.add_argument(
        "--slots", metavar="N", type=whole_number(1, MAX_SLOTS), help="the local cores to use"
    )
    parser.add_argument(
        "--output", metavar="DIR", help="by default, a new folder output-ID, or a command's stdout"
    )
    parser.add_argument("--force", action="store_true", help="replace earlier results in DIR")
    parser.add_argument(
        "--resume", action="store_true", help="run only what failed, never ran, is new or changed"
    )
    parser.add_argument(
        "--detach", action="store_true", help="print the id, and go on even after a logout"
    )
    parser.add_argument(
        "--erase", action="store_true", help="erase the job once all is done and delivered"
    )
    add_job_arguments(parser)
    options = parse_job_arguments(parser, argv := Detachment.arguments(argv))
    if options.print_jdl:
        print(jdl_of(options), end="")
        return EXIT_OK
    detachment = Detachment(argv, erases=options.erase) if options.detach else None
    on_accepted = detachment.let_go if detachment else lambda _: None
    brokers = Brokers(options.broker)
    submitter = Submitter.from_options(brokers, options)  # the job's VO may change the brokers
    if options.slots and not brokers.is_local:
        parser.error("--slots is for the local site, and a remote broker is configured")
    printer = Printer() if options.command and not (options.output or detachment) else None
    run = Run(brokers, options, prints=bool(options.command and not options.output))
    if not brokers.is_local:
        if reused := run.prepare(submitter.upload.submission, None):
            submitter.upload.add_attribute(reuse.ATTRIBUTE, reused)
        if finished := run.finished_job():
            return _repeat(brokers, options, run, printer, finished)
        if detachment:
            detachment.prepare_to_outlive_job()
        run.reserve()

        def begin(job_id: str) -> None:
            run.unerased = job_id
            run.begin(job_id)
            on_accepted(job_id)

        with run:
            return _conclude(brokers, run, printer, *run_remotely(brokers, submitter, begin))
    continue_in_child()
    started: list[Hooks] = []

    def go_on(job_id: str) -> None:
        run.unerased = job_id
        on_accepted(job_id)
        run.complete_record()

    try:
        submission = submitter.checked_locally()
        if reused := run.prepare(submission, _installed(brokers, submission.job.subproject)):
            submission.job.reused = reuse.read_entries(reused)
        if finished := run.finished_job():
            return _repeat(brokers, options, run, printer, finished)
        if detachment and options.erase:
            detachment.prepare_to_outlive_job()
        run.reserve()
        with run:
            run.begin(submission.job.id)
            service = brokers.local()
            ending = run_here(
                service, submission, options.slots, started, printer, run.early, go_on
            )
            status = _conclude(brokers, run, printer, *ending)
        if any(hooks.calls() for hooks in started):
            detach(status)  # Ctrl-C is prompt, and yet leaves no hook's work half done
        return status
    finally:
        for hooks in started:
            hooks.finish(say_waiting, lambda: False)


def _installed(brokers: Brokers, subproject: str) -> dict[str, str]:
    """The paths of the local site's apps and scripts, by name."""
    from gridkit.state.tables.registry import APP, SCRIPT, programs

    store = brokers.site().store
    scripts = {f"/{name}": path for name, path in programs(store, SCRIPT, subproject).items()}
    return {**programs(store, APP, subproject), **scripts}


def _repeat(
    brokers: Brokers, options: Namespace, run: Run, printer: Printer | None, job: JobStatus
) -> int:
    """Print what a run would, for a resume that finds all done."""
    status, run.unerased = EXIT_OK, job["id"]
    with run:
        note_repeated(job["id"], brokers.candidates(brokers.addresses))
        if printer:
            status = _print_rest(brokers, printer, job["id"], was_interrupted=False)
        else:
            folder = default_folder(job["id"])  # for a detached command, which may have none yet
            if not run.folder and (options.erase or not os.path.isfile(f"{folder}/{INDEX_FILE}")):
                status = deliver_with_index(brokers, job["id"], folder)[1]
            print(job["id"] if options.detach else run.folder)
        if not status:
            forget(job["id"])
            if options.detach and options.erase:
                note_erasure(job["id"])
        return erase_or_tell(brokers, run, job, status)


def _conclude(
    brokers: Brokers,
    run: Run,
    printer: Printer | None,
    record: StatusOrError | None,
    interrupted: int,
) -> int:
    """Explain how the job has ended, and deliver its output. Returns the exit status."""
    if record is None:  # interrupted before the broker's first word on the job
        return interrupted
    if is_error(record):  # it has been erased
        run.unerased = ""
        raise BadInput(record["error"])
    job_id, has_run = record["id"], record["started"] or record["counts"]["running"]
    was_fetched, delivered = False, EXIT_OK
    if not has_run:
        run.note_no_start()
    elif not run.folder:
        run.finish(record)  # first, since a slow reader would hide who has changed a file
        if printer:
            delivered = _print_rest(brokers, printer, job_id, was_interrupted=bool(interrupted))
    if interrupted:
        say_cancelled(job_id)
    status = interrupted or report_outcomes([record])
    folder = run.folder or default_folder(job_id)
    try:
        if has_run and run.folder:
            was_fetched, delivered = run.finish(record)
        elif has_run and not printer:  # a command that has been detached
            was_fetched, delivered = deliver_with_index(brokers, job_id, folder)
    except (GridError, OSError):
        say(f"{job_id} is kept, and gk-output can fetch its results")
        raise
    if was_fetched:
        print(folder)
    return erase_or_tell(brokers, run, record, status or delivered)


def _print_rest(brokers: Brokers, printer: Printer, job_id: str, *, was_interrupted: bool) -> int:
    """Finish a command's output. Its results get a folder only if they hold files."""
    folder = default_folder(job_id)
    if brokers.is_local:
        printer.print_rest(brokers.local(), job_id, was_interrupted=was_interrupted)
        if not printer.has_files:
            return EXIT_OK
    names: list[str] = []
    was_there, status = deliver(brokers, job_id, folder, names=names)
    if not brokers.is_local:
        printer.print_folder(folder, names)
    if not printer.has_files:
        remove_tree(folder)
    elif was_there:
        add_indexes(brokers, {job_id: folder})
        say(f"its files are in {folder}")
    return status
