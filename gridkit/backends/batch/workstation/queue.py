"""A workstation's queue: the files in which its jobs wait, run and end.

An element of a job is an empty file ID.INDEX, which moves from waiting/ to running/ to ended/.
It is locked while it runs, so no process id is ever stored. Each host has a folder of its own,
since workstations may share a home. What a reboot makes void is in a folder named for the boot.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from functools import lru_cache

from gridkit.backends.gpus.devices import GpuPool
from gridkit.backends.local.admission import Demand
from gridkit.base.files import list_folder, read_file, remove_file, remove_tree, write_atomically
from gridkit.base.record import Record
from gridkit.base.unix.locks import is_locked
from gridkit.base.unix.processes import end_marked
from gridkit.node.system import boot_id, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

MARK = "GRIDKIT_WORKSTATION_JOB"  # in the environment of every process that a job starts
INDEX = "GRIDKIT_ARRAY_INDEX"

# How a job has ended.
COMPLETED, FAILED, KILLED = "completed", "failed", "killed"
CANCELLED, REBOOTED = "cancelled", "rebooted"

_KEPT_SECONDS = 30
_FAULTS_KEPT_SECONDS = 7 * 24 * 3600  # for a broker that has been away


class HostRequest(Record):
    name: str = ""
    script: str = ""
    log: str = ""
    indexes: Sequence[int] = ()
    cpus: int = 1
    slots: int = 1
    memory: int = 0
    total_memory: int = 0
    gpus: int = 0
    group: str = ""
    pool: Mapping[str, Any] = {}
    variables: Mapping[str, str] = {}


class HostJob(Demand):
    """One element."""

    def __init__(self, queue: HostQueue, name: str) -> None:
        self.name = name
        self.id, self.index = name.split(".")
        self.request = asked = _request(f"{queue.requests}/{self.id}")
        self.cpus, self.slots, self.group = asked.cpus, asked.slots, asked.group
        self.memory, self.total_memory, self.gpus = asked.memory, asked.total_memory, asked.gpus

    def pool(self) -> GpuPool:
        return GpuPool(**self.request.pool)


@lru_cache(maxsize=4096)
def _request(path: str) -> HostRequest:
    try:
        return HostRequest(**json.loads(read_file(path)))
    except ValueError:  # A power cut has emptied it, so it does nothing.
        return HostRequest()


class HostQueue:
    def __init__(self, top: str) -> None:
        self.top = top
        # Machines that were cloned may share either of these.
        machine = zlib.crc32(text_of("/etc/machine-id").encode())
        self.folder = f"{top}/{os.uname().nodename}-{machine:08x}"
        self.requests = f"{self.folder}/requests"
        self.waiting = f"{self.folder}/waiting"
        self.ended = f"{self.folder}/ended"  # here the time and the status are added to the name
        self.boot = f"{self.folder}/boot-{boot_id()}"
        self.running = f"{self.boot}/running"
        self.cancelled = f"{self.boot}/cancelled"
        self.wakeup_folder = f"{self.boot}/bells"

    def make(self) -> None:
        os.makedirs(self.top, 0o700, exist_ok=True)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        for folder in (self.requests, self.waiting, self.ended, self.running, self.cancelled):
            os.makedirs(folder, exist_ok=True)

    def add(self, request: HostRequest) -> str:
        """Returns the job's id. Ids rise, and give the order in which jobs start."""
        job_id = f"{time.time_ns() // 1000}{os.getpid() % 1000:03}"
        content = json.dumps(vars(request)).encode()
        write_atomically(f"{self.requests}/{job_id}", content, durable=False, mode=0o600)
        for index in request.indexes or [0]:
            _touch(f"{self.waiting}/{job_id}.{index}")
        return job_id

    def jobs_in(self, folder: str) -> list[HostJob]:
        jobs = [HostJob(self, name) for name in _names(folder)]
        return sorted(jobs, key=lambda job: (int(job.id), int(job.index)))

    def ended_jobs(self) -> list[tuple[HostJob, str]]:
        parts = (name.rsplit(".", 2) for name in _names(self.ended))
        return [(HostJob(self, name), status) for name, _, status in parts]

    def end(self, folder: str, name: str, status: str) -> bool:
        """Returns whether it was still in that folder."""
        try:
            os.rename(f"{folder}/{name}", f"{self.ended}/{name}.{time.time():.0f}.{status}")
        except FileNotFoundError:
            return False
        return True

    def cancel(self, name: str) -> None:
        has_started = not self.end(self.waiting, name, CANCELLED)
        if has_started and os.path.exists(f"{self.running}/{name}"):
            _touch(f"{self.cancelled}/{name}")

    def mark_of(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def end_the_dead(self) -> None:
        """Note each job whose supervisor was killed or rebooted, and end what it has left."""
        for name in _names(self.running):
            if not is_locked(path := f"{self.running}/{name}") and os.path.exists(path):
                end_marked(MARK, self.mark_of(name))
                self.end(self.running, name, KILLED)
        for each in list_folder(self.folder):
            if each.startswith("boot-") and (boot := f"{self.folder}/{each}") != self.boot:
                for name in _names(f"{boot}/running"):
                    self.end(f"{boot}/running", name, REBOOTED)
                with contextlib.suppress(OSError):
                    remove_tree(boot)

    def forget_old(self) -> None:
        now = time.time()
        for name in _names(self.ended):
            _, ended, status = name.rsplit(".", 2)
            kept = _KEPT_SECONDS if status in (COMPLETED, CANCELLED) else _FAULTS_KEPT_SECONDS
            if int(ended) + kept < now:
                remove_file(f"{self.ended}/{name}")
        folders = (self.waiting, self.running, self.ended)  # in the order in which jobs move
        used = {name.partition(".")[0] for folder in folders for name in _names(folder)}
        for job_id in _names(self.requests):
            if job_id not in used and int(job_id) / 1e9 + _KEPT_SECONDS < now:
                remove_file(f"{self.requests}/{job_id}")
        for name in _names(self.cancelled):
            if not os.path.exists(f"{self.running}/{name}"):
                remove_file(f"{self.cancelled}/{name}")


def _names(folder: str) -> list[str]:
    """Without drafts, and NFS's names for files that were removed while open."""
    return [name for name in list_folder(folder) if not name.startswith(".")]


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
