"""icivis_status_job."""

from __future__ import annotations

from gridkit.cli.commands.icivis.common import icivis_parser, parse_nick_and_ids
from gridkit.cli.commands.jobs.status import show_status
from gridkit.cli.job_commands import add_json, read_ids


def main(argv: list[str]) -> int:
    parser = icivis_parser("status_job", "Show how jobs stand: these, or else all of yours.")
    add_json(parser)
    parser.add_argument("--workunits", action="store_true", help="list each workunit made so far")
    options, brokers, ids = parse_nick_and_ids(parser, argv)
    if options.workunits and not ids:
        parser.error("--workunits needs a job id")
    return show_status(
        brokers, read_ids(ids) if ids else None, workunits=options.workunits, as_json=options.json
    )
