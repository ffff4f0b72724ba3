"""Slurm: its options, its commands, and what their answers mean. See gridkit-slurm(7)."""

from __future__ import annotations

import re
import time

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import (
    BatchQueue,
    ClusterLimits,
    JobRefused,
    ListedJob,
    Scheduler,
)
from gridkit.backends.batch.systems._words import (
    in_parts,
    indexes_in,
    job_named_in,
    name_options,
    reading,
)
from gridkit.backends.interface import Option
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import JobRequest

# The states in which a job has ended, and what each means to the workunit that it cut off.
_ENDINGS = {
    "COMPLETED": "",
    "FAILED": "its batch job failed",
    "CANCELLED": "its batch job was cancelled from outside gridkit",
    "TIMEOUT": OUT_OF_TIME,
    "DEADLINE": OUT_OF_TIME,
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node failed",
    "PREEMPTED": "its batch job was preempted",
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
}
# A job's log knows of a memory kill inside it, and outlasts the controller's memory of the job.
_SIGNS_IN_LOG = {
    "OUT_OF_MEMORY": "oom.kill|exceeded (job )?memory limit",
    "PREEMPTED": "due to preemption",
    "TIMEOUT": "due to time limit",
    "NODE_FAIL": "due to node failure",
}
_QUEUE_STATES = {"up": scheduler.OPEN, "down": scheduler.QUEUEING, "drain": scheduler.DRAINING}
_UNFIT = r"Partition(Config|\w+Limit)|Per(Job|Node|Limit)|BadConstr|QOSMin|NotAllowed"
# InvalidAccount is not among these: without accounting, it lasts only until backfill comes round.
_HELD = r"(?i)held|maintenance|Grp\w*(?<!Run)Min(ute)?s|GrpWall|InvalidQOS"
# Every refusal by policy speaks of a "job submit limit", so that counts only with no reason before.
_TOO_MANY = r"(?i)SubmitJob|^sbatch: sbatch: error: Batch.*job submit limit|temporarily un"
# All that it says until the nodes have reported to a controller which has just started.
_NO_NODE_YET = "sbatch: allocation failure: Requested node configuration is not available"
# These would take a bundle where gridkit cannot follow it. sbatch accepts any unique prefix.
_RESERVED = (
    "array", "chdir", "clusters", "cpus-per-task", "error", "export", "export-file", "job-name",
    "mem", "mem-per-cpu", "nodes", "ntasks", "output", "partition", "quiet", "requeue", "test-only",
    "time", "time-min", "wait", "wrap",
)  # fmt: skip
_NAMES = {
    "partition": "by default the CE's name if it is one, or else Slurm's",
    "account": "the account to charge",
    "qos": "the quality of service",
}
# The name is the only free text. It is cut too short to pass for a line of its own.
_JOB_FIELDS = "%F|%K|%T|%C|%N|%r|%.28j"
_CROWD_LINE = r"(?m)^([^|\n]+)\|(\w+)\|(\d+)\|([^|\n]*)\|(.*)"


def _sbatch_option(text: str) -> str:
    found = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(=.*)?", text)
    if not found:
        raise ValueError("write one of sbatch's long options, such as constraint=avx2")
    if any(name.startswith(found[1]) for name in _RESERVED):
        raise ValueError(f"gridkit decides on sbatch's --{found[1]}")
    return f"--{found[1]}{found[2] or ''}"


class Slurm(Scheduler):
    NAME = "Slurm"
    COMMANDS = ("sbatch", "squeue", "sinfo", "scancel", "scontrol")
    VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
    QUEUE = "partition"
    SCRIPT_VARIABLES = (
        "index=$SLURM_ARRAY_TASK_ID start=$SLURM_JOB_START_TIME cores=$SLURM_CPUS_ON_NODE"
    )
    OPTIONS = (
        *name_options(".@+-", **_NAMES),
        Option(
            name="sbatch",
            metavar="OPTION",
            convert=_sbatch_option,
            help="one more option, such as constraint=avx2",
            repeated=True,
        ),
    )

    def limits(self) -> ClusterLimits:
        said = dict(re.findall(r"(?m)^(\S+) +=\s(.*)", self.run("scontrol", "show", "config")))
        tasks = re.findall(r"max_array_tasks=(\d+)", said.get("SchedulerParameters", ""))
        try:
            return ClusterLimits(
                array_size=min(map(int, [said["MaxArraySize"], *tasks])),
                job_count=int(said["MaxJobCount"]),
                controller=said.get("SlurmctldHost[0]", "").partition("(")[0],
                whole_nodes=said.get("SelectType", "").strip() == "select/linear",
            )
        except (KeyError, ValueError):
            raise ProgramFailed("scontrol did not give MaxArraySize and MaxJobCount") from None

    def queues(self) -> dict[str, BatchQueue]:
        from gridkit.node.hooks.slurm import time_limit

        found: dict[str, BatchQueue] = {}
        words = ("--noheader", "--all", "--exact", "--format=%P|%a|%l|%C|%c|%m|%h|%D|%G")
        for line in self.run("sinfo", *words).splitlines():
            try:
                name, state, limit, counts, cores, memory, sharing, nodes, gres = line.split("|")
                busy, idle, _, _ = map(int, counts.split("/"))
                queue = found.setdefault(name.removesuffix("*"), BatchQueue(is_default="*" in name))
                queue.seconds = 0 if limit in ("infinite", "n/a") else int(time_limit(limit) or 0)
                shape = [int(cores.rstrip("+")), int(memory.rstrip("+")), _gpus(gres)]
                queue.gpus += int(nodes) * shape[2]
            except ValueError:
                raise ProgramFailed(f"sinfo's answer cannot be read: {line[:100]!r}") from None
            queue.shapes = [*queue.shapes, shape] if shape not in queue.shapes else queue.shapes
            queue.whole_nodes = sharing == "EXCLUSIVE"
            queue.state = _QUEUE_STATES.get(state, scheduler.CLOSED)
            queue.idle += idle
            queue.usable += busy + idle
        return found

    def jobs(self) -> list[ListedJob]:
        """Waiting arrays stay folded, however large."""
        words = ("--noheader", "--all", "--states=all", f"--user={self.user()}")
        text = self.run(
            "squeue", *words, f"--format={_JOB_FIELDS}", variables={"SLURM_BITSTR_LEN": "0"}
        )
        return [job for job in map(_listed, text.split("\n")) if job]

    @reading("Slurm's jobs")
    def crowd(self, prefix: str) -> dict[str, tuple[int, int, float]]:
        found: dict[str, tuple[int, int, float]] = {}
        words = ("--noheader", "--all", "--states=PENDING,RUNNING", "--format=%P|%T|%V|%K|%.12j")
        variables = {"SLURM_BITSTR_LEN": "0", "SLURM_TIME_FORMAT": "%s"}
        text = self.run("squeue", *words, variables=variables)
        for names, status, since, indexes, name in re.findall(_CROWD_LINE, text):
            count = 0 if prefix[:12] in name else sum(map(len, _spans(indexes))) or 1
            waits = count * (status == "PENDING")
            for each in names.split(","):
                running, waiting, waited = found.get(each, (0, 0, 0))
                waited += waits * max(0, time.time() - int(since))
                found[each] = running + count - waits, waiting + waits, waited
        return found

    @classmethod
    def asks_for_whole_nodes(cls, options: Mapping[str, Any]) -> bool:
        return any(re.fullmatch("--exclus?i?v?e?", each) for each in options.get("sbatch", ()))

    def rehearse(self, request: JobRequest) -> None:
        try:
            self.run("sbatch", "--test-only", *_flags(request), "--wrap=true")
        except ProgramFailed as error:
            if str(error) != _NO_NODE_YET:
                raise

    def submit(self, request: JobRequest) -> str:
        flags = [*_flags(request), f"--job-name={request.name}"]
        flags.append(f"--output={request.log}{'%a' if request.indexes else 0}")
        if request.indexes:
            flags.append(f"--array={request.indexes[0]}-{request.indexes[-1]}")
        try:
            text = self.run("sbatch", "--parsable", *flags, stdin=request.script)
        except ProgramFailed as error:
            if kind := _kind_of_refusal(str(error)):
                raise JobRefused(kind, str(error)) from None
            raise
        return job_named_in(text, r"^(\d+)(;.*)?$", "sbatch")

    def element_id(self, array: str, index: int) -> str:
        return f"{array}_{index}"

    def cancel(self, ids: Sequence[str]) -> None:
        for some in in_parts(ids):
            self.run("scancel", "--quiet", *some)

    def why_ended(self, status: str, log: str) -> str:
        shown = (each for each, sign in _SIGNS_IN_LOG.items() if re.search(sign, log.lower()))
        return _ENDINGS.get(next(shown, status), "")

    def advice(self, detail: str, shared: str) -> str:
        return f"can that node write to {shared}?" if "JobLaunchFailure" in detail else ""


SCHEDULER = Slurm


def _flags(request: JobRequest) -> list[str]:
    options, minutes = request.options, -(-request.seconds // 60)
    whose = f"gridkit scientist={request.scientist} subproject={request.subproject}"
    return [
        *(
            [f"--comment={whose}"] if request.subproject else []
        ),  # the CE's own comes later, and wins
        *options.get("sbatch", ()),
        *(f"--{name}={options[name]}" for name in _NAMES if name in options),
        *("--nodes=1", "--ntasks=1", f"--cpus-per-task={request.cpus}", f"--time={minutes}"),
        *([f"--mem={request.megabytes}M"] if request.megabytes else []),
        *([f"--gres=gpu:{request.gpus}"] if request.gpus else []),
        # gridkit does the retrying, and the head node's ulimits are not meant for jobs.
        *("--no-requeue", "--propagate=NONE", "--chdir=/"),
    ]


def _kind_of_refusal(said: str) -> str:
    if "Invalid job array specification" in said:
        return scheduler.TOO_LARGE
    if "Required partition not available" in said:
        return scheduler.NOT_NOW
    is_full = re.search(_TOO_MANY, said) and not re.search(_UNFIT, said)
    return scheduler.TOO_MANY if is_full else ""


def _state(status: str, reason: str) -> str:
    if status != "PENDING":
        return scheduler.ENDED if status in _ENDINGS else scheduler.ACTIVE
    if re.search(_UNFIT, reason):
        return scheduler.UNFIT
    return scheduler.HELD if re.search(_HELD, reason) else scheduler.WAITING


def _gpus(gres: str) -> int:
    """From a node's resources, such as gpu:a100:2(S:0-1),gpu:1."""
    return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)*(\d+)(?=[(,]|$)", gres)))


def _spans(indexes: str) -> list[range]:
    return indexes_in(indexes.partition("%")[0])


def _listed(line: str) -> ListedJob | None:
    try:
        array, indexes, status, cores, node, reason, name = line.split("|", 6)
        return ListedJob(
            id=array,
            indexes=_spans(indexes),
            name=name.strip(),
            state=_state(status, reason),
            status=status,
            reason="" if reason == "None" else reason,
            node=node,
            cores=int(cores) if cores.isdecimal() else 0,
        )
    except ValueError:
        return None
