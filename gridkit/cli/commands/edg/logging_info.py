"""edg-job-get-logging-info."""

from __future__ import annotations

from itertools import groupby

from gridkit.cli.commands.edg.common import (
    add_job_ids,
    add_output,
    add_period,
    edg_parser,
    job_ids,
    open_brokers,
    write_answer,
)
from gridkit.cli.job_commands import Answers
from gridkit.client.address import edg_id
from gridkit.render.edg import event_blocks, logging_block

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def main(argv: list[str]) -> int:
    parser = edg_parser("get-logging-info", "Show the events in the lives of jobs.")
    parser.add_argument("--event", type=str.lower, action="append", help="only events of this name")
    parser.add_argument(
        "-e",
        "--exclude",
        metavar="EVENT",
        type=str.lower,
        action="append",
        help="none of this name",
    )
    add_period(parser)
    add_output(parser)
    add_job_ids(parser)
    options = parser.parse_args(argv)
    answers = Answers(open_brokers(options).about(job_ids(options), lambda to, ids: to.log(ids)))

    def is_wanted(name: str) -> bool:
        return name in (options.event or [name]) and name not in (options.exclude or ())

    def lines() -> Iterator[str]:
        for job_id, records in groupby(answers, lambda record: record["id"]):
            in_period = (each for each in records if options.since <= each["time"] <= options.until)
            events = (event for event in event_blocks(in_period) if is_wanted(event[0].lower()))
            yield from logging_block(edg_id(job_id), events, options.verbosity)

    write_answer(lines(), options.output)
    return answers.exit_status
