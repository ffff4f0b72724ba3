"""Putting a workunit's outputs among its bundle's results. Paths are relative to its folder."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from functools import cached_property

from gridkit.base.copying import copy_file
from gridkit.base.files import is_shallow
from gridkit.base.wildcards import matching_paths
from gridkit.bundle.outputs import free_name
from gridkit.bundle.records import WAVE_REQUESTS
from gridkit.node.sandbox.scratch_space import BROKER_INFO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.node.sandbox.scratch_space import ScratchSpace

_SMALL_INPUT = 1 << 20


class Outputs:
    """Keeps one workunit's outputs.

    `unfinished` has the inodes of the files that a process was ended in the middle of.
    """

    def __init__(self, space: ScratchSpace, results: str, unfinished: Collection[int]) -> None:
        self.names: dict[str, str] = {}  # under which each path was kept
        self.left_out: list[str] = []  # too deep, leading outside, or neither file nor folder
        self.cut_short: list[str] = []
        self.links: list[str] = []  # the symbolic links among the outputs, followed or not
        self.passed_over: set[str] = set()  # paths that no wildcard takes
        self._space = space
        self._changes = space.changes()
        self._results = results
        self._unfinished = unfinished
        self._taken: set[str] = set()
        self._has_folder = False

    def reserve(self, names: Collection[str]) -> None:
        """Keep these names from all but `keep_as`."""
        self._taken.update(names)

    def keep_as(self, path: str, name: str) -> bool:
        if is_kept := self._keep(path, name):
            self.names[path] = name
        return is_kept

    def keep_entry(self, entry: str, *, is_named: bool, streams: Collection[str]) -> list[str]:
        """Keep what an OutputSandbox entry means, by base name. Returns the paths.

        `streams` are the files that come back as stdout or stderr anyway.
        """
        if os.path.lexists(entry):
            paths = [os.path.normpath(entry)]
        else:
            found = () if is_named else filter(self._is_new, matches(entry))
            paths = [path for path in found if path not in self.passed_over]
        kept = []
        for path in paths:
            is_kept = (
                path in self.names or path in streams or ("**" in entry and self._is_in_kept(path))
            )
            if is_kept or self.keep_as(path, free_name(os.path.basename(path), self._taken)):
                kept.append(path)
        return kept

    def keep_changes(self, streams: Collection[str]) -> None:
        """Keep every new or changed file, under its own path."""
        for path in sorted((*self._changes.added, *self._changes.modified)):
            if self._is_link_to_large_input(path):
                self.left_out.append(path)
            elif path not in streams:
                top, slash, rest = path.partition("/")
                if top not in self.names:
                    self.names[top] = free_name(top, self._taken)
                self.path_for(self.names[top])
                if slash:
                    parent = os.path.dirname(f"{self._results}/{self.names[top]}/{rest}")
                    os.makedirs(parent, exist_ok=True)
                self._keep(path, self.names[top] + slash + rest)

    def keep_file(self, path: str, name: str, *, may_link: bool = True) -> None:
        """Keep one file: by a hard link, or by a copy if anybody will use it again."""
        target = self.path_for(name)
        if may_link and not self._space.must_copy(path):
            try:
                return os.link(path, target)
            except OSError:
                pass  # another file system
        copy_file(path, target)
        return None

    def path_for(self, name: str) -> str:
        """The path of a result. The folder is made on first use."""
        if not self._has_folder:
            os.mkdir(self._results)
            self._has_folder = True
        self._taken.add(name)
        return f"{self._results}/{name}"

    def reaches_next_wave(self, path: str) -> bool:
        """Whether the next wave finds at this path what is there now."""
        is_kept = path in self.names or self._is_in_kept(path) or path in self.passed_over
        return is_kept or not self._is_new(path) or not os.path.lexists(path) or path == "."

    def _keep(self, path: str, target: str) -> bool:
        is_direct, mode = has_no_link_above(path), 0
        with suppress(OSError):  # it is not there, or is a link that leads nowhere
            found = os.lstat(path)
            if stat.S_ISLNK(found.st_mode):
                self.links += [path] * is_direct
                is_direct, found = False, os.stat(path)
            if is_shallow(target) and (is_direct or self._is_inside(path)):
                mode = found.st_mode
        if stat.S_ISREG(mode):
            if not mode & stat.S_IRUSR:
                os.chmod(path, mode | stat.S_IRUSR)
            if found.st_ino in self._unfinished:
                self.cut_short.append(path)
            self.keep_file(path, target, may_link=is_direct and found.st_nlink == 1)
        elif stat.S_ISDIR(mode) and not ("/" in target and os.path.islink(path)):
            if not os.access(path, os.R_OK | os.X_OK):
                os.chmod(path, mode | stat.S_IRUSR | stat.S_IXUSR)
            os.mkdir(made := self.path_for(target))
            for name in os.listdir(path):
                self._keep(f"{path}/{name}", f"{target}/{name}")
            os.utime(made, ns=(found.st_atime_ns, found.st_mtime_ns))
        else:
            if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):  # those hold nothing
                self.left_out.append(path)
            return False
        return True

    def _is_inside(self, path: str) -> bool:
        real = os.path.realpath(path)
        if path == BROKER_INFO:
            return os.path.basename(real) == BROKER_INFO
        roots = (self._space.folder, self._space.temporary)
        return real.startswith(tuple(f"{os.path.realpath(root)}/" for root in roots))

    @cached_property
    def _changed_paths(self) -> set[str]:
        return self._changes.paths()

    @cached_property
    def _disturbed(self) -> set[str]:
        return set(self._changes.disturbed)

    def _is_new(self, path: str) -> bool:
        is_input = self._space.inputs.holds(path) or path in self._disturbed
        return not is_input or path in self._changed_paths

    def _is_in_kept(self, path: str) -> bool:
        """Whether a folder above it has come back whole."""
        while path := os.path.dirname(path):
            if path in self.names:
                return True
        return False

    def _is_link_to_large_input(self, path: str) -> bool:
        """Whether a link leads to a large input, which must not go back each time."""
        if not os.path.islink(path) or self._is_new(os.path.relpath(os.path.realpath(path))):
            return False
        return os.path.isdir(path) or os.path.getsize(path) > _SMALL_INPUT


def has_no_link_above(path: str) -> bool:
    folder = "/" in path and os.path.dirname(path)
    return not folder or os.path.realpath(folder) == os.path.abspath(folder)


def matches(pattern: str) -> list[str]:
    """The paths that a pattern matches. A star alone takes hidden names too."""
    if pattern not in ("*", "**"):
        return list(map(os.path.normpath, matching_paths(pattern)))
    return sorted(
        set(os.listdir()) - {BROKER_INFO, *(f".{wave_request}" for wave_request in WAVE_REQUESTS)}
    )
