"""A local CE's queue: an entry for each bundle, which is a link to its folder.

An entry is in waiting/ and then in running/, until all of its runner's processes have ended.
It is named BUNDLE.CPUS.SLOTS.URGENT.MEMORY.TOTAL, the last two in MiB. One that needs GPUs has
.GPUS after that, and its folder has a file that lists those which it may be given.
"""

from __future__ import annotations

import json
import os

from gridkit.backends.gpus.devices import GpuPool
from gridkit.backends.local.admission import Demand
from gridkit.base.files import list_folder, read_file, remove_file, write_atomically

_POOL = "gpus"


class QueueEntry(Demand):
    def __init__(self, folder: str, name: str) -> None:
        self.name, self._link = name, f"{folder}/{name}"
        self.bundle, self.cpus, self.slots, self.urgent, *more = map(int, name.split("."))
        self.memory, self.total_memory, self.gpus = (*more, 0, 0, 0)[:3]  # format 1 has none

    def pool(self) -> GpuPool:
        return GpuPool(**json.loads(read_file(f"{self._link}/{_POOL}") or "{}"))


class Queue:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.waiting = f"{folder}/waiting"
        self.running = f"{folder}/running"
        self.wakeup_folder = f"{folder}/bells"
        self.removals = f"{folder}/removals"  # a request for each folder that is left over

    def add(
        self,
        bundle: str,
        cpus: tuple[int, int],
        memory: tuple[int, int],
        gpus: tuple[int, GpuPool] | None = None,
        *,
        urgent: bool,
    ) -> None:
        """Queue a bundle. Each pair is the bundle's share, and the CE's total."""
        os.makedirs(self.running, exist_ok=True)
        os.makedirs(self.waiting, exist_ok=True)
        name = ".".join(map(str, (os.path.basename(bundle), *cpus, int(urgent), *memory)))
        if gpus:
            write_atomically(f"{bundle}/{_POOL}", json.dumps(vars(gpus[1])).encode())
            name += f".{gpus[0]}"
        os.symlink(bundle, f"{self.waiting}/{name}")

    def waiting_for_gpus(self, bundle: str) -> QueueEntry | None:
        """A bundle's entry, if it needs GPUs and has not started."""
        prefix = f"{os.path.basename(bundle)}."
        names = list_folder(self.waiting) if os.path.exists(f"{bundle}/{_POOL}") else ()
        return next((QueueEntry(self.waiting, n) for n in names if n.startswith(prefix)), None)

    def withdraw(self, bundles: set[str]) -> None:
        for name in list_folder(self.waiting):
            if name.partition(".")[0] in bundles:
                remove_file(f"{self.waiting}/{name}")


def bundles_in(folder: str) -> set[str]:
    """The names of the bundles that have an entry in a folder."""
    return {name.partition(".")[0] for name in list_folder(folder)}


def entries_in(folder: str) -> list[QueueEntry]:
    """A folder's entries, in the order in which they start."""
    entries = [QueueEntry(folder, name) for name in list_folder(folder)]
    return sorted(entries, key=lambda entry: (-entry.urgent, entry.bundle))
