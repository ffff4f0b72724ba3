"""gk-queue: each subproject's queue."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.job_commands import Answers, add_json, read_ids
from gridkit.render.jobs import queue_lines


def main(argv: list[str]) -> int:
    parser = Parser("gk-queue", "Show each subproject's unfinished jobs, and which is next.")
    add_json(parser)
    add_broker_option(parser)
    parser.add_argument(
        "names", nargs="*", metavar="SUBPROJECT|ID", help="show only these; - reads them from stdin"
    )
    options = parser.parse_args(argv)
    names = read_ids(options.names)
    brokers = Brokers(options.broker)
    if any("@" in name or "/" in name for name in names) or (options.names and not names):
        records = brokers.about(names, lambda to, ids: to.queue(ids))
    else:
        records = brokers.everywhere(lambda to: to.queue(names))
    return Answers(records).show(queue_lines, as_json=options.json)
