"""Every path under a site's home. See gridkit-home(5)."""

from __future__ import annotations

import os

# In a job's archive, and where that is unpacked.
FILES = "files"
ROWS = "rows.jsonl"


class Layout:
    def __init__(self, home: str) -> None:
        self.home = home
        self.store = f"{home}/store.db"
        self.host = f"{home}/store.host"
        self.audit = f"{home}/audit.log"
        self.reserve = f"{home}/reserve"
        self.spool = f"{home}/spool"
        self.jobs = f"{home}/jobs"
        self.bundles = f"{home}/bundles"
        self.ces = f"{home}/ces"
        self.wakeup_folder = f"{home}/bells"
        self.dispatch_lock = f"{home}/dispatch.lock"
        # Held to remove a job's files, and by those who need them to stay. It comes first.
        self.removal_lock = f"{home}/removal.lock"
        self.feeding = f"{home}/feeding"  # a lock for each subproject
        self.notifying = f"{home}/notifying"  # a lock for each job whose notification runs
        self.alone = f"{home}/alone"  # a lock for each job that gk-run is running

    def make_folders(self) -> None:
        """Private, even in a home that somebody made open to all."""
        for folder in (
            self.spool,
            self.jobs,
            self.bundles,
            self.ces,
            self.wakeup_folder,
            self.feeding,
            self.notifying,
            self.alone,
        ):
            os.makedirs(folder, 0o700, exist_ok=True)

    def assimilating(self, subproject: str) -> str:
        """The lock of a subproject's assimilator. It holds the key of the job in hand."""
        return f"{self.notifying}/.{subproject}"

    def job(self, job_id: str) -> JobFolder:
        return JobFolder(f"{self.jobs}/{job_id}")

    def bundle(self, number: int) -> str:
        return f"{self.bundles}/{number}"

    def ce(self, key: int) -> str:
        return f"{self.ces}/{key}"


class JobFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.unpacked = f"{path}/unpacked"
        self.files = f"{self.unpacked}/{FILES}"
        self.rows = f"{self.unpacked}/{ROWS}"
        self.sendings = f"{path}/sendings"  # only a job that uploads files has it
        self.waves = f"{path}/waves"
        self.undelivered = f"{path}/undelivered"  # there until the job's gk-run has ended well

    def output(self, index: int) -> str:
        return f"{self.path}/output/{_spread(index)}"

    def checkpoint(self, wave: int, index: int) -> str:
        return f"{self.waves}/{wave}/{_spread(index)}"


def _spread(index: int) -> str:
    """No folder holds more than a thousand of the first billion."""
    return f"{index // 1_000_000:03}/{index // 1000 % 1000:03}/{index}"
