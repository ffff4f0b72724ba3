"""A CE's copy of a job's folder, which follows what the job's script does there."""

from __future__ import annotations

import errno
import json
import os
import zlib
from functools import cache
from itertools import islice

from gridkit.base.files import write_atomically
from gridkit.base.unix.tree_stamps import UNKNOWN, stamp_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

    from gridkit.backends.batch.place import Place, Progress, SharedPaths
    from gridkit.bundle.records import Manifest


class FolderCopy:
    """The copy of `folder`, below `parent` at the place. One thread at a time may use it.

    A record beside the folder has two lines. The first has the copy's name, and how many workunits
    it is good for. The second has all that may be in it, with the stamp of each one's source.
    """

    def __init__(self, place: Place, paths: SharedPaths, folder: str, parent: str, ce: str) -> None:
        self._place, self._paths, self._folder = place, paths, folder
        # Each CE has its own, or one's slow copy could replace another's newer version.
        self._record = f"{folder}.copy-{zlib.crc32(os.fsencode(f'{ce} {parent}')):08x}"
        self._name, self._made = "", 0
        self._just_sent: set[str] = set()
        if os.path.exists(self._record):
            self._name, self._made = self._read(0)
        if self._name not in place.listing(parent):
            self._name, self._made = f"files-{os.urandom(6).hex()}", 0
            self._save({})
        self.path = f"{parent}/{self._name}"

    def update(self, manifest: Manifest, progress: Progress) -> None:
        """Make it at least as new as the call that made the last of these workunits."""
        needed = 1 + max(task["index"] for task in manifest.tasks)
        if needed > self._made:
            self._follow(self._read(1), max(needed, manifest.made), progress)

    def mend(self, wanted: Collection[str], progress: Progress) -> None:
        """Bring any of these files that the copy lacks. A node would wait for them in vain."""
        listing = cache(self._listing)
        parts = (path.rpartition("/") for path in wanted if path not in self._just_sent)
        lacking = []
        for above, slash, name in parts:
            progress()
            lacking += [above + slash + name] * (name not in listing(above))
        if lacking:
            old = self._read(1)
            is_purged = not old.keys().isdisjoint(lacking)  # and then any other may be gone too
            self._follow(dict.fromkeys(old, UNKNOWN) if is_purged else old, self._made, progress)

    def _listing(self, inside: str) -> set[str]:
        try:
            return set(self._place.listing(f"{self.path}/{inside}"))
        except NotADirectoryError:
            return set()

    def _follow(self, old: dict[str, str], made: int, progress: Progress) -> None:
        new = stamp_tree(self._folder, progress)
        gone = old.keys() - new.keys()
        changed = {path for path, now in new.items() if now == UNKNOWN or now != old.get(path)}
        if gone or changed:
            changed.update([path[: path.rfind("/") + 1] for path in changed])  # for their times
            self._save({**old, **dict.fromkeys(gone | changed, UNKNOWN)})  # in case it is cut short
            if doomed := sorted({f"{self.path}/{path}".rstrip("/") for path in gone}):
                self._place.discard(self._paths, doomed, progress)
            self._put(sorted(changed, reverse=True), progress)
        self._made = made
        self._just_sent |= changed
        self._save(new)

    def _put(self, paths: list[str], progress: Progress) -> None:
        copies = {f"{self.path}/{path}": f"{self._folder}/{path}" for path in paths}
        try:
            self._place.put(self._paths, copies, progress)
        except FileNotFoundError as error:
            if not str(error.filename).startswith(f"{os.path.realpath(self._folder)}/"):
                raise
            raise OSError(errno.EAGAIN, "a script has removed it", error.filename) from None

    def _read(self, line: int) -> Any:
        with open(self._record, "rb") as file:
            return json.loads(next(islice(file, line, None)))

    def _save(self, stamps: dict[str, str]) -> None:
        lines = (f"{json.dumps(each)}\n" for each in ([self._name, self._made], stamps))
        write_atomically(self._record, map(str.encode, lines))
