"""gk-retry: run a job's failed workunits again."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.job_commands import act_on_selected


def main(argv: list[str]) -> int:
    parser = Parser("gk-retry", "Run the failed workunits of jobs again, and no others.")
    parser.add_argument(
        "--cancelled",
        dest="action",
        action="store_const",
        const="resume",
        help="take up a cancelled or expired job where it was",
    )
    parser.add_argument(
        "--set",
        metavar="NAME=EXPR",
        action="append",
        help="change what failed and waiting workunits ask for; may be repeated",
    )
    return act_on_selected(parser, argv, "retry")
