"""A local CE's queue: a ticket for each bundle, which is a link to its folder.

A ticket is named BUNDLE.CPUS.SLOTS.URGENT.MEMORY.TOTAL, the last two in MiB.
"""

from __future__ import annotations

import os

from gridkit.base.files import list_folder, remove_file


class Ticket:
    def __init__(self, name: str) -> None:
        self.name = name
        self.bundle, self.cpus, self.slots, self.urgent, *memory = map(int, name.split("."))
        self.memory, self.total_memory = memory or (0, 0)  # format 1 has neither

    def fits_beside(self, others: list[Ticket]) -> bool:
        cpus, memory = sum(each.cpus for each in others), sum(each.memory for each in others)
        has_memory = not self.memory or memory + self.memory <= self.total_memory
        return not others or (cpus + self.cpus <= self.slots and has_memory)


class Queue:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.waiting = f"{folder}/waiting"
        self.running = f"{folder}/running"
        self.bells = f"{folder}/bells"
        self.lock = f"{folder}/lock"
        self.log = f"{folder}/log"

    def add(
        self, bundle: str, cpus: tuple[int, int], memory: tuple[int, int], *, urgent: bool
    ) -> None:
        """`cpus` and `memory` each have what the bundle takes, and what the CE has."""
        os.makedirs(self.running, exist_ok=True)
        os.makedirs(self.waiting, exist_ok=True)
        name = ".".join(map(str, (os.path.basename(bundle), *cpus, int(urgent), *memory)))
        os.symlink(bundle, f"{self.waiting}/{name}")

    def waiting_names(self) -> set[str]:
        return {name.partition(".")[0] for name in list_folder(self.waiting)}

    def withdraw(self, bundles: set[str]) -> None:
        _remove(self.waiting, bundles)

    def forget(self, bundle: str) -> None:
        _remove(self.running, {bundle})


def tickets_in(folder: str) -> list[Ticket]:
    """In the order in which they start."""
    return sorted(
        map(Ticket, list_folder(folder)), key=lambda ticket: (-ticket.urgent, ticket.bundle)
    )


def _remove(folder: str, bundles: set[str]) -> None:
    for name in list_folder(folder):
        if name.partition(".")[0] in bundles:
            remove_file(f"{folder}/{name}")
