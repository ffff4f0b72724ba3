"""gk-run: submit one job, run it to the end and deliver its output."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.base.files import list_folder, remove_file, remove_tree
from gridkit.base.locks import Lock
from gridkit.cli.command import Parser, say, whole_number
from gridkit.cli.interruption import Interruption
from gridkit.cli.job_commands import tell_endings
from gridkit.cli.submitting import add_job_arguments, checked_job
from gridkit.flow import control
from gridkit.flow.delivery import deliver, earlier_results
from gridkit.flow.dispatch import Dispatcher
from gridkit.flow.output import results
from gridkit.flow.service import Service
from gridkit.flow.site import Site
from gridkit.flow.submit import accept
from gridkit.render.progress import ProgressLine

MAX_SLOTS = 4096


def main(argv: list[str]) -> int:
    parser = Parser("gk-run", "Run one job to the end, and print the folder that has its output.")
    parser.add_argument(
        "--slots", metavar="N", type=whole_number(1, MAX_SLOTS), help="the local cores to use"
    )
    parser.add_argument("--output", metavar="DIR", help="by default, a new folder output-ID")
    parser.add_argument("--force", action="store_true", help="replace earlier results in DIR")
    add_job_arguments(parser)
    options = parser.parse_intermixed_args(argv)
    site = Site()
    submission = checked_job(site, options)
    job_id = submission.job.id
    folder = options.output or f"output-{job_id}"
    _check_folder(folder, submission.job.total, force=options.force)
    service = Service(site)
    alone = Lock(f"{site.layout.alone}/{job_id}")
    with alone:
        try:
            accept(site, submission)
            with Interruption() as interruption:
                try:
                    _run(service, job_id, options.slots, interruption)
                    record = next(service.status([job_id]))
                finally:
                    # Left behind, it would start by surprise under the next dispatcher.
                    control.cancel(site, job_id)
                    control.wait_for_runners(site, [site.look_up(job_id)])
        finally:
            remove_file(alone.path)
    job = site.look_up(job_id)
    if interruption.number:
        say(f"cancelled; gk-retry --cancelled {job_id} takes it up again")
    status = interruption.exit_status or tell_endings([record])
    if job.started:
        for path in earlier_results(folder) if options.force else ():
            remove_tree(path)
        os.makedirs(folder, exist_ok=True)
        for result in results(site, job):
            deliver(result, f"{folder}/{result.index}", force=False)
        print(folder)
    return status


def _run(service: Service, job_id: str, slots: int | None, interruption: Interruption) -> None:
    site = service.site
    with (
        ProgressLine() as line,
        Dispatcher(site, alone=site.admitted(job_id), slots=slots) as dispatcher,
    ):

        def goes_on() -> bool:
            if line.is_due():
                line.show_jobs(list(service.status([job_id])))
            return not interruption.number

        interruption.on_signal = dispatcher.wake
        dispatcher.drain(goes_on)
        line.show_jobs(list(service.status([job_id])))


def _check_folder(folder: str, total: int, *, force: bool) -> None:
    """Before the work is done, not after."""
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
