"""edg-job-list-match."""

from __future__ import annotations

import os

from gridkit.base.errors import EXIT_NO, EXIT_OK, NoBroker
from gridkit.base.text import display_name, read_text
from gridkit.classad import MAX_AD_SIZE
from gridkit.cli.commands.edg.common import (
    add_output,
    configured_brokers,
    edg_parser,
    note_brokers,
    write_answer,
)
from gridkit.client.combining import combined_matches
from gridkit.jobs.reading.jobfile import read_job
from gridkit.jobs.reading.sources import first_workunit
from gridkit.render.edg import match_banner


def main(argv: list[str]) -> int:
    parser = edg_parser("list-match", "List the CEs that match a job, best first.")
    parser.add_argument("--rank", action="store_true", help="show each one's rank")
    add_output(parser)
    parser.add_argument("jdl", metavar="JDL")
    options = parser.parse_args(argv)
    brokers = configured_brokers(options)
    attributes = read_job(read_text(options.jdl, MAX_AD_SIZE), display_name(options.jdl))
    brokers.choose_vo(options.vo, attributes.ad)
    note_brokers(options, brokers)
    brokers.amend(attributes)
    ad = first_workunit(attributes, os.path.dirname(options.jdl))
    if brokers.is_local:  # which spares importing the site's other services
        try:
            from gridkit.flow.ces.list_match import list_matches
        except ModuleNotFoundError:  # only the client's package is installed
            raise NoBroker from None
        answers = {"": list_matches(ad, explain=False, ce=None)}
    else:
        answers = brokers.from_each(lambda at: brokers.remote(at).list_matches(ad))
    record = combined_matches(answers)
    write_answer(match_banner(record, ranks=options.rank), options.output)
    return EXIT_OK if record["matches"] else brokers.exit_status or EXIT_NO
