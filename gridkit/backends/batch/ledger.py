"""What the back end and its agent tell each other, in a folder for each cluster.

The back end leaves a ticket for each bundle to submit or cancel. The agent alone writes the ledger,
and removes a ticket only once the ledger has its bundle.
"""

from __future__ import annotations

import json
import os
import time

from gridkit.base.files import list_folder, read_file, remove_file, write_atomically
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

REFUSED = "refused"  # two more states, beside Slurm's
FORGOTTEN = "forgotten"

_BARRED_SECONDS = 600


class Ticket(Record):
    ce: str
    bundle: str  # its folder
    work: str = ""  # names the workunits that ask the same of this CE
    logs: str = ""  # the folder for what its job prints
    options: list[str]  # sbatch's; none for a bundle that only has to be looked for
    arguments: list[str]  # the batch script's
    array_size: int = 0
    job_count: int = 0


class Entry(Record):
    ce: str
    bundle: str
    state: str
    work: str = ""
    id: str = ""
    log: str = ""
    ended: float = 0  # when that was first seen
    detail: str = ""


class Ledger(Record):
    partitions: dict[str, dict[str, Any]]
    entries: dict[str, dict[str, Any]]  # by bundle number
    own: dict[str, list[int]]  # each CE's running jobs, waiting jobs and cores in use
    stuck: dict[str, str]  # why a CE's jobs will not start as things are
    looked: float = 0  # when Slurm was last asked, with or without an answer
    jobs: int = 0  # that count towards MaxJobCount
    fault: str = ""
    full: Sequence[str] = ()  # the CEs that have reached a limit on submitted jobs
    in_doubt: bool = True  # Slurm may have a job that is not among the entries

    def is_due(self, seconds: float) -> bool:
        """An idle site asks less often."""
        is_busy = self.entries or self.fault or self.full
        return not 0 <= time.time() - self.looked < seconds * (1 if is_busy else 4)


class AgentFolder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.lock = f"{folder}/lock"
        self.log = f"{folder}/log"
        self.script = f"{folder}/batch-script"
        self.to_submit = f"{folder}/to-submit"
        self.to_cancel = f"{folder}/to-cancel"
        self._barred = f"{folder}/barred"
        self._ledger = f"{folder}/ledger.json"

    def make_folders(self) -> None:
        for folder in (self.to_submit, self.to_cancel, self._barred):
            os.makedirs(folder, exist_ok=True)

    def version(self) -> object:
        try:
            found = os.stat(self._ledger)
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def ledger(self) -> Ledger:
        """One that a power cut has taken is made again from what Slurm lists."""
        fields = _read(self._ledger)
        return Ledger(**fields) if fields else Ledger(partitions={}, entries={}, own={}, stuck={})

    def save(self, ledger: Ledger) -> None:
        write_atomically(self._ledger, json.dumps(vars(ledger)).encode(), durable=False)

    def add(self, ticket: Ticket) -> None:
        path = f"{self.to_submit}/{os.path.basename(ticket.bundle)}"
        write_atomically(path, json.dumps(vars(ticket)).encode(), durable=False)

    def tickets(self) -> dict[str, Ticket]:
        found = {}
        for number in sorted(numbers_in(self.to_submit), key=int):
            if fields := _read(f"{self.to_submit}/{number}"):
                found[number] = Ticket(**fields)
            else:
                remove_file(f"{self.to_submit}/{number}")
        return found

    def bar(self, work: str, why: str) -> None:
        """For a while, such work is to wait or go elsewhere, and leave the room to others."""
        write_atomically(f"{self._barred}/{work}", why.encode(), durable=False)

    def why_barred(self, work: str) -> str:
        return read_file(f"{self._barred}/{work}").decode()

    def lift_bars(self, older_than: float = _BARRED_SECONDS) -> None:
        for path in (f"{self._barred}/{name}" for name in list_folder(self._barred)):
            try:
                if abs(time.time() - os.path.getmtime(path)) >= older_than:
                    os.unlink(path)
            except FileNotFoundError:
                continue  # it was a bar being written

    def ask_to_cancel(self, number: str) -> None:
        os.close(os.open(f"{self.to_cancel}/{number}", os.O_CREAT | os.O_WRONLY, 0o600))


def numbers_in(folder: str) -> set[str]:
    return set(filter(str.isdecimal, list_folder(folder)))


def _read(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            fields: dict[str, Any] = json.load(file)
    except (FileNotFoundError, ValueError):
        return None
    return fields
