"""Keeping the site's bundle folders in step with their copies in one shared folder.

Each round passes on the orders and looks at every submitted bundle. Copies in either direction run
beside the rounds, in a few threads for each job.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from gridkit.backends.batch.agent.retrieval import Retrieval, new_reports
from gridkit.backends.batch.agent.staging import Staging
from gridkit.backends.batch.agent.worker import Worker
from gridkit.backends.batch.agent_folder import (
    FORGOTTEN,
    REFUSED,
    SUBMITTED,
    confining,
    is_due,
    touch,
)
from gridkit.backends.batch.place import LinkCut, LinkDown, Orders, SharedPaths
from gridkit.backends.interface import ENDING, GONE, QUEUED, RUNNING
from gridkit.base.files import list_folder, read_file, remove_file, remove_tree, write_atomically
from gridkit.base.unix.wakeup import wake_all
from gridkit.bundle.shared import NO_LANDLOCK, SHUTTING_DOWN, WHY_LEFT, WITHDRAWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from concurrent.futures import Future

    from gridkit.backends.activity import Wait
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
_CHECK_SECONDS = 5.0
_SHORTEST_SILENCE = 1.0
_CARRIED_DELAY = 2
_LOG_BYTES = 1000
_STAGING = "staging"
_FOLLOWING = "following"
_TIDYING = ("", "tidying")
_CAUSES = {
    REFUSED: "its batch job was refused",
    FORGOTTEN: "its batch job is gone, cancelled or long forgotten",
}


class _Unwanted(Exception):
    """Every bundle for which a copy was begun has been taken back."""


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
        self._paths = SharedPaths(self._folder.shared, site.site)
        self._what = f"the shared folder {place.prefix}{self._folder.shared}"
        self._system = system
        self._place = place
        self._all = bundles
        self._tracker = tracker
        self._pools: dict[str, ThreadPoolExecutor] = {}  # by job id
        # By job id, and then _STAGING or the number of the bundle that is being retrieved.
        self.tasks: dict[tuple[str, str], Future[None]] = {}
        self._runner_lock = threading.Lock()
        self._trouble = self._fault = ""
        self._checked = self._last_news = 0.0
        self._is_untidy = True
        self._is_cut_off = False
        self._enrolled: set[str] = set()  # the CEs of a scientist's login, which has no set-up
        self._has_runner: dict[str, float] = {}  # when each was last seen there
        self._pulses: dict[str, tuple[int, float]] = {}  # by bundle: the last, and since when

    def _bundles(self) -> list[Followed]:
        everything, named = self._all.copy().values(), self._folder.shared
        bundles = [each for each in everything if each.submission.options["shared"] == named]
        for each in bundles if named != self._paths.shared else ():  # it was named from ~
            each.shared, each.shared_path = self._paths, f"{self._paths.bundles}/{each.number}"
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
            with self._noting_faults():
                self.tasks.pop(key).result()
        self._pools = {job_id: self._pools[job_id] for job_id, _ in self.tasks}
        with self._noting_faults():
            self._check()
        if self._paths.shared.startswith("~"):
            return _LONGEST_PAUSE
        bundles = self._bundles()
        for step in (self._start_staging, self._visit, self._start_following, self._clear):
            with self._noting_faults():
                step(bundles)
        if self._is_untidy and _TIDYING not in self.tasks:
            self._is_untidy = False  # It is no wait, since a large tree takes long to remove.
            self._start(_TIDYING, self._place.tidy, self._paths)
        now = time.monotonic()
        work = now - began - self._place.travel  # distance puts no load on a file server
        quiet = _LONGEST_PAUSE if self._fault else (now - self._last_news) / 10
        return min(max(_SHORTEST_PAUSE, quiet, 10 * work), _LONGEST_PAUSE)

    def _waiting(self) -> Wait:
        return self.activity.waiting_for(self._what)

    def _tell(self) -> None:
        self._last_news = time.monotonic()
        wake_all(self.wakeup_folder)

    def _start(self, key: tuple[str, str], task: Callable[..., None], *arguments: object) -> None:
        threads = _THREADS_A_FAR_JOB if self._place.prefix else _THREADS_A_JOB
        pool = self._pools.setdefault(key[0], ThreadPoolExecutor(threads))
        self.tasks[key] = pool.submit(task, *arguments)

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """A fault is the CE's trouble until the next check. The work is tried again meanwhile."""
        try:
            yield
        except LinkCut:
            self._last_news = time.monotonic()  # it is trouble only if the next login fails
        except OSError as error:
            where = "" if isinstance(error, LinkDown) else f"{error.filename or self._what}: "
            self._fault = f"{where}{error.strerror}"
            with contextlib.suppress(OSError):
                self._publish_trouble(self._trouble or self._fault)

    def _publish_trouble(self, trouble: str) -> None:
        is_news = os.fsencode(trouble) != read_file(self._folder.trouble)
        write_atomically(self._folder.trouble, os.fsencode(trouble), durable=False)
        if is_news:
            self._tell()

    def _check(self) -> None:
        folder, runner = self._folder, os.fsdecode(read_file(self._folder.set_up_now))
        is_asked = os.path.exists(folder.set_up_now) or os.path.exists(folder.check_now)
        if not is_asked and not is_due(self._checked, 1 if self._is_cut_off else _CHECK_SECONDS):
            return
        with self._waiting() as wait:
            self._trouble = self._prepare(create=bool(runner))
            try:
                if runner and not self._trouble:
                    self._has_runner.clear()
                    self._stage_runner(Staging(self._place, self._paths, wait.progress), runner)
            except LinkCut:
                raise
            except OSError as error:
                self._trouble = f"{self._what}: {error.strerror}"
            is_first = not (self._checked or self._trouble or self._place.prefix)
            inputs = self._place.listing(self._paths.inputs) if is_first else []
        for job_id in set(inputs).difference(list_folder(folder.to_unstage)):
            touch(f"{folder.staged}/{job_id}")  # the released version kept no such list
        self._publish_trouble(self._trouble or self._fault)
        self._checked, self._fault = time.time(), ""
        remove_file(folder.check_now)
        if runner or not read_file(folder.set_up_now):
            remove_file(folder.set_up_now)

    def _prepare(self, *, create: bool = False) -> str:
        try:
            if self._paths.shared.startswith("~"):
                shared = f"{self._place.home()}{self._paths.shared[1:]}"
                self._paths = SharedPaths(shared, self._paths.site)
            trouble = self._place.prepare(self._paths, create=create)
        except LinkCut:
            raise
        except LinkDown as error:
            self._is_cut_off = True
            return str(error)
        if self._is_cut_off:  # the faults that it caused are over
            self._is_cut_off, self._fault = False, ""
        return trouble

    def _start_staging(self, bundles: list[Followed]) -> None:
        by_job: dict[str, list[Followed]] = {}
        for bundle in sorted(bundles, key=lambda each: int(each.number)):
            if not (bundle.is_staged or bundle.job or bundle.is_removed) and _is_wanted(bundle):
                by_job.setdefault(bundle.submission.job_id, []).append(bundle)
        for job_id, waiting in by_job.items():
            if (job_id, _STAGING) not in self.tasks and not self._trouble:
                self._start((job_id, _STAGING), self._stage, waiting)

    def _stage_runner(self, staging: Staging, runner: str) -> None:
        with self._runner_lock:
            if is_due(self._has_runner.get(runner, 0), _CHECK_SECONDS):
                is_only = all(each.submission.runner == runner for each in self._bundles())
                staging.runner(runner, drop_others=is_only)
                self._has_runner = {runner: time.time()}

    def _stage(self, bundles: list[Followed]) -> None:
        """Stage one job's bundles, and then hand them over together, to share an array."""

        def progress(transfer: str = "") -> None:
            wait.progress(transfer)
            if not any(map(_is_wanted, bundles)):
                raise _Unwanted

        try:
            with self._waiting() as wait:
                staging = Staging(self._place, self._paths, progress)
                for asked in (each.submission for each in bundles):
                    if asked.options.get("is_scientists") and asked.ce not in self._enrolled:
                        is_workstation = not self._system.COMMANDS
                        self._place.enrol(self._paths, asked.ce, is_workstation=is_workstation)
                        self._enrolled.add(asked.ce)
                for runner in {each.submission.runner for each in bundles}:
                    self._stage_runner(staging, runner)
                for bundle in bundles:
                    try:
                        manifest = bundle.folder.manifest()
                    except (FileNotFoundError, ValueError):  # discarded, or lost in a power cut
                        bundle.folder.take_back()
                        continue
                    staging.bundle(bundle, manifest)
                staging.finish()
                for bundle in filter(_is_wanted, bundles):
                    if self._system.carries_files(bundle.submission.options):
                        runner = os.path.basename(bundle.submission.runner)
                        self._place.pack_bundle(
                            bundle.shared_path, f"{self._paths.runners}/{runner}"
                        )
                        progress()
        except _Unwanted:
            return
        except (LinkDown, BlockingIOError):
            raise  # it is no fault of the job's, and the next try resumes
        except OSError as error:
            self._give_back(bundles, error)
            return
        for bundle in bundles:
            bundle.is_staged = True
        self._last_news = time.monotonic()
        self._tracker.wake()

    def _give_back(self, bundles: list[Followed], error: OSError) -> None:
        """A failed copy is the job's fault, unless the whole folder is in trouble."""
        with self._waiting():
            self._trouble = self._prepare()
        self._publish_trouble(self._trouble)
        why = f"the job's files cannot be copied to its shared folder: {error.strerror}"
        for bundle in filter(_is_wanted, bundles):
            if not self._trouble:
                self._agent_folder.bar(bundle.submission.work, why)
            bundle.folder.take_back()
        self._tell()

    def _visit(self, bundles: list[Followed]) -> None:
        bundles = [each for each in bundles if each.state != GONE]
        bundles = [each for each in bundles if each.folder.claimant() == SUBMITTED]
        # Whether a job has ended is read before its reports, so that none can come after "gone".
        jobs = [each.job if each.job and each.job.ended else None for each in bundles]
        orders = list(map(self._orders, bundles, jobs))
        began = time.time()
        with self._waiting() as wait:
            sightings = self._place.visit(orders, wait.progress)
        self._pulses = {
            each.number: self._pulse(each, seen, began) for each, seen in zip(bundles, sightings)
        }
        for bundle, job, ordered, seen in zip(bundles, jobs, orders, sightings):
            if not seen.exists and self._trouble and not ordered.cancel:
                continue  # it may just not be mounted
            bundle.is_finished = seen.is_finished
            if not bundle.is_unwanted and (ordered.cancel or seen.claimant == WITHDRAWN):
                bundle.is_unwanted = True
                self._tracker.wake()
            with _unless_discarded(bundle):
                self._note_count(bundle, seen.started)
                if (key := (bundle.submission.job_id, bundle.number)) in self.tasks:
                    continue
                state = _state(
                    bundle, job, seen, began, self._pulses[bundle.number][1], self._delay(bundle)
                )
                if state != GONE:
                    self._set_state(bundle, state)
                if new_reports(bundle, seen.reports) or state == GONE:
                    self._start(key, self._retrieve, bundle, job, seen, state)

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
                self._last_news = time.monotonic()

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

    def _note_count(self, bundle: Followed, started: int) -> None:
        if started and started > bundle.folder.started():
            bundle.folder.count_start(started)
            bundle.folder.close_count()
            self._tell()

    def _set_state(self, bundle: Followed, state: str) -> None:
        if state != bundle.state:
            bundle.folder.set_state(state)
            bundle.state = state
            self._tell()

    def _retrieve(self, bundle: Followed, job: BatchJob | None, seen: Sighting, state: str) -> None:
        retrieval = Retrieval(self._place, bundle, self.activity, self._what)
        has_stopped, is_gone = state in (ENDING, GONE), state == GONE
        with _unless_discarded(bundle):
            said = self._explain(bundle, job) if job else ""
            if seen.claimant == SHUTTING_DOWN:  # it says nothing against the job
                asked, why = bundle.submission, WHY_LEFT[SHUTTING_DOWN]
                self._agent_folder.pause(asked.ce, why, 4 * asked.options["poll"])
            elif seen.claimant in WHY_LEFT:
                self._agent_folder.bar(bundle.submission.work, WHY_LEFT[seen.claimant])
            if seen.claimant == NO_LANDLOCK:
                work = confining(bundle.submission.ce, bundle.submission.job_id)
                self._agent_folder.bar(work, "no launcher that works")
            for serial in new_reports(bundle, seen.reports):
                if retrieval.report(serial, has_stopped=has_stopped, is_overdue=is_gone):
                    self._tell()
            if not is_gone:
                return
            if seen.claimant == WITHDRAWN and bundle.folder.started():
                bundle.folder.count_start(0)  # its batch job had started, but never its runner
                bundle.folder.close_count()
            if seen.claimant != WITHDRAWN:
                retrieval.last_words(seen.current)
            elif (
                seen.is_recalled
                or not job
                or not (job.id or job.detail)
                or (job.state == FORGOTTEN and not said)
            ):
                bundle.folder.recall()  # No batch job has failed it, so it costs no retry.
            self._set_state(bundle, GONE)

    def _explain(self, bundle: Followed, job: BatchJob) -> str:
        """Returns the end of its log."""
        with self._waiting():
            said = self._place.end_of(job.log, _LOG_BYTES).strip() if job.log else ""
        cause = self._system.why_ended(job.state, said) or _CAUSES.get(job.state, "")
        detail = f"{job.detail}\n{said or self._system.advice(job.detail, self._paths.root)}"
        bundle.folder.set_ending(cause and f"{self._system.NAME}: {cause}", detail.strip())
        return said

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
            os.rename(f"{self._folder.to_unstage}/{job_id}", f"{self._folder.staged}/{job_id}")
        stopped = [
            each for each in stopped if each not in in_use and (each, _STAGING) not in self.tasks
        ]
        doomed = [each.shared_path for each in discarded if not each.is_removed]
        if doomed := [*doomed, *(f"{self._paths.inputs}/{job_id}" for job_id in stopped)]:
            with self._waiting() as wait:
                self._place.discard(self._paths, doomed, wait.progress)
            self._is_untidy, self._last_news = True, time.monotonic()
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


def _is_wanted(bundle: Followed) -> bool:
    """Whether it is still to be submitted."""
    return not bundle.folder.claimant() and not bundle.folder.is_recalled()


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


@contextlib.contextmanager
def _unless_discarded(bundle: Followed) -> Iterator[None]:
    """The back end may remove a bundle's folder while the agent writes to it."""
    try:
        yield
    except OSError:
        if not bundle.folder.is_discarded():
            raise
