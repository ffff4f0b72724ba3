"""The Ibercivis commands. The broker refuses any nick but the key's."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK, GridError, NoBroker, NotAllowed
from gridkit.base.units import parse_priority
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.job_commands import Answers, act, add_json, read_ids
from gridkit.client.address import split_id
from gridkit.jobs.job import is_job_id
from gridkit.render.account import account_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.flow.reports.status import Plain

_STEPS = ("name lookup", "connection", "key", "grant")


def send_job(argv: list[str]) -> int:
    from gridkit.cli.submitting import Submitter, print_id

    parser = _parser("icivis_send_job", "Send a job, and print its id.")
    parser.add_argument("--check", action="store_true", help="check the job, and do not send it")
    parser.add_argument("nick", metavar="NICK")
    parser.add_argument(
        "priority", metavar="PRIORITY", type=parse_priority, help="higher goes first"
    )
    parser.add_argument("jdl", metavar="JDL_FILE", help="a job file or JDL")
    parser.add_argument("files", metavar="FILE", nargs="*")
    options = parser.parse_args(argv)
    submitter = Submitter(
        _brokers(options, options.nick), options.jdl, options.files, {}, priority=options.priority
    )
    if options.check:
        submitter.check()
    else:
        submitter.submit(print_id)
    return EXIT_OK


def status_job(argv: list[str]) -> int:
    from gridkit.cli.commands.jobs.status import show_status

    parser = _parser("icivis_status_job", "Show how jobs stand: these, or else all of yours.")
    add_json(parser)
    parser.add_argument("--workunits", action="store_true", help="list each workunit made so far")
    options, brokers, ids = _nick_and_ids(parser, argv)
    if options.workunits and not ids:
        parser.error("--workunits needs a job id")
    return show_status(
        brokers, read_ids(ids) if ids else None, workunits=options.workunits, as_json=options.json
    )


def erase_job(argv: list[str]) -> int:
    parser = _parser("icivis_erase_job", "Cancel jobs, and remove them with their results.")
    _, brokers, ids = _nick_and_ids(parser, argv)
    if not ids:
        parser.error("give the id of a job")
    return act(brokers, "erase", ids)


def queue_status(argv: list[str]) -> int:
    from gridkit.render.jobs import queue_lines

    parser = _parser("icivis_queue_status", "Show your jobs in each queue, and which is next.")
    add_json(parser)
    parser.add_argument("nick", metavar="NICK", nargs="?")
    options = parser.parse_args(argv)
    records = _brokers(options, options.nick).everywhere(lambda to: to.queue([]))
    return Answers(records).show(queue_lines, as_json=options.json)


def profile(argv: list[str]) -> int:
    parser = _parser("icivis_profile", "Show your profile, or set its name, email or institution.")
    add_json(parser)
    parser.add_argument("words", metavar="[NICK] FIELD=VALUE", nargs="*")
    options = parser.parse_args(argv)
    words = options.words
    brokers = _brokers(options, words.pop(0) if words and "=" not in words[0] else None)
    records = (
        record
        for each in brokers.addresses
        for record in brokers.remote(each).ask("profile", *words)
    )
    return Answers(records).show(account_lines, as_json=options.json)


def debug(argv: list[str]) -> int:
    parser = _parser("icivis_debug", "Test each step of reaching the broker, and say which fails.")
    parser.add_argument("nick", metavar="NICK", nargs="?")
    options = parser.parse_args(argv)
    brokers = _brokers(options, options.nick)
    status = EXIT_OK
    for address in brokers.addresses:
        print(f"broker {address}")
        answers: list[Plain] = []
        failure = None
        try:
            answers.extend(brokers.remote(address).ask("debug"))
        except GridError as error:
            failure, status = error, max(status, error.exit_status)
        failed = failure and ("grant" if answers else _step_of(failure))
        for step in _STEPS:
            print(f"  {step + ':':<13}{f'FAILED: {failure}' if step == failed else 'ok'}")
            if step == failed:
                break
        for line in account_lines(() if failure else answers):
            print(f"  {line}")
    return status


def _step_of(failure: GridError) -> str:
    said = getattr(failure, "said", "")
    if "Could not resolve hostname" in said:
        return "name lookup"
    refused = (
        isinstance(failure, NotAllowed) or "Permission denied" in said or "authentication" in said
    )
    return "key" if refused else "connection"


def _parser(name: str, description: str) -> Parser:
    parser = Parser(name, description)
    add_broker_option(parser)
    return parser


def _nick_and_ids(parser: Parser, argv: list[str]) -> tuple[Namespace, Brokers, list[str]]:
    parser.add_argument("words", metavar="[NICK] ID", nargs="*")
    options = parser.parse_args(argv)
    words = options.words
    has_nick = words and words[0] != "-" and not is_job_id(split_id(words[0])[1].partition(".")[0])
    return options, _brokers(options, words.pop(0) if has_nick else None), words


def _brokers(options: Namespace, nick: str | None) -> Brokers:
    brokers = Brokers(options.broker, nick=nick)
    if brokers.is_local:
        raise NoBroker
    return brokers
