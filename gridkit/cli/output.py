"""gk-output: fetch a job's results."""

from __future__ import annotations

import os
import shutil
import sys

from gridkit.base.errors import EXIT_NO, EXIT_OK, EXIT_TRY_LATER
from gridkit.cli.command import Parser, say
from gridkit.cli.job_commands import Answers, add_ids, open_service, read_ids
from gridkit.flow.delivery import deliver
from gridkit.flow.output import results
from gridkit.flow.service import is_settled
from gridkit.render.text import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.flow.output import Result


def main(argv: list[str]) -> int:
    parser = Parser("gk-output", "Fetch the results of jobs.")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--dir", help="for DIR/INDEX; by default, a folder output-ID")
    where.add_argument(
        "--stdout", action="store_true", help="print all standard output, in workunit order"
    )
    parser.add_argument("--force", action="store_true", help="replace what is in the way")
    add_ids(parser)
    options = parser.parse_intermixed_args(argv)
    ids = read_ids(options.ids)
    service = open_service()
    answers = Answers(service.status(ids))
    status = EXIT_OK
    for record in answers:
        found = results(service.site, service.job(record["id"]))
        if options.stdout:
            _print_stdout(found)
        else:
            folder = options.dir or f"output-{record['id']}"
            if options.dir and len(ids) > 1:
                folder = f"{folder}/{record['id']}"
            os.makedirs(folder, exist_ok=True)
            for result in found:
                deliver(result, f"{folder}/{result.index}", force=options.force)
            if not options.dir:
                print(folder)
        if record["state"] != "done":
            left = counted(record["total"] - record["counts"]["done"], "workunit")
            say(f"{record['id']} is {record['state']}, with {left} not done")
            if not (record["ended"] and is_settled(record)):
                status = EXIT_TRY_LATER
            elif options.stdout:
                status = max(status, EXIT_NO)
    return answers.exit_status or status


def _print_stdout(found: Iterable[Result]) -> None:
    for result in found:
        if result.succeeded and result.folder and os.path.exists(f"{result.folder}/stdout"):
            with open(f"{result.folder}/stdout", "rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
