"""HTCondor: its options, its commands, and what their answers mean. See gridkit-htcondor(7)."""

from __future__ import annotations

import contextlib
import re

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import (
    BatchQueue,
    ClusterLimits,
    JobRefused,
    ListedJob,
    Scheduler,
)
from gridkit.backends.batch.systems._htcondor_submit import (
    STREAMING,
    carries_files,
    common_lines,
    job_lines,
    submit_line,
)
from gridkit.backends.batch.systems._words import ignoring, in_parts, job_named_in
from gridkit.backends.interface import Option
from gridkit.base.unix.programs import SYSTEM_PATH, ProgramFailed
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import JobRequest

# How a job has ended, and what that means to the workunit that it cut off.
_ENDINGS = {
    "completed": "",
    "failed": "its batch job failed",
    "removed": "its batch job was cancelled from outside gridkit",
    "evicted": "its batch job was evicted",
    "held": "its batch job was held",
    "held for memory": OUT_OF_MEMORY,
    "held for time": OUT_OF_TIME,
    "held for disk": "it used more of the node's disk than request_disk",
    "held at its start": "its batch job could not be started",
    "held for its inputs": "its files could not be sent to the node",
    "held for its outputs": "its results could not be brought from the node",
}
_HOLD_CODES = {
    "1": "held", "6": "held at its start", "12": "held for its outputs",
    "13": "held for its inputs", "46": "held for time", "47": "held for time",
}  # fmt: skip
# A site's own policy holds a job with a general code, so only its words tell why.
_HOLD_WORDS = {"memory": "memory", "disk": "disk", "time": r"wall ?(time|clock)|run ?time|duration"}
_JOB_FIELDS = (
    "ClusterId", "ProcId", "GridkitElements", "JobBatchName", "JobStatus", "NumJobStarts",
    "RequestCpus", "ExitCode", "RemoteHost ?: LastRemoteHost",
    "HoldReasonCode ?: LastHoldReasonCode", "RemoveReason", "LastRejMatchReason",
    "HoldReason ?: LastHoldReason",
)  # fmt: skip
_SLOT_FIELDS = (
    "SlotType", "State", "Cpus", "TotalSlotCpus ?: Cpus", "TotalSlotMemory ?: Memory",
    "TotalSlotGPUs ?: GPUs",
)  # fmt: skip
_UNSTARTED = "NumJobStarts == 0 && member(JobStatus, {1, 5})"
_LIMITS = {"MAX_JOBS_PER_SUBMISSION": 20000, "MAX_JOBS_SUBMITTED": 2**31 - 1}


def _yes_or_no(text: str) -> bool:
    if text not in ("yes", "no"):
        raise ValueError("write yes or no")
    return text == "yes"


class HTCondor(Scheduler):
    NAME = "HTCondor"
    COMMANDS = tuple(
        f"condor_{x}" for x in ("submit", "q", "history", "status", "rm", "config_val")
    )
    VARIABLES = ("CONDOR_CONFIG", "_CONDOR_COLLECTOR_HOST", "_CONDOR_SCHEDD_HOST")
    QUEUE = "pool"
    CANCELS_UNSTARTED = True
    # A job is given no PATH, without which Python cannot find itself.
    SCRIPT_VARIABLES = (
        f"printenv PATH >/dev/null || export PATH={SYSTEM_PATH}\n"
        """index=$1 cores=$(sed -n 's/^Cpus = //p' "$_CONDOR_MACHINE_AD" 2>/dev/null)"""
    )
    OPTIONS: Sequence[Option] = (
        Option(
            name="transfer",
            metavar="yes|no",
            convert=_yes_or_no,
            help="whether HTCondor carries the files (yes), or the nodes have --shared",
        ),
        Option(
            name="submit",
            metavar="LINE",
            convert=submit_line,
            help="one more line for the submit file, such as accounting_group=physics",
            repeated=True,
        ),
    )

    @classmethod
    def carries_files(cls, options: Mapping[str, Any]) -> bool:
        return carries_files(options)

    def limits(self) -> ClusterLimits:
        *said, host = self.run("condor_config_val", *_LIMITS, "FULL_HOSTNAME").splitlines() or [""]
        if len(said) != len(_LIMITS):
            raise ProgramFailed(f"condor_config_val did not give {' and '.join(_LIMITS)}")
        size, count = (_number(text) or usual for text, usual in zip(said, _LIMITS.values()))
        return ClusterLimits(array_size=size, job_count=count, controller=host)

    def queues(self) -> dict[str, BatchQueue]:
        """Dynamic slots are parts of another, and in a large pool they are most of the answer."""
        pool, shapes = BatchQueue(is_default=True, state=scheduler.OPEN), set()
        words = ("-constraint", 'SlotType =!= "Dynamic"', "-af:t", *_SLOT_FIELDS)
        slots = _rows(self.run("condor_status", *words), len(_SLOT_FIELDS))
        for _, state, *figures in slots:
            free, cores, megabytes, gpus = map(_number, figures)
            shapes.add((cores, megabytes, gpus))
            pool.usable += cores if state not in ("Owner", "Drained") else 0
            pool.gpus += gpus
            pool.idle += free if state in ("Unclaimed", "Backfill") else 0
        pool.shapes = sorted(shapes)
        # A job gets all of a static slot.
        pool.whole_nodes = {slot[0] for slot in slots} == {"Static"} and min(shapes)[0] > 1
        return {"default": pool}

    def crowd(self, prefix: str) -> dict[str, tuple[int, int, float]] | None:
        words = ("-schedd", "-af:t", "TotalRunningJobs", "TotalIdleJobs")
        rows = _rows(self.run("condor_status", *words), 2)
        ours = [job.state for job in self.jobs() if job.name.startswith(prefix)]
        running, waiting = (
            max(0, sum(_number(row[at]) for row in rows) - ours.count(state))
            for at, state in enumerate((scheduler.ACTIVE, scheduler.WAITING))
        )
        return {"default": (running, waiting, 0)}

    def jobs(self) -> list[ListedJob]:
        return self._list("condor_q", self.user(), "-constraint", "GridkitElements > 0")

    def history(self, ids: Sequence[str]) -> list[ListedJob]:
        """The search goes back in time, and stops at the last match or at far older jobs."""
        found = []
        for some in in_parts(ids):
            bounds = ("-match", str(len(some)), "-scanlimit", "50000")
            found += self._list("condor_history", *some, *bounds)
        return found

    def _list(self, *command: str) -> list[ListedJob]:
        return [*map(_listed, _rows(self.run(*command, "-af:t", *_JOB_FIELDS), len(_JOB_FIELDS)))]

    def rehearse(self, request: JobRequest) -> None:
        """A dry run would not ask the schedd, which has the site's rules."""
        try:
            job = self._submit(
                [*common_lines(request, self.run), "initialdir = /", "hold = true", "queue"]
            )
        except JobRefused as refusal:
            if refusal.kind != scheduler.TOO_MANY:
                raise ProgramFailed(str(refusal)) from None
            return
        with contextlib.suppress(ProgramFailed):  # The schedd removes it too.
            self.cancel([job])

    def submit(self, request: JobRequest) -> str:
        job = self._submit(job_lines(request, self.run))
        return job if request.indexes else self.element_id(job, 0)

    def _schedd(self, option: str = "-name") -> list[str]:
        """The words that lead a command to it."""
        return []

    def _submit(self, lines: list[str]) -> str:
        try:
            words = (*self._schedd("-remote"), "-terse", "-")  # -remote spools the files
            text = self.run("condor_submit", *words, stdin="\n".join(lines) + "\n")
        except ProgramFailed as error:
            if found := re.search(r"would exceed MAX_JOBS_(PER_SUBMISSION)?", str(error)):
                kind = scheduler.TOO_LARGE if found[1] else scheduler.TOO_MANY
                raise JobRefused(kind, str(error)) from None
            if re.search(r"(?i)\bstream", str(error)) and STREAMING[0] in lines:  # a site's rule
                return self._submit([line for line in lines if line not in STREAMING])
            raise
        return job_named_in(text, r"^(\d+)\.0 - \1\.\d+$", "condor_submit")

    def element_id(self, array: str, index: int) -> str:
        return f"{array}.{index}"

    def cancel(self, ids: Sequence[str]) -> None:
        for some in in_parts(ids):
            with ignoring(r"Job [\d.]+ (not found|already|is completed|has comp)"):
                self.run("condor_rm", *self._schedd(), *some)

    def cancel_unstarted(self, ids: Sequence[str]) -> None:
        for some in in_parts(ids):
            named = f'stringListMember(strcat(ClusterId, ".", ProcId), "{",".join(some)}")'
            with ignoring("Couldn't find/remove all jobs"):
                self.run("condor_rm", *self._schedd(), "-constraint", f"{_UNSTARTED} && {named}")

    def why_ended(self, status: str, log: str) -> str:
        return _ENDINGS.get(status, "")

    def advice(self, detail: str, shared: str) -> str:
        is_unseen = re.search("Failed to open|Cannot access initial", detail)
        return f"can that node write to {shared}? If not, use --transfer yes" if is_unseen else ""


SCHEDULER = HTCondor


def _number(text: str) -> int:
    found = re.fullmatch(r"(\d{1,18})(\.0*)?", text, re.ASCII)
    return int(found[1]) if found else 0


def _rows(text: str, width: int) -> list[list[str]]:
    """The last field may hold tabs. What follows a line end in it is left out."""
    rows = (line.split("\t", width - 1) for line in text.split("\n"))
    return [["" if x == "undefined" else x for x in row] for row in rows if len(row) == width]


def _hold(code: str, reason: str) -> str:
    said = reason.partition(": ")[2] if reason.startswith("Error from ") else reason
    named = (word for word, sign in _HOLD_WORDS.items() if re.search(sign, said.lower()))
    usual = "memory" if code == "34" else ""
    return _HOLD_CODES.get(code) or f"held for {next(named, usual)}".removesuffix(" for ")


def _listed(row: list[str]) -> ListedJob:
    array, index, count, name, status, starts, cores, exited, slot, code, removal, why, held = row
    state, word, reason, has_run = scheduler.ENDED, "", "", _number(starts) > 0
    is_ours = status == "3" and "attribute PeriodicRemove" in removal
    if status == "5" and not has_run and code in ("1", "16"):  # by hand, or while it is spooled
        state, reason = scheduler.HELD if code == "1" else scheduler.WAITING, held
    elif status == "5" or (status == "3" and code not in ("", "16", "" if is_ours else "1")):
        word, reason = _hold(code, held), held
    elif is_ours or (status == "1" and has_run):
        word = "evicted"
    elif status == "1":
        state, reason = scheduler.WAITING, why.strip()
        reason += f"; see condor_q -better-analyze {array}" if reason else ""
    elif status == "3":
        word, reason = "removed", removal
    elif status == "4":
        word = "completed" if exited == "0" else "failed"
    else:
        state = scheduler.ACTIVE
    is_array = _number(count) > 1
    return ListedJob(
        id=array if is_array else f"{array}.{index}",
        indexes=[range(_number(index), _number(index) + 1)] if is_array else [],
        name=name,
        state=state,
        status=word or status,
        reason=reason,
        node=slot.rpartition("@")[2],
        cores=_number(cores),
        lingers=state == scheduler.ENDED and status in ("1", "5"),
    )
