"""gk-wait: wait for jobs to end."""

from __future__ import annotations

import time
from contextlib import suppress

from gridkit.base.errors import GridError, TryLater, is_error
from gridkit.base.units import parse_duration
from gridkit.cli import detached
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.entry import say
from gridkit.cli.job_commands import add_ids, read_ids, report_outcomes, statuses
from gridkit.jobs.job import has_stopped, is_job_id
from gridkit.jobs.naming import ErasedByItsRun
from gridkit.render.jobs import DispatcherWatch, still_going
from gridkit.render.progress import ProgressLine

_POLL_SECONDS = 0.05


def main(argv: list[str]) -> int:
    parser = Parser("gk-wait", "Wait until jobs have ended or cannot go on.")
    parser.add_argument(
        "--timeout", metavar="TIME", type=parse_duration, help="give up, with exit status 75"
    )
    add_ids(parser)
    options = parser.parse_args(argv)
    brokers, watch = Brokers(options.broker), DispatcherWatch()
    ids = [_id_if_erased(brokers, word) for word in read_ids(options.ids)]
    deadline = time.monotonic() + (float("inf") if options.timeout is None else options.timeout)
    records = []
    with ProgressLine() as line:
        for records in brokers.wait(ids, options.timeout):
            if warning := watch.warning(records):
                line.end()
                say(warning)
            line.show_jobs(records)
        stopped = [
            job_id
            for each in records
            if has_stopped(each) and is_job_id((job_id := each["id"] or "").partition("@")[0])
        ]
        if going := list(filter(detached.is_going, stopped)):
            while (going := list(filter(detached.is_going, going))) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            records = list(statuses(brokers, ids))
    erased = {each for each in stopped if each in going or detached.has_erased(each)}
    records = [each for each in records if not (is_error(each) and each["id"] in erased)]
    status = report_outcomes(filter(has_stopped, records))
    jobs = [each for each in records if not is_error(each)]
    for job in jobs:
        if has_stopped(job) and job["id"] not in going:
            delivery = detached.report(job["id"], job["state"])
            status = status or delivery
    for job in jobs:
        if not has_stopped(job):
            raise TryLater(still_going(job))
    if going:
        raise TryLater(f"the results of {going[0]} are still being delivered")
    return status


def _id_if_erased(brokers: Brokers, word: str) -> str:
    with suppress(GridError):  # the wait reports it
        try:
            brokers.id_of(word)
        except ErasedByItsRun as erased:
            return erased.job_id
    return word
