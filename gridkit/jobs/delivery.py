"""Copying results to a user's folder, without mixing them with or overwriting anything else."""

from __future__ import annotations

import os
import stat

from gridkit.base.copying import copy_tree, same_contents
from gridkit.base.errors import EXIT_NO, EXIT_OK, EXIT_TRY_LATER, BadInput
from gridkit.base.files import remove_tree, sync_all
from gridkit.bundle.records import STREAMS
from gridkit.jobs.job import has_stopped

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any, BinaryIO

_CLOCK_SLACK = 1.0
# These bound a batch's memory, and the disk that it takes beside the results that it replaces.
_BATCH_PATHS = 20_000
_BATCH_BYTES = 256 << 20


class Result:
    is_a_copy = False  # whose folder may be taken
    was_cut_off = False  # by a cancellation, so that what it printed is not whole
    earlier: Sequence[tuple[float, float]] = ()  # when its other attempts began and ended

    def __init__(self, index: int, folder: str | None, *, succeeded: bool) -> None:
        self.index = index
        self.name = str(index)  # of the folder that it is delivered to
        self.folder = folder  # None when the workunit wrote nothing
        self.succeeded = succeeded

    def open_stdout(self) -> BinaryIO | None:
        """What a workunit that succeeded has printed, if anything."""
        if not self.succeeded or not self.folder:
            return None
        try:
            return open(os.open(f"{self.folder}/stdout", os.O_RDONLY | os.O_NOFOLLOW), "rb")
        except FileNotFoundError:
            return None


def shortfall(status: Mapping[str, Any], *, as_stream: bool) -> tuple[str, int]:
    """What to say about the results of a job that is not done, and the exit status."""
    if status["state"] == "done":
        return "", EXIT_OK
    done = f"{status['counts']['done']:,} of its {status['total']:,} workunits are done"
    message = f"{status['id']} is {status['state']}: {done}"
    if waiting := unassimilated(status):
        return f"{message}, and {waiting:,} of those wait for the assimilator", EXIT_TRY_LATER
    if not (status["ended"] and has_stopped(status)):
        return message, EXIT_TRY_LATER
    return message, EXIT_NO if as_stream else EXIT_OK


def unassimilated(status: Mapping[str, Any]) -> int:
    """How many results of a job that has ended are held back for the assimilator."""
    return int(status["owed"]["assimilator"]) if "owed" in status else 0


class Delivery:
    """Puts results in their folders. All of them survive a power cut once the `with` block ends.

    Results are written as hidden drafts, synced in batches, and then renamed. So a workunit's
    folder is whole or absent, and what it replaces stays until the new copy is on disk.
    """

    def __init__(self, *, force: bool) -> None:
        self._force = force
        self._hidden = f".gridkit-{os.urandom(4).hex()}"
        self._drafts: list[tuple[Result, str, str]] = []  # with the draft's path and the target
        self._written: dict[str, list[str]] = {}  # the drafts' files and folders, by parent
        self._paths = self._bytes = 0

    def __enter__(self) -> Delivery:
        return self

    def __exit__(self, *_: object) -> None:
        self._commit()

    def add(self, result: Result, target: str) -> None:
        """Have `target` hold the workunit's stdout, stderr and output sandbox."""
        parent = os.path.dirname(target) or "."
        if parent not in self._written:
            os.makedirs(f"{parent}/{self._hidden}")
            self._written[parent] = []
        draft = f"{parent}/{self._hidden}/{len(self._drafts)}"
        if result.folder and result.is_a_copy:
            os.rename(result.folder, draft)
            inside = paths_in(draft)[1:]
        elif result.folder:
            try:
                inside = copy_tree(result.folder, draft, exact_modes=False, may_vanish=False)
            except OSError as error:  # that of a write does not say which disk is full
                error.filename = error.filename or target
                raise
            inside.remove(draft)
        else:
            os.mkdir(draft)
            inside = []
        found = map(os.lstat, inside)
        self._bytes += sum(each.st_size for each in found if stat.S_ISREG(each.st_mode))
        paths = [draft, *inside]
        for stream in (f"{draft}/{name}" for name in STREAMS):
            if stream not in paths:
                os.close(os.open(stream, os.O_WRONLY | os.O_CREAT, 0o666))
                paths.append(stream)
        self._drafts.append((result, draft, target))
        self._written[parent] += paths
        self._paths += len(paths)
        if self._paths >= _BATCH_PATHS or self._bytes >= _BATCH_BYTES:
            self._commit()

    def _commit(self) -> None:
        drafts, written = self._drafts, self._written
        self._drafts, self._written, self._paths, self._bytes = [], {}, 0, 0
        try:
            by_device: dict[int, list[str]] = {}
            for parent, paths in written.items():
                by_device.setdefault(os.stat(parent).st_dev, []).extend(paths)
            for paths in by_device.values():
                sync_all(paths)
            for result, draft, target in drafts:
                self._rename(result, draft, target)
        finally:
            for parent in written:
                remove_tree(f"{parent}/{self._hidden}")
            sync_with_parents(written)

    def _rename(self, result: Result, draft: str, target: str) -> None:
        if not os.path.lexists(target):
            os.rename(draft, target)
            return
        if not self._force and not _may_replace(target, draft, result):
            raise BadInput(
                f"{target} holds other files than this result; choose another folder, or "
                "replace them with --force"
            )
        replaced = f"{os.path.dirname(draft)}.replaced"
        os.rename(target, replaced)
        os.rename(draft, target)
        remove_tree(replaced)


def sync_with_parents(paths: Iterable[str]) -> None:
    """Flush files or folders, and each folder above them in which this user can have made one."""
    by_device: dict[int, set[str]] = {}
    for path in map(os.path.realpath, paths):
        device = os.stat(path).st_dev
        found = by_device.setdefault(device, set())
        while path not in found:
            found.add(path)
            parent = os.path.dirname(path)
            if os.access(parent, os.W_OK) and os.stat(parent).st_dev == device:
                path = parent
    try:
        for found in by_device.values():
            sync_all(list(found))
    except PermissionError:  # a drop box can be written, but not opened
        os.sync()


def sync_stream(stream: BinaryIO) -> None:
    """Flush an output stream, to disk if it is a regular file."""
    stream.flush()
    if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        os.fsync(stream.fileno())
        path = os.path.realpath(f"/proc/self/fd/{stream.fileno()}")
        if os.path.isfile(path):  # the shell has only just made its name
            sync_with_parents([os.path.dirname(path)])


def paths_in(folder: str) -> list[str]:
    """A folder, and then all that is in it."""
    paths, pending = [folder], [folder]
    while pending:
        for entry in os.scandir(pending.pop()):
            paths.append(entry.path)
            if entry.is_dir():
                pending.append(entry.path)
    return paths


def _may_replace(path: str, source: str, result: Result) -> bool:
    """Whether a path holds nothing but this result, or an earlier attempt's."""
    if os.path.islink(path):
        return False
    if os.path.isdir(path):
        return all(
            _may_replace(f"{path}/{name}", f"{source}/{name}", result) for name in os.listdir(path)
        )
    found = os.stat(path)
    if not found.st_size and os.path.basename(path) in STREAMS:
        return True
    if os.path.isfile(source) and os.path.isfile(path) and same_contents(source, path):
        return True
    slack = _CLOCK_SLACK
    return any(began - slack <= found.st_mtime <= ended + slack for began, ended in result.earlier)
