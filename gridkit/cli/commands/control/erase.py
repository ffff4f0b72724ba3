"""gk-erase: remove jobs and their results."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.job_commands import act, add_ids


def main(argv: list[str]) -> int:
    parser = Parser("gk-erase", "Cancel jobs, and remove them with their results.")
    add_ids(parser)
    options = parser.parse_args(argv)
    return act(Brokers(options.broker), "erase", options.ids)
