"""gk-release: let held jobs go on."""

from __future__ import annotations

from gridkit.cli.job_commands import act_on_ids


def main(argv: list[str]) -> int:
    return act_on_ids(argv, "release", "Let held jobs go on.")
