"""The agent's record of each ARC job, from before it is created until it has been cleaned."""

from __future__ import annotations

import json
import os
import threading

from gridkit.base.files import (
    list_folder,
    make_folder,
    read_file,
    remove_drafts,
    remove_file,
    write_atomically,
)
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class ArcJob(Record):
    name: str  # it ends in its bundle's number
    bundle: str  # the path of the staged bundle
    asked: float  # when its creation was asked for
    id: str = ""  # empty until the answer to that has been recorded, or the job has been found
    cores: int = 1
    with_credential: bool = False
    credential: Sequence[int] = ()  # the version of the file from which the job's own was made
    credential_bytes: int = 0
    is_sent: bool = False  # all of its files are there
    has_started: bool = False
    node: str = ""
    ending: str = ""  # its last state, once all that it left has been fetched
    reason: str = ""
    is_unwanted: bool = False


class Ledger:
    """Make it with the agent's lock held. Any thread may use it."""

    def __init__(self, folder: str) -> None:
        make_folder(folder)
        self._folder = folder
        self._lock = threading.Lock()
        self._jobs: dict[str, ArcJob] = {}
        remove_drafts(folder)
        for key in filter(str.isalnum, list_folder(folder)):
            self._jobs[key] = ArcJob(**json.loads(read_file(f"{folder}/{key}")))
        self._keys = {id(job): key for key, job in self._jobs.items()}

    def jobs(self) -> list[ArcJob]:
        """The oldest first."""
        return sorted(self._jobs.copy().values(), key=lambda job: job.asked)

    def add(self, job: ArcJob) -> None:
        with self._lock:
            self._keys[id(job)] = key = os.urandom(8).hex()
            self._jobs[key] = job
        self.change(job)

    def change(self, job: ArcJob, **fields: object) -> None:
        with self._lock:
            if key := self._keys.get(id(job)):
                changed = json.dumps({**vars(job), **fields})
                write_atomically(f"{self._folder}/{key}", changed.encode())
            vars(job).update(fields)

    def remove(self, job: ArcJob) -> None:
        with self._lock:
            if key := self._keys.pop(id(job), ""):
                remove_file(f"{self._folder}/{key}")
                del self._jobs[key]
