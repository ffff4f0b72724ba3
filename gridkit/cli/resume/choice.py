"""Choosing what a resumed job reuses, and where the earlier results go."""

from __future__ import annotations

import os
from functools import cache

from gridkit.base.errors import GridError, TryLater, printable
from gridkit.cli.resume.matching import pair
from gridkit.cli.resume.named_files import GROUP
from gridkit.cli.resume.record import (
    FILES,
    HAS_OUTPUT,
    INDEX,
    IS_DONE,
    JOB,
    MADE,
    NAME,
    PATHS,
    REST,
    RESULT,
    STALE,
    WAVE,
)
from gridkit.cli.resume.settling import status_of
from gridkit.cli.run.index import row_pages
from gridkit.client.address import LOCAL, split_id
from gridkit.jobs.results import reuse
from gridkit.jobs.results.names import INDEX_FILE
from gridkit.render.text import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gridkit.base.answers import JobStatus
    from gridkit.cli.brokers import Brokers
    from gridkit.cli.resume.changes import Changes
    from gridkit.cli.resume.record import Entry, Header
    from gridkit.jobs.job import Job

_NEW, _UNFINISHED, _GONE = "new or changed", "failed or unfinished", "whose results are gone"
_STALE, _ONWARD, _AFTER = "whose files have changed", "to continue", "after a node that runs"
_ON_STORAGE = "whose files on storage elements cannot be checked"
_ANEW = "from the first wave, since the assimilator has had their files"
_WAY_ON = {
    "failed": ("has failed", "gk-retry"),
    "cancelled": ("was cancelled", "gk-retry --cancelled"),
}
_KEPT = (reuse.SAME, reuse.EMPTY, reuse.DELIVERED)


class Choice:
    """It gives `entries` the results that they take over from `old`, the last run's."""

    def __init__(
        self,
        brokers: Brokers,
        folder: str,
        job: Job,
        entries: Sequence[Entry],
        commands: Sequence[str],
        last: Header | None,
        old: Sequence[Entry],
        changes: Changes | None,
    ) -> None:
        self._brokers = brokers
        self._folder = folder
        self._job = job
        self._entries = entries
        self._last = last
        self._old = old
        self._changes = changes
        self._holder = cache(self._find_holder)
        self._uses_storage = job.uses_storage
        self._pairs = pair(entries, old)
        # For each workunit, a word of `reuse`, or why it runs.
        self._fates = [self._fate(at, self._pairs.get(at)) for at in range(len(entries))]
        if job.nodes:
            self._rerun_descendants()
        if changes and job.after and any(fate in reuse.WAYS for fate in self._fates):
            raise self._why_not_yet()
        self._anew = self._count_assimilated()
        self.own: list[str] = []  # the folders that earlier runs have delivered
        self.finished_job: JobStatus | None = None
        made = changes.made if changes else {}
        cut_off = set(last.cut_off if last and job.directories else ())
        self.cut_off = len(cut_off.intersection(self._pairs.values()))
        stale = [path for at in self._pairs.values() for path in made.get(at, ())]
        stale += self._outputs_of_changed(made, commands)
        self.stale_outputs = changes.without_others_files(stale) if changes else stale

    def _why_not_yet(self) -> GridError:
        """Waiting helps only if the jobs before this one are still going."""
        statuses = [each for each in map(self._holder, self._job.after) if each]
        for other in statuses:
            if other["state"] in _WAY_ON:
                ending, command = _WAY_ON[other["state"]]
                return GridError(
                    f"this job is to run after {other['id']}, which {ending}; "
                    f"run {command} {other['id']} and let it end well, or leave out --after"
                )
        if statuses and all(each["state"] == "done" for each in statuses):
            others = " ".join(each["id"] for each in statuses)
            advice = "let its gk-run deliver the results first, or fetch them with gk-output"
        else:
            others = " ".join(self._job.after)
            advice = f"run gk-wait {others} first"
        return TryLater(
            f"the files that this job reads may yet be changed by {others}, so --resume "
            f"cannot tell what to reuse; {advice}"
        )

    def _outputs_of_changed(
        self, made: Mapping[int, list[str]], commands: Sequence[str]
    ) -> list[str]:
        """What the same word of the same command made, before a variable or a value changed.

        Another command or word may name it as an input. So may another row, if all rows name it.
        """
        if not (self._last and self._last.commands and commands):
            return []
        paired = set(self._pairs.values())
        makers = {
            (path, place, self._last.commands[at if self._last.is_dag else 0]): old
            for at, old in enumerate(self._old)
            if at not in paired
            for place, path in enumerate(old[PATHS])
            if path in (old[RESULT][MADE] if old[RESULT] else made.get(at, ()))
        }
        return [
            path
            for at, entry in enumerate(self._entries if makers else ())
            if at not in self._pairs
            for place, path in enumerate(entry[PATHS])
            if (maker := makers.get((path, place, commands[at if self._job.nodes else 0])))
            and (not path.endswith(GROUP) or set(entry[PATHS]).issuperset(maker[PATHS]))
        ]

    def _find_holder(self, job_id: str) -> JobStatus | None:
        """The job, if it is on the broker that the new one goes to."""
        is_here = (split_id(job_id)[0] or LOCAL) in self._brokers.addresses
        return status_of(self._brokers, job_id) if is_here else None

    def _fate(self, at: int, theirs: int | None) -> str:
        if theirs is None or not self._last:
            return _NEW
        result, job = self._old[theirs][RESULT], self._job
        if not result:
            return _STALE if result == STALE else _UNFINISHED
        if self._uses_storage:
            return _ON_STORAGE
        holder = self._holder(result[JOB])
        if job.waves < self._last.waves and result[WAVE] - (not result[IS_DONE]) >= job.waves:
            return _NEW
        has_more_waves = self._last.waves <= result[WAVE] < job.waves
        if not result[IS_DONE] or has_more_waves:
            return reuse.ONWARD if holder else _GONE
        if self._folder and not self._is_whole(self._old[theirs][NAME] or str(theirs), result):
            return _GONE
        if holder:
            return reuse.SAME
        if job.nodes and "sweep" in job.nodes[at]:
            return _GONE
        if not result[HAS_OUTPUT] and result[HAS_OUTPUT] is not None:
            return reuse.EMPTY
        return reuse.DELIVERED if self._folder else _GONE

    def _is_whole(self, name: str, result: Entry) -> bool:
        top = f"{self._folder}/{name}"
        if not result[FILES]:
            return os.access(f"{top}/stdout", os.F_OK)
        return all(os.path.lexists(f"{top}/{each}") for each in result[FILES])

    def _rerun_descendants(self) -> None:
        """Also the parents of a node that runs, if their files are no longer on the broker."""
        from graphlib import TopologicalSorter

        nodes, fates = self._job.nodes, self._fates
        graph = {at: node["after"] for at, node in enumerate(nodes)}
        order, before = list(TopologicalSorter(graph).static_order()), None
        while fates != before:
            before = list(fates)
            for at in order:
                is_reused = fates[at] in (*_KEPT, reuse.ONWARD)
                if is_reused and any(fates[each] not in _KEPT for each in graph[at]):
                    fates[at] = _AFTER
            for at in reversed(order):
                for parent in graph[at] if fates[at] not in _KEPT else ():
                    if fates[parent] == reuse.DELIVERED:
                        fates[parent] = _GONE

    def fill(self, header: Header, earlier: list[str]) -> None:
        """Complete the new record. `earlier` has the folders of results that are there."""
        targets = dict.fromkeys(earlier, "")
        is_in_order = len(self._old) == len(self._entries)
        for at, theirs in self._pairs.items():
            entry, old, how = self._entries[at], self._old[theirs], self._fates[at]
            is_in_order &= (at, entry[REST], entry[NAME]) == (theirs, old[REST], old[NAME])
            if how == reuse.ONWARD:
                entry[RESULT] = [*old[RESULT][:IS_DONE], False, False, [], []]
            elif how in reuse.WAYS:
                entry[RESULT] = old[RESULT]
                if how == reuse.DELIVERED:
                    entry[RESULT][HAS_OUTPUT] = None
                if self._folder:
                    targets[old[NAME] or str(theirs)] = entry[NAME] or str(at)
        self.own = list(targets)
        header.moves = [[name, new] for name, new in targets.items() if name != new]
        header.reuses = any(fate in reuse.WAYS for fate in set(self._fates))
        if last := self._last:
            header.marks, header.written = last.marks, last.written
            has_index = not self._folder or os.path.isfile(f"{self._folder}/{INDEX_FILE}")
            is_same = is_in_order and has_index and last.is_whole and last.waves == header.waves
            if is_same and set(self._fates) == {reuse.SAME}:
                self.finished_job = self._holder(last.job)

    def done(self) -> set[int]:
        """The workunits that need not run."""
        return {at for at, fate in enumerate(self._fates) if fate in _KEPT}

    def reused_results(self) -> list[str]:
        bare = cache(lambda job_id: split_id(job_id)[1])
        return reuse.entries_for(
            (self._fates[at], bare(entry[RESULT][JOB]), at, entry[RESULT][INDEX])
            for at, entry in enumerate(() if self.finished_job else self._entries)
            if entry[RESULT]
        )

    def _count_assimilated(self) -> int:
        """Of the workunits that are to have more waves, those that the broker will start anew."""
        wanted: dict[str, set[int]] = {}
        for at, theirs in self._pairs.items() if self._job.waves else ():
            if self._fates[at] == reuse.ONWARD:
                result = self._old[theirs][RESULT]
                wanted.setdefault(result[JOB], set()).add(result[INDEX])
        return sum(
            "is_assimilated" in row and row["index"] in indexes
            for job_id, indexes in wanted.items()
            for page in row_pages(self._brokers, job_id)
            for row in page["rows"]
        )

    def summary(self) -> str:
        noun = "node" if self._job.nodes else "workunit"
        total = counted(len(self._fates), noun)
        if not self._last:
            return f"there is no earlier run to resume; reused 0 of {total}"
        names = {reuse.ONWARD: _ONWARD}
        if self._changes and self._changes.example:
            example = printable(os.path.relpath(self._changes.example))
            names[_STALE] = f"{_STALE} (such as {example})"
        reasons = (_UNFINISHED, _NEW, _STALE, _GONE, _AFTER, _ON_STORAGE, reuse.ONWARD)
        counts = {names.get(each, each): self._fates.count(each) for each in reasons}
        counts[_ANEW] = self._anew
        counts[_ONWARD] -= self._anew
        running = sum(counts.values())
        why = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
        rest = f"running {running:,}: {why}" if running else "nothing to run"
        return f"reused {len(self._fates) - running:,} of {total}; {rest}"
