"""What the edg-job commands share: options, configuration, id files and questions."""

from __future__ import annotations

import os
import re
import sys
import time

from gridkit.base.errors import BadInput, GridError
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.entry import say
from gridkit.client.configuration import Configuration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable

ID_FILE_HEADING = "###Submitted Job Ids###"


def edg_parser(name: str, description: str) -> Parser:
    parser = Parser(f"edg-job-{name}", description)
    parser.add_argument("--vo", help="the virtual organisation")
    parser.add_argument("-c", "--config", metavar="FILE", help="the general configuration")
    parser.add_argument("--config-vo", metavar="FILE", help="the VO's configuration")
    add_broker_option(parser)
    parser.add_argument("--noint", action="store_true", help="ask no questions")
    parser.add_argument("--debug", action="store_true", help="say which brokers are configured")
    parser.add_argument(
        "--logfile", metavar="FILE", help="append that, and the command, to this file"
    )
    return parser


def add_job_ids(parser: Parser) -> None:
    parser.add_argument("-i", "--input", metavar="FILE", help="read the ids from this file")
    parser.add_argument("ids", nargs="*", metavar="ID")


def add_output(parser: Parser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=_answer_file, help="write the answer to this file"
    )


def add_period(parser: Parser) -> None:
    parser.add_argument("-v", "--verbosity", type=int, choices=range(4), default=1)
    parser.add_argument(
        "--from",
        dest="since",
        metavar="TIME",
        type=_moment,
        default=0,
        help="[MM:DD:]hh:mm[:[CC]YY]",
    )
    parser.add_argument("--to", dest="until", metavar="TIME", type=_moment, default=2**62)


def open_brokers(options: Namespace) -> Brokers:
    note_brokers(options, brokers := configured_brokers(options))
    return brokers


def configured_brokers(options: Namespace) -> Brokers:
    return Brokers(options.broker, Configuration(options.config, options.config_vo, options.vo))


def note_brokers(options: Namespace, brokers: Brokers) -> None:
    """Write what --debug and --logfile ask for."""
    note = f"brokers: {' '.join(brokers.addresses)}"
    if options.debug:
        say(note)
    if options.logfile:
        with open(options.logfile, "a", encoding="utf-8") as file:
            print(time.strftime("%F %T"), ascii(sys.argv), note, file=file)


def wants_all(options: Namespace) -> bool:
    if options.all and (options.input or options.ids):
        raise BadInput("--all goes with neither job ids nor -i FILE")
    return bool(options.all)


def job_ids(options: Namespace) -> list[str]:
    from gridkit.cli.job_commands import ids_in_file, read_ids

    if bool(options.input) == bool(options.ids):
        raise BadInput("give either job ids or -i FILE")
    if options.ids:
        return read_ids(options.ids)
    ids = list(dict.fromkeys(ids_in_file(options.input)))
    if not ids:
        raise BadInput(f"{options.input}: there is no job id in this file")
    return choose(ids, options)


def choose(items: list[str], options: Namespace) -> list[str]:
    if len(items) == 1:
        return items
    menu = "".join(f"{number:<3}: {item}\n" for number, item in enumerate(items, 1))
    answer = ask(f"{menu}a  : all\nq  : quit\nChoose, as in 1,3-4 [a]: ", options)
    if answer in ("", "a", "all"):
        return items
    if answer == "q":
        raise GridError("nothing was chosen")
    chosen = []
    for part in answer.replace(" ", "").split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part, re.ASCII)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= len(items):
            raise BadInput(f"{part!r} is not among 1-{len(items)}")
        chosen += items[int(found[1]) - 1 : int(found[2] or found[1])]
    return list(dict.fromkeys(chosen))


def ask(question: str, options: Namespace) -> str:
    """The answer in lower case, or "" for the default when nobody is there to give one."""
    from gridkit.base.unix.waiting import readable

    if options.noint or not (sys.stdin.isatty() or readable([sys.stdin.fileno()], 0)):
        return ""
    if sys.stdin.isatty():
        print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower()


def write_answer(lines: Iterable[str], path: str | None) -> None:
    text = (f"{line}\n" for line in lines)
    if not path:
        sys.stdout.writelines(text)
        return
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(text)


def _answer_file(path: str) -> str:
    # Upstream's -o means an id file to edg-job-submit, so one is easily named here by mistake.
    if os.path.isfile(path):
        with open(path, "rb") as old:
            if ID_FILE_HEADING.encode() in old.readline(100):
                raise BadInput(f"{path} holds job ids, which -o would overwrite; -i reads them")
    return path


def _moment(text: str) -> float:
    found = re.fullmatch(r"(?:(\d\d?):(\d\d?):)?(\d\d?):(\d\d)(?::(\d\d|\d{4}))?", text, re.ASCII)
    now = time.localtime()
    try:
        month, day, hour, minute, year = found.groups() if found else ()
        year = f"20{year}"[-4:] if year else now.tm_year
        written = f"{year} {month or now.tm_mon} {day or now.tm_mday} {hour} {minute}"
        return time.mktime(time.strptime(written, "%Y %m %d %H %M"))
    except ValueError:
        raise ValueError(f"{text!r} is not a time, [MM:DD:]hh:mm[:[CC]YY]") from None
