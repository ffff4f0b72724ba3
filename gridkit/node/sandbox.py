"""A workunit's scratch folder: inputs in, outputs out. It is the current directory meanwhile."""

from __future__ import annotations

import filecmp
import glob
import os
import shutil
import stat
from itertools import islice

from gridkit.base.files import is_shallow, remove_tree
from gridkit.bundle.records import STREAMS, WISHES, Manifest, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

BROKER_INFO = ".BrokerInfo"

# So many files of a shared folder are looked at, which costs a workunit a few parts in a hundred.
_CHECKED_ALWAYS = 200
_CHECKED_A_SECOND = 10_000
_BYTECODE = "__pycache__"  # Python leaves it beside any module that it imports


class SpoiledInput(Exception):
    """An input is no longer what was sent."""


class MissingInput(Exception):
    """An earlier workunit did not leave a file that this one takes from it."""


class Sandbox:
    def __init__(self, path: str, results: str, manifest: Manifest) -> None:
        self.path = path
        self._results = results
        self._manifest = manifest
        self._kept: set[str] | None = None
        self._spare = f"{os.path.dirname(path)}/spare"
        self._broker_info = ""
        self._shared_inputs: list[str] = []
        self._given: dict[str, str] = {}  # where each input is from

    def enter(self, task: Task, broker_info: str) -> None:
        self._broker_info = broker_info
        try:
            os.rename(self._spare, self.path)
        except FileNotFoundError:
            os.mkdir(self.path, 0o700)
            if broker_info:
                os.symlink(broker_info, f"{self.path}/{BROKER_INFO}")
        os.chdir(self.path)
        for source in task.carried:
            name = os.path.basename(source)
            if os.path.lexists(source):
                _copy(source, name)
            elif name in STREAMS:  # an empty stream is not stored
                os.close(os.open(name, os.O_WRONLY | os.O_CREAT, 0o666))
            else:
                raise MissingInput(name)
            if not task.in_waves:  # a wave hands on all that it got
                self._given[name] = source
        for relative in task.inputs:
            name = os.path.basename(relative)
            if task.carried and os.path.lexists(name):
                continue
            source = f"{self._manifest.input_folder}/{relative}"
            self._given[name] = source
            # An input that only this workunit uses is stored writable, and is its own to change.
            if self._is_writable(source):
                _copy(source, name)
                self._check_unspoiled(source)  # it may be shared, and being changed
            else:
                os.symlink(source, name)
                self._shared_inputs.append(source)

    def check_inputs(self, seconds_run: float) -> None:
        """Permissions do not stop root, or an owner who changes them."""
        for source in self._shared_inputs:
            self._check_unspoiled(source, _CHECKED_ALWAYS + int(_CHECKED_A_SECOND * seconds_run))

    def leave(self) -> None:
        """The emptied folder serves the next workunit, for a third of what a new one costs."""
        os.chdir("/")
        try:
            if self._is_as_made():
                for name in os.listdir(self.path):
                    if name != BROKER_INFO or not self._broker_info:
                        remove_tree(f"{self.path}/{name}")
                os.rename(self.path, self._spare)
                return
        except OSError:
            pass
        remove_tree(self.path)

    def _is_as_made(self) -> bool:
        return os.lstat(self.path).st_mode == stat.S_IFDIR | 0o700 and (
            not self._broker_info or os.readlink(f"{self.path}/{BROKER_INFO}") == self._broker_info
        )

    def keep_outputs(self, patterns: list[str], stream_files: set[str]) -> list[str]:
        """Put the files that match among the results. Returns the names that gave nothing."""
        missing = []
        seen = {name for name in STREAMS if name in stream_files}
        for pattern in patterns:
            exact = os.path.lexists(pattern)
            paths = [pattern] if exact else _matches(pattern)
            if not paths and pattern not in STREAMS and pattern != "*":
                missing.append(pattern)
            for path in map(os.path.normpath, paths):
                if path in seen or (not exact and self._is_untouched_input(path)):
                    continue
                seen.add(path)
                missing += self._keep(path, self._free_name(os.path.basename(path)))
        return missing

    def keep_stream(self, source: str, name: str) -> None:
        target = self._in_results(name)
        try:
            os.link(source, target)
        except OSError:
            shutil.copyfile(source, target)

    def _keep(self, path: str, target: str) -> list[str]:
        """Keep a file or folder. Returns what is neither, is too deep, or leads outside the job."""
        try:
            found = os.stat(path)
        except OSError:
            return [path]
        plain = "/" not in path and not os.path.islink(path)
        if not plain and not (is_shallow(target) and self._is_inside(path)):
            return [path]
        if stat.S_ISREG(found.st_mode):
            if not found.st_mode & stat.S_IRUSR:
                os.chmod(path, found.st_mode | stat.S_IRUSR)
            if found.st_nlink == 1 and (plain or os.path.realpath(path) == os.path.abspath(path)):
                self.keep_stream(path, target)
            else:
                shutil.copy(path, self._in_results(target))
            return []
        if not stat.S_ISDIR(found.st_mode) or ("/" in target and os.path.islink(path)):
            return [path]
        if not os.access(path, os.R_OK | os.X_OK):
            os.chmod(path, found.st_mode | stat.S_IRUSR | stat.S_IXUSR)
        os.mkdir(self._in_results(target))
        return [
            refused
            for name in os.listdir(path)
            for refused in self._keep(f"{path}/{name}", f"{target}/{name}")
        ]

    def _is_inside(self, path: str) -> bool:
        manifest = self._manifest
        real = os.path.realpath(path)
        if path == BROKER_INFO and self._broker_info:
            return os.path.basename(real) == BROKER_INFO
        roots = (os.path.realpath(root) + "/" for root in (self.path, manifest.input_folder))
        return real.startswith(tuple(roots))

    def _is_untouched_input(self, path: str) -> bool:
        try:
            return path in self._given and _is_same(path, self._given[path])
        except OSError:
            return False

    def _free_name(self, name: str) -> str:
        """Results land flat, so a second file of the same name gets a number."""
        kept = self._kept or ()
        free, number = name, 1
        while free in kept or free in STREAMS:
            number += 1
            free = f"{name}.{number}"
        return free

    def _in_results(self, name: str) -> str:
        if self._kept is None:
            os.mkdir(self._results)
            self._kept = set()
        self._kept.add(name)
        return f"{self._results}/{name}"

    def _is_writable(self, source: str) -> bool:
        self._check_unspoiled(source)
        return bool(os.stat(source).st_mode & stat.S_IWUSR)

    def _check_unspoiled(self, source: str, most_files: int = 1) -> None:
        try:
            set(islice(_times_in(source), most_files))
        except FileNotFoundError:
            raise SpoiledInput(os.path.basename(source)) from None


def _matches(pattern: str) -> list[str]:
    """A star alone is all that the workunit leaves, hidden or not."""
    if pattern != "*":
        return sorted(glob.glob(pattern))
    return sorted(set(os.listdir()) - {BROKER_INFO, *(f".{wish}" for wish in WISHES)})


def _times_in(path: str) -> Iterator[float]:
    """When a file was changed, or a folder and each thing in it, the nearest first."""
    folders = []

    def times_of(each: str) -> Iterator[float]:
        found = os.lstat(each)
        if stat.S_ISDIR(found.st_mode):
            folders.append(each)
            cache = f"{each}/{_BYTECODE}"
            if os.path.isdir(cache) and found.st_mtime <= os.path.getmtime(cache):
                return  # that came last, or with the job
        yield found.st_mtime

    yield from times_of(path)
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name != _BYTECODE:
                    yield from times_of(entry.path)


def _is_same(path: str, source: str) -> bool:
    """All inputs have one time, so that alone cannot tell one from another put in its place."""
    if os.path.islink(path):
        return os.readlink(path) == source
    if os.path.isdir(path):
        names, given = ({*os.listdir(each)} - {_BYTECODE} for each in (path, source))
        return names == given and all(_is_same(f"{path}/{n}", f"{source}/{n}") for n in names)
    if not os.path.lexists(source):  # a stream that was empty
        return not os.path.getsize(path)
    same_time = os.path.getmtime(path) == os.path.getmtime(source)
    return same_time and filecmp.cmp(path, source, shallow=False)


def _copy(source: str, name: str) -> None:
    if os.path.isdir(source):
        shutil.copytree(source, name)
    else:
        shutil.copy2(source, name)
