"""A broker on another host, with the methods of the local service."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any, TypeVar, Union

from gridkit.base.answers import (
    ActionNote,
    EarlierAttempts,
    ErrorRecord,
    Event,
    FetchedJob,
    Figures,
    Matches,
    Queue,
    Row,
    RowPage,
    StatusOrError,
    WaitProgress,
    WorkunitStatus,
)
from gridkit.base.command import command
from gridkit.base.errors import BadInput, GridError, error_for, is_error
from gridkit.client.checking import WrongShape, checked
from gridkit.client.connection import Busy, Connection, Garbled, Unreachable
from gridkit.jobs.job import has_stopped
from gridkit.jobs.naming import Candidate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from gridkit.base.tarstream import Sink
    from gridkit.classad import ClassAd
    from gridkit.jobs.delivery import Result

T = TypeVar("T")

_RECONNECTIONS = 5
_BUSY_PAUSES = (0.5, 1, 2, 4, 8, 8, 8)
_LONGEST_POLL = 15
_LARGEST_NOTES = 64 << 20


class Remote:
    """The remote `JobService`. With `nick`, the broker refuses any other scientist's key."""

    def __init__(self, address: str, nick: str | None = None) -> None:
        self.address = address
        self.on_bytes: Callable[[int], None] = lambda _: None
        self._nick = nick

    def connect(
        self, verb: str, *words: str, send: Callable[[Connection], None], **options: object
    ) -> Connection:
        """Make a request, with the input that `send` writes, and repeat it while the key is busy.

        An option that is True is a flag, and None or False is left out.
        """
        written = [
            f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
            for name, value in {**options, "nick": self._nick}.items()
            if value is not None and value is not False
        ]
        pauses = [] if verb == "wait" else list(_BUSY_PAUSES)
        while True:
            connection = Connection(self.address, [verb, *written, *words], self.on_bytes)
            try:
                with suppress(BrokenPipeError):  # the answer will say why
                    send(connection)
                connection.await_answer()
                return connection
            except BaseException as error:
                connection.close()
                if not (pauses and isinstance(error, Busy)):
                    raise
            _pause(pauses.pop(0))

    def ask(
        self, shape: object, verb: str, *words: str, text: str | None = None, **options: object
    ) -> Iterator[Any]:
        """Send a request with `text` as its input, and yield the answer's checked records."""
        with self.connect(verb, *words, send=_sender(text or ""), **options) as connection:
            for record in connection.records():
                yield self.checked(record, shape)

    def ask_one(self, shape: type[T], verb: str, *words: str, **options: Any) -> T:
        """`ask`, for an answer of exactly one record."""
        records: list[T] = list(self.ask(shape, verb, *words, **options))
        if len(records) != 1:
            raise Garbled(self.address, f"it has {len(records)} records, not one")
        return records[0]

    def _about(
        self, shape: object, verb: str, ids: Sequence[str], *words: str, **options: object
    ) -> Iterator[Any]:
        """`ask` about ids. They go as input, so any number fits in one request."""
        return self.ask(shape, verb, *words, "-", text="\n".join(ids), **options)

    def status(
        self,
        ids: Sequence[str] | None,
        *,
        waves: bool = False,
        nodes: bool = False,
        apps: bool = False,
    ) -> Iterator[StatusOrError]:
        if ids is None:
            return self.ask(StatusOrError, "status", waves=waves, nodes=nodes, apps=apps)
        return self._about(StatusOrError, "status", ids, waves=waves, nodes=nodes, apps=apps)

    def candidates(self) -> list[Candidate]:
        """They come from the list of all statuses, which every broker gives."""
        from gridkit.jobs.results.run_notes import with_notes

        found = []
        for job in self.status(None):
            if is_error(job):
                raise error_for(job["exit"], job["error"])
            found.append(
                Candidate(
                    id=job["id"],
                    name=job["name"],
                    owner=job["owner"],
                    state=job["state"],
                    submitted=job["submitted"],
                    is_own=True,
                )
            )
        return with_notes(found, self.address)

    def workunits(self, ids: Sequence[str]) -> Iterator[WorkunitStatus | ErrorRecord]:
        return self._about(Union[WorkunitStatus, ErrorRecord], "status", ids, workunits=True)

    def rows(self, ids: Sequence[str]) -> Iterator[RowPage | ErrorRecord]:
        from gridkit.base.errors import NotAllowed

        try:
            yield from self._about(Union[RowPage, ErrorRecord], "rows", ids)
        except NotAllowed as error:
            if "unknown command" not in str(error):
                raise
            yield from self._rows_from_statuses(ids)

    def _rows_from_statuses(self, ids: Sequence[str]) -> Iterator[RowPage | ErrorRecord]:
        """What a broker with no verb for rows can tell."""
        from gridkit.base.errors import is_error

        for job_id in ids:
            yield {"id": job_id, "columns": [], "rows": []}
            for unit in self.workunits([job_id]):
                if is_error(unit):
                    yield unit
                    continue
                row = Row(
                    index=unit["index"],
                    name=unit["name"] or "",
                    folder="",
                    values=[],
                    state=unit["state"],
                )
                if unit["seconds"] is not None:
                    row["exit"], row["seconds"] = unit["status"], unit["seconds"]
                yield {"id": job_id, "columns": [], "rows": [row]}

    def log(
        self, ids: Sequence[str], *, attempts: bool = True, index: int | None = None
    ) -> Iterator[Event | ErrorRecord]:
        return self._about(
            Union[Event, ErrorRecord], "log", ids, no_attempts=not attempts, workunit=index
        )

    def queue(self, names: Sequence[str]) -> Iterator[Queue]:
        return self._about(Queue, "queue", names) if names else self.ask(Queue, "queue")

    def figures(self, period: int, *, brief: bool, dates: tuple[str, str] | None) -> Figures:
        if dates:
            between: dict[str, Any] = dict(zip(("from", "to"), dates))
            return self.ask_one(Figures, "stats", "usage", **between)
        return self.ask_one(Figures, "stats", period=period, json=not brief)

    def list_matches(self, ad: ClassAd, *, explain: bool = False, ce: str | None = None) -> Matches:
        from gridkit.classad import unparse

        record = self.ask_one(Matches, "list-match", text=unparse(ad), explain=explain, ce=ce)
        if explain and not record["explanation"]:
            raise Garbled(self.address, "explanation is missing")
        return record

    def act(
        self, action: str, ids: Sequence[str], number: int = 0, changes: ClassAd | None = None
    ) -> Iterator[ActionNote | ErrorRecord]:
        shape = Union[ActionNote, ErrorRecord]
        if changes:
            from gridkit.jobs.reading.requests import as_assignments

            words = [f"--set={each}" for each in as_assignments(changes)]
            return self._about(shape, "retry", ids, *words, cancelled=action == "resume")
        if action == "resume":
            return self._about(shape, "retry", ids, cancelled=True)
        return self._about(
            shape, action, ids, *([str(number)] if action in ("priority", "move") else [])
        )

    def wait(self, ids: Sequence[str], seconds: float | None) -> Iterator[list[StatusOrError]]:
        """Yield the jobs' statuses until the wait ends, reconnecting if the connection is cut."""
        deadline = None if seconds is None else time.monotonic() + seconds
        tries_left = 1
        while True:
            left = None if deadline is None else max(0, round(deadline - time.monotonic()))
            jobs: list[StatusOrError] = []
            try:
                for record in self._about(WaitProgress, "wait", ids, timeout=left):
                    tries_left = _RECONNECTIONS
                    yield (jobs := record["jobs"])
                if not jobs and ids:
                    raise Garbled(self.address, "it is empty")
                return
            except Busy:
                yield from self._poll(ids, deadline)
                return
            except Garbled:
                raise
            except Unreachable:
                tries_left -= 1
                if not tries_left or left == 0:
                    raise
                time.sleep(2 ** (_RECONNECTIONS - tries_left - 1))

    def _poll(self, ids: Sequence[str], deadline: float | None) -> Iterator[list[StatusOrError]]:
        """Wait by short requests, for when the key has as many waits going as it may."""
        seconds = 1.0
        while True:
            yield (jobs := list(self.status(ids)))
            left = _LONGEST_POLL if deadline is None else deadline - time.monotonic()
            if left <= 0 or all(map(has_stopped, jobs)):
                return
            _pause(seconds := min(seconds * 1.5, left, _LONGEST_POLL))

    def fetch(
        self,
        ids: Sequence[str],
        staging: str | Sink,
        *,
        only_new: bool = False,
        only_file: str | None = None,
        node: str | None = None,
    ) -> Iterator[FetchedJob | ErrorRecord | Result]:
        from gridkit.base.tarstream import BadArchive

        send = _sender("\n".join(ids))
        only_stdout = not isinstance(staging, str)
        receipts: dict[str, str] = {}
        options = {"stdout": only_stdout, "new": only_new, "node": node}
        try:
            connection = self.connect("output", "-", send=send, file=only_file, **options)
        except BadInput as error:
            if "unknown option --file" not in str(error):  # an older broker sends every file
                raise
            connection = self.connect("output", "-", send=send, **options)
        with connection:
            connection.first_record()  # it comes before the archive
            try:
                yield from self._unpack(connection, staging, receipts)
            except BadArchive:
                raise connection.failure() from None
        if receipts and not only_file:  # a broker that does not take them gives none
            command.after_success.append(lambda: self._acknowledge(receipts, only_stdout))

    def _acknowledge(self, receipts: dict[str, str], only_stdout: bool) -> None:
        """Tell the broker that the results are on disk here. Until then its purge spares them."""
        self.on_bytes = lambda _: None  # the transfer's progress line has ended
        with suppress(GridError):
            list(self._about(dict, "fetched", list(receipts.values()), stdout=only_stdout))

    def _unpack(
        self, connection: Connection, staging: str | Sink, receipts: dict[str, str]
    ) -> Iterator[FetchedJob | ErrorRecord | Result]:
        """Unpack the archive. A result is yielded once the next member shows that it is whole."""
        from gridkit.base import tarstream
        from gridkit.base.files import remove_tree
        from gridkit.jobs.delivery import Result
        from gridkit.jobs.results.names import is_fit

        tar = tarstream.Reader(tarstream.decompressing(connection))
        result = None
        about: EarlierAttempts = {"earlier": []}  # the next result
        has_job = False
        os.umask(umask := os.umask(0o077))
        for member in tar:
            if "/" in member.name:
                if isinstance(staging, str):
                    tar.extract(member, staging, (member.mode | 0o600) & ~umask)
                else:
                    for chunk in tar.chunks():
                        staging.write(chunk)
                continue
            if result and result.folder:
                yield result
                remove_tree(result.folder)
            result = None
            if not member.is_folder and member.size <= _LARGEST_NOTES:
                notes = connection.parsed(b"".join(tar.chunks()))
                if "id" in notes:
                    has_job = "error" not in notes
                    record = self.checked(notes, Union[FetchedJob, ErrorRecord])
                    receipts.pop(record["id"], None)  # an error may follow some of its results
                    if has_job and "receipt" in record:
                        receipts[record["id"]] = self.checked(record.pop("receipt"), str)
                    yield record
                else:
                    about = self.checked(notes, EarlierAttempts)
                    if "name" in about and not is_fit(about["name"]):
                        raise Garbled(self.address, "a result's name is unfit")
            elif not (member.is_folder and has_job and member.name.isdecimal()):
                raise Garbled(self.address)
            elif isinstance(staging, str):
                os.makedirs(staging, exist_ok=True)
                result = Result(int(member.name), tar.extract(member, staging), succeeded=True)
                result.is_a_copy, result.earlier = True, about["earlier"]
                result.name, about = about.get("name", result.name), {"earlier": []}
        if result:
            yield result

    def checked(self, record: object, shape: object) -> Any:
        """A record of the answer, with full job ids. Raises Garbled unless it has this shape."""
        try:
            return checked(record, shape, self.address)
        except WrongShape as error:
            raise Garbled(self.address, error) from None


def _sender(text: str) -> Callable[[Connection], None]:
    return lambda connection: connection.write(text.encode(errors="replace"))


def _pause(seconds: float) -> None:
    """Sleep about this long, so that commands that were refused together come back apart."""
    import random

    time.sleep(seconds * random.uniform(0.5, 1.5))
