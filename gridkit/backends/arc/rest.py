"""ARC's REST interface, in the part that versions 1.0 and 1.1 share. No answer is trusted."""

from __future__ import annotations

import io
import json
import re
from urllib.parse import quote

from gridkit.backends.arc.connection import Refused, Unreachable
from gridkit.base.errors import printable
from gridkit.broker.glue.rendering import as_list, children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, BinaryIO

    from gridkit.backends.arc.connection import Server

ENDED = ("FINISHED", "FAILED", "KILLED", "WIPED")
IN_BATCH_SYSTEM = ("QUEUING", "RUNNING", "HELD", "EXITINGLRMS", "OTHER")
LEAVING = ("EXECUTED", "FINISHING", "KILLING")
STATES = (
    *("ACCEPTING", "ACCEPTED", "PREPARING", "PREPARED", "SUBMITTING", "None"),
    *IN_BATCH_SYSTEM,
    *LEAVING,
    *ENDED,
)

_VERSIONS = ("1.1", "1.0")
_MOST_BYTES = 32 << 20  # of JSON
_MOST_TEXT_BYTES = 1 << 20
_AT_ONCE = 500
_ID = re.compile(r"[\w-]{1,100}", re.ASCII)


class Rest:
    """Each call raises a ProgramFailed if it gets no answer that it can use."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._version = ""

    def information(self) -> dict[str, Any]:
        return self._json("GET", "info?schema=glue2")

    def states(self) -> dict[str, str]:
        """Of all the credential's jobs. Only this list is current: `status` lags by minutes.

        It calls a job RUNNING from when the site's batch system has it.
        """
        jobs = children(self._json("GET", f"jobs?state={','.join(STATES)}"), "job")
        return {id_of(job): word(job.get("state")) for job in jobs if id_of(job)}

    def create(self, descriptions: Sequence[str]) -> list[tuple[str, str]]:
        """The id of each job, or else why it was refused."""
        several = "+" + "".join(f"({each})" for each in descriptions)
        text = descriptions[0] if len(descriptions) == 1 else several
        jobs = children(self._json("POST", "jobs?action=new", text, "application/rsl"), "job")
        if len(jobs) != len(descriptions):
            raise Unreachable(f"{self.server.host} answered for {len(jobs)} of the new jobs")
        return [
            (id_of(job) if word(job.get("status-code")) == "201" else "", word(job.get("reason")))
            for job in jobs
        ]

    def activities(self, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """GLUE 2's record of each job that has one."""
        return {
            id_of(job): activity
            for job in self._each("info", ids)
            for activity in children(job, "info_document", "ComputingActivity")
        }

    def order(self, action: str, ids: Sequence[str]) -> set[str]:
        """Kill or clean. Returns the jobs for which that has been taken on, or that are gone."""
        jobs = self._each(action, ids)
        return {id_of(job) for job in jobs if word(job.get("status-code")) in ("200", "202", "404")}

    def diagnosis(self, job: str, kind: str) -> str:
        """One of the server's own files about a job; empty if there is none."""
        text = io.BytesIO()
        try:
            self._request("GET", f"jobs/{job}/diagnose/{kind}", text.write, _MOST_TEXT_BYTES)
        except Refused:
            return ""
        return text.getvalue().decode(errors="replace")

    def files(self, job: str, folder: str) -> list[str]:
        """The names of the files in a folder of a job's, which may be missing."""
        try:
            listed = as_list(self._json("GET", f"jobs/{job}/session/{folder}").get("file"))
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return []
        return [each for each in listed if isinstance(each, str)]

    def put(self, job: str, name: str, body: bytes | BinaryIO) -> None:
        path = f"jobs/{job}/session/{quote(name)}"
        self._request("PUT", path, len, _MOST_TEXT_BYTES, body)

    def get(
        self, job: str, name: str, write: Callable[[bytes], object], most: int, start: int = 0
    ) -> bool:
        """Stream a job's file from an offset. False if there is no such file, or no more of it."""
        path, skip = f"jobs/{job}/session/{quote(name)}", start

        def on_status(status: int) -> None:
            nonlocal skip
            skip = 0 if status == 206 else start  # a server may pass over the range

        def rest(chunk: bytes) -> None:
            nonlocal skip
            write(chunk[skip:])
            skip = max(0, skip - len(chunk))

        headers = {"Range": f"bytes={start}-"} if start else {}
        try:
            self.server.request("GET", self._path(path), rest, most, None, headers, on_status)
        except Refused as refusal:
            if refusal.status not in (404, 416):
                raise
            return False
        return True

    def _each(self, action: str, ids: Sequence[str]) -> list[dict[str, Any]]:
        found = []
        for first in range(0, len(ids), _AT_ONCE):
            asked = json.dumps({"job": [{"id": each} for each in ids[first : first + _AT_ONCE]]})
            found += children(self._json("POST", f"jobs?action={action}", asked), "job")
        return found

    def _request(
        self,
        method: str,
        path: str,
        write: Callable[[bytes], object],
        most: int,
        body: bytes | BinaryIO | None = None,
        kind: str = "application/octet-stream",
    ) -> None:
        headers = {} if body is None else {"Content-Type": kind}
        self.server.request(method, self._path(path), write, most, body, headers)

    def _json(
        self, method: str, path: str, text: str = "", kind: str = "application/json"
    ) -> dict[str, Any]:
        answer = io.BytesIO()
        self._request(method, path, answer.write, _MOST_BYTES, text.encode() or None, kind)
        try:
            # ARC answers nothing for an empty list, and leaves control characters unescaped.
            found = json.loads(answer.getvalue().decode(errors="replace") or "{}", strict=False)
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise Unreachable(f"{self.server.url} does not answer as an ARC CE does")
        return found

    def _path(self, path: str) -> str:
        if path and not self._version:
            try:
                offered = as_list(self._json("GET", "").get("version"))
            except Refused as refusal:
                raise Unreachable(f"{self.server.url} has no REST interface: {refusal}") from None
            self._version = next((each for each in _VERSIONS if each in offered), "")
            if not self._version:
                raise Unreachable(f"{self.server.url} offers neither version 1.0 nor 1.1")
        return f"rest/{self._version}/{path}" if path else "rest"


def id_of(job: dict[str, Any]) -> str:
    """Empty unless it is safe in a URL."""
    found = job.get("id")
    return found if isinstance(found, str) and _ID.fullmatch(found) else ""


def word(value: object) -> str:
    """A server's text, fit to be shown."""
    return printable(" ".join(str(value).split())[:300]) if isinstance(value, (str, int)) else ""
