"""The agent's dealings with the batch system: looking, submitting arrays and cancelling.

The number in a job's name, plus an element's index, is the number of its bundle.
So one listing tells which bundles the system has, whoever died just after submitting them.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import time

from gridkit.backends.batch import scheduler, settings
from gridkit.backends.batch.agent.worker import Worker
from gridkit.backends.batch.agent_folder import FORGOTTEN, REFUSED, SUBMITTED, BatchJob, is_due
from gridkit.backends.batch.scheduler import ACTIVE, ENDED, JobRefused, JobRequest
from gridkit.backends.interface import GONE
from gridkit.base.errors import printable
from gridkit.base.files import remove_file
from gridkit.base.unix.programs import ProgramFailed
from gridkit.base.unix.wakeup import wake_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import ClusterAgentFolder
    from gridkit.backends.batch.place import Place
    from gridkit.backends.batch.scheduler import ListedJob, Scheduler
    from gridkit.backends.interface import BackendPaths

# Whatever varies is a quoted argument, so no text of anybody's is ever shell syntax.
_SCRIPT = """
start=${start:-$(date +%s)}
bundle=$2/$(($1 + ${index:-0})) runner=$3 wall=$4 memory=$5 delay=$6
shift 6
waited=0
until [ -f "$runner/__main__.py" ] || [ $((waited += 1)) -gt "$delay" ]; do sleep 1; done
for python do
    if "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
        exec "$python" -Xutf8 -IS "$runner" "$bundle" "$start" "$wall" "$memory" "$delay"
    fi
done
echo "gridkit: none of $* is Python 3.9 or newer here; see gk-admin ce set --python" >&2
exit 127
"""
_SHARE_OF_JOB_COUNT = 0.9  # at the limit nobody can submit
_CALLS_A_LOOK = 15  # bundles that come between two calls share the second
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
        self._next_call = 0.0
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
        return not (job.ended or job.is_cancelled or bundle.is_finished)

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
            if may_call and self._cancel(bundles) | self._submit(bundles):
                self._next_call = time.monotonic() + poll / _CALLS_A_LOOK
        except (ProgramFailed, OSError) as error:
            state.fault, state.looked = str(error), time.time()
            self._save()
            remove_file(self._folder.look_now)
        pause = self._next_call - time.monotonic()
        return min(pause, 1.0) if pause > 0 else min(poll / 4, 1.0)

    def _look(self, bundles: list[Followed], doubtful: list[Followed]) -> None:
        state = self.state
        queues, listed = self._system.queues(), self._system.jobs()
        state.jobs = sum(queue.running + queue.waiting for queue in queues.values())
        ours = self._by_bundle(listed)
        released = self._folder.released_jobs() if doubtful else {}
        for bundle in bundles:
            if bundle.number in ours:
                found, index = ours[bundle.number]
                if not bundle.job or found.state != ENDED:
                    bundle.folder.claim(SUBMITTED)
                    self._enter(bundle, found.id, index if found.indexes else None)
        for bundle in doubtful:
            if not bundle.job and bundle.number in released:
                bundle.job = self.jobs[bundle.number] = BatchJob(**released[bundle.number])
            elif not bundle.job:
                self._end(bundle, FORGOTTEN, "")
        own: dict[str, list[int]] = {}
        held = {}
        for number, job in self.jobs.copy().items():
            latest = ours[number][0] if number in ours else None
            if latest and latest.state != ENDED and not job.ended:
                counts = own.setdefault(job.ce, [0, 0, 0])
                counts[latest.state != ACTIVE] += 1
                counts[2] += latest.cores if latest.state == ACTIVE else 0
                if latest.state == scheduler.HELD:
                    held[job.ce] = latest.reason
                elif latest.state == scheduler.UNFIT:
                    self._give_back(number, latest.reason)
                continue
            if not job.ended:
                self._note_end(job, latest)
            if number not in self._bundles:
                del self.jobs[number]
        state.queues = {name: vars(queue) for name, queue in queues.items()}
        state.own, state.held, state.looked, state.fault, state.full = (
            own,
            held,
            time.time(),
            "",
            (),
        )
        self._folder.lift_bars()
        self._save()
        remove_file(self._folder.look_now)

    def _by_bundle(self, listed: list[ListedJob]) -> dict[str, tuple[ListedJob, int]]:
        """This site's jobs, each with the bundle's index in it."""
        ours: dict[str, tuple[ListedJob, int]] = {}
        for job in listed:
            first = job.name.removeprefix(self._prefix)
            if first != job.name and first.isdecimal():
                for index in (index for span in job.indexes or [range(1)] for index in span):
                    # Of two jobs for one bundle, one may have ended on finding it claimed.
                    if str(int(first) + index) not in ours or job.state != ENDED:
                        ours[str(int(first) + index)] = job, index
        return ours

    def _note_end(self, job: BatchJob, listed: ListedJob | None) -> None:
        job.state = listed.status if listed else FORGOTTEN
        job.detail = f"{self._system.NAME} job {job.id}"
        if listed:
            job.detail += f" on {listed.node or 'no node'}: {listed.status}"
            job.detail += f" ({listed.reason})" if listed.reason else ""
        job.ended = time.time()  # last, since the mirror acts on it

    def _give_back(self, number: str, reason: str) -> None:
        bundle = self._bundles.get(number)
        if bundle and not bundle.folder.is_recalled():
            why = f"{self._system.NAME} will not start its batch jobs: {printable(reason)}"
            self._folder.bar(bundle.submission.work, why)
            bundle.folder.recall()

    def _enter(self, bundle: Followed, array: str, index: int | None) -> None:
        job_id = array if index is None else self._system.element_id(array, index)
        if not bundle.job or bundle.job.id != job_id or bundle.job.ended:
            log = f"{bundle.shared.logs}/{int(bundle.number) - (index or 0)}+{index or 0}"
            job = BatchJob(ce=bundle.submission.ce, id=job_id, log=log)
            bundle.job = self.jobs[bundle.number] = job

    def _end(self, bundle: Followed, status: str, detail: str) -> None:
        """For a bundle whose batch job was refused, or cannot be found."""
        job = BatchJob(ce=bundle.submission.ce, state=status, detail=detail, ended=time.time())
        bundle.job = self.jobs[bundle.number] = job

    def _save(self) -> None:
        self.state.batch_jobs = {number: vars(job) for number, job in self.jobs.items()}
        with contextlib.suppress(OSError):  # jobs can be cancelled on a full disk too
            self._folder.save(self.state)
        self._tell()
        wake_all(self.wakeup_folder)

    def _cancel(self, bundles: list[Followed]) -> bool:
        jobs = [each.job for each in bundles if each.job and self._is_to_cancel(each)]
        if jobs:
            self._system.cancel([job.id for job in jobs])
            for job in jobs:
                job.is_cancelled = True
            self._save()
        return bool(jobs)

    def _is_to_cancel(self, bundle: Followed) -> bool:
        if not self.needs(bundle) or not (bundle.is_unwanted or bundle.folder.is_cancelled()):
            return False
        bundle.cancel_at = bundle.cancel_at or time.monotonic() + _ORDER_SECONDS
        return bundle.is_unwanted or time.monotonic() > bundle.cancel_at

    def _submit(self, bundles: list[Followed]) -> bool:
        alike: dict[str, list[Followed]] = {}
        for bundle in sorted(bundles, key=lambda each: int(each.number)):
            asked = bundle.submission
            if bundle.is_staged and not bundle.job and asked.ce not in self.state.full:
                same = (asked.ce, asked.options, asked.runner, asked.cpus, asked.megabytes)
                alike.setdefault(json.dumps([*same, asked.seconds]), []).append(bundle)
        for group in alike.values():
            for array in _arrays(group):
                self._submit_array(array)
        return bool(alike)

    def _submit_array(self, array: list[Followed]) -> None:
        state, asked = self.state, array[0].submission
        allowed = max(0, int(asked.options["job_count"] * _SHARE_OF_JOB_COUNT) - state.jobs)
        if asked.ce in state.full:
            return
        if len(array) > allowed:
            if allowed:
                self._submit_array(array[:allowed])
            self._stop_for_now(asked.ce)
            return
        for bundle in array:
            # The claim fails if the back end has taken the bundle back.
            bundle.is_submitted = bundle.is_staged = bundle.folder.claim(SUBMITTED)
        if claimed := [each for each in array if each.is_staged]:
            for part in _arrays(claimed):
                self._submit_claimed(part)

    def _submit_claimed(self, array: list[Followed]) -> None:
        request = self._request(array)
        try:
            job_id = self._system.submit(request)
        except JobRefused as refusal:
            self._after_refusal(array, refusal)
            return
        for at, bundle in enumerate(array):
            self._enter(bundle, job_id, request.indexes[at] if request.indexes else None)
        self.state.jobs += len(array)
        self._save()

    def _request(self, array: list[Followed]) -> JobRequest:
        asked, shared = array[0].submission, array[0].shared
        lowest = self._system.FIRST_INDEX if len(array) > 1 else 0
        first = str(int(array[0].number) - lowest)
        runner = f"{shared.runners}/{os.path.basename(asked.runner)}"
        figures = map(str, (asked.seconds, asked.megabytes, asked.options["shared_delay"]))
        words = shlex.join(
            [first, shared.bundles, runner, *figures, *settings.pythons(asked.options)]
        )
        return JobRequest(
            options=asked.options,
            cpus=asked.cpus,
            megabytes=asked.megabytes,
            seconds=asked.seconds,
            name=f"{self._prefix}{first}",
            indexes=range(lowest, lowest + len(array)) if len(array) > 1 else range(0),
            log=f"{shared.logs}/{first}+",
            bundles=[each.shared_path for each in array],
            runner=runner,
            inputs=f"{shared.inputs}/{asked.job_id}",
            script=f"#!/bin/sh\n{self._system.SCRIPT_VARIABLES}\nset -- {words}{_SCRIPT}",
        )

    def _after_refusal(self, array: list[Followed], refusal: JobRefused) -> None:
        """An account's limit on submitted jobs is found by halving, since no listing shows it."""
        kind = refusal.kind
        if kind == scheduler.TOO_MANY or (kind == scheduler.TOO_LARGE and len(array) > 1):
            for bundle in array:
                bundle.is_submitted = False
                bundle.folder.release()
            if len(array) == 1:
                self._stop_for_now(array[0].submission.ce)
            else:
                self._submit_array(array[: len(array) // 2])
                self._submit_array(array[len(array) // 2 :])
            return
        for bundle in array:
            if kind == scheduler.NOT_NOW:
                bundle.folder.recall()  # so that it costs no retry
            self._end(bundle, REFUSED, str(refusal))
        self._save()

    def _stop_for_now(self, ce: str) -> None:
        """Only this CE stops: another may have another account, with room left."""
        if ce not in self.state.full:
            self.state.full = [*self.state.full, ce]
            self._save()


def _arrays(group: list[Followed]) -> Iterator[list[Followed]]:
    """Runs of bundles with consecutive numbers, since most systems take no list of indexes."""
    array, size = group[:1], group[0].submission.options["array_size"]
    for bundle in group[1:]:
        if len(array) >= size or int(bundle.number) != int(array[-1].number) + 1:
            yield array
            array = []
        array.append(bundle)
    yield array
