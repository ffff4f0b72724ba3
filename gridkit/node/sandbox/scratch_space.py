"""A runner's scratch space: the workunit's folder, which is used again, and its TMPDIR."""

from __future__ import annotations

import json
import math
import os
import stat
import time
from functools import cached_property

from gridkit.base.file_pack import FilePack
from gridkit.base.files import list_folder, read_file, remove_file, remove_tree, write_atomically
from gridkit.base.unix.libc import is_in_memory
from gridkit.base.unix.same_folder import is_same_folder
from gridkit.node.sandbox.inputs import Changes, InputCopies, remove_any
from gridkit.node.sandbox.large_inputs import LargeInputs, make_cache
from gridkit.node.sandbox.ownership import Ownership
from gridkit.node.system import boot_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.bundle.records import Manifest

BROKER_INFO = ".BrokerInfo"

_PRIVATE_FOLDER = stat.S_IFDIR | 0o700
_LONGEST_TMPDIR = 40  # a socket's path has 107 bytes at most, and programs add to this one
_SET_BACK = 600
_SHORT_NAMES = "/tmp/gk-"
_SHORT_NAME = "short-name"  # a link to the link, by which a dead runner's is found


class NotThatFolder(Exception):
    """The node lacks the job's working directory, or has another folder at its path."""


class ScratchSpace:
    """A runner's folders on the node.

    The workunit's folder is the current directory from the first `enter` until `close`.
    """

    def __init__(self, path: str, manifest: Manifest, broker_info: str) -> None:
        self.path = path
        self.folder = ""  # the workunit's, once there is one
        self.temporary = f"{path}/tmp"
        # A script may have written these again since another runner copied them.
        self._carried = set(manifest.listed("carried"))
        self.large = LargeInputs(manifest.cache, manifest.input_folder, self._carried)
        own_inputs = (path for task in manifest.tasks for path in task.get("inputs", ()))
        self._pack = FilePack(manifest.input_folder, own_inputs)
        self._manifest = manifest
        self._broker_info = broker_info
        self._short_name = ""
        self._unused_temporary = 0, 0, 0  # its mode, mtime and ctime
        self._in_memory = self._has_broker_info = False
        self._given_large: set[str] = set()
        self._entered: os.stat_result | None = None
        self._changes: Changes | None = None
        self._checked_directory: Mapping[str, Any] = {}
        self._own_umask: int | None = None  # the runner's, while a workunit runs in place

    @cached_property
    def _ownership(self) -> Ownership:
        return Ownership(self.path)

    @cached_property
    def inputs(self) -> InputCopies:
        return InputCopies(self.large, self._pack, self._ownership)

    def make(self) -> None:
        """Create the space, or what a workunit has removed of it."""
        os.makedirs(self.path, 0o700, exist_ok=True)
        self._in_memory = is_in_memory(self.path)
        if len(os.fsencode(self.temporary)) > _LONGEST_TMPDIR:
            name = _SHORT_NAMES + os.urandom(6).hex()
            try:
                os.symlink(name, f"{self.path}/{_SHORT_NAME}")
                os.symlink(self.path, name)
            except OSError:
                return  # The long name serves all but sockets.
            self._short_name, self.temporary = name, f"{name}/tmp"

    def enter(self, folder: str, inputs: Mapping[str, str]) -> None:
        """Make `folder` hold just these inputs, given as sources by name."""
        last_start = self._entered.st_ctime_ns if self._entered else 0
        self._entered = self._changes = None
        self._empty_temporary(last_start)
        if not self.folder:
            self._start_folder(f"{self.path}/next")
        self.large.take_changed()
        if self.large.changed:
            self.inputs.drop_links(self.large.changed)
        if self._has_broker_info and BROKER_INFO in inputs:
            os.unlink(BROKER_INFO)
        self.inputs.provide(inputs)
        self._given_large = self.inputs.linked_sources()
        if self._broker_info and not self._has_broker_info and BROKER_INFO not in inputs:
            os.symlink(self._broker_info, BROKER_INFO)
        # This comes last, so that the folder's ctime tells the file system's time at the start.
        # After a look at it, Linux 6.13 and later give it an exact one, later than any input's.
        os.lstat(self.folder)
        os.rename(self.folder, folder)
        self.folder = folder
        self._entered = os.lstat(folder)

    def enter_in_place(self, directory: Mapping[str, Any]) -> None:
        """Go to the submitter's own folder, with their umask. Nothing in it is kept or removed."""
        self._changes, self._given_large = Changes(), set()
        self._own_umask = os.umask(directory["umask"])
        self._empty_temporary(0)
        path = directory["path"]
        if directory != self._checked_directory:
            if not is_same_folder(directory):
                found = "another folder at" if os.path.isdir(path) else "no folder"
                raise NotThatFolder(f"{os.uname().nodename} has {found} {path}")
            self._checked_directory = directory
        os.chdir(path)

    def must_copy(self, path: str) -> bool:
        """Whether a file will be used again, so that a result cannot be a link to it."""
        if self._own_umask is not None:
            return not os.path.isabs(path)  # the captures have absolute paths
        return self.inputs.holds(path)

    def has_lost_an_input(self) -> bool:
        """Whether somebody has changed a large input that the workunit was given."""
        return not self._given_large.isdisjoint(self.large.take_changed())

    def changes(self) -> Changes:
        """What the workunit has done to its folder. Call it once its processes have ended."""
        if self._changes is None:
            assert self._entered
            # In memory, a write through a mapping may leave all of a file's times as they were.
            trusted_before = 0 if self._in_memory else self._entered.st_ctime_ns
            try:
                self._changes = self._survey(trusted_before)
            except PermissionError:  # it has locked its own folder
                os.chmod(self.folder, _PRIVATE_FOLDER)
                self._changes = self._survey(trusted_before)
        return self._changes

    def _survey(self, trusted_before: float) -> Changes:
        changes = self.inputs.survey(trusted_before)
        self.inputs.forget(changes)
        self._has_broker_info = (
            BROKER_INFO in changes.added and _target_of(BROKER_INFO) == self._broker_info
        )
        if self._has_broker_info:
            changes.added.remove(BROKER_INFO)
        return changes

    def leave(self) -> None:
        """Remove all that the workunit has made or changed, unless it ran in place."""
        if self._own_umask is not None:
            os.umask(self._own_umask)
            self._own_umask = None
            os.chdir(self.folder or "/")
            return
        try:
            found = os.lstat(self.folder)
            is_ours = self._entered and found.st_ino == self._entered.st_ino
            if (
                is_ours
                and found.st_mode == _PRIVATE_FOLDER
                and self._ownership.fits(self.folder, found)
            ):
                _remove_changes(self.changes())
                return
        except OSError:
            pass
        self._discard_folder()

    def close(self, *, keep_copies: bool) -> None:
        """With `keep_copies`, the copies of the inputs stay in the cache for the next runner."""
        if keep_copies and self.folder and self._manifest.cache:
            try:
                self._store_copies()
            except OSError:
                pass  # The next runner makes its own.
        os.chdir("/")
        if self._short_name:
            remove_file(self._short_name)
        remove_tree(self.path)
        self._pack.close()
        self.large.close()
        if not keep_copies:
            self.large.remove_unused()

    def _discard_folder(self) -> None:
        os.chdir("/")
        if self.folder:
            remove_tree(self.folder)
        self.folder, self._has_broker_info = "", False
        vars(self).pop("inputs", None)  # made anew on its next use

    def _empty_temporary(self, trusted_before: int) -> None:
        try:
            found = os.lstat(self.temporary)
            if (found.st_mode, found.st_mtime_ns, found.st_ctime_ns) == self._unused_temporary and (
                found.st_ctime_ns < trusted_before or self._ownership.fits(self.temporary, found)
            ):
                return
            remove_tree(self.temporary)
        except FileNotFoundError:
            if self._short_name and not os.path.lexists(self._short_name):
                os.symlink(self.path, self._short_name)
        os.mkdir(self.temporary, 0o700)
        # Set back, so that a use within the same tick of the clock shows too.
        os.utime(self.temporary, (time.time() - _SET_BACK,) * 2)
        found = os.lstat(self.temporary)
        self._unused_temporary = found.st_mode, found.st_mtime_ns, found.st_ctime_ns

    def _start_folder(self, path: str) -> None:
        remove_tree(path)
        self.folder = path
        if not self._take_stored_copies():
            os.mkdir(path, 0o700)
            os.chdir(path)

    def _store_copies(self) -> None:
        self.inputs.drop_links()
        if self.inputs.is_worth_keeping():
            cache = self._manifest.cache
            make_cache(cache)
            remove_file(BROKER_INFO)
            # Nothing here is synced, so it is good only until the machine restarts.
            stored = f"{cache}/{boot_id()}.{os.urandom(6).hex()}"
            os.rename(self.folder, stored)
            stamps = json.dumps(self.inputs.saved(self._manifest.input_folder))
            write_atomically(f"{stored}.json", stamps.encode(), durable=False)

    def _take_stored_copies(self) -> bool:
        cache = self._manifest.cache
        for name in list_folder(cache) if cache else ():
            if name.startswith(boot_id()) and name.endswith(".json"):
                try:
                    make_cache(cache)
                    os.rename(f"{cache}/{name.removesuffix('.json')}", self.folder)
                except OSError:
                    continue  # another runner was first
                os.chdir(self.folder)
                saved = json.loads(read_file(f"{cache}/{name}"))
                os.unlink(f"{cache}/{name}")
                self.inputs.load(saved, self._manifest.input_folder, self._carried)
                _remove_changes(self._survey(math.inf))
                return True
        return False


def remove_scratch(path: str) -> None:
    """Remove the scratch space of a runner that has died."""
    name = _target_of(f"{path}/{_SHORT_NAME}")
    if name and name.startswith(_SHORT_NAMES) and _target_of(name) == path:
        remove_file(name)
    remove_tree(path)


def _remove_changes(changes: Changes) -> None:
    for path in (*changes.added, *changes.modified, *changes.disturbed):
        remove_any(path)


def _target_of(link: str) -> str | None:
    try:
        return os.readlink(link)
    except OSError:
        return None
