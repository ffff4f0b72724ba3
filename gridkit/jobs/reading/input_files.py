"""Finding the files that a submission names, and deciding which of them are shared."""

from __future__ import annotations

import os
import stat

from gridkit.base.errors import BadInput, printable
from gridkit.base.files import is_shallow
from gridkit.base.wildcards import escape_wildcards, has_wildcards
from gridkit.jobs import inputs
from gridkit.jobs.job import JOB_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from gridkit.base.tarstream import Writer
    from gridkit.jobs.storage.attributes import StorageUse

    Member = tuple[str, str, int, int, int]  # stored path, source, mode, size, and ctime in ns

MAX_FILES = 1_000_000

_USER = os.geteuid()


class InputFiles:
    """The files of a submission. `sources` maps each stored path to the original file."""

    def __init__(self, folders: Sequence[str], sent: Sequence[str] = ()) -> None:
        self.folders = list(dict.fromkeys(folders))
        self.sources: dict[str, str] = {}
        self.shared: set[str] = set()
        self.bases: set[str | None] = set()  # where files were found; None for those sent
        self.programs: set[str] = set()
        self.program_patterns: set[str] = set()
        self.located: dict[str, str] = {}  # as `sources`, for the files that JobReader reads
        self.for_each: dict[str, list[str]] = {}  # what each pattern of ForEach has matched
        self.on_storage: StorageUse | None = None  # once a workunit may name a URL
        self._members: list[Member] | None = None
        self._unclaimed: dict[str, None] = {}
        self._sent: dict[str, str] = {}
        self._stands_for: dict[str, str] = {}  # the one entry that each sent file replaces
        for path in sent:
            name = os.path.basename(os.path.abspath(path))
            if not os.path.exists(path) or not name:
                raise BadInput(f"{printable(path)}: there is no such file to send")
            if not os.path.samefile(self._sent.setdefault(name, path), path):
                raise BadInput(f"{self._sent[name]} and {path} would both land as {name}")
            self._unclaimed[name] = None

    def locate(self, path: str, *, also_in: Sequence[str] = ()) -> str | None:
        """Find a file that JobReader reads. Workunits get it only if they name it too."""
        found = self.find(path, "", also_in)
        if found:
            self._claim(*found[0])
            self.located[inputs.stored_path(path)] = found[0][1]
        return found[0][1] if found else None

    def find(self, path: str, pattern: str, also_in: Sequence[str] = ()) -> list[tuple[str, str]]:
        """Each match as the entry would name it, and where it is."""
        if self._sent and (name := os.path.basename(os.path.normpath(path))) in self._sent:
            first = self._stands_for.setdefault(name, path)
            if first != path and os.path.abspath(first) != os.path.abspath(path):
                raise BadInput(
                    f"the file {name} that is sent could stand for {printable(first)} or for "
                    f"{printable(path)}; leave it out, and let each be found by its own path"
                )
            self.bases.add(None)
            return [(path, self._sent[name])]
        for folder in (*self.folders, *also_in):
            found = self._matches_in(folder, path, pattern)
            if found:
                self.bases.add(folder)
                return found
        if has_wildcards(pattern):
            from fnmatch import filter as matching

            self.bases.add(None)
            names = matching(self._sent, os.path.basename(pattern))
            return [(os.path.join(os.path.dirname(path), each), self._sent[each]) for each in names]
        return []

    def hides(self, source: str, folder: str, path: str) -> bool:
        """Whether `path` in that folder is another file than the one that was found for it."""
        others = self._matches_in(folder, path, escape_wildcards(path))
        return any(not os.path.samefile(source, other) for _, other in others)

    def add(self, path: str, source: str, *, shared: bool) -> None:
        stored = inputs.stored_path(path)
        self._members = None
        if stored.rpartition("/")[2] in ("", ".", ".up", ".root"):
            raise BadInput(f"{path} has no name to land under; list what is in it")
        self._claim(stored, source)
        if shared or stored in self.sources:
            self.shared.add(stored)
        earlier = self.sources.setdefault(stored, source)
        if earlier != source and not os.path.samefile(earlier, source):
            raise BadInput(f"{path} means both {earlier} and {source}")

    def remove(self, stored: str) -> str | None:
        """Returns its source, if it was there."""
        self._members = None
        return self.sources.pop(stored, None)

    def add_unclaimed(self, *, shared: bool) -> list[str]:
        """Add the files that were sent and that nothing names. They go to every workunit."""
        names = list(self._unclaimed)
        for name in names:
            self.add(name, self._sent[name], shared=shared)
        return names

    def expanded(self, entry: str) -> str:
        """The path with a leading $NAME or ~ expanded."""
        first, slash, rest = entry.partition("/")
        if not first.startswith("$"):
            return os.path.expanduser(entry)
        if first.strip("${}") not in os.environ:
            raise BadInput(f"{entry}: {first} is not set")
        return os.environ[first.strip("${}")] + slash + rest

    def entry_for(self, source: str) -> str:
        """An entry that means this file and no other."""
        return os.path.abspath(source)

    def size(self) -> int:
        return sum(size for _, _, _, size, _ in self.members())

    def stored_paths(self) -> list[str]:
        """The sorted paths of all that the job's folder, or its upload, will hold."""
        return sorted({*(stored for stored, *_ in self._walk()), *self.located})

    def pack(
        self, tar: Writer, prefix: str, takers: Sequence[Callable[[str, str, int, int], bool]] = ()
    ) -> None:
        """Write the files to an archive, with their modification times, which make relies on.

        Each of `takers` gets a file's stored path, source, mode and size, and may keep it.
        """
        from gridkit.base.tarstream import SECOND

        for stored, source, mode, size, _ in self.members():
            if stat.S_ISDIR(mode):
                tar.add_folder(prefix + stored, mode, *divmod(os.stat(source).st_mtime_ns, SECOND))
                continue
            for takes in takers:
                if takes(stored, source, mode, size):
                    break
            else:
                found = _readable(source)
                mtime = divmod(found.st_mtime_ns, SECOND)
                with open(source, "rb", buffering=0) as file:
                    tar.add_file(prefix + stored, file, found.st_size, mode, *mtime)
                    if file.read(1):
                        raise BadInput(f"{printable(stored)} grew while it was being read")

    def has_sent_files(self) -> bool:
        return bool(self._sent)

    def sent_file(self, name: str) -> str | None:
        return self._sent.get(name)

    def members(self) -> list[Member]:
        """Everything, with folders' contents, as it was found once the last entry had been added.

        What several workunits use has no write bit.
        """
        if self._members is None:
            self._members = list(self._walk())
        return self._members

    def _walk(self) -> Iterator[Member]:
        seen: set[str] = set()
        # Sorted, so that a folder comes before anything in it that is also named by itself.
        for top in sorted(self.sources):
            self._refuse_merging(top)
            pending: list[tuple[str, str, tuple[int, ...], bool]]
            pending = [(top, self.sources[top], (), top in self.shared)]
            while pending:
                stored, source, above, shared = pending.pop()
                if stored in seen:
                    continue
                found = _readable(source)
                if not is_shallow(stored):
                    raise BadInput(f"{printable(stored[:200])}: this path is too long or too deep")
                shared = shared or (stored != top and stored in self.sources)
                writable = 0 if shared else 0o200
                if stat.S_ISDIR(found.st_mode):
                    if found.st_ino in above and os.path.islink(source):
                        raise BadInput(f"{source} is a link to a folder that holds it")
                    inside = (*above, found.st_ino)
                    pending += [
                        (f"{stored}/{name}", f"{source}/{name}", inside, shared)
                        for name in sorted(os.listdir(source), reverse=True)
                    ]
                    yield stored, source, stat.S_IFDIR | 0o555 | writable, 0, found.st_ctime_ns
                else:
                    runs = found.st_mode & 0o100 or self._is_program(stored.rpartition("/")[2])
                    mode = (0o555 if runs else 0o444) | writable
                    yield stored, source, mode, found.st_size, found.st_ctime_ns
                seen.add(stored)
                if len(seen) > MAX_FILES:
                    raise BadInput(f"the job has more files than the limit of {MAX_FILES:,}")

    def _is_program(self, name: str) -> bool:
        if name in self.programs or not self.program_patterns:
            return name in self.programs
        from fnmatch import fnmatchcase

        return any(fnmatchcase(name, pattern) for pattern in self.program_patterns)

    def _refuse_merging(self, stored: str) -> None:
        """Refuse an entry that is stored inside another entry, but comes from somewhere else."""
        source, outer = self.sources[stored], stored
        while outer := outer.rpartition("/")[0]:
            if outer in self.sources:
                there = self.sources[outer] + stored.removeprefix(outer)
                if not (os.path.exists(there) and os.path.samefile(there, source)):
                    raise BadInput(
                        f"{printable(outer)} means {os.path.abspath(self.sources[outer])}, but "
                        f"{printable(stored)} means {os.path.abspath(source)}, which is not in it; "
                        "name one of them by its absolute path"
                    )

    def _claim(self, path: str, source: str) -> None:
        """Note that the job names this sent file, so it does not go to every workunit."""
        self._unclaimed.pop(path.rpartition("/")[2], None)

    def _matches_in(self, folder: str, path: str, pattern: str) -> list[tuple[str, str]]:
        found = inputs.find(folder, path, pattern)
        return [(each, os.path.join(folder, each) if folder else each) for each in found]


class UploadedFiles(InputFiles):
    """Finds files in an unpacked upload, which holds no links, and nowhere else."""

    def __init__(self, root: str) -> None:
        names = sorted(set(os.listdir(root)) - {JOB_FILE, ".root", ".up"})
        super().__init__([root], [f"{root}/{name}" for name in names])
        self._root = root

    def find(self, path: str, pattern: str, also_in: Sequence[str] = ()) -> list[tuple[str, str]]:
        # A file at its own path comes before one of the same name at the top.
        return self._matches_in(self._root, path, pattern) or super().find(path, pattern, also_in)

    def expanded(self, entry: str) -> str:
        return entry  # the broker's environment is none of the sender's business

    def entry_for(self, source: str) -> str:
        return inputs.as_path(os.path.relpath(source, self._root))

    def _claim(self, path: str, source: str) -> None:
        self._unclaimed.pop(os.path.relpath(source, self._root).partition("/")[0], None)

    def _matches_in(self, folder: str, path: str, pattern: str) -> list[tuple[str, str]]:
        found = super()._matches_in(folder, inputs.stored_path(path), inputs.stored_path(pattern))
        return [each for each in found if each[0] != JOB_FILE or not has_wildcards(path)]


def _readable(path: str) -> os.stat_result:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode) and not stat.S_ISDIR(found.st_mode):
        raise BadInput(f"{printable(path)} is neither a plain file nor a folder")
    is_own = found.st_uid == _USER and found.st_mode & 0o400  # which saves a call for most
    if not (is_own or os.access(path, os.R_OK)):
        raise BadInput(f"{printable(path)}: Permission denied")
    return found
