"""gk-erase: remove jobs and their results."""

from __future__ import annotations

from gridkit.cli.job_commands import act_on_ids


def main(argv: list[str]) -> int:
    return act_on_ids(argv, "erase", "Cancel jobs, and remove them with their results.")
