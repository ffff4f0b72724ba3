"""gk-log: a job's history."""

from __future__ import annotations

from gridkit.base.units import whole_number
from gridkit.cli.arguments import Parser, with_own_message
from gridkit.cli.brokers import Brokers
from gridkit.cli.job_commands import Answers, add_ids, add_json, read_ids
from gridkit.render.jobs import log_lines


def main(argv: list[str]) -> int:
    parser = Parser("gk-log", "Show what has happened to jobs, and each attempt of a workunit.")
    add_json(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--no-attempts", action="store_true", help="only the job's own events")
    which.add_argument(
        "--workunit",
        metavar="INDEX",
        type=with_own_message(whole_number(0)),
        help="only its attempts",
    )
    add_ids(parser)
    options = parser.parse_args(argv)
    records = Brokers(options.broker).about(
        read_ids(options.ids),
        lambda to, ids: to.log(ids, attempts=not options.no_attempts, index=options.workunit),
    )
    return Answers(records).show(log_lines, as_json=options.json)
