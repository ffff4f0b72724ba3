"""Finding the files that a submission names, and deciding which of them are shared."""

from __future__ import annotations

import os
import stat

from gridkit.base.errors import BadInput, printable
from gridkit.jobs import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

MAX_FILES = 1_000_000


class Sandbox:
    """`sources` maps each stored path to the file that it comes from."""

    def __init__(self, folders: Sequence[str], sent: Sequence[str] = ()) -> None:
        self.folders = list(dict.fromkeys(folders))
        self.sources: dict[str, str] = {}
        self.shared: set[str] = set()
        self.program_patterns: set[str] = set()
        self._unclaimed: dict[str, None] = {}
        self._sent: dict[str, str] = {}
        for path in sent:
            name = os.path.basename(os.path.abspath(path))
            if not os.path.exists(path) or not name:
                raise BadInput(f"{printable(path)}: there is no such file to send")
            if not os.path.samefile(self._sent.setdefault(name, path), path):
                raise BadInput(f"{self._sent[name]} and {path} would both land as {name}")
            self._unclaimed[name] = None

    def locate(self, path: str, *, also_in: Sequence[str] = ()) -> str | None:
        """A file that the door reads, and that workunits get only if they name it too."""
        found = self.find(path, "", also_in)
        if found:
            self._unclaimed.pop(os.path.basename(found[0][0]), None)
        return found[0][1] if found else None

    def find(self, path: str, pattern: str, also_in: Sequence[str] = ()) -> list[tuple[str, str]]:
        """Each match as the entry would name it, and where it is."""
        name = os.path.basename(os.path.normpath(path))
        if name in self._sent:
            return [(path, self._sent[name])]
        for folder in (*self.folders, *also_in):
            found = self._matches_in(folder, path, pattern)
            if found:
                return found
        if inputs.has_wildcards(pattern):
            from fnmatch import filter as matching

            names = matching(self._sent, os.path.basename(pattern))
            return [(os.path.join(os.path.dirname(path), each), self._sent[each]) for each in names]
        return []

    def add(self, path: str, source: str, *, shared: bool) -> None:
        stored = inputs.stored_path(path)
        if os.path.basename(stored) in ("", ".", ".up", ".root"):
            raise BadInput(f"{path} has no name to land under; list what is in it")
        self._unclaimed.pop(os.path.basename(stored), None)
        if shared or stored in self.sources:
            self.shared.add(stored)
        earlier = self.sources.setdefault(stored, source)
        if earlier != source and not os.path.samefile(earlier, source):
            raise BadInput(f"{path} means both {earlier} and {source}")

    def add_unclaimed(self, *, shared: bool) -> list[str]:
        """Add the files that were sent and that nothing names. They go to every workunit."""
        names = list(self._unclaimed)
        for name in names:
            self.add(name, self._sent[name], shared=shared)
        return names

    def was_sent(self, name: str) -> bool:
        return name in self._sent

    def members(self) -> Iterator[tuple[str, str, int, int]]:
        """Stored path, source, mode and size of everything, with folders' contents."""
        from fnmatch import fnmatchcase

        seen: set[str] = set()
        # Sorted, so that a folder comes before anything in it that is also named by itself.
        for top in sorted(self.sources):
            pending: list[tuple[str, str, tuple[int, ...]]] = [(top, self.sources[top], ())]
            while pending:
                stored, source, above = pending.pop()
                if stored in seen:
                    continue
                found = _readable(source)
                writable = 0 if top in self.shared or (above and stored in self.shared) else 0o200
                if stat.S_ISDIR(found.st_mode):
                    if found.st_ino in above and os.path.islink(source):
                        raise BadInput(f"{source} is a link to a folder that holds it")
                    names = sorted(os.listdir(source), reverse=True)
                    inside = (*above, found.st_ino)
                    pending += [(f"{stored}/{name}", f"{source}/{name}", inside) for name in names]
                    yield stored, source, stat.S_IFDIR | 0o555 | writable, 0
                else:
                    name = os.path.basename(stored)
                    runs = found.st_mode & 0o100 or any(
                        fnmatchcase(name, pattern) for pattern in self.program_patterns
                    )
                    yield stored, source, (0o555 if runs else 0o444) | writable, found.st_size
                seen.add(stored)
                if len(seen) > MAX_FILES:
                    raise BadInput(f"the job has more files than the limit of {MAX_FILES:,}")

    def _matches_in(self, folder: str, path: str, pattern: str) -> list[tuple[str, str]]:
        return [(each, os.path.join(folder, each)) for each in inputs.find(folder, path, pattern)]


def _readable(path: str) -> os.stat_result:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode) and not stat.S_ISDIR(found.st_mode):
        raise BadInput(f"{printable(path)} is neither a plain file nor a folder")
    return found
