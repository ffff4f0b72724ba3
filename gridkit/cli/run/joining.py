"""gk-output --table: each row's values beside its output, as one table."""

from __future__ import annotations

import json
import os
import sys
import tempfile

from gridkit.base.errors import EXIT_NO, EXIT_OK, BadInput, is_error, printable
from gridkit.base.text import decode
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers
from gridkit.cli.run.index import row_pages
from gridkit.jobs.delivery import Result, shortfall, sync_stream
from gridkit.jobs.reading.sweeps import read_results
from gridkit.render.spreadsheet import apart_from, csv_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO, Any

    from gridkit.base.answers import ErrorRecord, FetchedJob
    from gridkit.cli.brokers import Brokers

_LARGEST = 1 << 20  # bytes of one workunit's output
_MOST_NOTES = 10


class JoinedTable:
    """`file` is a CSV among each workunit's results; without one, it takes standard output."""

    def __init__(self, brokers: Brokers, job_id: str, file: str) -> None:
        if file and (os.path.isabs(file) or ".." in file.split("/")):
            raise BadInput(f"--table takes a file among the results, not {printable(file)}")
        self._brokers = brokers
        self._job_id = job_id
        self._file = file
        self._name = file or "stdout"
        self._headings: dict[str, None] = {} if file else {"output": None}
        self._status = EXIT_OK
        self._gaps = 0

    def print(self) -> int:
        """Returns the exit status. The results wait on disk, since the last may add a column."""
        with (
            tempfile.TemporaryDirectory() as staging,
            open(f"{staging}/read", "w+") as read,
            open(f"{staging}/joined", "w+") as joined,
        ):
            answers = Answers(self._read_all(f"{staging}/fetched", read))
            jobs = list(answers)
            if not jobs:
                return answers.exit_status
            read.seek(0)
            own, write = self._join(read, joined), sys.stdout.buffer.write
            joined.seek(0)
            write(os.fsencode(csv_line([*own, *apart_from(own, self._headings, "result_")])))
            for left, cells in map(json.loads, joined):
                write(os.fsencode(csv_line([*left, *(cells.get(at, "") for at in self._headings)])))
        sync_stream(sys.stdout.buffer)
        if self._gaps > _MOST_NOTES:
            say(f"and {self._gaps - _MOST_NOTES:,} more rows have no result")
        message, lacking = shortfall(jobs[0], as_stream=True)
        if message:
            say(message)
        return max(answers.exit_status, lacking, self._status)

    def _read_all(self, staging: str, read: IO[str]) -> Iterator[FetchedJob | ErrorRecord]:
        fetched = self._brokers.about(
            [self._job_id], lambda to, ids: to.fetch(ids, staging, only_file=self._name)
        )
        for each in fetched:
            if isinstance(each, Result):
                try:
                    found: object = self._read(each)
                except BadInput as error:
                    found = str(error)
                read.write(json.dumps([each.index, found]) + "\n")
            else:
                self._job_id = self._job_id if is_error(each) else each["id"]
                yield each

    def _read(self, result: Result) -> list[dict[str, str]]:
        name, data = self._name, b""
        if result.folder and os.path.isfile(path := f"{result.folder}/{name}"):
            with open(path, "rb") as file:
                data = file.read(_LARGEST + 1)
        elif self._file:
            raise BadInput(f"it has no file {name}")
        if len(data) > _LARGEST:
            raise BadInput(f"its {name} is over the limit of {_LARGEST:,} bytes for a table")
        if not self._file:
            return [{"output": os.fsdecode(data).rstrip("\r\n")}]
        headings, rows = read_results(decode(data, name), name)
        return [dict(zip(headings, row)) for row in rows] or [{}]

    def _join(self, read: IO[str], joined: IO[str]) -> list[str]:
        """Write each row's own cells and its results. Returns the headings of the former."""
        results = map(json.loads, read)
        upcoming, own = next(results, None), list[str]()
        for page in row_pages(self._brokers, self._job_id):
            if not own:
                has_values = any(row["values"] for row in page["rows"])
                given = page["columns"] or ["value" if has_values else "name"]
                own = ["index", *apart_from(("index", "state"), given, "table_"), "state"]
            for row in page["rows"]:
                found: Any = "its result is missing"
                if upcoming and upcoming[0] == row["index"]:
                    found, upcoming = upcoming[1], next(results, None)
                if row["state"] != "done":
                    found = f"its state is {row['state']}"
                if isinstance(found, str):
                    self._note_gap(f"workunit {row['index']} ({row['name'][:60]}): {found}")
                    found = [{}]
                self._headings.update(dict.fromkeys(found[0]))
                left = [str(row["index"]), *(row["values"] or [row["name"]]), row["state"]]
                joined.writelines(json.dumps([left, cells]) + "\n" for cells in found)
        return own

    def _note_gap(self, note: str) -> None:
        self._gaps += 1
        self._status = EXIT_NO
        if self._gaps <= _MOST_NOTES:
            say(printable(note))
