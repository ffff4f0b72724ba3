"""icivis_queue_status."""

from __future__ import annotations

from gridkit.cli.commands.icivis.common import icivis_parser, remote_brokers
from gridkit.cli.job_commands import Answers, add_json
from gridkit.render.jobs import queue_lines


def main(argv: list[str]) -> int:
    parser = icivis_parser("queue_status", "Show your jobs in each queue, and which is next.")
    add_json(parser)
    parser.add_argument("nick", metavar="NICK", nargs="?")
    options = parser.parse_args(argv)
    records = remote_brokers(options, options.nick).everywhere(lambda to: to.queue([]))
    return Answers(records).show(queue_lines, as_json=options.json)
