"""What the icivis commands share: a remote broker, and a nick before the operands."""

from __future__ import annotations

from gridkit.base.errors import NoBroker
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.client.address import split_id
from gridkit.jobs.job import is_job_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace


def icivis_parser(name: str, description: str) -> Parser:
    parser = Parser(f"icivis_{name}", description)
    add_broker_option(parser)
    return parser


def parse_nick_and_ids(parser: Parser, argv: list[str]) -> tuple[Namespace, Brokers, list[str]]:
    parser.add_argument("words", metavar="[NICK] ID", nargs="*")
    options = parser.parse_args(argv)
    words = options.words
    has_nick = words and words[0] != "-" and not is_job_id(split_id(words[0])[1].partition(".")[0])
    return options, remote_brokers(options, words.pop(0) if has_nick else None), words


def remote_brokers(options: Namespace, nick: str | None) -> Brokers:
    brokers = Brokers(options.broker, nick=nick)
    if brokers.is_local:
        raise NoBroker
    return brokers
