"""gk-hold: pause jobs."""

from __future__ import annotations

from gridkit.cli.job_commands import act_on_ids


def main(argv: list[str]) -> int:
    return act_on_ids(argv, "hold", "Start no more of these jobs' workunits until gk-release.")
