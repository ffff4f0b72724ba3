"""Keeping the site's bundle folders in step with their copies in one shared folder.

Each round passes on the orders and looks at every submitted bundle. Copies in either direction run
beside the rounds, in a few threads for each job.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

from gridkit.backends.batch.agent.receiver import Receiver, unless_discarded
from gridkit.backends.batch.agent.retrieval import new_reports
from gridkit.backends.batch.agent.sender import Sender, is_wanted
from gridkit.backends.batch.agent.watched_folder import WatchedFolder
from gridkit.backends.batch.agent.worker import Worker
from gridkit.backends.batch.agent_folder import FORGOTTEN, SUBMITTED
from gridkit.backends.batch.place import Orders
from gridkit.backends.interface import ENDING, GONE, QUEUED, RUNNING
from gridkit.base.files import list_folder, remove_file, remove_tree
from gridkit.bundle.shared import WITHDRAWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future

    from gridkit.backends.batch.agent.tracker import Tracker
    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import BatchJob, ClusterAgentFolder, MirrorFolder
    from gridkit.backends.batch.place import Place, Sighting
    from gridkit.backends.batch.scheduler import Scheduler
    from gridkit.backends.interface import BackendPaths

_THREADS_A_JOB = 4
_THREADS_A_FAR_JOB = 16  # they mostly wait for round trips
_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_SHORTEST_SILENCE = 1.0
_CARRIED_DELAY = 2
_STAGING = "staging"
_FOLLOWING = "following"
_TIDYING = ("", "tidying")


class Mirror(Worker):
    def __init__(
        self,
        site: BackendPaths,
        folders: tuple[ClusterAgentFolder, MirrorFolder],
        system: Scheduler,
        place: Place,
        bundles: dict[str, Followed],
        tracker: Tracker,
    ) -> None:
        self._agent_folder, self._folder = folders
        super().__init__(self._folder.activity, site.wakeup_folder)
        self._shared = shared = WatchedFolder(place, self._folder, site.site, self)
        self._sender = Sender(shared, self._agent_folder, system, tracker, self._bundles)
        self._receiver = Receiver(shared, self._agent_folder, system)
        self._system, self._place = system, place
        self._all = bundles
        self._tracker = tracker
        self._pools: dict[str, ThreadPoolExecutor] = {}  # by job id
        # By job id, and then _STAGING or the number of the bundle that is being retrieved.
        self.tasks: dict[tuple[str, str], Future[None]] = {}
        self._is_untidy = True
        self._pulses: dict[str, tuple[int, float]] = {}  # by bundle: the last, and since when

    def _bundles(self) -> list[Followed]:
        everything, named = self._all.copy().values(), self._folder.shared
        bundles = [each for each in everything if each.submission.options["shared"] == named]
        paths = self._shared.paths
        for each in bundles if named != paths.shared else ():  # it was named from ~
            each.shared, each.shared_path = paths, f"{paths.bundles}/{each.number}"
        return bundles

    def has_work(self) -> bool:
        folder = self._folder
        return (
            bool(self.tasks or list_folder(folder.to_unstage))
            or any(map(os.path.exists, (folder.check_now, folder.set_up_now)))
            or any(each.state != GONE or each.folder.is_discarded() for each in self._bundles())
        )

    def round(self) -> float:
        """It looks less often the longer that nothing happens, and the longer that a look takes."""
        began = time.monotonic()
        for key in [key for key, task in self.tasks.items() if task.done()]:
            with self._shared.noting_faults():
                self.tasks.pop(key).result()
        self._pools = {job_id: self._pools[job_id] for job_id, _ in self.tasks}
        with self._shared.noting_faults():
            self._shared.check(self._sender.set_up_runner)
        if self._shared.paths.shared.startswith("~"):
            return _LONGEST_PAUSE
        bundles = self._bundles()
        for step in (self._start_staging, self._visit, self._start_following, self._clear):
            with self._shared.noting_faults():
                step(bundles)
        if self._is_untidy and _TIDYING not in self.tasks:
            self._is_untidy = False  # It is no wait, since a large tree takes long to remove.
            self._start(_TIDYING, self._place.tidy, self._shared.paths)
        now = time.monotonic()
        work = now - began - self._place.travel  # distance puts no load on a file server
        quiet = _LONGEST_PAUSE if self._shared.fault else (now - self._shared.last_news) / 10
        return min(max(_SHORTEST_PAUSE, quiet, 10 * work), _LONGEST_PAUSE)

    def _start(self, key: tuple[str, str], task: Callable[..., None], *arguments: object) -> None:
        threads = _THREADS_A_FAR_JOB if self._place.prefix else _THREADS_A_JOB
        pool = self._pools.setdefault(key[0], ThreadPoolExecutor(threads))
        self.tasks[key] = pool.submit(task, *arguments)

    def _start_staging(self, bundles: list[Followed]) -> None:
        by_job: dict[str, list[Followed]] = {}
        for bundle in sorted(bundles, key=lambda each: int(each.number)):
            if not (bundle.is_staged or bundle.job or bundle.is_removed) and is_wanted(bundle):
                by_job.setdefault(bundle.submission.job_id, []).append(bundle)
        for job_id, waiting in by_job.items():
            if (job_id, _STAGING) not in self.tasks and not self._shared.trouble:
                self._start((job_id, _STAGING), self._sender.stage, waiting)

    def _visit(self, bundles: list[Followed]) -> None:
        bundles = [each for each in bundles if each.state != GONE]
        bundles = [each for each in bundles if each.folder.claimant() == SUBMITTED]
        # Whether a job has ended is read before its reports, so that none can come after "gone".
        jobs = [each.job if each.job and each.job.ended else None for each in bundles]
        orders = list(map(self._orders, bundles, jobs))
        began = time.time()
        with self._shared.waiting() as wait:
            sightings = self._place.visit(orders, wait.progress)
        self._pulses = {
            each.number: self._pulse(each, seen, began) for each, seen in zip(bundles, sightings)
        }
        for bundle, job, ordered, seen in zip(bundles, jobs, orders, sightings):
            if not seen.exists and self._shared.trouble and not ordered.cancel:
                continue  # it may just not be mounted
            bundle.is_finished = seen.is_finished
            if not bundle.is_unwanted and (ordered.cancel or seen.claimant == WITHDRAWN):
                bundle.is_unwanted = True
                self._tracker.wake()
            with unless_discarded(bundle):
                self._receiver.note_count(bundle, seen.started)
                if (key := (bundle.submission.job_id, bundle.number)) in self.tasks:
                    continue
                state = _state(
                    bundle, job, seen, began, self._pulses[bundle.number][1], self._delay(bundle)
                )
                if state != GONE:
                    self._receiver.set_state(bundle, state)
                if new_reports(bundle, seen.reports) or state == GONE:
                    self._start(key, self._receiver.retrieve, bundle, job, seen, state)

    def _start_following(self, bundles: list[Followed]) -> None:
        """Pass on gk-tail's questions. Each bundle has a pool, so that no copy holds them up."""
        for bundle in (each for each in bundles if each.state == RUNNING):
            key = f"{_FOLLOWING} {bundle.number}", _FOLLOWING
            if key not in self.tasks and (names := bundle.folder.questions.pending()):
                self._start(key, self._pass_questions, bundle, names)

    def _pass_questions(self, bundle: Followed, names: list[str]) -> None:
        with contextlib.suppress(OSError):  # The next round tries again.
            for name, answer in self._place.pass_questions(bundle.shared_path, names).items():
                bundle.folder.questions.put_answer(name, answer)
                self._shared.last_news = time.monotonic()

    def _pulse(self, bundle: Followed, seen: Sighting, now: float) -> tuple[int, float]:
        """A runner's last pulse, and when it was first seen."""
        last = self._pulses.get(bundle.number)
        return last if last and last[0] == seen.pulse else (seen.pulse, now)

    def _delay(self, bundle: Followed) -> float:
        """The seconds after which what a job has written is surely visible."""
        options = bundle.submission.options
        is_carried = self._system.carries_files(options)
        return float(min(options["shared_delay"], _CARRIED_DELAY if is_carried else math.inf))

    def _orders(self, bundle: Followed, ended: BatchJob | None) -> Orders:
        recall = bundle.folder.is_recalled()
        # One that the batch system is not known to have is free to go to another CE.
        is_adrift = not bundle.job and bool(self._tracker.state.fault)
        cancel = recall and bundle.folder.is_cancelled()
        is_free = cancel or (recall and not self._tracker.must_end_first(bundle))
        withdraw = is_free or is_adrift or bool(ended)
        return Orders(path=bundle.shared_path, recall=recall, cancel=cancel, withdraw=withdraw)

    def _clear(self, bundles: list[Followed]) -> None:
        """Remove the bundles that the back end has discarded, and the inputs of stopped jobs."""
        # The back end discards a job's bundles before it unstages the job, so look in this order.
        stopped, in_use = list_folder(self._folder.to_unstage), set()
        discarded = []
        for bundle in bundles:
            job_id = bundle.submission.job_id
            is_staging = (
                (job_id, _STAGING) in self.tasks and not bundle.is_staged and not bundle.job
            )
            if not bundle.folder.is_discarded():
                in_use.add(job_id)
            elif not is_staging and (job_id, bundle.number) not in self.tasks:
                discarded.append(bundle)
        for job_id in in_use.intersection(stopped):  # it has been started again
            self._folder.keep_staged(job_id)
        stopped = [
            each for each in stopped if each not in in_use and (each, _STAGING) not in self.tasks
        ]
        doomed = [each.shared_path for each in discarded if not each.is_removed]
        if doomed := [*doomed, *(f"{self._shared.paths.inputs}/{job_id}" for job_id in stopped)]:
            with self._shared.waiting() as wait:
                self._place.discard(self._shared.paths, doomed, wait.progress)
            self._is_untidy, self._shared.last_news = True, time.monotonic()
        for job_id in stopped:
            remove_file(f"{self._folder.to_unstage}/{job_id}")
        for bundle in discarded:
            if not bundle.is_removed:
                remove_tree(bundle.folder.path)
                bundle.is_removed = bundle.is_unwanted = True
                bundle.state = GONE
            if self._tracker.needs(bundle):
                self._tracker.wake()
            else:
                self._agent_folder.remove(bundle.number)
                del self._all[bundle.number]


def _state(
    bundle: Followed,
    ended: BatchJob | None,
    seen: Sighting,
    now: float,
    last_pulse: float,
    delay: float,
) -> str:
    if seen.claimant == WITHDRAWN:
        return GONE
    # A listing may leave out a job that is alive, so only its runner's silence counts.
    is_beating = seen.pulse and now <= last_pulse + max(delay, _SHORTEST_SILENCE)
    if ended and ended.state == FORGOTTEN and is_beating and not seen.is_finished:
        return GONE if bundle.folder.is_cancelled() else RUNNING
    if ended:
        is_overdue = now > ended.ended + delay
        return GONE if is_overdue or bundle.folder.is_cancelled() else ENDING
    return ENDING if seen.is_finished else RUNNING if seen.claimant else QUEUED
