"""gk-tail: follow a workunit's output."""

from __future__ import annotations

from contextlib import closing

from gridkit.base.units import whole_number
from gridkit.cli.arguments import Parser, with_own_message
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.entry import say
from gridkit.client.address import LOCAL
from gridkit.render.tail import print_tail


def main(argv: list[str]) -> int:
    parser = Parser("gk-tail", "Follow a workunit's standard output and error until it ends.")
    number = with_own_message(whole_number(0))
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "-n", "--lines", metavar="N", type=number, help="start with its last N lines"
    )
    start.add_argument("--all", action="store_true", help="start with its first byte")
    add_broker_option(parser)
    parser.add_argument("id", metavar="ID", help="a job's id, its start, a job's name, or last")
    parser.add_argument(
        "index", metavar="INDEX", nargs="?", type=number, help="by default, the first that runs"
    )
    options = parser.parse_args(argv)
    brokers = Brokers(options.broker)
    [(address, [job_id])] = brokers.grouped([brokers.id_of(options.id)]).items()
    if address != LOCAL:
        from gridkit.base.answers import TailRecord

        words = [job_id] if options.index is None else [job_id, str(options.index)]
        remote = brokers.remote(address)
        answer = remote.ask(TailRecord, "tail", *words, lines=options.lines, all=options.all)
        return print_tail(answer, say)
    records = brokers.local().tail(job_id, options.index, options.lines, from_start=options.all)
    with closing(records):
        return print_tail(records, say)
