"""What the icivis commands share: a remote broker, and a nick before the operands."""

from __future__ import annotations

from gridkit.base.errors import BadInput, GridError, NoBroker
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.client.address import split_id
from gridkit.jobs.naming import LAST, UnknownJob, id_for, is_word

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
    has_nick = words and words[0] != "-" and is_word(split_id(words[0])[1])
    if has_nick and (len(words) == 1 or words[0] == LAST):
        brokers = remote_brokers(options, None)
        if _means_a_job(brokers, words[0]):
            return options, brokers, words
    return options, remote_brokers(options, words.pop(0) if has_nick else None), words


def _means_a_job(brokers: Brokers, word: str) -> bool:
    """Whether a word that could be a nick fits some job instead, and is not the caller's nick."""
    if word == LAST or "@" in word:
        return True
    try:
        jobs = brokers.candidates(brokers.addresses)
    except GridError:
        return False
    try:
        id_for(word, jobs, destroys=False)
    except BadInput as error:
        if isinstance(error, UnknownJob):
            return False
    return all(job.owner != word for job in jobs)


def remote_brokers(options: Namespace, nick: str | None) -> Brokers:
    brokers = Brokers(options.broker, nick=nick)
    if brokers.is_local:
        raise NoBroker
    return brokers
