"""Telling someone who fetches results that some of the files are on storage elements."""

from __future__ import annotations

from gridkit.base.errors import printable
from gridkit.base.files import is_plain_file, read_plain_file
from gridkit.bundle.outputs import uploads_file
from gridkit.client.address import split_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.jobs.delivery import Result

_MOST_SHOWN = 10


class UploadNotice:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._count = 0

    def add(self, job_id: str, result: Result) -> None:
        path = result.folder and f"{result.folder}/{uploads_file(split_id(job_id)[1])}"
        if path and is_plain_file(path):
            from gridkit.storage.listing import MOST_BYTES, parse_listing

            rows = parse_listing(read_plain_file(path, MOST_BYTES))
            self._count += len(rows)
            for file, name, url in rows[: _MOST_SHOWN - len(self._lines)]:
                self._lines.append(printable(f"{file} is at {url}, as {name}"))

    def lines(self) -> list[str]:
        more = self._count - len(self._lines)
        rest = f"{more:,} more are on storage elements; each workunit's DSUpload file says where"
        return self._lines + [rest] * bool(more)
