"""edg-job-cancel."""

from __future__ import annotations

from gridkit.base.errors import EXIT_NO, GridError
from gridkit.cli.commands.edg.common import (
    add_job_ids,
    add_output,
    ask,
    edg_parser,
    job_ids,
    open_brokers,
    wants_all,
    write_answer,
)
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers, statuses
from gridkit.client.address import edg_id
from gridkit.render.edg import banner


def main(argv: list[str]) -> int:
    parser = edg_parser("cancel", "Cancel jobs.")
    parser.add_argument("--all", action="store_true", help="all your unfinished jobs")
    add_output(parser)
    add_job_ids(parser)
    options = parser.parse_args(argv)
    brokers = open_brokers(options)
    brokers.destroys = True
    if wants_all(options):
        mine = [each for each in Answers(statuses(brokers, None)) if brokers.is_mine(each)]
        ids = [record["id"] for record in mine if not record["ended"]]
    else:
        ids = job_ids(options)
    if ask(f"Cancel {len(ids)} job(s)? [y/n] y: ", options) not in ("", "y", "yes"):
        raise GridError("nothing was cancelled")
    answers = Answers(brokers.about(ids, lambda to, ids: to.act("cancel", ids)))
    records = list(answers)
    if cancelled := [f" - {edg_id(record['id'])}" for record in records if not record["note"]]:
        write_answer(
            banner(
                "edg-job-cancel Success", [" These jobs have been cancelled:", "", *cancelled, ""]
            ),
            options.output,
        )
    for record in records:
        if record["note"]:
            say(record["note"])
    return answers.exit_status or (EXIT_NO if len(cancelled) < len(records) else 0)
