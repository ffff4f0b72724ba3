"""One request to the minishell: its scientist, its input, and the printing of its answer."""

from __future__ import annotations

import json
import signal
import sys
from functools import cached_property

from gridkit.base.errors import EXIT_OK, BadInput, TryLater, is_error
from gridkit.jobs.naming import DESTROYING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import TypeVar

    from gridkit.base.answers import ErrorRecord, StatusOrError
    from gridkit.flow.service import Service
    from gridkit.flow.site import Site
    from gridkit.shell.verbs.table import VerbCall
    from gridkit.state.tables.registry import Scientist

    T = TypeVar("T")

MAX_INPUT = 4 << 20

_INPUT_SECONDS = 120


class Session:
    def __init__(self, site: Site, scientist: Scientist, request: VerbCall) -> None:
        self.site = site
        self.scientist = scientist
        self.verb = request.verb.name
        self.options = request.options
        self.operands = request.operands
        self.on_wire = "wire" in request.options
        self.exit_status = EXIT_OK
        self.refusals: list[str] = []  # about single ids, for the audit
        self.jobs_made: list[str] = []

    @cached_property
    def service(self) -> Service:
        from gridkit.flow.service import Service  # a submission does without

        return Service(self.site, self.scientist.nick)

    def ids(self, skip: int = 0) -> list[str]:
        """The ids of the jobs that the operands mean."""
        return self.service.resolve(self.words(skip), destroys=self.verb in DESTROYING)

    def words(self, skip: int = 0) -> list[str]:
        """The operands, with those on standard input in the place of a dash."""
        words = self.operands[skip:]
        sent = self.read_text().split() if "-" in words else []
        listed = [*(word for word in words if word != "-"), *sent]
        # The client's commands print an id with its broker's address after it.
        return list(dict.fromkeys(word.partition("@")[0] or word for word in listed))

    def statuses(self) -> Iterator[StatusOrError]:
        """The statuses of the operands, or else of all jobs, that fit the selectors."""
        from gridkit.flow.job_apps import with_apps
        from gridkit.jobs.selection import Selection

        options = self.options
        selection, ids = Selection(options), self.ids() if self.operands else None
        found = self.service.status(ids, waves="waves" in options, nodes="nodes" in options)
        return selection.of(with_apps(self.site, found) if {"app", "apps"} & {*options} else found)

    def read_text(self, limit: int = MAX_INPUT) -> str:
        from gridkit.base.text import read_text

        handler, (left, _) = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)
        allow_seconds(_INPUT_SECONDS, "no input came")
        text = read_text("-", limit)
        signal.setitimer(signal.ITIMER_REAL, left)  # the verb's own limit, if it has one
        signal.signal(signal.SIGALRM, handler)
        return text

    def show(
        self, records: Iterable[T | ErrorRecord], as_text: Callable[[Iterable[T]], Iterable[str]]
    ) -> None:
        """Print records as JSON or as text. On the wire, error records are among them."""
        lines: Iterable[str]
        if self.on_wire:
            lines = map(json.dumps, map(self.note_error, records))
        else:
            answers = self.without_errors(records)
            lines = map(json.dumps, answers) if "json" in self.options else as_text(answers)
        sys.stdout.writelines(f"{self.redact_paths(line)}\n" for line in lines)

    def redact_paths(self, text: str) -> str:
        """Hide the site's folder, which the reason for a hold or a failure may name."""
        return text.replace(f"{self.site.layout.home}/", "$GRIDKIT_HOME/")

    def note_error(self, record: T) -> T:
        """Count an error record for the audit and the exit status. A client prints it itself."""
        if is_error(record):
            self.refusals.append(record["error"])
            self.exit_status = max(self.exit_status, record["exit"])
            if not self.on_wire:
                self.tell(record["error"])
        return record

    def without_errors(self, records: Iterable[T | ErrorRecord]) -> Iterator[T]:
        return (each for each in map(self.note_error, records) if not is_error(each))

    def tell(self, message: str) -> None:
        print(f"gk-shell: {self.redact_paths(message)}", file=sys.stderr)


def number(text: str | None, parse: Callable[[str], int]) -> int | None:
    """The value of a numeric option or operand, or None if it was not given."""
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise BadInput(str(error)) from None


def allow_seconds(seconds: float, or_else: str) -> None:
    """Raise TryLater after this time, unless the alarm is set again or cleared first."""

    def give_up(*_: object) -> None:
        raise TryLater(or_else)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, max(1e-3, seconds))


def allow_memory(size: int) -> None:
    """Raise MemoryError beyond this size, since a small job file can describe something huge."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or size < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (size, hard))
