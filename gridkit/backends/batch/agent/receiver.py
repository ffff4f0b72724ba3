"""Bringing a bundle's folder in the site up to date: its count, state, reports and ending."""

from __future__ import annotations

import contextlib

from gridkit.backends.batch.agent.retrieval import Retrieval, new_reports
from gridkit.backends.batch.agent_folder import FORGOTTEN, REFUSED, confining
from gridkit.backends.interface import ENDING, GONE
from gridkit.bundle.shared import NO_LANDLOCK, SHUTTING_DOWN, WHY_LEFT, WITHDRAWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.backends.batch.agent.watched_folder import WatchedFolder
    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import BatchJob, ClusterAgentFolder
    from gridkit.backends.batch.place import Sighting
    from gridkit.backends.batch.scheduler import Scheduler

_LOG_BYTES = 1000
_CAUSES = {
    REFUSED: "its batch job was refused",
    FORGOTTEN: "its batch job is gone, cancelled or long forgotten",
}


class Receiver:
    def __init__(
        self, shared: WatchedFolder, agent_folder: ClusterAgentFolder, system: Scheduler
    ) -> None:
        self._shared, self._agent_folder, self._system = shared, agent_folder, system

    def note_count(self, bundle: Followed, started: int) -> None:
        if started and started > bundle.folder.started():
            bundle.folder.count_start(started)
            bundle.folder.close_count()
            self._shared.tell()

    def set_state(self, bundle: Followed, state: str) -> None:
        if state != bundle.state:
            bundle.folder.set_state(state)
            bundle.state = state
            self._shared.tell()

    def retrieve(self, bundle: Followed, job: BatchJob | None, seen: Sighting, state: str) -> None:
        shared = self._shared
        retrieval = Retrieval(shared.place, bundle, shared.worker.activity, shared.what)
        has_stopped, is_gone = state in (ENDING, GONE), state == GONE
        with unless_discarded(bundle):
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
                    self._shared.tell()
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
            self.set_state(bundle, GONE)

    def _explain(self, bundle: Followed, job: BatchJob) -> str:
        """Returns the end of its log."""
        with self._shared.waiting():
            said = self._shared.place.end_of(job.log, _LOG_BYTES).strip() if job.log else ""
        cause = self._system.why_ended(job.state, said) or _CAUSES.get(job.state, "")
        detail = f"{job.detail}\n{said or self._system.advice(job.detail, self._shared.paths.root)}"
        bundle.folder.set_ending(cause and f"{self._system.NAME}: {cause}", detail.strip())
        return said


@contextlib.contextmanager
def unless_discarded(bundle: Followed) -> Iterator[None]:
    """The back end may remove a bundle's folder while the agent writes to it."""
    try:
        yield
    except OSError:
        if not bundle.folder.is_discarded():
            raise
