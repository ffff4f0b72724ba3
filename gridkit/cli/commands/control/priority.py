"""gk-priority: reorder one's jobs."""

from __future__ import annotations

from gridkit.base.units import parse_priority
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.job_commands import act, add_ids


def main(argv: list[str]) -> int:
    parser = Parser("gk-priority", "Set the priority of jobs. Higher goes first.")
    parser.add_argument(
        "--place", action="store_true", help="N is a place among the owner's jobs, from 1"
    )
    parser.add_argument("number", metavar="N", type=parse_priority)
    add_ids(parser)
    options = parser.parse_args(argv)
    return act(
        Brokers(options.broker),
        "move" if options.place else "priority",
        options.ids,
        options.number,
    )
