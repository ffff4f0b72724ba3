"""gk-release: let held jobs go on."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.job_commands import act_on_selected


def main(argv: list[str]) -> int:
    parser = Parser("gk-release", "Let held jobs go on.")
    return act_on_selected(parser, argv, "release")
