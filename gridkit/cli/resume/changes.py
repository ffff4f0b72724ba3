"""Which results of a job in place still hold, now that files have changed."""

from __future__ import annotations

import os
from collections import Counter

from gridkit.cli.resume.named_files import GROUP, Marker, is_several
from gridkit.cli.resume.record import HAS_OUTPUT, MADE, PATHS, RESULT, STALE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gridkit.cli.resume.named_files import Mark
    from gridkit.cli.resume.record import Entry, Header

    # When an attempt began and ended, with room for the difference between clocks, in nanoseconds.
    Span = tuple[float, float]


class Changes:
    """Compares a record's marks with the files.

    A file that changed while the one workunit that names it was running is that workunit's
    doing: its output, or an input that it rewrites. Any later change makes the result stale.
    `ran` has the workunits that have run since the marks were taken. `is_late` means that the
    job ended some time ago.
    """

    def __init__(
        self,
        header: Header,
        entries: Sequence[Entry],
        marker: Marker,
        ran: Mapping[int, Span],
        *,
        is_late: bool,
    ) -> None:
        self._header = header
        self._entries = entries
        self._ran = ran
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
        self._last_end = max((span[1] for span in ran.values()), default=0)
        self._written = {*header.written, *filter(self._is_shared_output, self._changed)}
        self.made: dict[int, list[str]] = {}  # by each workunit whose result is now stale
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
        for index, entry in enumerate(entries):
            result, paths = entry[RESULT], entry[PATHS]
            if not result or (not filled and changed.isdisjoint(paths)):
                continue
            if index in self._ran:
                new = (path for path in paths if path in self._now and path not in self._before)
                result[MADE] = [path for path in new if self._users[path] == 1]
            for at, path in enumerate(paths):
                is_lost = at in filled and index in self._ran and path not in self._now
                if is_lost or (path in changed and not self._holds(index, path)):
                    self.made[index], entry[RESULT] = result[MADE], STALE
                    self.example = self.example or path.removesuffix(GROUP)
                    break
        self._header.marks, self._header.written = self._now, sorted(self._written)

    def _is_shared_output(self, path: str) -> bool:
        before, now = self._before.get(path), self._now.get(path)
        if self._users[path] == 1 or not now or not self._ran or self._header.is_dag:
            return False
        is_output = not before or not before[0] or is_several(now) or path in self._header.written
        return is_output and (now[2] <= self._last_end or (self._is_late and not before))

    def _holds(self, index: int, path: str) -> bool:
        """Whether a workunit's result is good, though this path has changed."""
        now, span = self._now.get(path), self._ran.get(index)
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
        if is_several(now):  # if its own files in that folder are named, they speak for it
            inside = os.path.join(path.removesuffix(GROUP), "")
            own = (each for each in self._entries[index][PATHS] if self._users[each] == 1)
            if not is_own and any(each.startswith(inside) for each in own):
                return True
        return span is not None and now[2] <= span[0]
