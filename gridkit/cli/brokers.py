"""Which broker a command means: the local site, or remote ones, or whichever each id names."""

from __future__ import annotations

import os
from functools import cache

from gridkit.base.errors import EXIT_OK, BadInput, GridError, NoBroker, error_record, printable
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.client import places
from gridkit.client.address import LOCAL, full_id, normal_address, split_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import TypeVar

    from gridkit.base.answers import ErrorRecord, JobStatus, StatusOrError
    from gridkit.classad import ClassAd
    from gridkit.client.configuration import Configuration
    from gridkit.client.remote import Remote
    from gridkit.client.service import JobService
    from gridkit.flow.service import Service
    from gridkit.flow.site import Site
    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.naming import Candidate

    T = TypeVar("T")


def add_broker_option(parser: Parser) -> None:
    parser.add_argument(
        "--broker",
        metavar="ADDRESS",
        action="append",
        help="[user@]host[:port] of a remote broker, or local",
    )


@cache
def _local_user() -> str:
    from gridkit.flow.site import local_user

    return local_user()


class Brokers:
    def __init__(
        self,
        chosen: Sequence[str] | None,
        configuration: Configuration | None = None,
        nick: str | None = None,
    ) -> None:
        if configuration is None and places.is_configured():
            from gridkit.client.configuration import Configuration

            configuration = Configuration()
        self.configuration = configuration
        self._chosen = chosen
        self._find_addresses()
        self.on_bytes: Callable[[int], None] = lambda _: None
        self.exit_status = EXIT_OK  # the worst of those that `from_each` has left out
        self._nick = nick
        self._local: Site | None = None
        self.destroys = False  # the command does, so a word must leave no doubt about its job
        # Asked once, so that a word means the same job for as long as the command runs.
        self._candidates: dict[str, list[Candidate] | GridError] = {}

    def _find_addresses(self) -> None:
        configuration = self.configuration
        while configuration and configuration.warnings:
            say(f"warning: {configuration.warnings.pop(0)}")
        listed = self._chosen or os.environ.get("GRIDKIT_BROKER", "").replace(",", " ").split()
        self.addresses = (
            list(dict.fromkeys(map(normal_address, listed)))
            or (configuration and configuration.brokers())
            or [LOCAL]
        )
        if LOCAL in self.addresses and len(self.addresses) > 1:
            raise BadInput("the local site cannot be one of several brokers")
        self.is_local = self.addresses == [LOCAL]

    def choose_vo(self, option: str | None, job: ClassAd) -> None:
        """Take the brokers and defaults of the VO that --vo names, or else the job."""
        if self.configuration:
            vo = option or job.evaluate("VirtualOrganisation")
            self.configuration.choose_vo(vo if isinstance(vo, str) else "")
            self._find_addresses()

    def local(self) -> Service:
        site = self.site()
        from gridkit.flow.service import Service

        return Service(site)

    def site(self) -> Site:
        if self._local is None:
            try:
                from gridkit.flow.site import Site
            except ModuleNotFoundError:  # only the client's package is installed
                raise NoBroker from None
            self._local = Site()
        return self._local

    def remote(self, address: str) -> Remote:
        from gridkit.client.remote import Remote

        remote = Remote(address, self._nick)
        remote.on_bytes = self.on_bytes
        return remote

    def service(self, address: str) -> JobService:
        return self.local() if address == LOCAL else self.remote(address)

    def amend(self, attributes: Attributes) -> None:
        """Give a job the VO and the defaults that are configured."""
        if self.configuration:
            self.configuration.amend(attributes)

    def is_mine(self, record: JobStatus) -> bool:
        """Whether a job is the user's. Only the local site shows other people's."""
        return "@" in record["id"] or record["owner"] == _local_user()

    def from_each(self, ask: Callable[[str], T]) -> dict[str, T]:
        """The answer for each address. A failure is said and counted, or raised if all fail."""
        answers: dict[str, T] = {}
        for address in self.addresses:
            try:
                answers[address] = ask(address)
            except GridError as error:
                if not answers and address == self.addresses[-1]:
                    raise
                say(f"{address} is left out: {str(error).removeprefix(f'{address}: ')}")
                self.exit_status = max(self.exit_status, error.exit_status)
        return answers

    def everywhere(self, ask: Callable[[JobService], Iterable[T]]) -> Iterator[T | ErrorRecord]:
        """The answers of all brokers, with an error record for each that fails."""
        for address in self.addresses:
            try:
                yield from ask(self.service(address))
            except GridError as error:
                yield error_record(None, error)

    def about(
        self, ids: Sequence[str], ask: Callable[[JobService, list[str]], Iterable[T]]
    ) -> Iterator[T | ErrorRecord]:
        """The answers about the jobs that some ids, or words in their place, mean."""
        ids, errors = self._resolve(ids)
        yield from errors
        yield from self.ask_each(ids, ask)

    def ask_each(
        self, ids: Sequence[str], ask: Callable[[JobService, list[str]], Iterable[T]]
    ) -> Iterator[T | ErrorRecord]:
        """Ask each broker once, about the ids that name it."""
        for address, bare in self.grouped(ids).items():
            try:
                yield from ask(self.service(address), bare)
            except GridError as error:
                yield error_record(full_id(address, bare[0]), error)

    def id_of(self, word: str) -> str:
        """The whole id that a word means, with its broker. A whole id costs no request."""
        from gridkit.jobs.naming import id_for, is_word

        address, bare = split_id(word)
        if not is_word(bare):
            return word
        is_named = address and not (self._chosen and address not in self.addresses)
        candidates = self.candidates([address] if is_named else self.addresses)
        job_id = id_for(bare, candidates, destroys=self.destroys)
        if self.destroys:
            say(f"{printable(word)} is {job_id}")
        return job_id if "@" in job_id or self.is_local else f"{job_id}@{LOCAL}"

    def candidates(self, addresses: Sequence[str]) -> list[Candidate]:
        """The jobs on these brokers. One that fails is left out, unless the command destroys."""
        found: list[Candidate] = []
        failures = []
        for address in addresses:
            is_new = address not in self._candidates
            if is_new:
                try:
                    self._candidates[address] = self.service(address).candidates()
                except GridError as error:
                    self._candidates[address] = error
            answer = self._candidates[address]
            if not isinstance(answer, GridError):
                found += answer
                continue
            failures.append(answer)
            if self.destroys or len(failures) == len(addresses):
                raise answer
            if is_new:
                say(f"{address} is left out: {str(answer).removeprefix(f'{address}: ')}")
        return found

    def _resolve(self, words: Sequence[str]) -> tuple[list[str], list[ErrorRecord]]:
        ids, errors = [], []
        for word in words:
            try:
                ids.append(self.id_of(word))
            except GridError as error:
                errors.append(error_record(word, error))
        return ids, errors

    def grouped(self, ids: Sequence[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for address, bare in map(split_id, ids):
            if self._chosen and address not in self.addresses:
                address = ""  # --broker overrides it, as for a broker that has moved
            if not address and len(self.addresses) > 1:
                raise BadInput(f"several brokers are configured, so name this job's: {bare}@HOST")
            groups.setdefault(address or self.addresses[0], []).append(bare)
        return {address: list(dict.fromkeys(bare)) for address, bare in groups.items()}

    def wait(self, ids: Sequence[str], seconds: float | None) -> Iterator[list[StatusOrError]]:
        """The jobs' statuses from time to time. The last are those at the end of the wait."""
        import time

        deadline = None if seconds is None else time.monotonic() + seconds
        ids, errors = self._resolve(ids)
        earlier: list[StatusOrError] = [*errors]
        if errors:
            yield earlier
        for address, bare in self.grouped(ids).items():
            left = None if deadline is None else max(0, deadline - time.monotonic())
            records: list[StatusOrError] = []
            for records in self.service(address).wait(bare, left):
                yield earlier + records
            earlier += records
