"""gk-hold: pause jobs."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.job_commands import act_on_selected


def main(argv: list[str]) -> int:
    parser = Parser("gk-hold", "Start no more of these jobs' workunits until gk-release.")
    return act_on_selected(parser, argv, "hold")
