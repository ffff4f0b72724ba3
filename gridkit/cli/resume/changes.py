"""Which results of a job in place still hold, now that files have changed."""

from __future__ import annotations

import os
from collections import Counter

from gridkit.base.files import list_folder
from gridkit.cli.resume.named_files import GROUP, INDIRECT, Marker, is_several
from gridkit.cli.resume.record import HAS_OUTPUT, MADE, PATHS, RESULT, STALE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from gridkit.cli.resume.named_files import Mark
    from gridkit.cli.resume.record import Entry, Header

    # When an attempt began and ended, with room for the difference between clocks, in nanoseconds.
    Span = tuple[float, float]


class Changes:
    """Compares a record's marks with the files.

    A file that changed while the one workunit that names it was running is that workunit's
    doing: its output, or an input that it rewrites. Any later change makes the result stale.
    `ran` has the workunits that have run since the marks were taken. `is_late` means that the
    job ended some time ago. `coming` has the workunits of the run that follows.
    """

    def __init__(
        self,
        header: Header,
        entries: Sequence[Entry],
        marker: Marker,
        ran: Mapping[int, Span],
        *,
        is_late: bool,
        coming: Iterable[Entry] = (),
    ) -> None:
        self._header = header
        self._entries = entries
        self._ran = ran
        self._marker = marker
        self._coming = coming
        self._others_changed: dict[str, bool] = {}
        self._is_late = is_late
        self._before = header.marks
        self._users = Counter(path for entry in entries for path in {*entry[PATHS]})
        self._now: dict[str, Mark] = {}
        self._changed: set[str] = set()
        for path in self._users:
            has_changed, mark = marker.again(path, self._before.get(path))
            if mark:
                self._now[path] = mark
            if has_changed:
                self._changed.add(path)
        self._first_start = min((span[0] for span in ran.values()), default=0)
        self._last_end = max((span[1] for span in ran.values()), default=0)
        self._written = {*header.written, *filter(self._is_shared_output, self._changed)}
        self._changed = {path for path in self._changed if not self._is_no_input(path)}
        self.made: dict[int, list[str]] = {}  # by each workunit that has no result, or a stale one
        self._foreign = set(header.foreign)
        self.example = ""  # of a path that has made a result stale

    def apply(self) -> None:
        """Mark the stale results, and bring the header's marks up to date."""
        changed, entries = self._changed, self._entries
        # Where most workunits have left a file, one that has none has lost it.
        filled = {
            at
            for index in (self._ran if self._is_late and not self._header.is_dag else ())
            for at, path in enumerate(entries[index][PATHS])
            if path in changed and path in self._now and self._users[path] == 1
        }
        leftovers = set(self._header.leftovers) - changed
        for index, entry in enumerate(entries):
            result, paths = entry[RESULT], entry[PATHS]
            if not result and index in self._ran:
                ended = self._ran[index][1]
                leftovers.update(each for each in self._made_by(index) if self._at(each) <= ended)
            if not result and not leftovers.isdisjoint(paths):
                self.made[index] = [path for path in paths if path in leftovers]
            if not result or (not filled and changed.isdisjoint(paths)):
                continue
            if index in self._ran:
                result[MADE] = self._made_by(index)
            for at, path in enumerate(paths):
                is_lost = at in filled and index in self._ran and path not in self._now
                if is_lost or (path in changed and not self._holds(index, path)):
                    self.made[index], entry[RESULT] = result[MADE], STALE
                    leftovers.update(path for path in result[MADE] if path in self._now)
                    self._note_foreign(index, result[MADE])
                    self.example = self.example or path.rstrip(GROUP)
                    break
        self._header.marks, self._header.written = self._now, sorted(self._written)
        self._header.leftovers, self._header.foreign = sorted(leftovers), sorted(self._foreign)

    def without_others_files(self, outputs: Sequence[str]) -> list[str]:
        """These paths; but of a folder that also has what is another's, only the rest."""
        if not outputs:
            return []
        others = {*map(_plain, self._now), *self._foreign}.difference(map(_plain, outputs))
        mixed = set()
        for path in others:
            while (path := os.path.dirname(path)) not in mixed:
                mixed.add(path)
        found, pending = [], list(outputs)
        for path in pending:
            if (folder := _plain(path)) not in mixed or not os.path.isdir(folder):
                found.append(path)
            elif not os.path.islink(folder):  # what a link leads to may be older than the link
                inside = (f"{folder}/{name}" for name in list_folder(folder))
                pending += (each for each in inside if each not in others)
        return found

    def _note_foreign(self, index: int, made: Sequence[str]) -> None:
        """What has been written into a workunit's folders since it ended is not its own."""
        for path in made:
            before, span = self._before.get(path), self._ran.get(index)
            if is_several(self._now.get(path)):
                since = span[1] if span else before[2] if before else 0
                files = self._marker.times_inside(path).items()
                self._foreign.update(_plain(each) for each, at in files if at > since)

    def _made_by(self, index: int) -> list[str]:
        """The paths that only this workunit names, and that have appeared since it began."""
        paths = self._entries[index][PATHS]
        new = (path for path in paths if path in self._now and path not in self._before)
        made = [path for path in new if self._users[path] == 1 and not self._has_seen(index, path)]
        gone = [
            mark for path in paths if path not in self._now and (mark := self._before.get(path))
        ]
        return [path for path in made if not (gone and self._may_be_one_of(gone, path))]

    def _may_be_one_of(self, gone: Sequence[Mark], path: str) -> bool:
        """Whether it has an input's only copy. mv and gzip keep the mtime, bzip2 its second."""
        times = {at for mark in gone if mark for at in (mark[1], mark[1] - mark[1] % 10**9)}
        if is_several(self._now[path]) and any(map(is_several, gone)):
            return True
        return not times.isdisjoint(self._marker.times_inside(path).values())

    def _at(self, path: str) -> float:
        """When a path that exists last changed."""
        now = self._now[path]
        return float(now[2]) if now else 0

    def _has_seen(self, index: int, path: str) -> bool:
        """Whether a path's last change came before a workunit began, as while its job waited."""
        now, span = self._now.get(path), self._ran.get(index)
        return bool(now and span and now[2] <= span[0])

    def _is_no_input(self, path: str) -> bool:
        """A file that only a script names counts if it is still there, and no workunit's own."""
        if not path.endswith(INDIRECT):
            return False
        is_own = path.rstrip(GROUP) in self._users and not self._header.is_dag
        return is_own or path in self._written or path not in self._now

    def _have_others_changed(self, path: str) -> bool:
        """Whether a folder has a new or changed file that no workunit names for itself."""
        if path not in self._others_changed:
            named = {each for entry in self._coming for each in entry[PATHS]}.union(self._users)
            own = {os.path.normpath(each) for each in named if not each.endswith(GROUP)}
            before = self._before.get(path)
            changed = self._marker.changed_inside(path, before[2] if before else 0)
            self._others_changed[path] = not all(is_among(each, own) for each in changed)
        return self._others_changed[path]

    def _is_shared_output(self, path: str) -> bool:
        before, now = self._before.get(path), self._now.get(path)
        if now and now[2] <= self._first_start:
            return False
        if path.endswith(INDIRECT):
            return bool(now and self._ran and (now[2] <= self._last_end or not self._is_late))
        if self._users[path] == 1 or not now or not self._ran or self._header.is_dag:
            return False
        is_output = not before or not before[0] or is_several(now) or path in self._header.written
        return is_output and (now[2] <= self._last_end or (self._is_late and not before))

    def _holds(self, index: int, path: str) -> bool:
        """Whether a workunit's result is good, though this path has changed."""
        now, span = self._now.get(path), self._ran.get(index)
        if path.endswith(INDIRECT):
            return self._has_seen(index, path)
        is_own = self._users[path] == 1 or self._header.is_dag
        if is_own and span:
            return not now or now[2] <= span[1]
        before = self._before.get(path)
        if not is_own and self._is_shared_output(path):
            return True
        is_written = path in self._written and not is_several(now or before)
        if not is_own and (is_written or path in self._header.logs):
            # It is a log, unless it is all that the workunit has left.
            result = self._entries[index][RESULT]
            has_grown = now and (not before or now[0] >= before[0])
            return bool(has_grown or result[HAS_OUTPUT] or result[MADE])
        if not now:
            return False
        if is_several(now):  # if its own files in that folder are named, only the others count
            inside = os.path.join(path.removesuffix(GROUP), "")
            own = (each for each in self._entries[index][PATHS] if self._users[each] == 1)
            has_own = not is_own and any(each.startswith(inside) for each in own)
            if has_own and not self._have_others_changed(path):
                return True
        return self._has_seen(index, path)


def _plain(path: str) -> str:
    return os.path.normpath(path.rstrip(GROUP))


def is_among(path: str, paths: set[str]) -> bool:
    """Whether it is one of these, or is in one of them."""
    path = os.path.normpath(path)
    while path not in paths and path != (above := os.path.dirname(path)):
        path = above
    return path in paths
