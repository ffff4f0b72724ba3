"""gk-wait: wait for jobs to end."""

from __future__ import annotations

from gridkit.base.errors import TryLater, is_error
from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.job_commands import add_ids, read_ids, report_outcomes
from gridkit.jobs.job import has_stopped
from gridkit.render.progress import ProgressLine


def main(argv: list[str]) -> int:
    parser = Parser("gk-wait", "Wait until jobs have ended or cannot go on.")
    parser.add_argument(
        "--timeout", metavar="TIME", type=parse_duration, help="give up, with exit status 75"
    )
    add_ids(parser)
    options = parser.parse_args(argv)
    ids = read_ids(options.ids)
    records = []
    with ProgressLine() as line:
        for records in Brokers(options.broker).wait(ids, options.timeout):
            line.show_jobs(records)
    status = report_outcomes(filter(has_stopped, records))
    for record in records:
        if not (is_error(record) or has_stopped(record)):
            raise TryLater(f"{record['id']} is still {record['state']}")
    return status
