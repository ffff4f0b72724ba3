"""Copying results to a user's folder, without mixing them with or overwriting anything else."""

from __future__ import annotations

import os
import shutil

from gridkit.base.errors import EXIT_NO, EXIT_OK, EXIT_TRY_LATER, BadInput
from gridkit.base.files import list_folder, remove_tree
from gridkit.bundle.records import STREAMS
from gridkit.jobs.job import is_settled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, BinaryIO

_CLOCK_SLACK = 1.0


class Result:
    is_a_copy = False  # whose folder may be taken
    earlier: Sequence[tuple[float, float]] = ()  # when its other attempts began and ended

    def __init__(self, index: int, folder: str | None, *, succeeded: bool) -> None:
        self.index = index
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
    if not (status["ended"] and is_settled(status)):
        return message, EXIT_TRY_LATER
    return message, EXIT_NO if as_stream else EXIT_OK


def deliver(result: Result, target: str, *, force: bool) -> None:
    """Make `target` hold the workunit's stdout, stderr and output sandbox."""
    try:
        os.mkdir(target)
    except FileExistsError:
        if not force and not _may_replace(target, result.folder, result):
            raise BadInput(
                f"{target} holds other files than this result; choose another folder, or "
                "replace them with --force"
            ) from None
        remove_tree(target)
        os.mkdir(target)
    try:
        if result.folder and result.is_a_copy:
            os.rename(result.folder, target)
            names = os.listdir(target)
        else:
            names = _copy_contents(result.folder, target) if result.folder else []
        for stream in STREAMS:
            if stream not in names:
                os.close(os.open(f"{target}/{stream}", os.O_WRONLY | os.O_CREAT, 0o666))
    except BaseException:
        remove_tree(target)
        raise


def earlier_results(folder: str) -> list[str]:
    """The workunit folders that some delivery has left in a folder."""
    numbered = (f"{folder}/{name}" for name in list_folder(folder) if name.isdecimal())
    return [path for path in numbered if all(os.path.isfile(f"{path}/{each}") for each in STREAMS)]


def _copy_contents(source: str, target: str) -> list[str]:
    names = []
    for entry in os.scandir(source):
        if entry.is_dir(follow_symlinks=False):
            os.mkdir(f"{target}/{entry.name}")
            _copy_contents(entry.path, f"{target}/{entry.name}")
        elif entry.is_file(follow_symlinks=False):
            found = entry.stat()
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(f"{target}/{entry.name}", flags, found.st_mode & 0o777 | 0o600)
            with open(descriptor, "wb") as copy, open(entry.path, "rb", buffering=0) as original:
                shutil.copyfileobj(original, copy, min(1 << 20, found.st_size + 1))
                copy.flush()
                os.utime(descriptor, ns=(found.st_atime_ns, found.st_mtime_ns))
        names.append(entry.name)
    return names


def _may_replace(path: str, source: str | None, result: Result) -> bool:
    """Whether all that is there is this result, or one of the workunit's earlier attempts."""
    import filecmp

    if os.path.islink(path):
        return False
    if os.path.isdir(path):
        return all(
            _may_replace(f"{path}/{name}", source and f"{source}/{name}", result)
            for name in os.listdir(path)
        )
    found = os.stat(path)
    if not found.st_size and os.path.basename(path) in STREAMS:
        return True
    if source and os.path.isfile(source) and filecmp.cmp(source, path, shallow=False):
        return True
    slack = _CLOCK_SLACK
    return any(began - slack <= found.st_mtime <= ended + slack for began, ended in result.earlier)
