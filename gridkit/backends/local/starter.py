"""The process that starts a local CE's runners, in order, as slots come free.

It lives while there is work, so a dispatcher run from cron can queue bundles and leave. Runners
are forked from it, and one that has finished waits a moment for another bundle.
Clean-ups are forked too, since they may wait for another disk or for the launcher.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from functools import partial

from gridkit.backends.daemon import PARENT, fork_apart, requests_in, run_alone
from gridkit.backends.local.admission import GPU_POLL, admit
from gridkit.backends.local.queue import Queue, QueueEntry, entries_in
from gridkit.backends.local.runner_process import RunnerProcess
from gridkit.base.files import read_file, remove_file
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.processes import end_marked
from gridkit.base.unix.wakeup import Wakeup, wake_all
from gridkit.bundle.folder import MARK, BundleFolder
from gridkit.node.runner.runner import scratch_folder
from gridkit.node.sandbox.scratch_space import remove_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.backends.gpus.leases import GpuLease

_IDLE_POLL = 2.0
_SHORT_POLL = 0.1
_LINGER = 0.2  # seconds for which an idle runner is kept
_MOST_REMOVALS = 8  # at a time, so that a hung disk does not fill the process table


class Starter:
    def __init__(self, queue: Queue, lock: Lock, site_wakeup_folder: str) -> None:
        self._queue = queue
        self._lock = lock
        self._wakeup = Wakeup(queue.wakeup_folder)
        self._site_wakeup_folder = site_wakeup_folder
        # Children, by process id. The last two have the file to remove when they have ended.
        self._runners: dict[int, RunnerProcess] = {}
        self._sweeps: dict[int, str] = {}
        self._removals: dict[int, str] = {}
        self._leases: dict[str, GpuLease] = {}  # by entry, until its processes have all ended
        self._awaits_gpus = False
        self._orphans = entries_in(queue.running)  # runners of a starter that was killed

    def serve(self) -> None:
        signal.set_wakeup_fd(self._wakeup.descriptor, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        watched = [PARENT]
        try:
            while True:
                self._reap()
                self._start_what_fits()
                self._start_removals()
                has_idle = self._dismiss_idle(_LINGER if watched else 0)
                if not (watched or self._orphans or self._has_children() or self._awaits_gpus):
                    return
                seconds = GPU_POLL if self._awaits_gpus else _IDLE_POLL
                seconds = _SHORT_POLL if self._orphans or has_idle else seconds
                runners = {e.channel.fileno(): e for e in self._runners.values() if e.is_open}
                for ready in self._wakeup.wait(seconds, *watched, *runners):
                    if ready == PARENT:
                        watched = []
                    elif (runner := runners.get(ready)) and runner.has_finished() and runner.entry:
                        self._remove_entry(self._running(runner.entry))
                        runner.entry = None
        finally:
            signal.set_wakeup_fd(-1)
            self._wakeup.close()

    def _has_children(self) -> bool:
        return bool(self._runners or self._sweeps or self._removals)

    def _reap(self) -> None:
        for entry in list(self._orphans):
            if not is_locked(BundleFolder(self._running(entry)).lock):
                self._orphans.remove(entry)
                self._start_sweep(entry)
        while self._has_children():
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self._removals:
                remove_file(self._removals.pop(pid))
            elif pid in self._sweeps:
                self._remove_entry(self._sweeps.pop(pid))
            else:
                runner = self._runners.pop(pid)
                runner.channel.close()
                if runner.entry and status:
                    self._start_sweep(runner.entry)
                elif runner.entry:
                    self._remove_entry(self._running(runner.entry))

    def _remove_entry(self, link: str) -> None:
        if lease := self._leases.pop(link, None):
            lease.release()
        remove_file(link)
        wake_all(self._site_wakeup_folder)

    def _running(self, entry: QueueEntry) -> str:
        return f"{self._queue.running}/{entry.name}"

    def _start_what_fits(self) -> None:
        waiting = entries_in(self._queue.waiting)
        for entry in [each for each in waiting if each.gpus and not each.pool().ids]:
            waiting.remove(entry)  # its bundle is gone
            remove_file(f"{self._queue.waiting}/{entry.name}")
        self._awaits_gpus = any(entry.gpus for entry in waiting)
        running = [each.entry for each in self._runners.values() if each.entry]
        for entry, lease in admit(waiting, [*running, *self._orphans]):
            self._start_runner(entry, lease)

    def _start_runner(self, entry: QueueEntry, lease: GpuLease) -> None:
        waiting = f"{self._queue.waiting}/{entry.name}"
        # A process inherits its GPUs, and must not inherit the bundle's lock.
        runner = next(iter(() if entry.gpus else self._idle()), None) or self._new_runner(lease)
        alive = Lock(BundleFolder(waiting).lock)
        try:
            bundle = BundleFolder(os.readlink(waiting))
            alive.acquire()
            os.rename(waiting, self._running(entry))
        except FileNotFoundError:
            remove_file(waiting)  # withdrawn, or its bundle is gone
            lease.release()
            if entry.gpus:
                runner.channel.close()
            self._wakeup.wake()  # another may fit in its place
        else:
            runner.give(entry, bundle, alive)
            self._leases[self._running(entry)] = lease
        finally:
            alive.release()

    def _new_runner(self, lease: GpuLease) -> RunnerProcess:
        runner = RunnerProcess(self._fork, lease)
        self._runners[runner.pid] = runner
        return runner

    def _idle(self) -> list[RunnerProcess]:
        return [each for each in self._runners.values() if each.is_open and not each.entry]

    def _dismiss_idle(self, seconds: float) -> bool:
        """Let those exit that have been idle for so long. Returns whether any are left."""
        for runner in self._idle():
            if time.monotonic() >= runner.idle_since + seconds:
                runner.channel.close()
        return bool(self._idle())

    def _start_sweep(self, entry: QueueEntry) -> None:
        """The entry stays until the sweep has ended, so the workunit cannot run again before."""
        link = self._running(entry)
        self._sweeps[self._fork(partial(_sweep, link))] = link

    def _start_removals(self) -> None:
        for name in requests_in(self._queue.removals):
            request = f"{self._queue.removals}/{name}"
            if request not in self._removals.values() and len(self._removals) < _MOST_REMOVALS:
                self._removals[self._fork(partial(_remove, request))] = request

    def _fork(self, action: Callable[[], None]) -> int:
        def in_child() -> None:
            for lease in self._leases.values():
                lease.release()
            for runner in self._runners.values():
                runner.channel.close()
            action()

        return fork_apart(in_child, self._lock, self._wakeup)


def _sweep(link: str) -> None:
    """End the processes of a runner that may have died, and remove its scratch on this disk."""
    bundle = BundleFolder(os.readlink(link))
    end_marked(MARK, bundle.path)
    if bundle.started() and (manifest := bundle.manifest()).launcher:
        from gridkit.node.confinement.relay import clean

        clean(manifest.launcher, manifest.workspace)
    remove_scratch(scratch_folder(bundle, ""))


def _remove(request: str) -> None:
    folder, launcher = json.loads(read_file(request))
    if not launcher:
        remove_scratch(folder)
    elif os.path.lexists(folder):
        from gridkit.node.confinement.relay import clean

        clean(launcher, folder)


def main(folder: str, site_wakeup_folder: str) -> None:
    queue = Queue(folder)
    run_alone(
        folder,
        lambda lock: Starter(queue, lock, site_wakeup_folder).serve(),
        lambda: bool(entries_in(queue.waiting) or requests_in(queue.removals)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
