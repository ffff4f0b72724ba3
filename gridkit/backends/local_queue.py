"""A local CE's queue: a ticket for each bundle, which is a link named BUNDLE.CPUS.SLOTS.URGENT."""

from __future__ import annotations

import os

from gridkit.base.files import list_folder, remove_file


class Ticket:
    def __init__(self, name: str) -> None:
        self.name = name
        self.bundle, self.cpus, self.slots, self.urgent = map(int, name.split("."))


class Queue:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.waiting = f"{folder}/waiting"
        self.running = f"{folder}/running"
        self.bells = f"{folder}/bells"
        self.lock = f"{folder}/lock"
        self.log = f"{folder}/log"

    def add(self, bundle: str, cpus: int, slots: int, *, urgent: bool) -> None:
        os.makedirs(self.running, exist_ok=True)
        os.makedirs(self.waiting, exist_ok=True)
        os.symlink(bundle, f"{self.waiting}/{os.path.basename(bundle)}.{cpus}.{slots}.{urgent:d}")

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
