"""gk-cancel: stop jobs for good."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.job_commands import act_on_selected


def main(argv: list[str]) -> int:
    parser = Parser("gk-cancel", "Stop jobs, and end their running workunits.")
    return act_on_selected(parser, argv, "cancel")
