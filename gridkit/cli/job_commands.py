"""What the commands that take job ids share."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from gridkit.base.errors import EXIT_NO, EXIT_OK, is_error, printable
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.entry import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from gridkit.base.answers import ErrorRecord, StatusOrError

    T = TypeVar("T")

MAX_ID_FILE = 64 << 20


def add_ids(parser: Parser, *, required: bool = True) -> None:
    add_broker_option(parser)
    parser.add_argument(
        "ids", nargs="+" if required else "*", metavar="ID", help="a job id; - reads ids from stdin"
    )


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def read_ids(words: list[str]) -> list[str]:
    """The ids in order and without repeats, with those on stdin in the place of a dash."""
    ids: list[str] = []
    for word in words:
        ids += ids_in_file("-") if word == "-" else [word]
    return list(dict.fromkeys(ids))


def ids_in_file(path: str) -> list[str]:
    from gridkit.base.text import read_text

    lines = read_text(path, MAX_ID_FILE).splitlines()
    return [word for line in lines for word in line.partition("#")[0].split()]


class Answers(Iterable["T"]):
    """Iterates over a broker's records, less the errors, which it prints and counts."""

    def __init__(self, records: Iterable[T | ErrorRecord]) -> None:
        self.exit_status = EXIT_OK
        self._records = records

    def __iter__(self) -> Iterator[T]:
        for record in self._records:
            if is_error(record):
                say("\n".join(map(printable, record["error"].split("\n"))))
                self.exit_status = max(self.exit_status, record["exit"])
            else:
                yield record

    def show(self, as_text: Callable[[Iterable[T]], Iterable[str]], *, as_json: bool) -> int:
        import json

        sys.stdout.writelines(
            f"{line}\n" for line in (map(json.dumps, self) if as_json else as_text(self))
        )
        return self.exit_status


def act(brokers: Brokers, action: str, ids: list[str], number: int = 0) -> int:
    answers = Answers(brokers.about(read_ids(ids), lambda to, ids: to.act(action, ids, number)))
    for record in answers:
        if record["note"]:
            say(printable(record["note"]))
    return answers.exit_status


def act_on_ids(argv: list[str], action: str, description: str) -> int:
    """The `main` of a command whose only arguments are ids."""
    parser = Parser(f"gk-{action}", description)
    add_ids(parser)
    options = parser.parse_args(argv)
    return act(Brokers(options.broker), action, options.ids)


def report_outcomes(records: Iterable[StatusOrError]) -> int:
    """Say what went wrong in jobs that were waited for. Returns the exit status."""
    from gridkit.render.jobs import outcome_lines

    answers = Answers(records)
    status = EXIT_OK
    for record in answers:
        if lines := outcome_lines(record):
            say("\n".join(lines))
        if record["state"] != "done":
            status = EXIT_NO
    return answers.exit_status or status
