"""What the commands that take job ids share."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from gridkit.base.errors import EXIT_NO, EXIT_OK, is_error, printable
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.entry import say
from gridkit.jobs.naming import DESTROYING
from gridkit.jobs.selection import SELECTORS, Selection, applies_to, nothing_selected, outcome_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from gridkit.base.answers import ActionNote, ErrorRecord, StatusOrError
    from gridkit.classad import ClassAd
    from gridkit.client.service import JobService

    T = TypeVar("T")

MAX_ID_FILE = 64 << 20


def add_ids(parser: Parser, *, required: bool = True) -> None:
    add_broker_option(parser)
    parser.add_argument(
        "ids",
        nargs="+" if required else "*",
        metavar="ID",
        help="a job's id, its start, a job's name, or last; - reads them from stdin",
    )


def add_selectors(parser: Parser) -> None:
    for name, value in SELECTORS.items():
        parser.add_argument(
            f"--{name}", metavar=value, action="append", help=f"only jobs with this {name}"
        )


def read_selection(options: Namespace) -> Selection:
    given = vars(options)
    return Selection({name: ",".join(given[name]) for name in SELECTORS if given[name]})


def statuses(
    brokers: Brokers,
    ids: list[str] | None,
    selection: Selection | None = None,
    *,
    waves: bool = False,
    nodes: bool = False,
) -> Iterable[StatusOrError]:
    """The statuses of these jobs, or of all on all brokers for None, that fit the selection."""

    def ask(to: JobService, ids: list[str] | None = None) -> Iterable[StatusOrError]:
        if not selection or "app" not in selection.wanted:
            return to.status(ids, waves=waves, nodes=nodes)
        from gridkit.client.remote import Remote

        if isinstance(to, Remote):
            return to.status(ids, waves=waves, nodes=nodes, apps=True)
        from gridkit.flow.job_apps import with_apps

        return with_apps(brokers.site(), to.status(ids, waves=waves, nodes=nodes))

    records = brokers.everywhere(ask) if ids is None else brokers.about(ids, ask)
    return selection.of(records) if selection else records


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


def _answers_to(
    brokers: Brokers, action: str, ids: list[str], number: int, changes: ClassAd | None
) -> Iterator[ActionNote | ErrorRecord]:
    for record in brokers.about(ids, lambda to, ids: to.act(action, ids, number, changes)):
        if action in ("retry", "resume") and not is_error(record) and not record["note"]:
            from gridkit.cli.detached import forget

            forget(record["id"])
        yield record


def _read_changes(brokers: Brokers, assignments: list[str]) -> ClassAd:
    """What --set asks for. The configured Requirements apply on top, as in a submission."""
    from gridkit.classad import ClassAd, unparse
    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.reading.requests import read_changes

    changes, amended = read_changes(assignments), ClassAd()
    if "Requirements" in changes:
        if unparse(changes["Requirements"]) != "undefined":
            amended["Requirements"] = changes["Requirements"]
        brokers.amend(Attributes(amended))
        changes["Requirements"] = amended.get("Requirements", changes["Requirements"])
    return changes


def act(
    brokers: Brokers, action: str, ids: list[str], number: int = 0, changes: ClassAd | None = None
) -> int:
    brokers.destroys = action in DESTROYING
    answers = Answers(_answers_to(brokers, action, read_ids(ids), number, changes))
    for record in answers:
        if record["note"]:
            say(printable(record["note"]))
    return answers.exit_status


def act_on_selected(parser: Parser, argv: list[str], action: str) -> int:
    """The `main` of a command that takes ids, selectors or both. An option may set `action`."""
    parser.set_defaults(action=action, set=None)
    add_selectors(parser)
    add_ids(parser, required=False)
    options = parser.parse_args(argv)
    brokers, selection, action = Brokers(options.broker), read_selection(options), options.action
    brokers.destroys = action in DESTROYING
    changes = _read_changes(brokers, options.set) if options.set else None
    if not selection.wanted:
        if not options.ids:
            parser.error("give job ids, or select by --owner, --subproject, --app or --state")
        return act(brokers, action, options.ids, changes=changes)
    jobs = Answers(statuses(brokers, read_ids(options.ids) if options.ids else None, selection))
    ids = [
        job["id"]
        for job in jobs
        # The administrator's hold takes the place of the owner's, which the owner could lift.
        if applies_to(action, job, has_changes=bool(changes))
        or (action == "hold" and job["state"] == "held" and not brokers.is_mine(job))
    ]
    if not ids:
        say(nothing_selected(action))
    answers = Answers(_answers_to(brokers, action, ids, 0, changes))
    for line in [outcome_line(action, answer) for answer in answers]:  # a closed pipe stops none
        print(line)
    return max(jobs.exit_status, answers.exit_status)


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
