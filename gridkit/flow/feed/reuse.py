"""Giving a resumed job's workunits the results of an earlier job, in place of running them."""

from __future__ import annotations

import os
import time
from bisect import bisect_right
from functools import cache

from gridkit.base.copying import copy_tree
from gridkit.base.files import list_folder, remove_file, remove_tree, sync_all
from gridkit.bundle.waves import HANDOVER, Handover, read_handover, write_handover
from gridkit.flow.collect.checkpoints import count_files, read_checkpoint
from gridkit.flow.collect.dependencies import Dependencies
from gridkit.flow.collect.results import are_whole, vet
from gridkit.jobs.results import reuse
from gridkit.state.tables import history, jobs, sweeps, workunits
from gridkit.state.tables.workunits import DONE, NOT_HELD, READY, REUSED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit


class Reuser:
    """Use it in the transaction that makes the workunits ready.

    Files are linked, so either job can be erased. A workunit whose earlier results are not whole,
    are not assimilated, or are another scientist's, simply runs.
    """

    def __init__(self, site: Site, job: JobRow) -> None:
        self._site = site
        self._job = job
        self._plan = site.plan(job.id)
        self._folder = site.layout.job(job.id)
        self._firsts = [stretch[0] for stretch in self._plan.job.reused]
        self._earlier = cache(self._find_job)
        self._written: list[str] = []
        self._bytes = 0

    def take_over(self, indexes: Sequence[int]) -> int:
        """Returns how many of these workunits are done by that."""
        store, job = self._site.store, self._job
        taken = []
        for unit in workunits.by_index(store, job, indexes).values():
            try:
                if unit.state == READY and not unit.attempts and self._take(unit):
                    taken.append(unit)
            except (FileNotFoundError, ValueError):  # the earlier job is losing its files
                remove_tree(self._folder.output(unit.idx))
        if self._written:
            above = (self._folder.path, self._site.layout.jobs)
            sync_all([*dict.fromkeys(self._written), *above])
        workunits.record_attempts(store, job, taken, READY)
        jobs.change(store, job, bytes=job.bytes + self._bytes)
        if taken and not job.started:
            jobs.change(store, job, started=time.time())
        for unit in taken if job.waves else ():
            for wave in range(1, unit.wave + 1):
                if wave > 1:
                    history.count_in_wave(store, job, wave, "total")
                if wave < unit.wave or unit.state == DONE:
                    history.count_in_wave(store, job, wave, "done")
        if job.blocked:
            nodes = (self._plan.node_of(unit.idx, unit.line) for unit in taken)
            Dependencies(store, job, self._plan).after_success(nodes)
        return sum(unit.state == DONE for unit in taken)

    def _find_job(self, job_id: str) -> JobRow | None:
        found = jobs.by_id(self._site.store, job_id)
        own = self._job.owner, self._job.subproject
        is_own = found and found.stop != jobs.ERASED and (found.owner, found.subproject) == own
        return found if is_own else None

    def _take(self, unit: Workunit) -> bool:
        """Change the workunit as its earlier one says. Returns whether there is such a one."""
        record = self._plan.job
        place = self._plan.node_of(unit.idx, unit.line) if record.nodes else unit.idx
        first, count, how, job_id, theirs = record.reused[bisect_right(self._firsts, place) - 1]
        if not first <= place < first + count:
            return False
        if how in (reuse.EMPTY, reuse.DELIVERED):
            unit.state, unit.bundle = DONE, REUSED if how == reuse.EMPTY else NOT_HELD
            return True
        earlier = self._earlier(job_id)
        old = earlier and self._counterpart(unit, earlier, theirs + place - first)
        if not (earlier and old):
            return False
        store = self._site.store
        if earlier.unassimilated and history.awaiting_assimilator(store, earlier, old.idx, old.idx):
            return False
        source = self._site.layout.job(earlier.id)
        if old.state == DONE and not are_whole(old, source):
            return False
        if how == reuse.ONWARD and self._job.waves and not self._is_finished(earlier, old):
            return self._go_on(unit, earlier, old)
        if old.state != DONE:
            return False
        if old.entries or (old.wave > 1 and os.path.isdir(source.output(old.idx))):
            self._link(source.output(old.idx), self._folder.output(unit.idx))
        if self._job.waves and os.path.isdir(last := source.checkpoint(old.wave, old.idx)):
            self._link(last, self._folder.checkpoint(old.wave, unit.idx))
        history.copy_last_attempt(store, earlier, old.idx, self._job, unit.idx)
        unit.state, unit.wave, unit.entries, unit.attempts = DONE, old.wave, old.entries, 1
        unit.assimilated = old.assimilated
        unit.bundle = REUSED if how == reuse.SAME else workunits.REUSED_ANEW
        return True

    def _counterpart(self, unit: Workunit, earlier: JobRow, place: int) -> Workunit | None:
        store, index = self._site.store, place
        record = self._plan.job
        is_swept = record.nodes and "sweep" in record.nodes[self._plan.node_of(unit.idx, unit.line)]
        plan, number, row = self._plan.part(unit.idx, unit.line)
        if is_swept:
            sweep = sweeps.of_node(store, earlier, place)
            if not sweep or number >= sweep.count:
                return None
            index = sweep.rest + number - 1 if number else place
        old = workunits.by_index(store, earlier, [index]).get(index)
        if old and is_swept and old.bundle != NOT_HELD:
            its_plan, its_number, its_row = self._site.plan(earlier.id).part(old.idx, old.line)
            return old if its_plan.row(its_number, its_row) == plan.row(number, row) else None
        return None if old and old.bundle == NOT_HELD else old

    def _is_finished(self, earlier: JobRow, old: Workunit) -> bool:
        """Whether a workunit has had this job's waves, or has said that it needs no more."""
        last = self._site.layout.job(earlier.id).checkpoint(old.wave, old.idx)
        return old.state == DONE and (
            old.wave >= self._job.waves or read_handover(last).is_finished
        )

    def _go_on(self, unit: Workunit, earlier: JobRow, old: Workunit) -> bool:
        """Have a workunit start after the last wave that its earlier one has finished."""
        source = self._site.layout.job(earlier.id)
        wave = old.wave if old.state == DONE else old.wave - 1
        last, target = source.checkpoint(wave, old.idx), self._folder.checkpoint(wave, unit.idx)
        if not wave:
            return False
        if old.state == DONE:
            # The next wave would start from whatever the assimilator has made of the result.
            if old.assimilated:
                return False
            if not os.path.isfile(f"{last}/{HANDOVER}"):
                return False
            self._link(source.output(old.idx), target)
            self._link(f"{last}/{HANDOVER}", f"{target}/{HANDOVER}")
            self._set_older_parts_apart(target, self._folder.checkpoint(wave - 1, unit.idx))
        else:
            read_checkpoint(last, old)
            for each in range(1, wave + 1):
                if os.path.isdir(kept := source.checkpoint(each, old.idx)):
                    self._link(kept, self._folder.checkpoint(each, unit.idx))
        unit.wave, unit.attempts, unit.checkpoint = wave + 1, wave, count_files(target)
        return True

    def _set_older_parts_apart(self, checkpoint: str, before: str) -> None:
        """A result has the parts of all waves, and a checkpoint only those of its own."""
        handover = read_handover(checkpoint)
        older = set(handover.taken).difference(handover.parts).intersection(list_folder(checkpoint))
        if older:
            os.makedirs(before, exist_ok=True)
            for name in older:
                remove_tree(f"{before}/{name}")
                os.rename(f"{checkpoint}/{name}", f"{before}/{name}")
            remove_file(f"{before}/{HANDOVER}")
            write_handover(f"{before}/{HANDOVER}", Handover(parts=sorted(older)))
            self._written = [path for path in self._written if not path.startswith(checkpoint)]
            vet(checkpoint, self._written)
            vet(before, self._written)
            self._note_parents(before)

    def _link(self, source: str, target: str) -> None:
        remove_tree(target)  # what a transaction that failed has left
        os.makedirs(os.path.dirname(target), exist_ok=True)
        made = copy_tree(source, target, hard_link=True, may_vanish=False)
        self._bytes += sum(os.path.getsize(path) for path in made if os.path.isfile(path))
        self._written += made
        self._note_parents(target)

    def _note_parents(self, path: str) -> None:
        while (path := os.path.dirname(path)) != self._folder.path:
            self._written.append(path)
