"""The process that starts a workstation's jobs in order. It leaves when the queue is empty.

Each job has a supervisor, which is forked from it and does not need it again.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from functools import partial

from gridkit.backends.batch.workstation import queue as jobs
from gridkit.backends.batch.workstation.queue import HostJob, HostQueue
from gridkit.backends.daemon import fork_apart, run_alone
from gridkit.backends.gpus.devices import NO_GPUS
from gridkit.backends.local.admission import GPU_POLL, admit
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.logind import outside_login
from gridkit.base.unix.wakeup import Wakeup, wake_all
from gridkit.node.runner.children import Children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.gpus.leases import GpuLease

_MODULE = "gridkit.backends.batch.workstation.keeper"
_IDLE_POLL = 2.0
_CANCEL_POLL = 0.25


def keep_going(queue: HostQueue) -> None:
    """Wake the keeper, or start one if jobs wait."""
    wake_all(queue.wakeup_folder)
    if queue.jobs_in(queue.waiting) and not is_locked(f"{queue.boot}/lock"):
        import threading

        from gridkit.base.unix.daemons import start_daemon

        log = f"{queue.folder}/log"
        keeper = start_daemon(_MODULE, queue.top, log=log, wrapper=outside_login())
        threading.Thread(target=keeper.wait, daemon=True).start()


class Keeper:
    def __init__(self, queue: HostQueue, lock: Lock) -> None:
        self._queue = queue
        self._lock = lock
        self._wakeup = Wakeup(queue.wakeup_folder)

    def serve(self) -> None:
        queue = self._queue
        signal.set_wakeup_fd(self._wakeup.descriptor, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            while True:
                with contextlib.suppress(ChildProcessError):
                    while os.waitpid(-1, os.WNOHANG)[0]:
                        pass
                queue.end_the_dead()
                waiting, running = queue.jobs_in(queue.waiting), queue.jobs_in(queue.running)
                if not waiting and not running:
                    return
                for job, lease in admit(waiting, running):
                    self._start(job, lease)
                self._wakeup.wait(GPU_POLL if any(job.gpus for job in waiting) else _IDLE_POLL)
        finally:
            signal.set_wakeup_fd(-1)
            self._wakeup.close()

    def _start(self, job: HostJob, lease: GpuLease) -> None:
        alive = Lock(f"{self._queue.waiting}/{job.name}")
        try:
            if alive.acquire(wait=False, create=False):
                os.rename(alive.path, f"{self._queue.running}/{job.name}")
                fork_apart(partial(_supervise, self._queue, job, lease), self._lock, self._wakeup)
        except FileNotFoundError:
            pass  # It has just been cancelled.
        finally:
            alive.release()
            lease.release()


def _supervise(queue: HostQueue, job: HostJob, lease: GpuLease) -> None:
    """Run a job's script, and then end every process below it."""
    children, asked = Children(), job.request
    variables = {
        **asked.variables,
        **(lease.variables or NO_GPUS),
        jobs.MARK: queue.mark_of(job.name),
        jobs.INDEX: job.index,
    }
    status = jobs.FAILED
    try:
        log_path = f"{asked.log}{job.index}" if asked.log else os.devnull
        with open(os.devnull, "rb") as nothing, open(log_path, "ab") as log:
            streams = nothing.fileno(), log.fileno(), log.fileno()
            children.start(["/bin/sh", "-c", asked.script], variables, streams)
        status = _await_end(children, f"{queue.cancelled}/{job.name}")
    finally:
        children.kill_all()
        lease.release()
        queue.end(queue.running, job.name, status)
        keep_going(queue)  # the keeper may have been killed


def _await_end(children: Children, cancelled: str) -> str:
    while children.reap() and children.status is None:
        if children.told_to_stop or os.path.exists(cancelled):
            children.terminate()
            return jobs.KILLED if children.told_to_stop else jobs.CANCELLED
        children.pause(_CANCEL_POLL)
    if not children.status:
        return jobs.COMPLETED
    return jobs.KILLED if children.status < 0 else jobs.FAILED


def main(top: str) -> None:
    queue = HostQueue(top)
    run_alone(
        queue.boot,
        lambda lock: Keeper(queue, lock).serve(),
        lambda: bool(queue.jobs_in(queue.waiting)),
    )


if __name__ == "__main__":
    main(sys.argv[1])
