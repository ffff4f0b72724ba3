"""gk-output: fetch a job's results."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from gridkit.base.errors import EXIT_OK, EXIT_TRY_LATER, BadInput, is_error
from gridkit.base.files import remove_tree
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers, add_ids, read_ids
from gridkit.cli.upload_notice import UploadNotice
from gridkit.client.address import split_id
from gridkit.jobs.delivery import Delivery, Result, shortfall, sync_stream, sync_with_parents
from gridkit.render.progress import TransferLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.base.answers import ErrorRecord, FetchedJob
    from gridkit.client.service import JobService


def main(argv: list[str]) -> int:
    from gridkit.cli.run.index import add_indexes

    parser = Parser("gk-output", "Fetch the results of jobs.")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--dir", help="for DIR/INDEX or DIR/NAME; by default, a folder output-ID")
    where.add_argument(
        "--stdout", action="store_true", help="print all standard output, in workunit order"
    )
    where.add_argument(
        "--table",
        metavar="FILE",
        nargs="?",
        const="",
        help="print each row's values with its standard output, or with this CSV of its results",
    )
    parser.add_argument("--node", metavar="NAME", help="only the results of this node of a DAG")
    parser.add_argument("--force", action="store_true", help="replace what is in the way")
    add_ids(parser, required=False)
    options = parser.parse_args(argv)
    if options.table and not options.ids:  # the word after it is the id
        options.table, options.ids = "", [options.table]
    if not options.ids:
        parser.error("the following arguments are required: ID")
    ids = read_ids(options.ids)
    brokers = Brokers(options.broker)
    if options.table is not None:
        from gridkit.cli.run.joining import JoinedTable

        if len(ids) != 1 or options.node is not None:
            parser.error("--table takes one job, and no --node")
        return JoinedTable(brokers, ids[0], options.table).print()

    def folder_of(record: FetchedJob) -> str:
        bare = split_id(record["id"])[1]
        if not options.dir:
            return f"output-{bare}"
        return f"{options.dir}/{bare}" if len(ids) > 1 else str(options.dir)

    if options.stdout:
        streamed = brokers.about(
            ids, lambda to, ids: to.fetch(ids, sys.stdout.buffer, node=options.node)
        )
        answers = Answers(each for each in streamed if not isinstance(each, Result))
    else:
        answers = Answers(
            fetch(
                brokers,
                ids,
                options.dir or ".",
                lambda record, result: f"{folder_of(record)}/{result.name}",
                force=options.force,
                node=options.node,
            )
        )
    status = EXIT_OK
    folders: dict[str, str] = {}  # by id
    for record in answers:
        if not options.stdout:
            folders[record["id"]] = folder = folder_of(record)
            os.makedirs(folder, exist_ok=True)
            _make_way(folder, record["id"], force=options.force)
        message, lacking = shortfall(record, as_stream=options.stdout)
        status = max(status, lacking)
        if message:
            say(message)
    if options.stdout:
        sync_stream(sys.stdout.buffer)
    # After a fetch that was cut, an index would list results that are not there.
    if answers.exit_status != EXIT_TRY_LATER:
        add_indexes(brokers, folders)
    sync_with_parents(folders.values())  # a job with no results has a folder too
    for folder in () if options.dir else folders.values():
        print(folder)
    return answers.exit_status or status


def _make_way(folder: str, job_id: str, *, force: bool) -> None:
    """gk-run --resume must not take this job's results for those of the job that it recorded."""
    from gridkit.cli.run.index import refuse_other_index

    if force:
        from gridkit.cli.resume.record import RECORD_FOLDER, read_header

        with suppress(BadInput):
            if (header := read_header(f"{folder}/{RECORD_FOLDER}/run")) and header.job != job_id:
                remove_tree(f"{folder}/{RECORD_FOLDER}")
    else:
        refuse_other_index(folder)


def fetch(
    brokers: Brokers,
    ids: list[str],
    base: str,
    place: Callable[[FetchedJob, Result], str],
    *,
    force: bool,
    only_new: bool = False,
    node: str | None = None,
    start: int = 0,
) -> Iterator[FetchedJob | ErrorRecord]:
    """Deliver each workunit that has a place under `base`. Yields each job's status first.

    The results are all in place, and on disk, only when the last status has been passed. No
    workunit before `start` has a place, which saves the local site a look at each.
    """
    record, uploads = None, UploadNotice()
    staging = f"{base}/.gridkit-{os.urandom(4).hex()}"

    def ask(to: JobService, bare: list[str]) -> Iterator[FetchedJob | ErrorRecord | Result]:
        if start and brokers.is_local and "@" not in "".join(ids):
            return brokers.local().fetch(bare, staging, only_new=only_new, node=node, start=start)
        return to.fetch(bare, staging, only_new=only_new, node=node)

    with TransferLine("fetched") as line, Delivery(force=force) as delivery:
        brokers.on_bytes = line.count
        try:
            for each in brokers.about(ids, ask):
                if isinstance(each, Result):
                    assert record  # a job's status comes before its results
                    if target := place(record, each):
                        uploads.add(record["id"], each)
                        delivery.add(each, target)
                else:
                    if not is_error(each):
                        record = each
                    yield each
        finally:
            remove_tree(staging)
    for text in uploads.lines():
        say(text)
