"""gk-output: fetch a job's results."""

from __future__ import annotations

import os
import sys

from gridkit.base.errors import EXIT_OK, is_error
from gridkit.base.files import remove_tree
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers, add_ids, read_ids
from gridkit.client.address import split_id
from gridkit.jobs.delivery import Delivery, Result, shortfall, sync_stream, sync_with_parents
from gridkit.render.progress import TransferLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.base.answers import ErrorRecord, FetchedJob


def main(argv: list[str]) -> int:
    parser = Parser("gk-output", "Fetch the results of jobs.")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--dir", help="for DIR/INDEX; by default, a folder output-ID")
    where.add_argument(
        "--stdout", action="store_true", help="print all standard output, in workunit order"
    )
    parser.add_argument("--force", action="store_true", help="replace what is in the way")
    add_ids(parser)
    options = parser.parse_args(argv)
    ids = read_ids(options.ids)
    brokers = Brokers(options.broker)

    def folder_of(record: FetchedJob) -> str:
        bare = split_id(record["id"])[1]
        if not options.dir:
            return f"output-{bare}"
        return f"{options.dir}/{bare}" if len(ids) > 1 else str(options.dir)

    if options.stdout:
        streamed = brokers.about(ids, lambda to, ids: to.fetch(ids, sys.stdout.buffer))
        answers = Answers(each for each in streamed if not isinstance(each, Result))
    else:
        answers = Answers(
            fetch(
                brokers,
                ids,
                options.dir or ".",
                lambda record, index: f"{folder_of(record)}/{index}",
                force=options.force,
            )
        )
    status = EXIT_OK
    folders = []
    for record in answers:
        if not options.stdout:
            folders.append(folder_of(record))
            os.makedirs(folders[-1], exist_ok=True)
        message, lacking = shortfall(record, as_stream=options.stdout)
        status = max(status, lacking)
        if message:
            say(message)
    if options.stdout:
        sync_stream(sys.stdout.buffer)
    sync_with_parents(folders)  # a job with no results has a folder too
    for folder in () if options.dir else folders:
        print(folder)
    return answers.exit_status or status


def fetch(
    brokers: Brokers,
    ids: list[str],
    base: str,
    place: Callable[[FetchedJob, int], str],
    *,
    force: bool,
) -> Iterator[FetchedJob | ErrorRecord]:
    """Deliver each workunit to its place under `base`. Yields each job's status first.

    The results are all in place, and on disk, only when the last status has been passed.
    """
    record = None
    staging = f"{base}/.gridkit-{os.urandom(4).hex()}"
    with TransferLine("fetched") as line, Delivery(force=force) as delivery:
        brokers.on_bytes = line.count
        try:
            for each in brokers.about(ids, lambda to, ids: to.fetch(ids, staging)):
                if isinstance(each, Result):
                    assert record  # a job's status comes before its results
                    delivery.add(each, place(record, each.index))
                else:
                    if not is_error(each):
                        record = each
                    yield each
        finally:
            remove_tree(staging)
