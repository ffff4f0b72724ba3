"""The agent's jobs on one ARC CE: creating, following, finding again and cleaning them."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time

from gridkit.backends.arc import job_files, rest
from gridkit.backends.arc.connection import Refused, TooLong
from gridkit.backends.arc.ledger import ArcJob, Ledger
from gridkit.backends.arc.rest import word
from gridkit.backends.arc.settings import WITH_CREDENTIAL
from gridkit.backends.arc.transfers import Transfers, note_start
from gridkit.backends.batch import scheduler
from gridkit.backends.batch.agent_folder import is_due
from gridkit.backends.batch.scheduler import JobRefused, ListedJob
from gridkit.base.unix.programs import ProgramFailed
from gridkit.broker.glue.rendering import as_list
from gridkit.bundle.shared import SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.batch.agent_folder import ClusterAgentFolder
    from gridkit.backends.batch.scheduler import JobRequest

_NEWS_A_LOOK = 32  # jobs whose output is read, since that takes a request for each
_NAMES_A_LOOK = 50  # likewise, those whose description is read
_SEARCH_SECONDS = 900  # for which a job whose creation had no answer may still appear
_CLEANING_GAP = 1.0  # seconds between two requests to clean


class SiteJobs:
    def __init__(self, interface: rest.Rest, folder: ClusterAgentFolder) -> None:
        self._rest = interface
        self._ledger = Ledger(f"{folder.path}/jobs")
        self._transfers = Transfers(interface, self._ledger, folder)
        self._others: set[str] = set()  # the credential's jobs that are known not to be ours
        self._read: dict[str, float] = {}  # when each job's news was last asked for
        self._cleaning = threading.Lock()
        self._cleaned = 0.0

    def submit(self, request: JobRequest) -> list[str]:
        """The id of each bundle's job, in one request. Their files follow."""
        prefix, jobs, texts = request.name.rstrip("0123456789"), [], []
        for index, bundle in enumerate(request.bundles):
            job = ArcJob(name=prefix + os.path.basename(bundle), bundle=bundle, asked=time.time())
            job.with_credential = bool(request.options.get(WITH_CREDENTIAL))
            job.cores = request.cpus
            job_files.prepare(bundle, request)
            texts.append(job_files.description(bundle, job.name, index, request))
            jobs.append(job)
        for job in jobs:
            self._ledger.add(job)  # first, so that it is looked for if the answer is lost
        try:
            answers = self._rest.create(texts)
        except Refused as refusal:
            if _kind(str(refusal)) == scheduler.INVALID:
                raise
            answers = [("", str(refusal))] * len(jobs)
        if not any(job_id for job_id, _ in answers):
            for job in jobs:
                self._ledger.remove(job)
            raise JobRefused(_kind(answers[0][1]), answers[0][1] or "the CE gave no reason")
        for job, (job_id, reason) in zip(jobs, answers):
            if job_id:
                self._ledger.change(job, id=job_id)
                self._transfers.send(job)
            else:  # It costs nothing: if the cause lasts, the next request is refused whole.
                SharedFolder(job.bundle).recall()
                self._ledger.change(job, ending="REFUSED", reason=reason)
        return [job.id or job.name for job in jobs]

    def look(self) -> list[ListedJob]:
        """A job that ARC has ended is listed as active until its files have been fetched."""
        states = self._rest.states() if self._ledger.jobs() else {}
        self._find_unrecorded(states)
        jobs = [job for job in self._ledger.jobs() if not _is_unwanted(job)]
        live = [job for job in jobs if job.id in states and not job.ending]
        queued = [job for job in live if states[job.id] in rest.IN_BATCH_SYSTEM]
        states.update(self._in_batch_system([job for job in queued if not job.has_started]))
        # Those that are known to run come first. Among equals, the one that was read longest ago.
        turns = sorted(queued, key=lambda job: self._read.get(job.id, 0) - 60 * job.has_started)
        read = {job.id for job in turns[:_NEWS_A_LOOK]}
        self._read = {
            job.id: time.monotonic() if job.id in read else self._read.get(job.id, 0)
            for job in queued
        }
        for job in live:
            if states[job.id] in rest.ENDED:
                self._transfers.fetch(job, states[job.id])
            elif not job.is_sent:
                self._transfers.send(job)
            elif states[job.id] not in rest.LEAVING:
                self._transfers.keep_in_touch(job, with_news=job.id in read)
        with contextlib.suppress(ProgramFailed):
            self.clean(wait=False)
        listed = [job for job in jobs if job.ending or job.id in states]
        return [self._listed(job, states.get(job.id, "")) for job in listed]

    def cancel(self, ids: list[str]) -> None:
        for job in self._ledger.jobs():
            if job.id in ids:
                self._ledger.change(job, is_unwanted=True)
        self.clean(wait=False)

    def clean(self, *, wait: bool) -> None:
        """Kill and clean the jobs that were cancelled, or whose bundles have been collected.

        With `wait`, it first lets some more gather. What fails is tried at the next look.
        """
        time.sleep(max(0, self._cleaned + _CLEANING_GAP - time.monotonic()) if wait else 0)
        with self._cleaning:
            doomed = list(filter(_is_unwanted, self._ledger.jobs()))
            if ids := [job.id for job in doomed if job.id]:
                self._cleaned = time.monotonic()
                self._rest.order("kill", [job.id for job in doomed if job.id and not job.ending])
            cleaned = self._rest.order("clean", ids)
            for job in doomed:
                is_void = not job.id and (job.ending or is_due(job.asked, _SEARCH_SECONDS))
                if is_void or job.id in cleaned:
                    self._ledger.remove(job)
                    self._transfers.forget(job)

    def close(self) -> None:
        self._transfers.close()
        self._rest.server.close()

    def _find_unrecorded(self, states: dict[str, str]) -> None:
        """Look by name for the jobs whose creation had no answer. Without files, none has run."""
        jobs = self._ledger.jobs()
        wanted = [job for job in jobs if not job.id and not job.ending]
        if not wanted:
            return
        self._others &= states.keys()
        known = self._others.union(job.id for job in jobs)
        has_run = (*rest.IN_BATCH_SYSTEM, "FINISHED")
        unknown = [each for each in states if each not in known and states[each] not in has_run]
        activities = self._rest.activities(unknown)
        names = {each: word(activities.get(each, {}).get("Name")) for each in unknown}
        for job_id in [each for each in unknown if not names[each]][:_NAMES_A_LOOK]:
            with contextlib.suppress(TooLong):
                text = self._rest.diagnosis(job_id, "description")
                found = re.search(r'jobname *= *"([^"]*)"', text)
                names[job_id] = found[1] if found else "nameless" if text else ""
        for job_id, name in names.items():
            if job := next((each for each in wanted if each.name == name and not each.id), None):
                # Its bundle may have been submitted again since.
                is_spare = any(each.name == name and each.id for each in jobs)
                self._ledger.change(job, id=job_id, is_unwanted=is_spare)
            elif name:
                self._others.add(job_id)

    def _in_batch_system(self, jobs: list[ArcJob]) -> dict[str, str]:
        """The states that the site's batch system last gave for these."""
        activities, states = self._rest.activities([job.id for job in jobs]), {}
        for job in jobs:
            activity = activities.get(job.id, {})
            said = list(map(word, as_list(activity.get("State"))))
            states[job.id] = "HELD" if "arcrest:HELD" in said else "QUEUING"
            if "arcrest:RUNNING" in said and "Name" in activity:  # or it is only a guess
                node = word(next(iter(as_list(activity.get("ExecutionNode"))), ""))
                self._ledger.change(job, has_started=True, node=node)
                note_start(job)
        return states

    def _listed(self, job: ArcJob, status: str) -> ListedJob:
        state, reason = scheduler.WAITING, self._transfers.faults.get(job.id) or status.lower()
        if job.ending:
            state, status, reason = scheduler.ENDED, _ending(job), job.reason
        elif status in rest.ENDED and job.id in self._transfers.faults:
            reason = f"its results have yet to be fetched: {reason}"
        elif job.has_started or status in (*rest.LEAVING, *rest.ENDED):
            state = scheduler.ACTIVE
        elif status == "HELD":
            state, reason = scheduler.HELD, "the site's batch system holds a job"
        return ListedJob(
            id=job.id or job.name,
            indexes=[],
            name=job.name,
            state=state,
            status=status,
            reason=reason,
            node=job.node,
            cores=job.cores,
        )


def _is_unwanted(job: ArcJob) -> bool:
    return job.is_unwanted or not os.path.isdir(job.bundle)


def _ending(job: ArcJob) -> str:
    """ARC has one state for every failure, so only its words tell which limit was met."""
    if job.ending == "FAILED" and re.search(r"(?i)\bv?mem(ory)?\b|\boom\b", job.reason):
        return "FAILED for memory"
    if job.ending == "FAILED" and re.search(
        r"(?i)(wall|cpu) ?time|time ?limit|job timeout", job.reason
    ):
        return "FAILED for time"
    return job.ending


def _kind(said: str) -> str:
    if re.search(r"(?i)no more jobs|exceeds allowed limit", said):
        return scheduler.TOO_MANY
    return scheduler.INVALID
