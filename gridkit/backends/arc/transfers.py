"""The copies to and from an ARC CE. They run in a few threads, beside the agent's looks."""

from __future__ import annotations

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from gridkit.backends.arc import job_files
from gridkit.backends.arc.connection import Refused, TooLong
from gridkit.backends.arc.rest import word
from gridkit.backends.batch.agent.job_request import NO_PYTHON
from gridkit.base.files import read_end_of, remove_file
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle import travel
from gridkit.bundle.shared import RUNNER, SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future

    from gridkit.backends.arc.ledger import ArcJob, Ledger
    from gridkit.backends.arc.rest import Rest
    from gridkit.backends.batch.agent_folder import ClusterAgentFolder

_THREADS = 2  # in each direction, and again for news
_TRIES = 5  # looks at which the server refuses a job's files, before the job is given up


class Transfers:
    def __init__(self, rest: Rest, ledger: Ledger, folder: ClusterAgentFolder) -> None:
        self._rest, self._ledger, self._folder = rest, ledger, folder
        self._pools = {each: ThreadPoolExecutor(_THREADS) for each in ("send", "fetch", "news")}
        self._tasks: dict[str, Future[None]] = {}  # by job id
        self._refusals: dict[str, int] = {}
        self._lock = threading.Lock()
        self._copy: tuple[list[int], bytes] = [], b""  # of the credential, with its version
        self.faults: dict[str, str] = {}  # by job id: why its last copy failed

    def is_busy(self, job: ArcJob) -> bool:
        task = self._tasks.get(job.id)
        if task and task.done():
            task.result()  # a bug must not pass unseen
        return bool(task and not task.done())

    def forget(self, job: ArcJob) -> None:
        for each in (self._tasks, self._refusals, self.faults):
            each.pop(job.id, None)

    def send(self, job: ArcJob) -> None:
        self._start("send", job, self._send)

    def keep_in_touch(self, job: ArcJob, *, with_news: bool) -> None:
        """Pass on a renewed credential, and read what the job has printed."""
        version = self._rest.server.credential.version_for_jobs()
        if job.with_credential and list(job.credential) != version:
            self._start("news", job, self._send_credential)
        elif with_news:
            self._start("news", job, self._read_news)

    def fetch(self, job: ArcJob, state: str) -> None:
        self._start("fetch", job, lambda job: self._fetch(job, state))

    def give_back(self, job: ArcJob, why: str) -> None:
        """For a fault of the CE's: it is paused, and the workunits go back at no cost."""
        if asked := self._folder.submission(os.path.basename(job.bundle)):
            self._folder.pause(asked.ce, why, 4 * asked.options["poll"])
        SharedFolder(job.bundle).recall()
        remove_file(f"{job.bundle}/claim")  # no runner made it; see note_start

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()

    def _start(self, pool: str, job: ArcJob, task: Callable[[ArcJob], None]) -> None:
        if not self.is_busy(job):
            self._tasks[job.id] = self._pools[pool].submit(self._try, task, job)

    def _try(self, task: Callable[[ArcJob], None], job: ArcJob) -> None:
        """After a fault the next look starts it again."""
        try:
            if not job.is_unwanted:
                task(job)
            self.faults.pop(job.id, None)
        except (ProgramFailed, OSError) as error:
            self.faults[job.id] = str(error)
            if isinstance(error, Refused) and task not in (self._read_news, self._send_credential):
                self._refusals[job.id] = self._refusals.get(job.id, 0) + 1

    def _is_hopeless(self, job: ArcJob) -> bool:
        return self._refusals.get(job.id, 0) >= _TRIES

    def _send(self, job: ArcJob) -> None:
        if self._is_hopeless(job):
            self._fetch(job, "FAILED")
            return
        if job.with_credential:
            self._send_credential(job)
        job_files.send(self._rest, job.id, job.bundle)
        self._ledger.change(job, is_sent=True)
        self._refusals.pop(job.id, None)  # its results get tries of their own

    def _send_credential(self, job: ArcJob) -> None:
        credential = self._rest.server.credential
        with self._lock:
            if (version := credential.version_for_jobs()) != self._copy[0]:
                self._copy = version, credential.for_a_job(self._folder.path)
            text = self._copy[1].ljust(job.credential_bytes, b"\n")  # ARC never shortens a file
        self._rest.put(job.id, job_files.CREDENTIAL, text)
        self._ledger.change(job, credential=version, credential_bytes=len(text))

    def _read_news(self, job: ArcJob) -> None:
        if job_files.fetch_news(self._rest, job.id, job.bundle) and not job.has_started:
            self._ledger.change(job, has_started=True)

    def _fetch(self, job: ArcJob, state: str) -> None:
        rest, reason, has_results = self._rest, "", False
        if self._is_hopeless(job):
            reason = self.faults.get(job.id, "")
        elif state != "WIPED":
            try:
                has_results = job_files.fetch_results(rest, job.id, job.bundle)
                if not has_results:
                    self._read_news(job)
            except TooLong:
                reason = "the CE offered results that are over the disk cap"
            if state != "FINISHED" or not has_results:
                with contextlib.suppress(Refused, TooLong):
                    reason = reason or word(rest.diagnosis(job.id, "failed"))
                    job_files.fetch_log(rest, job.id, job.bundle)
        if not has_results:
            self._blame(job, reason)
        self._ledger.change(job, ending=state, reason=reason)

    def _blame(self, job: ArcJob, reason: str) -> None:
        log, news = f"{job.bundle}/{job_files.LOG}", f"{job.bundle}/{travel.NEWS}"
        has_news = "gridkit-news " in read_end_of(news, 1 << 20)
        if NO_PYTHON in read_end_of(log, 1 << 16) and not has_news:
            self.give_back(job, "a node has no Python 3.9 or newer; see --python and --runtime")
        elif not job.is_sent and not has_news:
            self.give_back(job, f"a job's files could not be sent: {reason or 'it ended first'}")


def note_start(job: ArcJob) -> None:
    """Take ARC's word that a bundle runs. From a node with its own folder no news comes yet."""
    bundle = SharedFolder(job.bundle)
    if bundle.claim(RUNNER):
        with contextlib.suppress(FileNotFoundError):  # it has just been discarded
            bundle.count_start(1)
            bundle.close_count()
