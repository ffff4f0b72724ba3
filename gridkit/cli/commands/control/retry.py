"""gk-retry: run a job's failed workunits again."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.job_commands import act, add_ids


def main(argv: list[str]) -> int:
    parser = Parser("gk-retry", "Run the failed workunits of jobs again, and no others.")
    parser.add_argument(
        "--cancelled", action="store_true", help="take up a cancelled or expired job where it was"
    )
    add_ids(parser)
    options = parser.parse_args(argv)
    return act(Brokers(options.broker), "resume" if options.cancelled else "retry", options.ids)
