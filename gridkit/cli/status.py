"""gk-status: how jobs stand."""

from __future__ import annotations

from gridkit.cli.command import Parser
from gridkit.cli.job_commands import Answers, add_ids, add_json, open_service, read_ids
from gridkit.render.jobs import status_lines, workunit_lines


def main(argv: list[str]) -> int:
    parser = Parser("gk-status", "Show how jobs stand: these, with details, or else all.")
    add_json(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--workunits", action="store_true", help="list each workunit made so far")
    view.add_argument("--waves", action="store_true", help="list each wave after its job")
    add_ids(parser, required=False)
    options = parser.parse_args(argv)
    if options.workunits and not options.ids:
        parser.error("--workunits needs a job id")
    ids = read_ids(options.ids) if options.ids else None
    service = open_service()
    if options.workunits:
        return Answers(service.workunits(ids or [])).show(workunit_lines, as_json=options.json)
    return Answers(service.status(ids, waves=options.waves)).show(
        lambda records: status_lines(records, details=ids is not None), as_json=options.json
    )
