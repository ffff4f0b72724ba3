"""A slot's private copies of a job's inputs, in the current directory.

After each workunit every entry is compared with the stamp that it got when it was copied, and only
what differs is copied again.
"""

from __future__ import annotations

import os
import stat

from gridkit.base.copying import copy_file, same_contents, write_new_file
from gridkit.base.files import read_plain_file, remove_tree, stamp_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any

    from gridkit.base.file_pack import FilePack
    from gridkit.node.sandbox.large_inputs import LargeInputs
    from gridkit.node.sandbox.ownership import Ownership

    # A file's inode, size, mtime and ctime. A folder has 0, its mode, its mtime and 0.
    Stamp = tuple[int, int, int, int]

_WORTH_KEEPING = 4 << 20  # bytes, counting each entry as 64 KiB more


class InputGone(Exception):
    """The stored copy of an input is missing."""


class Changes:
    """What a workunit has done to its folder. A folder that is new stands for all in it."""

    def __init__(self) -> None:
        self.added: list[str] = []
        self.modified: list[str] = []
        self.deleted: list[str] = []
        self.disturbed: list[str] = []  # as they were sent, but for their mode, owner or links

    def paths(self) -> set[str]:
        """The changed paths and the folders above them, without Python's caches of bytecode."""
        paths = set()
        for path in (*self.added, *self.modified, *self.deleted):
            paths.add(path)
            is_cache = "/__pycache__" in path
            while not is_cache and (path := os.path.dirname(path)):
                paths.add(path)
        return paths


class InputCopies:
    def __init__(self, large: LargeInputs, pack: FilePack, ownership: Ownership) -> None:
        self._pack = pack
        self._large = large
        self._ownership = ownership
        self._sources: dict[str, str] = {}  # by the name in the workunit's folder
        self._stamps: dict[str, dict[str, Stamp]] = {"": {}}  # by "folder/", and by name
        self._linked: dict[str, str] = {}  # the source of each link to a node's large copy
        self._stale: set[str] = set()  # paths to copy again
        self._redated: set[str] = set()  # folders to give their times again

    def provide(self, wanted: Mapping[str, str]) -> None:
        """Make the folder hold just these inputs, given as sources by name. Raises InputGone."""
        if wanted != self._sources:
            for name in [each for each in self._sources if wanted.get(each) != self._sources[each]]:
                self._remove(name)
                del self._sources[name]
            self._stale = {path for path in self._stale if _top(path) in self._sources}
            self._stale.update(wanted.keys() - self._sources.keys())
            self._sources = dict(wanted)
        while self._stale:
            self._copy(self._stale.pop())
        while self._redated:
            if stamp := self._stamp_of(folder := self._redated.pop()):
                os.utime(folder, ns=(stamp[2], stamp[2]))

    def _copy(self, path: str) -> None:
        pending = [path]
        if "/" in path:
            self._redated.add(os.path.dirname(path))
        for path in pending:
            source = self._source_of(path)
            if "/" not in path and (packed := self._pack.get(source)):
                stamp = stamp_of(write_new_file(path, *packed))
            elif stat.S_ISDIR((found := _status_of(source, path)).st_mode):
                os.mkdir(path)
                os.chmod(path, found.st_mode & 0o777 | 0o700)
                stamp = 0, os.lstat(path).st_mode, found.st_mtime_ns, 0
                self._stamps[f"{path}/"] = {}
                self._redated.add(path)
                pending += [f"{path}/{name}" for name in os.listdir(source)]
            else:
                stamp = stamp_of(self._copy_file(source, found, path))
            folder, name = _split(path)
            self._stamps[folder][name] = stamp

    def _copy_file(self, source: str, found: os.stat_result, path: str) -> os.stat_result:
        """A clone is best, then a link to the node's copy of a large input, and last a copy."""
        mode = found.st_mode & 0o777 | 0o600  # whatever the umask, which ARC for one makes 077
        if self._large.may_share(source, found):
            if made := copy_file(source, path, mode=mode, clone_only=True):
                return made
            if self._large.link(source, path):
                self._linked[path] = source
                return os.lstat(path)
        made = copy_file(source, path, mode=mode)
        assert made
        return made

    def survey(self, trusted_before: float) -> Changes:
        """Compare the folder with the stamps.

        A write leaves a file's ctime as it was if the clock has not ticked since the copy. So a
        file whose ctime is not below `trusted_before` is compared with its source too.
        """
        changes, pending = Changes(), [""]
        for folder in pending:
            stamps = self._stamps[folder]
            present = set(os.listdir(folder or "."))
            if present != stamps.keys():
                changes.added += [folder + name for name in present.difference(stamps)]
                changes.deleted += [folder + name for name in stamps.keys() - present]
                present.intersection_update(stamps)
                self._redated.add(folder[:-1])
            for name in present:
                found = os.lstat(path := folder + name)
                stamp = stamp_of(found)
                if stamp == stamps[name] and stamp[3] < trusted_before:
                    continue
                if f"{path}/" in self._stamps and stat.S_ISDIR(found.st_mode):
                    self._reset_folder(path, found, stamps[name])
                    pending.append(f"{path}/")
                else:
                    self._judge(path, found, stamps[name], changes)
        return changes

    def _reset_folder(self, path: str, found: os.stat_result, stamp: Stamp) -> None:
        if found.st_mode != stamp[1]:
            os.chmod(path, stamp[1])
        if not self._ownership.fits(path, found):
            self._ownership.restore(path)
        if found.st_mtime_ns != stamp[2]:
            self._redated.add(path)

    def _judge(self, path: str, found: os.stat_result, stamp: Stamp, changes: Changes) -> None:
        if path in self._linked and found.st_ino == stamp[0]:
            return  # a change would break its lease
        looks_alike = (
            stamp[0] and stat.S_ISREG(found.st_mode) and stamp_of(found)[1:3] == stamp[1:3]
        )
        source = self._source_of(path)
        try:
            if packed := self._pack.get(source):
                mode, _, data = packed
                is_same = looks_alike and read_plain_file(path, len(data) + 1) == data
            else:
                is_same, mode = looks_alike and same_contents(path, source), os.stat(source).st_mode
            # Of the mode, the owner's bits are those that a new copy would have.
            is_intact = stamp_of(found) == stamp and found.st_mode & 0o700 == mode & 0o100 | 0o600
        except OSError:
            is_same = False
        if not is_same:
            changes.modified.append(path)
        elif not is_intact or found.st_nlink > 1 or not self._ownership.fits(path, found):
            changes.disturbed.append(path)

    def holds(self, path: str) -> bool:
        """Whether `path` is a copy that the next workunit may get."""
        return self._stamp_of(path) is not None

    def forget(self, changes: Changes) -> None:
        """Note that what a workunit has changed must be copied again."""
        for path in (*changes.modified, *changes.deleted, *changes.disturbed):
            self._forget(path)
            self._stale.add(path)

    def linked_sources(self) -> set[str]:
        return set(self._linked.values())

    def drop_links(self, sources: Collection[str] | None = None) -> None:
        """Remove the links to the node's copies of these inputs, or of all."""
        for path, source in list(self._linked.items()):
            if sources is None or source in sources:
                self._remove(path)
                self._stale.add(path)

    def is_worth_keeping(self) -> bool:
        stamps = (stamp for each in self._stamps.values() for stamp in each.values())
        return sum(stamp[1] + (64 << 10) for stamp in stamps) > _WORTH_KEEPING

    def saved(self, input_folder: str) -> dict[str, Any]:
        """The stamps for a later runner, which may reach the job's files by another path."""
        prefix = f"{input_folder}/"
        sources = {
            name: source.removeprefix(prefix) if source.startswith(prefix) else ""
            for name, source in self._sources.items()
        }
        left = {"stale": list(self._stale), "redated": list(self._redated)}
        return {"sources": sources, "stamps": self._stamps, **left}

    def load(self, saved: Mapping[str, Any], input_folder: str, outdated: Collection[str]) -> None:
        sources = saved["sources"].items()
        self._sources = {name: path and f"{input_folder}/{path}" for name, path in sources}
        self._sources.update({name: "" for name, path in self._sources.items() if path in outdated})
        self._stale, self._redated = set(saved["stale"]), set(saved["redated"])
        self._stamps = {
            folder: {name: tuple(stamp) for name, stamp in stamps.items()}
            for folder, stamps in saved["stamps"].items()
        }

    def _remove(self, path: str) -> None:
        remove_any(path)
        self._forget(path)

    def _forget(self, path: str) -> None:
        folder, name = _split(path)
        self._stamps[folder].pop(name, None)
        self._linked.pop(path, None)
        for name in list(self._stamps.get(f"{path}/", ())):
            self._forget(f"{path}/{name}")
        self._stamps.pop(f"{path}/", None)

    def _stamp_of(self, path: str) -> Stamp | None:
        folder, name = _split(path)
        return self._stamps.get(folder, {}).get(name)

    def _source_of(self, path: str) -> str:
        name, slash, rest = path.partition("/")
        return self._sources[name] + slash + rest


def remove_any(path: str) -> None:
    """As `remove_tree`, and quicker for what is most often a file."""
    try:
        os.unlink(path)
    except OSError:
        remove_tree(path)


def _status_of(source: str, path: str) -> os.stat_result:
    try:
        return os.stat(source)
    except FileNotFoundError:
        raise InputGone(path) from None


def _split(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


def _top(path: str) -> str:
    return path.partition("/")[0]
