"""Following each bundle's batch job in the batch system's listings, and cancelling it.

The number in a job's name, plus an element's index, is the number of its bundle.
So one listing tells which bundles the system has, whoever died just after submitting them.
"""

from __future__ import annotations

import contextlib
import os
import time

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.agent import listing
from gridkit.backends.batch.agent.lowering import lower_guesses
from gridkit.backends.batch.agent.submitter import Submitter
from gridkit.backends.batch.agent.worker import Worker
from gridkit.backends.batch.agent_folder import (
    FORGOTTEN,
    SUBMITTED,
    BatchJob,
    has_waited,
    is_due,
    touch,
)
from gridkit.backends.batch.place import LinkCut
from gridkit.backends.batch.scheduler import ACTIVE, ENDED
from gridkit.backends.interface import GONE, RUNNING
from gridkit.base.errors import printable
from gridkit.base.files import remove_file
from gridkit.base.unix.programs import ProgramFailed
from gridkit.base.unix.wakeup import wake_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.backends.batch.agent.listing import Listing
    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import ClusterAgentFolder
    from gridkit.backends.batch.place import Place
    from gridkit.backends.batch.scheduler import BatchQueue, ListedJob, Scheduler
    from gridkit.backends.interface import BackendPaths

_MISSES = 3  # listings in a row without a job, before it counts as forgotten
_CALLS_A_LOOK = 15  # bundles that come between two calls share the second
_BURST = 3  # calls that may follow one at once, after a quiet time
_UNFOUND_SECONDS = 7 * 86400  # for which a job that could not be cancelled is watched for
_ORDER_SECONDS = 1.0  # a runner that sees its order before the signal ends more tidily


class Tracker(Worker):
    """It never touches a shared folder. `tell` is called when a batch job may have changed."""

    def __init__(
        self,
        site: BackendPaths,
        folder: ClusterAgentFolder,
        system: Scheduler,
        place: Place,
        bundles: dict[str, Followed],
        tell: Callable[[], None],
    ) -> None:
        super().__init__(folder.activity, site.wakeup_folder)
        self._prefix = f"gk-{site.site}-"
        self._folder = folder
        self._system = system
        self._place = place
        self._bundles = bundles
        self._tell = tell
        self._submitter = Submitter(self, folder, system, self._prefix)
        self._next_call = 0.0
        self._told = ""  # the state, when others were last woken
        self.state = folder.state()
        self.jobs = {number: BatchJob(**each) for number, each in self.state.batch_jobs.items()}

    def has_work(self) -> bool:
        return os.path.exists(self._folder.look_now) or any(
            each.state != GONE or self.needs(each) for each in self._bundles.copy().values()
        )

    def needs(self, bundle: Followed) -> bool:
        """Whether a bundle may have a batch job that would have to be cancelled."""
        job = bundle.job
        if job is None:
            return bundle.is_submitted
        # A forgotten job may yet come back.
        has_ended = job.ended and not (job.state == FORGOTTEN and job.id and bundle.is_removed)
        return not (has_ended or job.is_cancelled or bundle.is_finished)

    def round(self) -> float:
        state, bundles = self.state, list(self._bundles.copy().values())
        poll = min((each.submission.options["poll"] for each in bundles), default=0)
        doubtful = [each for each in bundles if not each.job and self.needs(each)]
        try:
            if (
                os.path.exists(self._folder.look_now)
                or (bundles and is_due(state.looked, state.interval(poll)))
                or (doubtful and not state.fault)
            ):
                self._look(bundles, doubtful)
            may_call = not state.fault and time.monotonic() >= self._next_call
            if may_call and (
                self._cancel(bundles) | self._recall(bundles) | self._submitter.submit(bundles)
            ):
                gap = poll / _CALLS_A_LOOK
                self._next_call = max(self._next_call, time.monotonic() - _BURST * gap) + gap
        except LinkCut:  # no fault: the next call logs in again
            touch(self._folder.look_now)
        except (ProgramFailed, OSError) as error:
            state.fault, state.looked = str(error), time.time()
            self.save()
            remove_file(self._folder.look_now)
        pause = self._next_call - time.monotonic()
        return min(pause, 1.0) if pause > 0 else min(poll / 4, 1.0)

    def _look(self, bundles: list[Followed], doubtful: list[Followed]) -> None:
        state = self.state
        queues, listed = self._system.queues(), self._system.jobs()
        ours = listing.by_bundle(listed, self._prefix)
        self.recognise(bundles, ours)
        self._settle(doubtful)
        ours = {**self._on_record(ours), **ours}
        state.own, state.held = self._follow(ours, queues)
        self._add_crowd(queues)
        state.jobs = sum(queue.running + queue.waiting for queue in queues.values())
        state.queues = {name: vars(queue) for name, queue in queues.items()}
        state.looked, state.fault, state.full = time.time(), "", ()
        self._folder.lift_bars()
        self.save()
        self._remove_leftovers(ours)
        remove_file(self._folder.look_now)

    def recognise(self, bundles: list[Followed], ours: Listing) -> None:
        """Enter the jobs that were not known, or had been given up."""
        for bundle in bundles:
            if bundle.number in ours:
                found, index = ours[bundle.number]
                if not bundle.job or found.state != ENDED:
                    bundle.folder.claim(SUBMITTED)
                    self.enter(bundle, found.id, index if found.indexes else None)

    def _settle(self, doubtful: list[Followed]) -> None:
        """For bundles that may have been submitted, and are not listed."""
        released = self._folder.released_jobs() if doubtful else {}
        for bundle in (each for each in doubtful if not each.job):
            bundle.misses += 1
            if bundle.number in released:
                bundle.job = self.jobs[bundle.number] = BatchJob(**released[bundle.number])
            elif bundle.misses >= _MISSES:
                self.end(bundle, FORGOTTEN, "")

    def _on_record(self, ours: Listing) -> Listing:
        """What the system's history has about unfinished jobs that it has not listed."""
        missing = {
            job.id: number
            for number, job in self.jobs.items()
            if number not in ours and not job.ended and self._is_awaited(number)
        }
        return listing.on_record(self._system, missing, self._prefix)

    def _is_awaited(self, number: str) -> bool:
        bundle = self._bundles.get(number)
        return bool(bundle and not bundle.is_finished and not bundle.is_unwanted)

    def _follow(
        self, ours: Listing, queues: dict[str, BatchQueue]
    ) -> tuple[dict[str, list[int]], dict[str, str]]:
        """Bring each job up to date. Returns ClusterState's `own` and `held`."""
        own: dict[str, list[int]] = {}
        held, started, stalled, now = {}, set(), set(), time.time()
        for number, job in self.jobs.copy().items():
            latest, bundle = ours[number][0] if number in ours else None, self._bundles.get(number)
            job.misses = 0 if latest else job.misses + 1
            if not job.ended and ((latest and latest.node and not job.node) or _has_run(bundle)):
                started.add(job.ce)
            if not latest or latest.state == ENDED or job.ended:
                is_missed = job.misses >= (1 if job.is_recalled else _MISSES)
                is_over = latest or is_missed or not self._is_awaited(number)
                if is_over and not job.ended:
                    self._note_end(job, latest)
                is_watched = job.is_unfound and now < job.ended + _UNFOUND_SECONDS
                if not bundle and not (is_watched and (not latest or latest.state != ENDED)):
                    del self.jobs[number]
                continue
            waits, counts = latest.state != ACTIVE, own.setdefault(job.ce, [0, 0, 0])
            counts[waits] += 1
            counts[2] += 0 if waits else latest.cores
            job.node = latest.node or ("" if waits else job.node)
            if not latest.keeps_reason:
                job.reason = latest.reason if waits else ""
            job.waits_since = (job.waits_since or now) if waits else 0
            if latest.state == scheduler.HELD:
                held[job.ce] = latest.reason
            elif latest.state == scheduler.UNFIT and bundle:
                self._give_back(bundle, latest.reason)
            if bundle and has_waited(job, now, bundle.submission.options["poll"]):
                queue = queues.get(self._queue_of(bundle))
                if queue and queue.idle >= bundle.submission.cpus:
                    stalled.add(job.ce)
        self.state.stalled = sorted(stalled | (set(self.state.stalled) - started))
        return own, held

    def _queue_of(self, bundle: Followed) -> str:
        return str(bundle.submission.options.get(self._system.QUEUE))

    def _add_crowd(self, queues: dict[str, BatchQueue]) -> None:
        with contextlib.suppress(ProgramFailed, OSError):  # the last count will do
            if self._folder.take_turn_to_count():
                self.state.crowd = self._system.crowd(self._prefix)
        own = {each.submission.ce: self._queue_of(each) for each in self._bundles.copy().values()}
        listing.add_crowd(queues, self.state, own)

    def _remove_leftovers(self, ours: Listing) -> None:
        """Jobs that have ended but linger, and cancelled ones that wait or have turned up."""
        ids = [
            listing.id_of(self._system, listed, index)
            for number, (listed, index) in ours.items()
            if listed.lingers
            or ((job := self.jobs.get(number)) and job.is_cancelled and job.waits_since)
            or (job and job.is_unfound and listed.state != ENDED)
        ]
        if ids:
            with contextlib.suppress(ProgramFailed):  # the next look tries again
                self._system.cancel(ids)

    def _note_end(self, job: BatchJob, listed: ListedJob | None) -> None:
        job.state = listed.status if listed else FORGOTTEN
        job.detail = f"{self._system.NAME} job {job.id}"
        if listed:
            job.detail += f" on {listed.node or 'no node'}: {listed.status}"
            job.detail += f" ({listed.reason})" if listed.reason else ""
        job.waits_since = 0
        job.ended = time.time()  # last, since the mirror acts on it

    def _give_back(self, bundle: Followed, reason: str) -> None:
        """For a job that will never start: ask for less next time, or else refuse such work."""
        asked = bundle.submission
        if bundle.folder.is_recalled():
            return
        is_barred = self._folder.why_barred(asked.work)
        if not is_barred and not lower_guesses(self._folder, self._system, asked, reason):
            why = f"{self._system.NAME} will not start its batch jobs: {printable(reason)}"
            self._folder.bar(asked.work, why)
        bundle.folder.recall()

    def enter(self, bundle: Followed, array: str, index: int | None) -> None:
        job_id = array if index is None else self._system.element_id(array, index)
        if not bundle.job or bundle.job.id != job_id or bundle.job.ended:
            element = "0" if index is None else f"{self._system.LOG_INFIX}{index}"
            log = f"{bundle.shared.logs}/{int(bundle.number) - (index or 0)}+{element}"
            job = BatchJob(ce=bundle.submission.ce, id=job_id, log=log)
            bundle.job = self.jobs[bundle.number] = job

    def end(self, bundle: Followed, status: str, detail: str) -> None:
        """For a bundle whose batch job was refused, or cannot be found."""
        job = BatchJob(ce=bundle.submission.ce, state=status, detail=detail, ended=time.time())
        bundle.job = self.jobs[bundle.number] = job

    def save(self) -> None:
        self.state.batch_jobs = {number: vars(job) for number, job in self.jobs.items()}
        with contextlib.suppress(OSError):  # jobs can be cancelled on a full disk too
            self._folder.save(self.state)
        # Most looks find nothing new, and each wake-up costs the dispatcher a pass over all CEs.
        if (state := repr({**vars(self.state), "looked": 0})) != self._told:
            self._told = state
            self._tell()
            wake_all(self.wakeup_folder)

    def _cancel(self, bundles: list[Followed]) -> bool:
        jobs = {each.number: each.job for each in bundles if each.job and self._is_to_cancel(each)}
        if not jobs:
            return False
        ids = self._sure_ids(jobs)
        try:
            if ids:
                self._system.cancel([*ids.values()])
        except ProgramFailed:
            self._system.jobs()  # If the system answers, some of them had only ended.
        for number, job in jobs.items():
            job.is_cancelled, job.is_unfound = True, number not in ids
        self.save()
        return True

    def _sure_ids(self, jobs: dict[str, BatchJob]) -> dict[str, str]:
        """Ids are used again, so a job that the last listing left out is looked for by its name."""
        missed = {number for number, job in jobs.items() if job.misses or job.ended}
        ours = listing.by_bundle(self._system.jobs(), self._prefix) if missed else {}
        found = {each: listing.id_of(self._system, *ours[each]) for each in missed & ours.keys()}
        return {number: job.id for number, job in jobs.items() if number not in missed} | found

    def must_end_first(self, bundle: Followed) -> bool:
        """Whether its batch job must end before it is withdrawn, since no runner sees a claim."""
        is_carried = self._system.carries_files(bundle.submission.options)
        return is_carried and self._system.CANCELS_UNSTARTED and not self.state.fault

    def _recall(self, bundles: list[Followed]) -> bool:
        """The next listing tells which of them had started. Those run to their end."""
        jobs = {
            each.number: job
            for each in bundles
            if (job := each.job) and not (job.ended or job.is_cancelled or job.is_recalled)
            if each.state != RUNNING and self.must_end_first(each) and each.folder.is_recalled()
        }
        if not jobs:
            return False
        self._system.cancel_unstarted([*self._sure_ids(jobs).values()])
        for job in jobs.values():
            job.is_recalled = True
        touch(self._folder.look_now)
        self.save()
        return True

    def _is_to_cancel(self, bundle: Followed) -> bool:
        if not self.needs(bundle) or not (bundle.is_unwanted or bundle.folder.is_cancelled()):
            return False
        bundle.cancel_at = bundle.cancel_at or time.monotonic() + _ORDER_SECONDS
        return bundle.is_unwanted or time.monotonic() > bundle.cancel_at


def _has_run(bundle: Followed | None) -> bool:
    return bool(bundle and bundle.is_finished)
