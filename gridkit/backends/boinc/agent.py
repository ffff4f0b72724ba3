"""The process that works in a CE's BOINC project, so that no dispatcher ever waits for it.

Its main thread uses only the site's own disk, and hands all else to tasks in other threads: one
that looks at the database, one for each job that has workunits to create or inputs to remove, and
one for each bundle to follow after a look. Every task can be repeated, so it may be killed at any
moment. It stays while bundles are out, which keeps the counts fresh between passes from cron.
"""

from __future__ import annotations

import json
import os
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from gridkit.backends.activity import Activity
from gridkit.backends.boinc import submission
from gridkit.backends.boinc.agent_folder import LOOK, BoincAgentFolder, Findings
from gridkit.backends.boinc.project import folder_label
from gridkit.backends.boinc.work import Look, Work
from gridkit.backends.daemon import PARENT, requests_in, run_alone
from gridkit.backends.interface import BackendPaths
from gridkit.base.errors import GridError, printable
from gridkit.base.files import list_folder, read_file, remove_file, write_atomically
from gridkit.base.unix.wakeup import Wakeup, wake_all
from gridkit.bundle.folder import BundleFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.backends.boinc.submission import BoincSubmission

_TICK = 1.0  # seconds; also the least rest between two looks that nobody has asked for
_UNATTENDED_REST = 5.0  # the least once the command that started it has gone
_LONGEST_REST = 60.0
_REST_FACTOR = 20  # so that looking takes a twentieth of the time
_APPS_LAST = 60.0
_THREADS = 16  # for jobs, and as many for bundles


class BoincAgent:
    """Make it with the CE's lock held."""

    def __init__(self, paths: BackendPaths) -> None:
        self._paths = paths
        self._folder = BoincAgentFolder(paths.folder)
        self._wakeup = Wakeup(f"{paths.folder}/bells")
        self._activity = Activity(self._folder.activity, paths.wakeup_folder)
        self._pools = {kind: ThreadPoolExecutor(_THREADS) for kind in (LOOK, "job", "bundle")}
        self._tasks: dict[str, Future[Look | None]] = {}  # under way, by name
        self._task_ended, self._tell_task_ended = os.pipe()
        self._findings = Findings()
        self._written: dict[str, object] = {}
        self._bundles: dict[str, BoincSubmission] = {}  # those that are not finished, oldest first
        self._look = Look()  # the last that succeeded
        self._look_began = self._look_ended = self._apps_read = self._inbox_read = 0.0
        self._must_look = True
        self._counting: list[str] = []  # the bundles that had been made when the look began
        self._following: set[str] = set()  # the tasks that the last look has started
        self._followed_look = 0.0
        self._resting: set[str] = set()  # tasks that failed, and wait for the next look

    def serve(self, watched: list[int], stays: Callable[[], bool]) -> None:
        """Work while a task is due, a descriptor in `watched` is open, or `stays` is true."""
        try:
            with self._activity:
                while self._step(_TICK if watched else _UNATTENDED_REST) or watched or stays():
                    woken = self._wakeup.wait(_TICK, self._task_ended, *watched)
                    self._must_look |= self._wakeup.descriptor in woken
                    if self._task_ended in woken:
                        os.read(self._task_ended, 1 << 16)
                    self._follow_without_database()
                    watched = [each for each in watched if each not in woken]
        finally:
            for pool in self._pools.values():
                pool.shutdown(cancel_futures=True)
            os.close(self._task_ended)
            os.close(self._tell_task_ended)
            self._wakeup.close()

    def _step(self, least_rest: float) -> bool:
        """Take in the tasks that have ended and start those due. Returns whether any is running."""
        settings = read_file(self._folder.settings).decode()
        if not settings:  # The CE has been removed.
            raise SystemExit
        if settings != self._findings.settings:
            self._tasks.pop(LOOK, None)  # It is about the old ones.
            self._findings, self._look = self._folder.read_findings(settings), Look()
            self._options, self._must_look = json.loads(settings), True
        ended = {name: task for name, task in self._tasks.items() if task.done()}
        self._list_bundles()
        for name, task in sorted(ended.items()):  # the look comes last
            self._take_in(name, task)
        if LOOK not in self._tasks and self._is_time_to_look(least_rest):
            self._start_look()
        self._start_job_tasks()
        if self._followed_look and self._tasks.keys().isdisjoint({LOOK, *self._following}):
            self._findings.finished_look = self._followed_look
        self._write_findings()
        return bool(self._tasks)

    def _bundle(self, name: str) -> BundleFolder:
        return BundleFolder(f"{self._paths.bundles}/{name}")

    def _list_bundles(self) -> None:
        before, self._bundles = self._bundles, {}
        for name in sorted(list_folder(self._folder.bundles), key=int):
            bundle, known = self._bundle(name), before.get(name)
            if submission.is_out(bundle) and (
                found := known if known and known.made else submission.load(bundle)
            ):
                self._bundles[name] = found
            elif not os.path.exists(bundle.path):
                remove_file(f"{self._folder.bundles}/{name}")

    def _made(self) -> list[str]:
        return [name for name, each in self._bundles.items() if each.made]

    def _start(self, name: str, action: Callable[[Work], Look | None]) -> None:
        paths, options, apps = self._paths, self._options, self._look.apps

        def task() -> Look | None:
            with self._activity.waiting_for(folder_label(options["project"])) as wait:
                return action(Work(paths, options, apps, wait))

        if name not in self._tasks and name not in self._resting:
            self._tasks[name] = self._pools[name.partition(" ")[0]].submit(task)
            self._tasks[name].add_done_callback(lambda _: os.write(self._tell_task_ended, b"."))

    def _take_in(self, name: str, task: Future[Look | None]) -> None:
        del self._tasks[name]
        faults = {key: text for key, text in self._findings.faults.items() if key != name}
        look = None
        try:
            look = task.result()
        except Exception as error:  # The other tasks go on, and the dispatcher reports this one.
            is_expected = isinstance(error, (GridError, OSError))
            faults[name] = printable(str(error) if is_expected else repr(error))
            self._resting.add(name)
        self._findings.faults = faults
        if name == LOOK:
            self._after_look(look)
        elif name.removeprefix("job ") in self._findings.staged and name not in faults:
            self._must_look = True  # It may have no files in the project any more.

    def _is_time_to_look(self, least_rest: float) -> bool:
        rest = max(least_rest, _REST_FACTOR * (self._look_ended - self._look_began))
        rested = not 0 <= time.time() - self._look_ended < min(rest, _LONGEST_REST)
        return self._must_look or rested or self._counting != self._made()

    def _start_look(self) -> None:
        self._must_look, self._look_began, self._counting = False, time.time(), self._made()
        is_fresh = self._look.apps and self._look_began < self._apps_read + _APPS_LAST
        with_apps = not is_fresh or LOOK in self._findings.faults
        if with_apps:
            self._apps_read = self._look_began
        with_workunits = bool(self._counting)
        self._start(LOOK, lambda work: work.look(apps=with_apps, workunits=with_workunits))

    def _after_look(self, look: Look | None) -> None:
        findings, self._look_ended = self._findings, time.time()
        self._resting.clear()
        if look:
            self._look = look
            findings.unsent, findings.counted = look.unsent, self._counting
            findings.apps = {name: vars(app.rules) for name, app in look.apps.items()}
            findings.staged = look.staged
        wanted = {LOOK, *(f"bundle {name}" for name in self._bundles)}
        wanted |= {f"job {each.job_id}" for each in self._bundles.values() if not each.made}
        wanted |= {f"job {job_id}" for job_id in requests_in(self._folder.to_unstage)}
        findings.faults = {key: text for key, text in findings.faults.items() if key in wanted}
        before = set(self._tasks)
        self._follow(self._counting, look)
        self._following, self._followed_look = self._tasks.keys() - before, self._look_began

    def _follow_without_database(self) -> None:
        """While a look hangs, take the endings that the hook has kept."""
        if LOOK in self._tasks and time.time() > max(self._look_began, self._inbox_read) + _TICK:
            self._inbox_read = time.time()
            self._follow(self._counting, None)

    def _follow(self, names: list[str], look: Look | None) -> None:
        for name in filter(self._bundles.__contains__, names):
            bundle = self._bundle(name)
            self._start(f"bundle {name}", partial(Work.follow, bundle=bundle, look=look))

    def _start_job_tasks(self) -> None:
        """A job's bundles share a staging folder, so they are made one at a time, in order."""
        if LOOK in self._findings.faults or not self._look.apps:
            return
        for name, each in self._bundles.items():
            if not each.made:
                self._start(f"job {each.job_id}", partial(Work.make, bundle=self._bundle(name)))
        busy = {each.job_id for each in self._bundles.values()}
        for job_id in requests_in(self._folder.to_unstage):
            request = f"{self._folder.to_unstage}/{job_id}"
            if job_id in busy:  # It has been released or retried since.
                remove_file(request)
            else:
                self._start(f"job {job_id}", partial(Work.unstage, job_id=job_id, request=request))

    def _write_findings(self) -> None:
        fields = dict(vars(self._findings))
        changed = {name for name, value in fields.items() if value != self._written.get(name)}
        if changed:
            write_atomically(self._folder.findings, json.dumps(fields).encode(), durable=False)
            self._written = fields
        if changed - {"finished_look"}:
            wake_all(self._paths.wakeup_folder)


def main(fields: str) -> None:
    paths = BackendPaths(**json.loads(fields))
    folder = BoincAgentFolder(paths.folder)

    def has_work() -> bool:
        # After a fault the next command starts it anew, perhaps with a better PATH.
        if folder.read_findings(read_file(folder.settings).decode()).faults:
            return False
        bundles = (BundleFolder(f"{paths.bundles}/{name}") for name in list_folder(folder.bundles))
        return any(map(submission.is_out, bundles)) or bool(requests_in(folder.to_unstage))

    run_alone(paths.folder, lambda _: BoincAgent(paths).serve([PARENT], has_work), has_work)


if __name__ == "__main__":
    main(*sys.argv[1:])
