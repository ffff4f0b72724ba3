"""A broker on another host, with the methods of the local service."""

from __future__ import annotations

import os
import time

from gridkit.client.address import full_id
from gridkit.client.connection import Connection, Garbled, Unreachable
from gridkit.jobs.job import is_job_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from gridkit.base.tarstream import Sink
    from gridkit.classad import ClassAd
    from gridkit.jobs.delivery import Result

    Plain = dict[str, Any]

_RECONNECTIONS = 5
_LARGEST_NOTES = 64 << 20


class Remote:
    """With `nick`, the broker refuses every request unless the key is that scientist's."""

    def __init__(self, address: str, nick: str | None = None) -> None:
        self.address = address
        self.on_bytes: Callable[[int], None] = lambda _: None
        self._nick = nick

    def connect(self, verb: str, *words: str, **options: object) -> Connection:
        """An option that is True is a flag. One that is None or False is left out."""
        written = [
            f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
            for name, value in {**options, "nick": self._nick}.items()
            if value is not None and value is not False
        ]
        return Connection(self.address, [verb, *written, *words], self.on_bytes)

    def ask(
        self, verb: str, *words: str, text: str | None = None, **options: object
    ) -> Iterator[Plain]:
        """The answer to a request, which is given `text` to read."""
        with self.connect(verb, *words, **options) as connection:
            _send(connection, text or "")
            yield from map(self.with_full_ids, connection.records())

    def _about(
        self, verb: str, ids: Sequence[str], *words: str, **options: object
    ) -> Iterator[Plain]:
        """However many ids there are, they cost one connection."""
        return self.ask(verb, *words, "-", text="\n".join(ids), **options)

    def status(
        self, ids: Sequence[str] | None, *, waves: bool = False, nodes: bool = False
    ) -> Iterator[Plain]:
        if ids is None:
            return self.ask("status", waves=waves, nodes=nodes)
        return self._about("status", ids, waves=waves, nodes=nodes)

    def workunits(self, ids: Sequence[str]) -> Iterator[Plain]:
        return self._about("status", ids, workunits=True)

    def log(
        self, ids: Sequence[str], *, attempts: bool = True, index: int | None = None
    ) -> Iterator[Plain]:
        return self._about("log", ids, no_attempts=not attempts, workunit=index)

    def queue(self, names: Sequence[str]) -> Iterator[Plain]:
        return self._about("queue", names) if names else self.ask("queue")

    def figures(self, period: int, *, brief: bool) -> Plain:
        (figures,) = self.ask("stats", period=period, json=not brief)
        for table in ("attention", "causes", "waves"):  # "jobs" has them already
            for row in figures[table]:
                row["id"] = row["id"] and full_id(self.address, row["id"])
        return figures

    def list_matches(self, ad: ClassAd, *, explain: bool = False, ce: str | None = None) -> Plain:
        from gridkit.classad import unparse

        (record,) = self.ask("list-match", text=unparse(ad), explain=explain, ce=ce)
        return record

    def act(self, action: str, ids: Sequence[str], number: int = 0) -> Iterator[Plain]:
        if action == "resume":
            return self._about("retry", ids, cancelled=True)
        return self._about(action, ids, *([str(number)] if action in ("priority", "move") else []))

    def wait(self, ids: Sequence[str], seconds: float | None) -> Iterator[list[Plain]]:
        """A wait can be long, so a connection that is cut is made again."""
        deadline = None if seconds is None else time.monotonic() + seconds
        tries_left = 1
        while True:
            left = None if deadline is None else max(0, round(deadline - time.monotonic()))
            try:
                for record in self._about("wait", ids, timeout=left):
                    tries_left = _RECONNECTIONS
                    yield record["jobs"]
                return
            except Unreachable:
                tries_left -= 1
                if not tries_left or left == 0:
                    raise
                time.sleep(2 ** (_RECONNECTIONS - tries_left - 1))

    def fetch(self, ids: Sequence[str], staging: str | Sink) -> Iterator[Plain | Result]:
        from gridkit.base.tarstream import BadArchive

        with self.connect("output", "-", stdout=not isinstance(staging, str)) as connection:
            _send(connection, "\n".join(ids))
            connection.end_input()
            connection.first_record()  # a refusal would come here, in the archive's place
            try:
                yield from self._unpack(connection, staging)
            except BadArchive:
                raise connection.failure() from None

    def _unpack(self, connection: Connection, staging: str | Sink) -> Iterator[Plain | Result]:
        """A result is yielded only once the member after it shows that it is whole."""
        from gridkit.base import tarstream
        from gridkit.base.files import remove_tree
        from gridkit.jobs.delivery import Result

        tar = tarstream.Reader(tarstream.decompressing(connection))
        result = None
        notes: Plain = {}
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
                    has_job = bool(notes["id"]) and "error" not in notes
                    yield self.with_full_ids(notes)
            elif not (member.is_folder and has_job and member.name.isdecimal()):
                raise Garbled(self.address)
            elif isinstance(staging, str):
                os.makedirs(staging, exist_ok=True)
                result = Result(int(member.name), tar.extract(member, staging), succeeded=True)
                result.is_a_copy, result.earlier = True, notes.pop("earlier", [])
        if result:
            yield result

    def with_full_ids(self, record: Plain) -> Plain:
        """Folders are named after ids, so one that is none is refused, unless in an error."""
        for field in ("id", "continuity", "next"):
            if record.get(field) is not None:
                if "error" not in record and not _is_id(record[field]):
                    raise Garbled(self.address)
                record[field] = full_id(self.address, record[field])
        for job in record.get("jobs", ()):
            self.with_full_ids(job)
        return record


def _is_id(text: object) -> bool:
    job_id, dot, wave = str(text).partition(".")
    return is_job_id(job_id) and (wave.isdecimal() or not dot)


def _send(connection: Connection, text: str) -> None:
    try:
        connection.write(text.encode(errors="replace"))
    except BrokenPipeError:
        pass  # the answer will say why
