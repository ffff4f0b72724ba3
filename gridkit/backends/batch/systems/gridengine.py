"""Grid Engine: its options, its commands and what they answer. See gridkit-gridengine(7)."""

from __future__ import annotations

import contextlib
import random
import re

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import (
    BatchQueue,
    JobRefused,
    JobRequest,
    ListedJob,
    Scheduler,
)
from gridkit.backends.batch.systems import _gridengine_site as site
from gridkit.backends.batch.systems._words import (
    CORES_OF_WHOLE_NODE,
    IDS_AT_ONCE,
    WHOLE_NODE,
    extra_option,
    extra_words,
    ignoring,
    in_parts,
    indexes_in,
    job_named_in,
    name_options,
    reading,
    refusals,
)
from gridkit.base.unix.programs import ProgramFailed, TimedOut
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import ClusterLimits

# The system has one word for all limits, so these statuses are worked out from qacct's figures.
_ENDINGS = {
    "time limit": OUT_OF_TIME,
    "memory limit": OUT_OF_MEMORY,
    "killed": "its batch job was killed from outside gridkit",
    "failed": "its batch job failed",
    "error": "its batch job went into the error state",
}
_REFUSALS = {
    r"job with more than \d+ tasks": scheduler.TOO_LARGE,
    r"only \d+ jobs are allowed": scheduler.TOO_MANY,
    r"rejected|no suitable queues|unknown resource": scheduler.INVALID,
}
_SUBMITTED = r"^(?:Your job(?:-array)? )?(\d+)(?:\.\d+-\d+:1)?(?: \(.*)?$"
_NO_QUEUE = "no suitable queues"
# Verification ignores load values such as mem_free, and then takes them for unknown.
_UNVERIFIABLE = "requests unknown resource ("
# These overrule the files of default requests. An empty -C turns off the script's directives.
_ALWAYS = (
    "-C", "", "-S", "/bin/sh", "-b", "n", "-r", "n", "-m", "n", "-sync", "n", "-now", "n",
    "-j", "y", "-wd", "/", "-hard",
)  # fmt: skip
_RUNNER_MEGABYTES = 128  # of address space, which h_vmem counts together with the workunit's
_FORCED_MEGABYTES = 1024  # where the site insists on a figure, and there is none
_OLDEST_A_LOOK, _OTHERS_A_LOOK = 2, 2  # waiting jobs, each of which costs a call or two


class GridEngine(Scheduler):
    NAME = "Grid Engine"
    COMMANDS = ("qsub", "qstat", "qconf", "qdel", "qalter", "qacct")
    VARIABLES = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT", "SGE_CLUSTER_NAME")
    QUEUE = "queue"
    FIRST_INDEX = 1
    # Under h_vmem, each thread would reserve a heap of its own, and a stack as large as the limit.
    SCRIPT_VARIABLES = f"""index=${{SGE_TASK_ID#undefined}} cores=$NSLOTS
{CORES_OF_WHOLE_NODE}
[ -n "$CUDA_VISIBLE_DEVICES" ] || [ -z "$SGE_HGR_gpu" ] ||
    export CUDA_VISIBLE_DEVICES="$(printf %s "$SGE_HGR_gpu" | tr ' ' , | tr -cd 0-9,)"
[ "$(ulimit -v)" = unlimited ] ||
    {{ export MALLOC_ARENA_MAX=1; ulimit -Ss 8192 2>/dev/null; }}"""
    OPTIONS = (
        *name_options(
            queue="by default the CE's name if it is one, or else all.q or the only one",
            project="the project to charge",
            account="the account to charge",
            pe="the parallel environment for several cores, if it is not found",
            memory_resource="the resource for memory, if it is not found",
            gpu_resource="the resource for GPUs, if it is not found",
        ),
        extra_option(
            "qsub",
            "l arch=lx-amd64",
            valued=("a", "ac", "ar", "binding", "dl", "jc", "js", "l", "p", "R", "tc"),
            reserved=r"\b([hs]_rt|q|qname)=",
        ),
    )

    @classmethod
    def asks_for_whole_nodes(cls, options: Mapping[str, Any]) -> bool:
        wanted = r"(?i)^-l (.*,)?excl\w*(=true|=1)?(,|$)"
        return any(re.search(wanted, each) for each in options.get("qsub", ()))

    @reading("Grid Engine's settings")
    def limits(self) -> ClusterLimits:
        return site.read_limits(self.run, self.user())

    @reading("Grid Engine's queues")
    def queues(self) -> dict[str, BatchQueue]:
        return site.read_queues(self.run, self.user())

    @reading("Grid Engine's jobs")
    def crowd(self, prefix: str) -> dict[str, tuple[int, int, float]]:
        return site.read_crowd(self.run, prefix)

    @reading("Grid Engine's jobs")
    def jobs(self) -> list[ListedJob]:
        user, found = self.user(), []
        text = self.run("qstat", "-xml", "-s", "prs", "-u", user)
        for entry in site.xml_of(text).iter("job_list"):
            if entry.findtext("JB_owner") == user:  # a file of defaults may add other users
                found.append(_listed({field.tag: field.text or "" for field in entry}))
        ours = [job for job in found if job.name.startswith("gk-")]
        self._explain_errors([job for job in ours if job.lingers])
        self._explain_waits([job for job in ours if job.state == scheduler.WAITING])
        return found

    def _explain_errors(self, jobs: list[ListedJob]) -> None:
        ids = ",".join(sorted({job.id for job in jobs})[:IDS_AT_ONCE])
        text = self.run("qstat", "-j", ids, harmless=(1,)) if ids else ""
        for number, details in re.findall(r"(?ms)^job_number: +(\d+)(.*?)(?=^===|\Z)", text):
            reason = re.search(r"(?m)^error reason +\d+: +(?:.*?\]: )?(.*)", details)
            for job in jobs:
                if job.id == number and reason:
                    job.reason = reason[1]

    def _explain_waits(self, jobs: list[ListedJob]) -> None:
        """Ask about a few at a time. Large sites turn off the reasons that `qstat -j` gives."""
        numbers = sorted({job.id for job in jobs}, key=int)
        asked, others = numbers[:_OLDEST_A_LOOK], numbers[_OLDEST_A_LOOK:]
        asked += random.sample(others, min(len(others), _OTHERS_A_LOOK))
        for job in jobs:
            job.keeps_reason = job.id not in asked
        for number in asked:
            now = self._obstacle("p", number)
            ever = self._obstacle("v", number) if now else ""  # in an empty cluster
            for job in (job for job in jobs if job.id == number):
                job.reason = now
                if ever and _UNVERIFIABLE not in ever:
                    job.state, job.reason = scheduler.UNFIT, ever

    def _obstacle(self, level: str, number: str) -> str:
        text = self.run("qalter", "-w", level, number, harmless=(1,))
        lines = re.findall(r"(?m)^Job \d+ (?!.*hard queue list)(.*)", text)
        return ("; ".join(lines[:3]) or _NO_QUEUE) if _NO_QUEUE in text else ""

    @reading("Grid Engine's history")
    def history(self, ids: Sequence[str]) -> list[ListedJob]:
        """Many sites keep the accounting file from the submit hosts, or let it grow too long."""
        found: dict[str, ListedJob] = {}
        with contextlib.suppress(TimedOut):
            for number in sorted({each.partition(".")[0] for each in ids}):
                text = self.run("qacct", "-j", number, harmless=(1,))
                for block in re.split(r"(?m)^=+$", text):
                    said = dict(re.findall(r"(?m)^(\w+) +(.*?) *$", block))
                    if said.get("owner") == self.user():  # the last wins, since numbers are reused
                        task = said["taskid"]
                        key = f"{number}.{task}" if task.isdecimal() else number
                        if said["failed"].split()[0] not in ("24", "25"):  # it is to run again
                            found[key] = _recorded(said)
        return [found[each] for each in ids if each in found]

    def rehearse(self, request: JobRequest) -> None:
        known = request.options["resources"].get(request.options["queue"], {})
        request = JobRequest(**vars(request))
        if any(known[name]["forced"] for name in site.names_for(site.GPUS, known)):
            request.gpus = request.gpus or 1
        try:
            self.run("qsub", *self._flags(request), "-w", "v", stdin="true\n")
        except JobRefused as refusal:
            raise ProgramFailed(str(refusal)) from None
        except ProgramFailed as error:
            if _UNVERIFIABLE not in str(error):
                raise

    def submit(self, request: JobRequest) -> str:
        # What comes before a colon would be a host.
        log = f":{request.log}{'$TASK_ID' if request.indexes else 0}"
        flags = [*self._flags(request), "-N", request.name, "-o", log]
        if request.indexes:
            flags += ["-t", f"{request.indexes[0]}-{request.indexes[-1]}"]
        with refusals(_REFUSALS):
            text = self.run("qsub", "-terse", *flags, stdin=request.script)
        return job_named_in(text, _SUBMITTED, "qsub")

    def _flags(self, request: JobRequest) -> list[str]:
        options = request.options
        if re.search("[,$]", options["shared"]):
            raise JobRefused(scheduler.INVALID, "qsub cannot name a folder with , or $ in it")
        owner = re.sub(r"[^\w.-]", "_", f"{request.subproject}.{request.scientist}".strip("."))
        flags = extra_words(options, "qsub")
        flags += [
            *_ALWAYS,
            "-q",
            options["queue"],
            "-A",
            options.get("account", owner or "gridkit"),
        ]
        flags += ["-P", options["project"]] if "project" in options else []
        if request.cpus > 1:
            environment = options.get("pe") or options["environments"].get(options["queue"])
            if not environment:
                lack = f"{options['queue']} has no parallel environment that keeps to one node"
                raise JobRefused(scheduler.INVALID, f"{lack}; name one with --pe")
            flags += ["-pe", environment, str(request.cpus)]
        known = options["resources"].get(options["queue"], {})
        if site.names_for(site.WHOLE_NODE, known) or self.asks_for_whole_nodes(options):
            flags += ["-v", f"{WHOLE_NODE}=1"]
        return flags + [word for each in _resources(request, known) for word in ("-l", each)]

    def element_id(self, array: str, index: int) -> str:
        return f"{array}.{index}"

    def cancel(self, ids: Sequence[str]) -> None:
        for some in in_parts(ids):
            with ignoring("does not exist|for deletion|in deletion|has deleted"):
                self.run("qdel", *some)

    def why_ended(self, status: str, log: str) -> str:
        if status == "failed" and re.search(r"(?m)^MemoryError|failed to map segment", log):
            return OUT_OF_MEMORY  # the runner itself has met h_vmem
        return _ENDINGS.get(status, "")

    def advice(self, detail: str, shared: str) -> str:
        return f"can that node write to {shared}?" if "output file" in detail else ""


SCHEDULER = GridEngine


def _resources(request: JobRequest, known: Mapping[str, Mapping[str, Any]]) -> list[str]:
    options, found = request.options, [f"h_rt={request.seconds}"] if request.seconds else []

    def slots(name: str) -> int:
        """Limits and most consumables are multiplied by the job's slots."""
        consumable = known.get(name, {}).get("consumable", "NO")
        is_each = consumable == "YES" or (consumable == "NO" and name.startswith(("h_", "s_")))
        return request.cpus if is_each else 1

    # Each one that the site counts is asked for, or its default would apply.
    chosen = options.get("memory_resource")
    for name in [chosen] if chosen else site.names_for(site.MEMORY, known) or ["h_rss"]:
        is_virtual, about = name.endswith(("_vmem", "_data")), known.get(name, {})
        # Nothing reports that a program could not map more, so such a guess would never grow.
        is_wanted = request.megabytes and not (is_virtual and request.memory_is_guess)
        if is_wanted or about.get("forced"):
            megabytes = (request.megabytes or _FORCED_MEGABYTES) + is_virtual * _RUNNER_MEGABYTES
            # Programs map far more than they use, so the site's own allowance is never lowered.
            least = about.get("megabytes", 0) if is_virtual else 0
            found.append(f"{name}={max(least, -(-megabytes // slots(name)))}M")
    if request.gpus:
        name = options.get("gpu_resource") or [*site.names_for(site.GPUS, known), "gpu"][0]
        found.append(f"{name}={request.gpus * 10**4 // slots(name) / 10**4:g}")
    return found + [f"{name}=true" for name in site.names_for(site.WHOLE_NODE, known)]


def _listed(said: Mapping[str, str]) -> ListedJob:
    status, state, reason = said["state"], scheduler.ACTIVE, ""
    if re.fullmatch("Eh?R?qw?", status):
        status, state = "error", scheduler.ENDED
    elif re.fullmatch("hR?qw?", status):
        state, reason = scheduler.HELD, "held, until qrls releases them"
    elif re.fullmatch("R?qw?", status):
        state = scheduler.WAITING
    return ListedJob(
        id=said["JB_job_number"],
        indexes=indexes_in(said.get("tasks", "")),
        name=said["JB_name"],
        state=state,
        status=status,
        reason=reason,
        node=said.get("queue_name", "").partition("@")[2],
        cores=int(said["slots"]),
        lingers=state == scheduler.ENDED,
    )


def _recorded(said: Mapping[str, str]) -> ListedJob:
    failed, exit_status = " ".join(said["failed"].split()), said["exit_status"].split()[0]
    limit = re.search(r"\bh_rt=(\d+)", said.get("category", "") + said.get("hard_resources", ""))
    seconds = float(said["ru_wallclock"].rstrip("s"))
    names_memory = bool(re.search("vmem|rss|memory", failed))
    if failed == "0" and exit_status == "0":
        status = "done"
    elif (limit and seconds >= int(limit[1])) or ("_rt" in failed and not names_memory):
        status = "time limit"
    elif names_memory:
        status = "memory limit"
    else:
        status = "killed" if exit_status == "137" else "failed"
    return ListedJob(
        id=said["jobnumber"],
        indexes=indexes_in(said["taskid"]),
        name=said["jobname"],
        state=scheduler.ENDED,
        status=status,
        reason=f"exit status {exit_status}" + ("" if failed == "0" else f"; {failed}"),
        node=said["hostname"],
        cores=int(said["slots"]),
    )
