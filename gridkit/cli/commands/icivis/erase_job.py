"""icivis_erase_job."""

from __future__ import annotations

from gridkit.cli.commands.icivis.common import icivis_parser, parse_nick_and_ids
from gridkit.cli.job_commands import act


def main(argv: list[str]) -> int:
    parser = icivis_parser("erase_job", "Cancel jobs, and remove them with their results.")
    _, brokers, ids = parse_nick_and_ids(parser, argv)
    if not ids:
        parser.error("give the id of a job")
    return act(brokers, "erase", ids)
