"""A subproject's verifier, which may reject a result, and its assimilator, which takes it on."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import BadInput
from gridkit.base.unix.locks import Lock
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.flow.collect.results import count_entries
from gridkit.state.store import log
from gridkit.state.tables import history, jobs, registry, workunits
from gridkit.state.tables.registry import Subproject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

ASSIMILATOR_TRIES = 3

_RETRY_AFTER = 0.5
_AT_ONCE = 500


def verify(
    site: Site, subproject: Subproject, job: JobRow, outcome: records.Outcome, folder: str
) -> None:
    """A rejected result counts as a fault, and so is tried again."""
    from gridkit.flow.hooks.programs import NotStarted, ProgramFailed

    try:
        _call(site, subproject, subproject.verifier, job, outcome.index, folder)
    except NotStarted as failure:
        raise BadInput(f"the verifier is broken: {failure}") from None
    except ProgramFailed as failure:
        outcome.verdict, outcome.detail = records.DEEP, as_detail(failure.errors)
        outcome.cause = f"rejected by the verifier: {failure.cause}"


class Assimilator:
    """Calls the hook at least once for each result, after it is in place."""

    def __init__(self, site: Site) -> None:
        self.must_look_again = False
        self._site = site
        self._store = site.store
        self._not_before: dict[int, float] = {}

    def step(self, waiting: dict[int, list[int]], seconds: float) -> bool:
        """`waiting` comes from `waiting()`, called when no collector was halfway through."""
        lock = Lock(self._site.layout.assimilate_lock)
        self.must_look_again = bool(waiting)
        if not waiting or not lock.acquire(wait=False):
            return False
        try:
            due = [key for key in waiting if time.monotonic() > self._not_before.get(key, 0)]
            for key in due:
                self._assimilate(key, waiting[key], time.monotonic() + seconds / len(due))
            return bool(due)
        finally:
            lock.release()

    def waiting(self) -> dict[int, list[int]]:
        store = self._store
        found = (jobs.by_key(store, key) for key in history.jobs_to_assimilate(store))
        return {
            job.key: history.to_assimilate(store, job, _AT_ONCE)
            for job in found
            if job and job.hook_faults < ASSIMILATOR_TRIES and job.stop != jobs.ERASED
        }

    def _assimilate(self, key: int, indexes: list[int], until: float) -> None:
        from gridkit.flow.hooks.programs import ProgramFailed

        site, store = self._site, self._store
        job = jobs.by_key(store, key)
        if job is None or job.stop == jobs.ERASED:
            return
        subproject = registry.find(store, Subproject, job.subproject)
        # Another dispatcher may have taken some before this one had the lock.
        indexes = sorted(set(indexes) & set(history.to_assimilate(store, job, _AT_ONCE)))
        taken, reason = [], ""
        for index in indexes:
            try:
                if subproject:
                    folder = site.layout.job(job.id).output(index)
                    _call(site, subproject, subproject.assimilator, job, index, folder)
            except ProgramFailed as failure:
                reason = f"the assimilator failed on workunit {index}: {failure}"
                break
            taken.append(index)
            if time.monotonic() > until:
                break
        # What the hook adds or takes away is the administrator's wish, and no loss.
        entries = {index: count_entries(site.layout.job(job.id).output(index)) for index in taken}
        with store:
            if job := jobs.by_key(store, key):
                workunits.set_entries(store, job, entries)
                left = job.unassimilated - history.mark_assimilated(store, job, taken)
                faults = (0 if taken else job.hook_faults) + bool(reason)
                jobs.change(store, job, unassimilated=left, hook_faults=faults)
                self._not_before[key] = time.monotonic() + _RETRY_AFTER * faults
                if reason:
                    log(store, key, "assimilator failed", reason)
                if faults >= ASSIMILATOR_TRIES and job.stop not in jobs.FOR_GOOD:
                    jobs.stop(store, job, jobs.HELD, reason)
                jobs.settle(store, job)


def _call(
    site: Site, subproject: Subproject, hook: str | None, job: JobRow, index: int, folder: str
) -> None:
    from gridkit.flow.hooks import programs

    if hook:
        # Empty streams are not stored, but a hook should not have to know that.
        os.makedirs(folder, exist_ok=True)
        for stream in records.STREAMS:
            os.close(os.open(f"{folder}/{stream}", os.O_CREAT | os.O_RDONLY, 0o666))
        variables = programs.job_variables(site.layout, job)
        programs.call([hook, job.id, str(index)], folder, variables, subproject.timeout)
