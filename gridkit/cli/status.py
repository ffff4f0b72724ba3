"""gk-status: how jobs stand."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK
from gridkit.cli.brokers import Brokers
from gridkit.cli.command import Parser
from gridkit.cli.job_commands import Answers, add_ids, add_json, read_ids
from gridkit.render.jobs import status_lines, workunit_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.flow.status import Plain


def main(argv: list[str]) -> int:
    parser = Parser("gk-status", "Show how jobs stand: these, with details, or else all.")
    add_json(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--workunits", action="store_true", help="list each workunit made so far")
    view.add_argument("--waves", action="store_true", help="list each wave after its job")
    parser.add_argument(
        "--watch", action="store_true", help="keep it up to date until all have ended"
    )
    add_ids(parser, required=False)
    options = parser.parse_args(argv)
    if options.workunits and not options.ids:
        parser.error("--workunits needs a job id")
    if options.watch and (options.workunits or options.json):
        parser.error("--watch goes with neither --workunits nor --json")
    brokers = Brokers(options.broker)
    ids = read_ids(options.ids) if options.ids else None
    if options.watch:
        return _watch(lambda: statuses(brokers, ids, waves=options.waves), local=brokers.is_local)
    return show_status(
        brokers, ids, workunits=options.workunits, waves=options.waves, as_json=options.json
    )


def statuses(
    brokers: Brokers, ids: list[str] | None, *, waves: bool = False, nodes: bool = False
) -> Iterable[Plain]:
    if ids is None:
        return brokers.everywhere(lambda to: to.status(None, waves=waves, nodes=nodes))
    return brokers.about(ids, lambda to, ids: to.status(ids, waves=waves, nodes=nodes))


def show_status(
    brokers: Brokers, ids: list[str] | None, *, workunits: bool, waves: bool = False, as_json: bool
) -> int:
    if workunits:
        records = brokers.about(ids or [], lambda to, ids: to.workunits(ids))
        return Answers(records).show(workunit_lines, as_json=as_json)
    return Answers(statuses(brokers, ids, waves=waves)).show(
        lambda records: status_lines(records, details=ids is not None), as_json=as_json
    )


def _watch(look: Callable[[], Iterable[Plain]], *, local: bool) -> int:
    import time

    from gridkit.jobs.job import is_settled
    from gridkit.render.progress import LiveView

    view = LiveView()
    while True:
        answers = Answers(look())
        # What is going on comes first, where it stays on the screen.
        records = sorted(answers, key=is_settled)
        view.show(list(status_lines(records, details=False)))
        if answers.exit_status != EXIT_OK or all(map(is_settled, records)):
            return answers.exit_status
        time.sleep(1 if local else 5)
