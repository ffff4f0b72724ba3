"""Delivering a run's results, and noting them in its record. Every step can be repeated."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress

from gridkit.base.errors import BadInput, TryLater, is_error, printable
from gridkit.base.files import remove_tree
from gridkit.cli.entry import say
from gridkit.cli.resume.changes import Changes
from gridkit.cli.resume.record import (
    HAS_OUTPUT,
    INDEX,
    IS_DONE,
    JOB,
    RESULT,
    STALE,
    Header,
    read_entries,
    write_record,
)
from gridkit.cli.run.folder import aside_of, deliver, rearrange
from gridkit.cli.run.index import row_pages, write_index
from gridkit.jobs.delivery import paths_in
from gridkit.jobs.results.names import ASSIMILATING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Set

    from gridkit.base.answers import JobStatus, Row
    from gridkit.cli.brokers import Brokers
    from gridkit.cli.resume.changes import Span
    from gridkit.cli.resume.named_files import Marker
    from gridkit.cli.resume.record import Entry

_TICK, _CLOCK_SLACK = 0.02, 2.0  # seconds; on this host, and on another


class Settlement:
    """`path` is the record's, and `folder` is empty for a command whose output is printed."""

    def __init__(self, brokers: Brokers, path: str, header: Header, folder: str) -> None:
        self._brokers = brokers
        self._path = path
        self._header = header
        self._folder = folder
        self._ran: dict[int, Span] = {}
        self._cut_off: set[int] = set()
        self._job_ended = 0.0
        self._host = os.uname().nodename

    def unassimilated(self, job: JobStatus) -> set[int]:
        """The workunits that are done, and whose results the assimilator has yet to see."""
        now = job if job["ended"] else status_of(self._brokers, job["id"])
        if not (now and "owed" in now and now["owed"]["assimilator"]):
            return set()
        rows = (row for page in row_pages(self._brokers, job["id"]) for row in page["rows"])
        return {row["index"] for row in rows if row["state"] == ASSIMILATING}

    def deliver(self, without: Set[int]) -> tuple[bool, int]:
        """Deliver all but these. Returns whether the job was there, and the exit status."""
        header, folder = self._header, self._folder
        if header.is_settled and not header.is_dag:  # and gk-retry has run more
            results = (entry[RESULT] for entry in read_entries(self._path, header))
            without = without | {at for at, each in enumerate(results) if each and each[IS_DONE]}
        elif not header.is_settled:
            rearrange(folder, header.job, header.moves)
        status = 1
        try:
            was_there, status = deliver(
                self._brokers, header.job, folder, only_new=header.reuses, without=without
            )
        finally:
            if status and os.path.isdir(aside_of(folder, header.job)):
                say(f"the earlier results are kept in {aside_of(folder, header.job)}")
        return was_there, status

    def note(self, job: JobStatus, marker: Marker, *, is_late: bool) -> None:
        """Write the index and the record, once the results are delivered."""
        header, folder = self._header, self._folder
        self._job_ended = job["ended"] or time.time()
        pages = row_pages(self._brokers, header.job)
        rows = write_index(folder, pages) if folder else (r for page in pages for r in page["rows"])
        entries: Iterable[Entry] = read_entries(self._path, header)
        entries = self._of_nodes([*entries], rows) if header.is_dag else self._with(entries, rows)
        if header.in_place:
            entries = list(entries)
            Changes(header, entries, marker, self._ran, is_late=is_late).apply()
            header.cut_off = sorted(self._cut_off)
        header.is_settled, header.ended, header.moves = True, job["ended"], ()
        header.is_whole = job["state"] == "done"
        write_record(self._path, header, entries)
        if folder and header.discards:
            remove_tree(aside_of(folder, header.job))
        elif folder:
            with suppress(OSError):
                os.rmdir(aside_of(folder, header.job))

    def _with(self, entries: Iterable[Entry], rows: Iterator[Row]) -> Iterator[Entry]:
        for entry in entries:
            row = next(rows, None)
            if row and self._is_news(entry) and "wave" in row:
                if row["state"] == "done" or row["wave"] > 1:
                    entry[RESULT] = self._result(row, is_done=row["state"] == "done")
                self._note_span(row["index"], row)
            elif row and entry[RESULT] and row["state"] == "done":
                self._note_holder(entry, row["index"])
            yield entry
        for _ in rows:
            pass  # the index is in place after the last

    def _of_nodes(self, entries: list[Entry], rows: Iterator[Row]) -> list[Entry]:
        """A node is done if all of its workunits are. The first of them has the node's place."""
        news = {at for at, entry in enumerate(entries) if self._is_news(entry)}
        undone = set()
        started: dict[int, Row] = {}
        for row in rows:
            at = row.get("place", row["index"])
            if row["state"] != "done":
                undone.add(at)
            if at in news and "wave" in row:
                if row["state"] == "done":
                    started.setdefault(at, row)
                self._note_span(at, row)
        for at, entry in enumerate(entries):
            if at in started:
                entry[RESULT] = self._result(started[at], is_done=at not in undone)
            elif entry[RESULT] and at not in undone and at not in news:
                self._note_holder(entry, at)
        return entries

    def _note_holder(self, entry: Entry, index: int) -> None:
        """The job has a reused result too, unless that was only in the folder."""
        if entry[RESULT][HAS_OUTPUT] is not None:
            entry[RESULT][JOB], entry[RESULT][INDEX] = self._header.job, index

    @staticmethod
    def _is_news(entry: Entry) -> bool:
        result = entry[RESULT]
        return result is None or (result != STALE and not result[IS_DONE])

    def _result(self, row: Row, *, is_done: bool) -> list[object]:
        files = []
        if self._folder and is_done and (row["has_output"] or "/" in row["folder"]):
            top = f"{self._folder}/{row['folder'].partition('/')[0] or row['index']}"
            with suppress(FileNotFoundError):
                found = (path[len(top) + 1 :] for path in paths_in(top)[1:])
                files = [name for name in found if name != "stderr"]
        files = [] if files == ["stdout"] else files
        index = row.get("place", row["index"])
        return [self._header.job, index, row["wave"], is_done, row["has_output"], files, []]

    def _note_span(self, at: int, row: Row) -> None:
        if self._header.in_place and "started" in row:
            slack = _TICK if row["node"] in ("", self._host) else _CLOCK_SLACK
            began, ended = row["started"] - slack, row["started"] + row["seconds"] + slack
            status = row["exit"]
            if row["state"] != "done" and (status is None or status < 0):
                self._cut_off.add(at)
                if not row["seconds"]:  # its runner was lost, and its end is not known
                    ended = min(self._job_ended, self._boot_after(row))
            first, last = self._ran.get(at, (1e30, 0))
            self._ran[at] = min(first, began * 1e9), max(last, ended * 1e9)

    def _boot_after(self, row: Row) -> float:
        """When this host started again, if it has done so since the workunit began on it."""
        from gridkit.node.system import boot_time

        booted = boot_time()
        return booted if row["node"] == self._host and row["started"] < booted else math.inf


def status_of(brokers: Brokers, job_id: str) -> JobStatus | None:
    """None if its broker has no such job."""
    if "@" not in job_id and not brokers.is_local:
        return None
    (job,) = brokers.about([job_id], lambda to, ids: to.status(ids))
    if not is_error(job):
        return job
    if job["exit"] != BadInput.exit_status:
        raise TryLater(printable(job["error"]))
    return None
