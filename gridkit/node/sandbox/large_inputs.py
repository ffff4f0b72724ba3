"""Large inputs, of which a node keeps one read-only copy for all of a job's workunits.

A workunit gets a hard link to that copy, while its runner holds a lease on it. The kernel breaks
the lease before anybody, root included, can open the file for writing. The attempts that had it
are then thrown away, and from there on each slot gets a copy of its own.
"""

from __future__ import annotations

import fcntl
import os
import signal

from gridkit.base.copying import copy_file, same_contents
from gridkit.base.files import list_folder, read_file, remove_file, remove_tree
from gridkit.base.unix.locks import Lock
from gridkit.node.system import boot_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

LARGE = 256 << 20


class _NodeCopy:
    """One file in the cache, with a lease on it. Raises OSError if it cannot be shared."""

    def __init__(self, source: str, folder: str) -> None:
        self.folder = folder
        self.path = f"{folder}/copy"
        self._stamp_file = f"{folder}/stamp"
        self._unshared = f"{folder}/unshared"
        original = os.stat(source)
        self._looks = original.st_size, original.st_mtime_ns, original.st_mode
        os.makedirs(folder, exist_ok=True)
        with Lock(f"{folder}/lock"):
            if os.path.exists(self._unshared):
                raise PermissionError
            is_new = not os.path.exists(self.path)
            if is_new:
                self._make(source, original.st_mode)
            self._descriptor = os.open(self.path, os.O_RDONLY)
            try:
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                # No lease may have covered the time since the last stamp.
                is_known = is_new or read_file(self._stamp_file) == self._stamp()
                if not self.is_intact() or not (is_known or same_contents(self.path, source)):
                    raise PermissionError
            except OSError:
                self.give_up()
                raise
            self.save_stamp()

    def _make(self, source: str, mode: int) -> None:
        draft = f"{self.folder}/draft"
        remove_file(draft)
        try:
            copy_file(source, draft, mode=mode)
            os.rename(draft, self.path)
        finally:
            remove_file(draft)

    def _stamp(self) -> bytes:
        return f"{boot_id()} {os.fstat(self._descriptor).st_ctime_ns}".encode()

    def save_stamp(self) -> None:
        """Record the file's ctime. Call it after each new or removed link, which changes that."""
        stamp = self._stamp()
        try:
            if self.is_intact():
                with open(self._stamp_file, "wb") as file:
                    file.write(stamp)
        except OSError:
            pass  # The next runner compares the contents.

    def is_intact(self) -> bool:
        found = os.fstat(self._descriptor)
        is_leased = fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK
        return is_leased and (found.st_size, found.st_mtime_ns, found.st_mode) == self._looks

    def give_up(self) -> None:
        """Stop sharing the file on this node, and release the lease to a waiting writer."""
        try:
            os.rename(self.path, self._unshared)
            os.close(os.open(f"{self.folder}/empty", os.O_CREAT | os.O_WRONLY, 0o600))
            os.rename(f"{self.folder}/empty", self._unshared)
        except OSError:
            pass  # Another runner was first, or the disk is full.
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)


class LargeInputs:
    """One runner's use of the node's copies. Without a `cache`, nothing is shared."""

    def __init__(self, cache: str, input_folder: str, carried: Collection[str] = ()) -> None:
        self._folder = cache and f"{cache}/large"
        self._input_folder = input_folder
        self._carried = carried
        self._copies: dict[str, _NodeCopy] = {}  # by source
        self.changed: set[str] = set()
        self._unshared: set[str] = set()

    def may_share(self, source: str, found: os.stat_result) -> bool:
        """Whether an input may be linked: it is read-only if several workunits use it."""
        is_common = not found.st_mode & 0o200 and source.startswith(f"{self._input_folder}/")
        is_common = is_common and source not in self._carried
        return found.st_size > LARGE and is_common and bool(self._folder)

    def link(self, source: str, target: str) -> bool:
        """Give `target` the node's copy. False if the workunit needs one of its own."""
        if source in self._unshared or source in self.changed:
            return False
        try:
            if source not in self._copies:
                self._copies[source] = _NodeCopy(source, self._folder_for(source))
            os.link(self._copies[source].path, target)
        except OSError:
            self._unshared.add(source)
            return False
        self._copies[source].save_stamp()
        return True

    def _folder_for(self, source: str) -> str:
        import hashlib

        make_cache(os.path.dirname(self._folder))
        signal.signal(signal.SIGIO, lambda *_: None)  # a broken lease, which wakes the runner
        relative = os.fsencode(source.removeprefix(self._input_folder))
        return f"{self._folder}/{hashlib.sha256(relative).hexdigest()[:32]}"

    def take_changed(self) -> list[str]:
        """The sources whose node copies somebody has changed, or is about to."""
        changed = [source for source, copy in self._copies.items() if not copy.is_intact()]
        for source in changed:
            self.changed.add(source)
            self._copies.pop(source).give_up()
        return changed

    def close(self) -> None:
        """Release the copies. Call it once this runner's links are gone."""
        self.take_changed()
        for copy in self._copies.values():
            copy.save_stamp()
            copy.close()
        self._copies.clear()

    def remove_unused(self) -> None:
        """Remove the copies that no runner on the node has a link to, and then the cache."""
        try:
            for folder in (f"{self._folder}/{name}" for name in list_folder(self._folder)):
                with Lock(f"{folder}/lock"):
                    copy = f"{folder}/copy"
                    if not os.path.exists(copy) or os.stat(copy).st_nlink == 1:
                        remove_tree(folder)
            os.rmdir(self._folder)
            os.rmdir(os.path.dirname(self._folder))
        except OSError:
            pass  # There is none, or it is another runner's to remove.


def make_cache(path: str) -> None:
    """Create the private folder for a job's copies, unless it exists. Raises OSError."""
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        found = os.lstat(path)
        if found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise
