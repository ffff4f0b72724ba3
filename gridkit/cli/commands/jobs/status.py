"""gk-status: how jobs stand."""

from __future__ import annotations

import sys

from gridkit.base.errors import EXIT_TRY_LATER, BadInput, is_error, printable
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.entry import say
from gridkit.cli.job_commands import (
    Answers,
    add_ids,
    add_json,
    add_selectors,
    read_ids,
    read_selection,
    statuses,
)
from gridkit.render.jobs import advice_lines, status_lines, workunit_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from gridkit.base.answers import ErrorRecord, JobStatus, StatusOrError, WorkunitStatus
    from gridkit.jobs.selection import Selection


_WIDE = 110  # columns that a watch needs for the whole table


def main(argv: list[str]) -> int:
    parser = Parser("gk-status", "Show how jobs stand: these, with details, or else all.")
    add_json(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--workunits", action="store_true", help="list each workunit made so far")
    view.add_argument("--waves", action="store_true", help="list each wave after its job")
    parser.add_argument(
        "--watch", action="store_true", help="keep it up to date until all have ended"
    )
    parser.add_argument("--node", metavar="NAME", help="with --workunits, only those of this node")
    add_selectors(parser)
    add_ids(parser, required=False)
    options = parser.parse_args(argv)
    selection = read_selection(options)
    if options.workunits and (selection.wanted or not options.ids):
        parser.error("--workunits needs a job id, and takes no selector")
    if options.node is not None and not options.workunits:
        parser.error("--node goes with --workunits")
    if options.watch and (options.workunits or options.json):
        parser.error("--watch goes with neither --workunits nor --json")
    brokers = Brokers(options.broker)
    ids = read_ids(options.ids) if options.ids else None
    if options.watch:
        is_local = brokers.is_local and not any("@" in each for each in ids or ())
        return _watch(
            brokers,
            lambda: statuses(brokers, ids, selection, waves=options.waves),
            1 if is_local else 5,
            details=ids is not None,
        )
    return show_status(
        brokers,
        ids,
        selection,
        workunits=options.workunits,
        waves=options.waves,
        node=options.node,
        as_json=options.json,
    )


def show_status(
    brokers: Brokers,
    ids: list[str] | None,
    selection: Selection | None = None,
    *,
    workunits: bool,
    waves: bool = False,
    node: str | None = None,
    as_json: bool,
) -> int:
    if workunits:
        records = brokers.about(ids or [], lambda to, ids: to.workunits(ids))
        records = records if node is None else _of_node(records, node)
        return Answers(records).show(workunit_lines, as_json=as_json)
    return Answers(statuses(brokers, ids, selection, waves=waves)).show(
        lambda records: _with_advice(brokers, records, details=ids is not None), as_json=as_json
    )


def _of_node(
    records: Iterable[WorkunitStatus | ErrorRecord], node: str
) -> Iterator[WorkunitStatus | ErrorRecord]:
    is_empty = True
    for each in records:
        if is_error(each) or (each["name"] or "").partition("/")[0].lower() == node.lower():
            is_empty = False
            yield each
    if is_empty:
        raise BadInput(f"no workunit made so far is of a node {printable(node[:100])}")


def _table(brokers: Brokers, records: Iterable[JobStatus], **how: bool) -> Iterable[str]:
    """The table of jobs, with the owners if any job is somebody else's."""
    jobs = list(records)
    return status_lines(jobs, owners=not all(map(brokers.is_mine, jobs)), **how)


def _with_advice(brokers: Brokers, records: Iterable[JobStatus], *, details: bool) -> Iterator[str]:
    """The table, and after it, on standard error, what ended jobs should ask for next time."""
    jobs = list(records)
    yield from _table(brokers, jobs, details=details)
    sys.stdout.flush()
    for lines in filter(None, map(advice_lines, jobs)):
        say("\n".join(lines))


def _watch(
    brokers: Brokers, look: Callable[[], Iterable[StatusOrError]], pause: float, *, details: bool
) -> int:
    """Redraw the statuses until no job can go on, and then print them as gk-status does."""
    import signal
    import time

    from gridkit.jobs.job import has_stopped
    from gridkit.render.live import LiveView

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the screen is given back
    records = list(look())
    cut_off = False
    with LiveView() as view:
        while cut_off or not all(map(has_stopped, records)):
            errors = [printable(record["error"]) for record in records if is_error(record)]
            # What is going on comes first, where it stays on the screen.
            jobs = sorted(
                (record for record in records if not is_error(record)),
                key=lambda record: (bool(record["ended"]), not record["started"]),
            )
            view.show(
                [*errors, *_table(brokers, jobs, details=False, narrow=view.size()[0] < _WIDE)]
            )
            time.sleep(pause)
            records = list(look())
            cut_off = any(
                is_error(record) and record["exit"] == EXIT_TRY_LATER for record in records
            )
    return Answers(records).show(
        lambda jobs: _with_advice(brokers, jobs, details=details), as_json=False
    )
