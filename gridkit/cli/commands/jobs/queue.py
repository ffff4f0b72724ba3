"""gk-queue: each subproject's queue."""

from __future__ import annotations

from itertools import chain

from gridkit.base.errors import is_error
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.job_commands import Answers, add_json, read_ids
from gridkit.jobs.naming import UnknownJob, is_word
from gridkit.render.jobs import queue_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.base.answers import ErrorRecord, Queue


def main(argv: list[str]) -> int:
    parser = Parser("gk-queue", "Show each subproject's unfinished jobs, and which is next.")
    add_json(parser)
    add_broker_option(parser)
    parser.add_argument(
        "names", nargs="*", metavar="SUBPROJECT|ID", help="show only these; - reads them from stdin"
    )
    options = parser.parse_args(argv)
    names = read_ids(options.names)
    brokers = Brokers(options.broker)
    if any("@" in name or "/" in name for name in names) or (options.names and not names):
        records = _by_broker(brokers, names)
    elif brokers.is_local or not any(map(is_word, names)):
        records = brokers.everywhere(lambda to: to.queue(names))
    else:  # only the brokers know which words are subprojects
        queues = list(brokers.everywhere(lambda to: to.queue([])))
        known = {each["subproject"] for each in queues if not is_error(each)}
        records = chain(
            (each for each in queues if is_error(each) or each["subproject"] in names),
            _by_broker(brokers, [name for name in names if name not in known]),
        )
    return Answers(records).show(queue_lines, as_json=options.json)


def _by_broker(brokers: Brokers, names: list[str]) -> Iterator[Queue | ErrorRecord]:
    """Ask each name's own broker. A word that means no job may be a subproject there."""
    ids = []
    for name in names:
        try:
            ids.append(brokers.id_of(name))
        except UnknownJob:
            if len(brokers.addresses) > 1 and "@" not in name:
                raise
            ids.append(name)
    return brokers.ask_each(ids, lambda to, ids: to.queue(ids))
