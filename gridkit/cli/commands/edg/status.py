"""edg-job-status."""

from __future__ import annotations

from gridkit.cli.commands.edg.common import (
    add_job_ids,
    add_output,
    add_period,
    edg_parser,
    job_ids,
    open_brokers,
    wants_all,
    write_answer,
)
from gridkit.cli.job_commands import Answers, statuses
from gridkit.client.address import edg_id
from gridkit.render.edg import STATES, state_of, status_block


def main(argv: list[str]) -> int:
    parser = edg_parser("status", "Show how jobs stand.")
    parser.add_argument("--all", action="store_true", help="all your jobs")
    state = {"metavar": "STATE", "type": str.capitalize, "choices": STATES, "action": "append"}
    parser.add_argument("-s", "--status", help="only jobs in this state", **state)
    parser.add_argument("-e", "--exclude", help="no jobs in this state", **state)
    parser.add_argument("--nonodes", action="store_true", help="leave out the nodes")
    add_period(parser)
    add_output(parser)
    add_job_ids(parser)
    options = parser.parse_args(argv)
    brokers = open_brokers(options)
    wanted = set(options.status or STATES).difference(options.exclude or ())
    ids = None if wants_all(options) else job_ids(options)
    answers = Answers(statuses(brokers, ids, nodes=True))
    write_answer(
        (
            line
            for record in answers
            if state_of(record).split()[0] in wanted
            and options.since <= record["submitted"] <= options.until
            for line in status_block(
                edg_id(record["id"]), record, options.verbosity, with_nodes=not options.nonodes
            )
        ),
        options.output,
    )
    return answers.exit_status
