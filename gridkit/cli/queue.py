"""gk-queue: each subproject's queue."""

from __future__ import annotations

from gridkit.cli.command import Parser
from gridkit.cli.job_commands import Answers, add_json, open_service, read_ids
from gridkit.render.jobs import queue_lines


def main(argv: list[str]) -> int:
    parser = Parser("gk-queue", "Show each subproject's unfinished jobs, and which is next.")
    add_json(parser)
    parser.add_argument(
        "names", nargs="*", metavar="SUBPROJECT|ID", help="show only these; - reads them from stdin"
    )
    options = parser.parse_args(argv)
    names = read_ids(options.names)
    records = open_service().queue(names) if names or not options.names else ()
    return Answers(records).show(queue_lines, as_json=options.json)
