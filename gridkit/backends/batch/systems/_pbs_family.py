"""What OpenPBS and Torque share: submitting, listing jobs, and why one ended. See gridkit-pbs(7).

Ids are kept without the server's name, as 7, 7[] and 7[3]. Answers are read as plain text, since
OpenPBS's JSON can be invalid and can leave jobs out.
"""

from __future__ import annotations

import re
import shlex
from abc import abstractmethod
from itertools import groupby

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import JobRefused, ListedJob, Scheduler
from gridkit.backends.batch.systems._pbs_queues import records
from gridkit.backends.batch.systems._words import (
    extra_words,
    in_parts,
    job_named_in,
    name_options,
    reading,
    refusals,
)
from gridkit.backends.interface import Option
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from gridkit.backends.batch.scheduler import BatchQueue, ClusterLimits, JobRequest
    from gridkit.backends.batch.systems._pbs_queues import Cluster

    Attributes = Mapping[str, str]

UNKNOWN_JOB = 153  # an exit status of qstat and qdel

_ID = r"(\d+)(?:\[(\d*)\])?"
_NODES_A_LOOK = 200  # running elements that are described only to learn their nodes
_REHEARSAL = "gk-rehearsal-".ljust(25, "0")  # as long as a real name
_WAITING = ("Q", "H", "W", "T")
_ENDED = ("F", "X", "C")
_TERMINATED = "91"  # OpenPBS's substate, and the only sign that a waiting element was deleted
# They start where the server's own words do, since a site's hook may say anything.
_REFUSALS = {
    rf"^qsub: qsub: (submit error \()?({start})": kind
    for kind, start in {
        scheduler.TOO_LARGE: r"Array job exceeds|Bad Job Array Request.*too large",
        scheduler.TOO_MANY: r"Maximum number of jobs|would exceed ",
        scheduler.NOT_NOW: r"Queue is not enabled",
        scheduler.INVALID: r"Job (violates|exceeds) queue|Job rejected by all possible dest",
    }.items()
}
_CAUSES = {
    "over its time": OUT_OF_TIME,
    "over its memory": OUT_OF_MEMORY,
    "over its cores": "its batch job used more cores than it had asked for",
    "deleted": "its batch job was cancelled from outside gridkit",
    "not started": "its node could not start the batch job",
    "node failure": "its node failed",
    "failed": "its batch job failed",
}
# The node writes these to the job's log, which outlasts the server's memory of the job.
_SIGNS_IN_LOG = {
    "over its time": r"PBS: job killed: (walltime|cput) ",
    "over its memory": r"PBS: job killed: p?v?mem |Cgroup mem(ory|sw)? limit exceeded",
    "over its cores": r"PBS: job killed: ncpus ",
}
# These would take a bundle where gridkit cannot follow it, or have options of their own.
_RESERVED = (
    "block", "gpus", "max_walltime", "mem", "min_walltime", "ncpus", "ngpus", "nodes", "ppn",
    "procs", "select", "walltime",
)  # fmt: skip


def _qsub_option(text: str) -> str:
    found = re.fullmatch(r"-?(n)|-?([lWp]) +(\S+)", text)
    if not found or not text.isprintable():
        raise ValueError("write l, W or p and its value, such as 'l place=excl', or Torque's n")
    for name in re.findall(r"(?:^|,)(\w+)=", found[3] or ""):
        if name.lower() in _RESERVED:
            raise ValueError(f"gridkit decides on qsub's {name}")
    return "-n" if found[1] else f"-{found[2]} {found[3]}"


def _node_feature(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.-]*(=[\w.-]+)?", text):
        raise ValueError("write one property or resource of a node, such as model=rome")
    if text.partition("=")[0].lower() in _RESERVED:
        raise ValueError(f"gridkit decides on qsub's {text.partition('=')[0]}")
    return text


OPTIONS = (
    *name_options(
        queue="by default the CE's name if it is one, or else the server's",
        account="the account to charge",
    ),
    *(
        Option(name=name, metavar=metavar, convert=convert, help=purpose, repeated=True)
        for name, metavar, convert, purpose in (
            ("node", "FEATURE", _node_feature, "what each node must have, such as model=rome"),
            ("qsub", "OPTION", _qsub_option, "one more option, such as 'l place=excl'"),
        )
    ),
)


class PbsFamily(Scheduler):
    COMMANDS = ("qsub", "qstat", "qdel", "pbsnodes")
    QUEUE = "queue"
    WIDE: Sequence[str]  # qstat's words for output that is not cut or wrapped
    GONE: Sequence[int]  # exit statuses that only mean that some of the jobs have ended
    ENDINGS: Mapping[int, str]  # keys of _CAUSES, by a job's exit status
    LABELS: Mapping[str, str]  # the CE's options that are qsub's accounting fields

    @abstractmethod
    def _dialect_flags(self, request: JobRequest) -> list[str]:
        """The words for cores, memory, GPUs, an array and reruns."""

    @abstractmethod
    def _array_log(self, log: str) -> str: ...

    @abstractmethod
    def _cluster(self) -> Cluster: ...

    def _is_pbs(self) -> bool:
        return "pbs_version" in self.run("qstat", "--version")

    def limits(self) -> ClusterLimits:
        return self._cluster().limits()

    def queues(self) -> dict[str, BatchQueue]:
        return self._cluster().queues()

    @reading("qstat's jobs")
    def jobs(self) -> list[ListedJob]:
        """Only live jobs. One element is described for the others of its array in its state.

        They do not share its node, so the first few that run are each described too.
        """
        alike: dict[tuple[str, str, str], list[int]] = {}
        left = _NODES_A_LOOK
        for number, index, _, letter in self._table():
            if letter not in _ENDED:
                own = index if letter == "R" and left else ""
                left -= bool(own)
                alike.setdefault((number, letter, own), []).extend([int(index)] if index else [])
        samples = {
            f"{number}[{max(indexes)}]" if indexes else number: (letter, sorted(indexes)[:-1])
            for (number, letter, _), indexes in alike.items()
        }
        found = []
        for job_id, described in self._described([*samples]).items():
            letter, others = samples[job_id]
            job = self._listed(job_id, {**described, "job_state": letter})
            if others and job.node:
                found.append(ListedJob(**{**vars(job), "indexes": _spans(others), "node": ""}))
            elif others:
                job.indexes = _spans([*others, *job.indexes[0]])
            found.append(job)
        return found

    @reading("qstat's history")
    def history(self, ids: Sequence[str]) -> list[ListedJob]:
        return [self._listed(job_id, said) for job_id, said in self._records_of(ids).items()]

    def _records_of(self, ids: Sequence[str]) -> dict[str, Attributes]:
        return self._described(ids)

    def _table(self) -> Iterator[tuple[str, str, str, str]]:
        """The number, index, start of the name, and state of each of gridkit's jobs."""
        for line in self.run("qstat", "-t", *self.WIDE, "-u", self.user()).split("\n"):
            found = re.fullmatch(rf"{_ID}\S* +\S+ +\S+ +(gk-\S*) .* (\S+) +\S+ *", line)
            if found and found[2] != "":  # which is an array's own line
                yield found[1], found[2] or "", found[3], found[4]

    def _described(self, ids: Sequence[str], *words: str) -> dict[str, Attributes]:
        found: dict[str, Attributes] = {}
        for some in in_parts(ids):
            text = self.run("qstat", "-f", *words, *some, harmless=self.GONE)
            said = {key.partition(".")[0]: each for key, each in records(text, "Job Id: ").items()}
            found.update({job_id: said[job_id] for job_id in some if job_id in said})
        return found

    def _listed(self, job_id: str, said: Attributes) -> ListedJob:
        number, _, index = job_id.rstrip("]").partition("[")
        status, reason = said.get("job_state", ""), said.get("comment", "")
        if re.match(r"Job (run|started|Array Began)\b(?!.* and )|Subjob finished", reason):
            reason = ""
        state = self._state(said)
        if state == scheduler.ENDED:
            status = self._ending(said)
        elif state == scheduler.HELD:
            reason = reason or f"held (Hold_Types = {said.get('Hold_Types', '?')})"
        return ListedJob(
            id=f"{number}[]" if index else number,
            indexes=_spans([int(index)] if index else []),
            name=said.get("Job_Name", "").removesuffix(f"-{index}" if self.LOG_INFIX else ""),
            state=state,
            status=status,
            reason=reason,
            node=said.get("exec_host", "").partition("/")[0],
            cores=self._cores(said),
        )

    @abstractmethod
    def _cores(self, said: Attributes) -> int: ...

    def _state(self, said: Attributes) -> str:
        letter = said.get("job_state")
        if letter not in _WAITING:
            return scheduler.ENDED if letter in _ENDED else scheduler.ACTIVE
        if re.search(r"Can Never Run|will never run", said.get("comment", "")):
            return scheduler.UNFIT
        # A held array's elements are not in state H, and those that wait for its slot limit are.
        is_held = set(said.get("Hold_Types", "")) & set("uosp")
        return scheduler.HELD if is_held else scheduler.WAITING

    def _ending(self, said: Attributes) -> str:
        text = said.get("Exit_status") or said.get("exit_status", "")
        if not re.fullmatch(r"-?\d+", text):  # it never ran, or the server has not kept that
            return "ended" if "exec_host" in said or "array_index" in said else "deleted"
        code = int(text)
        usual = "not started" if code < 0 else "failed" if code else "finished"
        is_ended = "terminated" in said.get("comment", "") or said.get("substate") == _TERMINATED
        is_deleted = code >= 0 and is_ended
        return f"{'deleted' if is_deleted else self.ENDINGS.get(code, usual)}, exit status {code}"

    def why_ended(self, status: str, log: str) -> str:
        shown = (each for each, sign in _SIGNS_IN_LOG.items() if re.search(sign, log))
        return _CAUSES.get(next(shown, status.partition(",")[0]), "")

    def advice(self, detail: str, shared: str) -> str:
        if "not started" in detail:
            return "does the account have a home folder and a shell on that node?"
        return f"can that node write to {shared}?" if "failed" in detail else ""

    def element_id(self, array: str, index: int) -> str:
        return f"{array.removesuffix('[]')}[{index}]"

    def rehearse(self, request: JobRequest) -> None:
        """qsub has no dry run, so a held job is submitted and deleted."""
        fields = {"name": _REHEARSAL, "scientist": "gridkit", "script": "#!/bin/sh\n"}
        held = []
        try:
            held.append(self._submit(type(request)(**{**vars(request), **fields}), "-h"))
        except JobRefused as refusal:
            if refusal.kind != scheduler.TOO_MANY:
                raise ProgramFailed(str(refusal)) from None
        finally:  # also one whose answer was lost, now or earlier
            held += [row[0] for row in self._table() if row[2].startswith("gk-rehearsal")]
            self.cancel(sorted(set(held)))

    def submit(self, request: JobRequest) -> str:
        return self._submit(request)

    def _submit(self, request: JobRequest, *more: str) -> str:
        """A routing queue may take a job that no destination will, and keep it for ever."""
        cluster, queue = self._cluster(), request.options["queue"]
        if len(request.indexes) > cluster.largest_routed_array(queue):
            raise JobRefused(scheduler.TOO_LARGE, f"{queue} would never route such an array")
        # A queue for long or large jobs refuses one that asks for little.
        least = cluster.least(queue).items()
        raised = {key: value for key, value in least if value > getattr(request, key)}
        return self._qsub(type(request)(**{**vars(request), **raised}), more)

    def _qsub(self, request: JobRequest, more: Sequence[str]) -> str:
        script, log = request.script, request.log
        if re.fullmatch(r"[\w/.+-]+", log, re.ASCII):
            log = self._array_log(log) if request.indexes else f"{log}0"
        elif log:  # the node would pass this path through a shell, so the script opens it itself
            first, _, rest = script.partition("\n")
            index = f'{self.LOG_INFIX}"$index"' if request.indexes else "0"
            opening = f"{self.SCRIPT_VARIABLES}\nexec >>{shlex.quote(log)}{index} 2>&1"
            script, log = f"{first}\n{opening}\n{rest}", ""
        # With an empty -C, no line of the script is a directive.
        words = [*self._flags(request), "-C", "", "-N", request.name, "-m", "n"]
        words += ["-j", "oe", "-o", log or "/dev/null", *more]
        try:
            with refusals(_REFUSALS):
                text = self.run("qsub", *words, stdin=script)
        except ProgramFailed as error:
            if "[-N jobname]" in str(error):  # its usage, which has pushed out the complaint
                said = f"qsub does not accept one of {shlex.join(words)}"
                raise JobRefused(scheduler.INVALID, said) from None
            raise
        return job_named_in(text, r"^(\d+(\[\])?)(\.\S+)?$", "qsub")

    def _flags(self, request: JobRequest) -> list[str]:
        options = request.options
        flags = extra_words(options, "qsub")
        flags += ["-q", options["queue"], *self._dialect_flags(request)]
        if request.seconds:
            minutes, seconds = divmod(request.seconds, 60)
            flags += ["-l", f"walltime={minutes // 60:02}:{minutes % 60:02}:{seconds:02}"]
        # The first field that the CE leaves free says whose work this is.
        owners = (request.scientist, request.subproject)
        label = ".".join(re.sub(r"[^A-Za-z0-9_-]", "_", each) for each in owners if each)
        for name, flag in self.LABELS.items():
            if name in options:
                flags += [flag, options[name]]
            elif label:
                flags, label = [*flags, flag, label], ""
        return flags


def _spans(indexes: Iterable[int]) -> list[range]:
    """The runs of consecutive numbers."""
    runs = groupby(enumerate(sorted(set(indexes))), lambda pair: pair[1] - pair[0])
    return [range(run[0][1], run[-1][1] + 1) for run in (list(each) for _, each in runs)]
