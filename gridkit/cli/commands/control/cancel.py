"""gk-cancel: stop jobs for good."""

from __future__ import annotations

from gridkit.cli.job_commands import act_on_ids


def main(argv: list[str]) -> int:
    return act_on_ids(argv, "cancel", "Stop jobs, and end their running workunits.")
