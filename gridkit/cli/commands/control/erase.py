"""gk-erase: remove jobs and their results."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.job_commands import add_ids, read_ids
from gridkit.cli.run.erasing import erase


def main(argv: list[str]) -> int:
    parser = Parser("gk-erase", "Cancel jobs, and remove them with their results.")
    add_ids(parser)
    options = parser.parse_args(argv)
    return erase(Brokers(options.broker), read_ids(options.ids))
