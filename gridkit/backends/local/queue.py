"""A local CE's queue: an entry for each bundle, which is a link to its folder.

An entry is in waiting/ and then in running/, until all of its runner's processes have ended.
It is named BUNDLE.CPUS.SLOTS.URGENT.MEMORY.TOTAL, the last two in MiB.
"""

from __future__ import annotations

import os

from gridkit.base.files import list_folder, remove_file


class QueueEntry:
    def __init__(self, name: str) -> None:
        self.name = name
        self.bundle, self.cpus, self.slots, self.urgent, *memory = map(int, name.split("."))
        self.memory, self.total_memory = memory or (0, 0)  # format 1 has neither

    def fits_beside(self, others: list[QueueEntry]) -> bool:
        cpus, memory = sum(each.cpus for each in others), sum(each.memory for each in others)
        has_memory = not self.memory or memory + self.memory <= self.total_memory
        return not others or (cpus + self.cpus <= self.slots and has_memory)


class Queue:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.waiting = f"{folder}/waiting"
        self.running = f"{folder}/running"
        self.wakeup_folder = f"{folder}/bells"
        self.removals = f"{folder}/removals"  # a request for each folder that is left over

    def add(
        self, bundle: str, cpus: tuple[int, int], memory: tuple[int, int], *, urgent: bool
    ) -> None:
        """Queue a bundle. `cpus` and `memory` are pairs: the bundle's share, and the CE's total."""
        os.makedirs(self.running, exist_ok=True)
        os.makedirs(self.waiting, exist_ok=True)
        name = ".".join(map(str, (os.path.basename(bundle), *cpus, int(urgent), *memory)))
        os.symlink(bundle, f"{self.waiting}/{name}")

    def withdraw(self, bundles: set[str]) -> None:
        for name in list_folder(self.waiting):
            if name.partition(".")[0] in bundles:
                remove_file(f"{self.waiting}/{name}")


def bundles_in(folder: str) -> set[str]:
    """The names of the bundles that have an entry in a folder."""
    return {name.partition(".")[0] for name in list_folder(folder)}


def entries_in(folder: str) -> list[QueueEntry]:
    """A folder's entries, in the order in which they start."""
    return sorted(
        map(QueueEntry, list_folder(folder)), key=lambda entry: (-entry.urgent, entry.bundle)
    )
