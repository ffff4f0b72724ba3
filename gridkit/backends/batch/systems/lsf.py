"""LSF 10.1: its options, its commands, and what their answers mean. See gridkit-lsf(7)."""

from __future__ import annotations

import contextlib
import json
import re

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import BatchQueue, JobRefused, ListedJob, Scheduler
from gridkit.backends.batch.systems._lsf_site import read_limits, read_queues
from gridkit.backends.batch.systems._words import (
    CORES_OF_WHOLE_NODE,
    WHOLE_NODE,
    extra_option,
    extra_words,
    ignoring,
    in_parts,
    job_named_in,
    name_options,
    reading,
    refusals,
)
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import ClusterLimits, JobRequest

_STATES = {
    **dict.fromkeys(("PEND", "WAIT", "PROV"), scheduler.WAITING),
    **dict.fromkeys(("DONE", "EXIT", "ZOMBI"), scheduler.ENDED),
    "PSUSP": scheduler.HELD,
}
# What a job's last status, or the report in its log, means to the workunit that it cut off.
_ENDINGS = {
    "TERM_(RUNLIMIT|CPULIMIT|DEADLINE|WINDOW)": OUT_OF_TIME,
    "TERM_(MEMLIMIT|SWAP)": OUT_OF_MEMORY,
    "TERM_(PREEMPT|LOAD)": "its batch job was preempted",
    "TERM_((FORCE_|REQUEUE_)?(OWNER|ADMIN)|BUCKET_KILL)": (
        "its batch job was cancelled from outside gridkit"
    ),
    "TERM_(ZOMBIE|REMOVE_HUNG_JOB)|^ZOMBI$": "its node failed",
    r"TERM_\w+|^EXIT$": "its batch job failed",
}
# A site's esub prints what it likes, so its refusal is looked for first.
_REFUSALS = {
    "aborted by esub": scheduler.INVALID,
    "job threshold reached|reached its job limit": scheduler.TOO_MANY,
    "array index too large": scheduler.TOO_LARGE,
    "Queue has been closed|Cannot create job info file": scheduler.NOT_NOW,
    r"(Bad|Too (many|few)|Cannot exceed|No such|User cannot) [^.]*\. Job not": scheduler.INVALID,
}
_UNFIT = "never satisfied"
_NO_JOB = r"No (\w+ )?job found|> is not found"
_FIELDS = "jobid jobindex stat job_name slots first_host exit_code exit_reason pend_reason"
_REHEARSAL = "gk-check"


class Lsf(Scheduler):
    NAME = "LSF"
    COMMANDS = (
        "bsub", "bjobs", "bhist", "bkill", "bqueues", "bhosts", "bmgroup", "bparams", "lshosts",
        "lsid", "lsinfo",
    )  # fmt: skip
    VARIABLES = ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR", "LSB_DEFAULTPROJECT")
    QUEUE = "queue"
    FIRST_INDEX = 1
    SCRIPT_VARIABLES = f"index=$LSB_JOBINDEX cores=$LSB_DJOB_NUMPROC\n{CORES_OF_WHOLE_NODE}"
    OPTIONS = (
        *name_options(
            queue="by default the CE's name if it is one, or else LSF's",
            project="the project to charge",
        ),
        extra_option(
            "bsub",
            "R select[avx2]",
            valued=("app", "b", "G", "g", "Lp", "m", "R", "sla", "sp", "U"),
            bare=("x",),
            reserved=r"\bspan\[",
        ),
    )

    @classmethod
    def asks_for_whole_nodes(cls, options: Mapping[str, Any]) -> bool:
        return "-x" in options.get("bsub", ())

    def _ask(self, name: str, *words: str, **more: Any) -> str:
        """By default a command tries for ever while LSF is down, or the account is at its limit."""
        variables = {"LSB_NTRIES": "1", **more.pop("variables", {})}
        return self.run(name, *words, variables=variables, **more)

    def _about_jobs(self, name: str, *words: str) -> str:
        with ignoring(_NO_JOB):
            return self._ask(name, *words)
        return ""

    @reading("LSF's settings")
    def limits(self) -> ClusterLimits:
        return read_limits(self._ask)

    @reading("LSF's queues")
    def queues(self) -> dict[str, BatchQueue]:
        return read_queues(self._ask)

    @reading("LSF's jobs")
    def jobs(self) -> list[ListedJob]:
        """Only gridkit's, so that no other job's name can spoil the JSON."""
        words = ("-a", "-u", self.user(), "-J", "gk-*", "-o", _FIELDS, "-json")
        text = self._about_jobs("bjobs", *words)
        if not text.strip() or ("{" not in text and re.search(_NO_JOB, text)):
            return []
        records = json.loads(text[text.index("{") :], strict=False)["RECORDS"]
        return [_listed(each) for each in records if "ERROR" not in each]

    @reading("LSF's history")
    def history(self, ids: Sequence[str]) -> list[ListedJob]:
        """bjobs forgets a job an hour after its end. The newest event logs may still have it."""
        words = ("bhist", "-l", "-n", "3")
        text = "\n".join(self._ask(*words, *some, harmless=(255,)) for some in in_parts(ids))
        blocks = re.split(r"(?m)^(?=Job <)", re.sub(r"\n {21}", "", text))
        return [job for job in map(_recorded, blocks) if job]

    def rehearse(self, request: JobRequest) -> None:
        """LSF has no dry run, so this submits a held job and removes it."""
        held, words = set(), ("-H", "-J", _REHEARSAL, "-o", "/dev/null")
        try:
            held.add(self._bsub(request, *words, script="true\n"))
        except JobRefused as refusal:
            if refusal.kind == scheduler.INVALID:
                raise ProgramFailed(str(refusal)) from None
        finally:  # also one whose answer was lost, now or earlier
            with contextlib.suppress(ProgramFailed):
                waiting = (job for job in self.jobs() if job.state == scheduler.HELD)
                held.update(job.id for job in waiting if job.name == _REHEARSAL)
            self.cancel(sorted(held))

    def submit(self, request: JobRequest) -> str:
        name, indexes = request.name, request.indexes
        if re.search(r"(?m)^\s*#\s*BSUB", request.script):
            raise JobRefused(scheduler.INVALID, "one of the CE's paths has a #BSUB line in it")
        name += f"[{indexes[0]}-{indexes[-1]}]" if indexes else ""
        # %I is 0 outside an array.
        return self._bsub(request, "-J", name, "-o", f"{request.log}%I", script=request.script)

    def _bsub(self, request: JobRequest, *words: str, script: str) -> str:
        # bsub gives the job its own variables. Without the first, a report may be mailed.
        variables = {"LSB_JOB_REPORT_MAIL": "N"}
        if self.asks_for_whole_nodes(request.options):
            variables[WHOLE_NODE] = "1"
        with refusals(_REFUSALS):
            text = self._ask("bsub", *_flags(request), *words, stdin=script, variables=variables)
        return job_named_in(text, r"^Job <(\d+)> is submitted", "bsub")

    def element_id(self, array: str, index: int) -> str:
        return f"{array}[{index}]"

    def cancel(self, ids: Sequence[str]) -> None:
        for some in in_parts(ids):
            with ignoring("already finished|is in progress"):
                self._about_jobs("bkill", *some)

    def why_ended(self, status: str, log: str) -> str:
        shown = "\n".join([status, *re.findall(r"(?m)^TERM_\w+(?=: )", log)])
        return next((cause for sign, cause in _ENDINGS.items() if re.search(sign, shown, re.M)), "")

    def advice(self, detail: str, shared: str) -> str:
        return f"can that node write to {shared}?" if "EXIT" in detail else ""


SCHEDULER = Lsf


def _flags(request: JobRequest) -> list[str]:
    options, needs = request.options, "span[hosts=1]"
    flags = extra_words(options, "bsub")
    flags += ["-q", options["queue"], "-n", str(request.cpus), "-rn", "-cwd", "/"]
    flags += ["-P", options["project"]] if "project" in options else []
    # A site may check a project's name, but not a description.
    owners = {"scientist": request.scientist, "subproject": request.subproject}
    if named := [f"{key}={re.sub(r'[^A-Za-z0-9_.-]', '_', n)}" for key, n in owners.items() if n]:
        flags += ["-Jd", " ".join(named)]
    if request.seconds:
        model = options["fastest_model"]
        flags += ["-W", f"{-(-request.seconds // 60)}{model and '/'}{model}"]
    if request.megabytes:
        # A bare figure would be in the site's unit. The limit may be each process's, or the job's.
        share = -(-request.megabytes // (request.cpus if options["reserves_per_task"] else 1))
        flags += ["-M", f"{request.megabytes}MB"]
        needs += f" rusage[mem={share}MB]"
    if request.gpus:
        flags += ["-gpu", f"num={request.gpus}:j_exclusive=yes"]
    return [*flags, "-R", needs]


def _job(number: str, index: str, name: str, status: str, ending: str, **fields: Any) -> ListedJob:
    state = _STATES.get(status, scheduler.ACTIVE)
    if state == scheduler.WAITING and _UNFIT in fields["reason"]:
        state = scheduler.UNFIT
    limit = re.search(r"TERM_\w+", ending) if status == "EXIT" else None
    return ListedJob(
        id=number,
        indexes=[range(int(index), int(index) + 1)] if int(index or 0) else [],
        name=name.partition("[")[0],
        state=state,
        status=limit[0] if limit else status,
        **fields,
    )


def _listed(said: Mapping[str, str]) -> ListedJob:
    code = said["EXIT_CODE"] and f"exit status {said['EXIT_CODE']}"
    reason = said["EXIT_REASON"] or code or " ".join(said["PEND_REASON"].split()).rstrip(";")
    return _job(
        *(said[key] for key in ("JOBID", "JOBINDEX", "JOB_NAME", "STAT", "EXIT_REASON")),
        reason=reason,
        node=said["FIRST_HOST"],
        cores=int(said["SLOTS"]) if said["SLOTS"].isdecimal() else 0,
    )


def _recorded(text: str) -> ListedJob | None:
    job = re.match(r"Job <(\d+)(?:\[(\d+)\])?>, Job Name <([^>]*)>", text)
    last_run = re.split(r": (?:Pending|Running|Starting)\b", text)[-1]  # it may have been requeued
    end = re.search(r": (Done successfully|Exited|Completed <exit>)", last_run)
    if not job or not end:
        return None
    status = "DONE" if end[1].startswith("Done") else "EXIT"
    return _job(job[1], job[2] or "", job[3], status, last_run, reason="", node="", cores=0)
