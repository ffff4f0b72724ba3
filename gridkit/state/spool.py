"""The spool: one write-once archive for each submission.

An archive is written in `partial/`, accepted by its rename into `new/`, and moved to `admitted/`
once the store has a row for it. Its large inputs may be in a folder of `clones/`, which has the
name that the archive had in `partial/`.
"""

from __future__ import annotations

import os
import time

from gridkit.base.errors import BadInput, GridError, TryLater
from gridkit.base.files import (
    list_folder,
    make_folder,
    remove_file,
    remove_tree,
    sync,
    sync_all,
    write_atomically,
)
from gridkit.base.record import Record
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.jobs.job import is_job_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import BinaryIO

FORMAT = 1
LONGEST_UPLOAD = 86400  # seconds

_SUFFIX = ".tar.gz"


class Arrival(Record):
    id: str
    write: Callable[[BinaryIO, str], None]  # gets the archive, and the path for a folder of clones
    check: Callable[[], None]  # may refuse it, lastly when no other submission can slip in
    check_id: Callable[[], None]  # may refuse it even if its id is there already


class Spool:
    def __init__(self, folder: str, *, create: bool = True) -> None:
        self._partial = f"{folder}/partial"
        self._new = f"{folder}/new"
        self._admitted = f"{folder}/admitted"
        self._withdrawn = f"{folder}/withdrawn"
        self.clones = f"{folder}/clones"
        self._lock = f"{folder}/lock"
        try:
            with open(f"{folder}/FORMAT", encoding="utf-8", errors="replace") as file:
                found = file.read().strip()
        except FileNotFoundError:
            if not create:
                return
            for each in (self._partial, self._new, self._admitted, self._withdrawn):
                make_folder(each)
            write_atomically(f"{folder}/FORMAT", b"%d\n" % FORMAT)
            return
        if found != str(FORMAT):
            origin = "comes from a newer gridkit" if found.isdigit() else "is unknown"
            raise BadInput(
                f"{folder}: spool format {found} {origin}; this one reads format {FORMAT}"
            )

    def accept(self, arrivals: Sequence[Arrival]) -> list[GridError | OSError | None]:
        """Put jobs safely on disk, in order, unless they are there already.

        Returns None for each that is, or else its fault. A fault that may pass ends the list.
        """
        names = [f"{each.id}.{os.urandom(4).hex()}" for each in arrivals]
        drafts = [Lock(f"{self._partial}/{name}") for name in names]
        try:
            with Lock(self._lock):
                for draft in drafts:
                    draft.acquire()
            faults = _in_turn(self._write, arrivals, names, [None] * len(arrivals))
            sync_all([draft.path for draft, fault in zip(drafts, faults) if not fault])
            with Lock(self._lock):
                faults = _in_turn(self._enter, arrivals, names, faults)
            sync(self._new)
            return faults
        finally:
            for name, draft in zip(names, drafts):
                if os.path.lexists(draft.path):  # it has not been accepted
                    remove_tree(f"{self.clones}/{name}")
                    remove_file(draft.path)
                draft.release()

    def _write(self, arrival: Arrival, name: str) -> None:
        arrival.check_id()
        if not self.path_of(arrival.id):
            arrival.check()
        with open(f"{self._partial}/{name}", "r+b") as file:
            arrival.write(file, f"{self.clones}/{name}")
            os.fchmod(file.fileno(), 0o400)

    def _enter(self, arrival: Arrival, name: str) -> None:
        is_there = self.path_of(arrival.id)  # first, since an erasure begins in the store
        arrival.check_id()
        if not is_there:
            if os.path.exists(f"{self._withdrawn}/{arrival.id}"):
                raise BadInput("this submission has been withdrawn")
            arrival.check()
            os.rename(f"{self._partial}/{name}", f"{self._new}/{arrival.id}{_SUFFIX}")

    def withdraw(self, job_id: str) -> bool:
        """Bar a job id from being accepted, unless it has been. Returns whether it has."""
        with Lock(self._lock):
            if self.path_of(job_id):
                sync(self._new)  # its submitter may have died before that
                return True
            for name in list_folder(self._withdrawn):
                if os.path.getmtime(f"{self._withdrawn}/{name}") < time.time() - LONGEST_UPLOAD * 2:
                    remove_file(f"{self._withdrawn}/{name}")
            write_atomically(f"{self._withdrawn}/{job_id}", b"")
            return False

    def workspace(self) -> tuple[str, Lock]:
        """A new folder for an upload. The next sweep after its lock is gone removes it."""
        path = f"{self._partial}/upload-{os.urandom(8).hex()}"
        with Lock(self._lock):
            os.mkdir(path, 0o700)
            lock = Lock(f"{path}/lock")
            lock.acquire()
        return path, lock

    def new_ids(self) -> list[str]:
        return _ids_in(self._new)

    def admitted_ids(self) -> list[str]:
        return _ids_in(self._admitted)

    def path_of(self, job_id: str) -> str | None:
        # Archives move from the first folder to the second, so none can be missed in this order.
        paths = (f"{folder}/{job_id}{_SUFFIX}" for folder in (self._new, self._admitted))
        return next(filter(os.path.exists, paths), None)

    def open(self, job_id: str) -> BinaryIO:
        try:
            return open(f"{self._new}/{job_id}{_SUFFIX}", "rb")
        except FileNotFoundError:
            return open(f"{self._admitted}/{job_id}{_SUFFIX}", "rb")

    def mark_admitted(self, job_id: str) -> None:
        _move(job_id, self._new, self._admitted)

    def mark_new(self, job_id: str) -> None:
        _move(job_id, self._admitted, self._new)

    def remove(self, job_id: str) -> None:
        for folder in (self._new, self._admitted):
            remove_file(f"{folder}/{job_id}{_SUFFIX}")
            sync(folder)
        for name in self._clones_of(job_id):
            remove_tree(f"{self.clones}/{name}")

    def _clones_of(self, job_id: str) -> list[str]:
        return [name for name in list_folder(self.clones) if name.startswith(f"{job_id}.")]

    def copy_into(self, other: Spool) -> list[str]:
        """Copy every archive into another spool as new. Returns the paths to sync."""
        import shutil

        from gridkit.base.copying import copy_tree

        written = [other._new]
        for job_id in dict.fromkeys([*self.new_ids(), *self.admitted_ids()]):
            try:
                original = self.open(job_id)
            except FileNotFoundError:
                continue  # erased meanwhile
            written.append(f"{other._new}/{job_id}{_SUFFIX}")
            with original, open(written[-1], "xb") as copy:
                shutil.copyfileobj(original, copy)
            for name in self._clones_of(job_id):
                make_folder(other.clones)
                written += [other.clones]
                written += copy_tree(f"{self.clones}/{name}", f"{other.clones}/{name}")
        return written

    def sweep(self) -> list[str]:
        """Remove what submitters that died have left. Returns the paths."""
        if not (list_folder(self._partial) or self._stray_clones()):
            return []
        with Lock(self._lock):
            paths = [f"{self._partial}/{name}" for name in list_folder(self._partial)]
            abandoned = [
                path
                for path in paths
                if not is_locked(f"{path}/lock" if os.path.isdir(path) else path)
            ]
            for path in abandoned:
                remove_tree(path)
            for path in (strays := self._stray_clones()):
                remove_tree(path)
        return abandoned + strays

    def _stray_clones(self) -> list[str]:
        return [
            f"{self.clones}/{name}"
            for name in list_folder(self.clones)
            if not os.path.exists(f"{self._partial}/{name}")
            and not self.path_of(name.partition(".")[0])
        ]


def _in_turn(
    step: Callable[[Arrival, str], None],
    arrivals: Sequence[Arrival],
    names: list[str],
    earlier: Sequence[GridError | OSError | None],
) -> list[GridError | OSError | None]:
    """Take a step for each job that has no fault yet, as far as the first fault that may pass."""
    faults = []
    for arrival, name, fault in zip(arrivals, names, earlier):
        try:
            if not fault:
                step(arrival, name)
        except (GridError, OSError) as error:
            fault = error
        faults.append(fault)
        if isinstance(fault, (TryLater, OSError)):
            break
    return faults


def _ids_in(folder: str) -> list[str]:
    names = (name[: -len(_SUFFIX)] for name in list_folder(folder) if name.endswith(_SUFFIX))
    return sorted(filter(is_job_id, names))


def _move(job_id: str, source: str, target: str) -> None:
    try:
        os.rename(f"{source}/{job_id}{_SUFFIX}", f"{target}/{job_id}{_SUFFIX}")
    except FileNotFoundError:
        pass  # someone else just did
