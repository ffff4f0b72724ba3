"""Running a subproject's assimilator on each result that is in place, at least once.

A subproject's calls run one at a time, since an assimilator often adds to one file or database.
"""

from __future__ import annotations

import time

from gridkit.flow.collect.results import count_entries
from gridkit.flow.hooks.calls import BackgroundCall, claim, unclaim
from gridkit.state.store import log
from gridkit.state.tables import history, jobs, registry, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.base.unix.locks import Lock
    from gridkit.flow.scope import WholeSite
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

ASSIMILATOR_TRIES = 3

_RETRY_AFTER = 0.5
_TURN_SECONDS = 0.2  # after which a job's calls are committed, and the next job has its turn
_AT_ONCE = 500


class Assimilator:
    def __init__(self, site: Site, scope: WholeSite, wake: Callable[[], None]) -> None:
        self.must_look_again = False  # some results wait, and no call of this one's is under way
        self._site = site
        self._store = site.store
        self._scope = scope
        self._wake = wake
        self.calls: dict[str, _Assimilation] = {}  # by subproject
        self._not_before: dict[int, float] = {}  # by job key

    def step(self, put_results_in_place: Callable[[], None]) -> bool:
        """Note how calls have ended and start those that are due. Never waits for one."""
        store = self._store
        progress = self.record_ended()
        keys = set(filter(self._scope.includes, history.jobs_to_assimilate(store)))
        self._not_before = {key: self._not_before.get(key, 0) for key in sorted(keys)}
        self.must_look_again = False
        for key in sorted(self._not_before, key=self._not_before.__getitem__):
            job = jobs.by_key(store, key)
            if job and _is_wanted(job) and job.subproject not in self.calls:
                is_due = time.monotonic() > self._not_before[key]
                self.must_look_again |= not (is_due and self._start(job, put_results_in_place))
        return progress

    def _start(self, job: JobRow, put_results_in_place: Callable[[], None]) -> bool:
        from gridkit.flow.hooks.programs import job_variables

        store, layout = self._store, self._site.layout
        if not (lock := claim(layout.assimilating(job.subproject), str(job.key))):
            return False
        try:
            # Read with the lock held: another dispatcher, or gk-erase, may have come first.
            indexes = history.to_assimilate(store, job, _AT_ONCE)
            put_results_in_place()
            now = jobs.by_key(store, job.key)
        except BaseException:
            unclaim(lock)
            raise
        call = _Assimilation(lock, self._wake, job)
        call.name = f"the assimilator of {job.id}"
        call.subproject = registry.find(store, registry.Subproject, job.subproject)
        if now and _is_wanted(now):
            call.folders = {index: layout.job(job.id).output(index) for index in indexes}
        call.variables.update(job_variables(layout, job))
        self.calls[job.subproject] = call
        call.start()
        return True

    def record_ended(self) -> bool:
        """Also ends the calls for jobs that have been erased."""
        for call in self.calls.values():
            job = jobs.by_key(self._store, call.job.key)
            call.abandoned |= not job or job.stop == jobs.ERASED
        ended = [call for call in self.calls.values() if call.ended]
        if ended:
            with self._store:
                for call in ended:
                    if job := jobs.by_key(self._store, call.job.key):
                        self._record(job, call)
        for call in ended:
            unclaim(self.calls.pop(call.job.subproject).lock)
        return bool(ended)

    def _record(self, job: JobRow, call: _Assimilation) -> None:
        store = self._store
        has_failed = bool(call.error) and not call.abandoned
        reason = f"the assimilator failed on workunit {call.index}: {call.error}"
        # What the hook adds or takes away is the administrator's wish, and no loss.
        workunits.set_entries(store, job, call.entries)
        left = job.unassimilated - history.mark_assimilated(store, job, list(call.entries))
        faults = (0 if call.entries else job.hook_faults) + has_failed
        jobs.change(store, job, unassimilated=left, hook_faults=faults)
        self._not_before[job.key] = time.monotonic() + _RETRY_AFTER * faults
        if has_failed:
            log(store, job.key, "assimilator failed", reason)
            if faults >= ASSIMILATOR_TRIES and job.stop not in jobs.FOR_GOOD:
                jobs.stop(store, job, jobs.HELD, reason)
        if job.blocked and call.entries:
            self._release_nodes(job, list(call.entries))
        jobs.update_state(store, job)

    def _release_nodes(self, job: JobRow, assimilated: list[int]) -> None:
        from gridkit.flow.collect.dependencies import Dependencies
        from gridkit.flow.faults import reason_to_hold

        try:
            plan = self._site.plan(job.id)
        except Exception as error:
            jobs.stop(self._store, job, jobs.HELD, reason_to_hold(error))
            return
        units = workunits.by_index(self._store, job, assimilated).values()
        nodes = (plan.node_of(unit.idx, unit.line) for unit in units)
        Dependencies(self._store, job, plan).after_success(nodes)


def _is_wanted(job: JobRow) -> bool:
    return job.hook_faults < ASSIMILATOR_TRIES and job.stop != jobs.ERASED


class _Assimilation(BackgroundCall):
    """One job's turn."""

    def __init__(self, lock: Lock, wake: Callable[[], None], job: JobRow) -> None:
        super().__init__(lock, wake)
        self.job = job
        self.subproject: registry.Subproject | None = None
        self.folders: dict[int, str] = {}
        self.index = 0  # the one in hand
        self.entries: dict[int, int] = {}  # of those that it has taken

    def work(self) -> None:
        from gridkit.flow.hooks.programs import call_hook

        until = time.monotonic() + _TURN_SECONDS
        for index, folder in self.folders.items():
            self.index = index
            if self.subproject:
                hook, seconds = self.subproject.assimilator, self.subproject.timeout
                call_hook(hook, index, folder, self.variables, seconds, lambda: self.abandoned)
            self.entries[index] = count_entries(folder)
            if self.stopping or self.abandoned or time.monotonic() > until:
                break
