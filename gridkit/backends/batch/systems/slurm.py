"""Slurm's commands, and what their answers mean."""

from __future__ import annotations

import os
import re
import time

from gridkit.base.record import Record
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME
from gridkit.node.calls import CallFailed, call
from gridkit.node.hooks.slurm import time_limit
from gridkit.node.system import SYSTEM_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

COMMANDS = ("sbatch", "squeue", "sinfo", "scancel", "scontrol")
PENDING = "PENDING"
COMPLETED = "COMPLETED"
FAILED = "FAILED"
# The states in which a job has ended, and what each means to the workunit that it cut off.
ENDINGS = {
    COMPLETED: "",
    FAILED: "its batch job failed",
    "CANCELLED": "its batch job was cancelled from outside gridkit",
    "TIMEOUT": OUT_OF_TIME,
    "DEADLINE": OUT_OF_TIME,
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node failed",
    "PREEMPTED": "its batch job was preempted",
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
}

_SECONDS = 60
# The name is the only free text. It is cut too short to pass for a line of its own.
_JOB_FIELDS = "%F|%K|%T|%P|%C|%V|%U|%N|%r|%.28j"
_PARTITION_FIELDS = "%P|%a|%l|%C|%c|%m"
_CANCELLED_AT_ONCE = 500


class Partition(Record):
    is_default: bool
    state: str  # up, down, drain or inact
    seconds: int = 0  # its time limit; 0 for none
    shapes: list[list[int]]  # the cores and MiB of each kind of node
    idle: int = 0  # cores
    usable: int = 0
    running: int = 0  # jobs
    waiting: int = 0
    waited: float = 0  # by those, in all


class Listed(Record):
    """A line of squeue's: a job, or several elements of an array."""

    array: str
    elements: list[range]
    state: str
    partitions: list[str]
    cores: int
    waited: float
    is_mine: bool
    node: str
    reason: str
    name: str


class Cluster:
    """Its commands get none of the caller's environment, and so neither do jobs."""

    def __init__(self, commands: str, variables: dict[str, str]) -> None:
        import pwd

        self._commands = commands
        self._environment = {"PATH": SYSTEM_PATH, **variables}
        try:
            user = pwd.getpwuid(os.getuid())
        except KeyError:
            return  # Slurm will say what it thinks of that
        self._environment.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)

    def _call(self, name: str, *words: str, **variables: str) -> str:
        environment = {**self._environment, **variables}
        return call([f"{self._commands}/{name}", *words], environment, _SECONDS)

    def settings(self) -> dict[str, object]:
        said = dict(re.findall(r"(?m)^(\S+) +=\s(.*)", self._call("scontrol", "show", "config")))
        tasks = re.findall(r"max_array_tasks=(\d+)", said.get("SchedulerParameters", ""))
        try:
            return {
                "array_size": min(map(int, [said["MaxArraySize"], *tasks])),
                "job_count": int(said["MaxJobCount"]),
                "controller": said.get("SlurmctldHost[0]", "").partition("(")[0],
            }
        except (KeyError, ValueError):
            raise CallFailed("scontrol did not give MaxArraySize and MaxJobCount") from None

    def partitions(self) -> dict[str, Partition]:
        found: dict[str, Partition] = {}
        words = ("--noheader", "--all", "--exact", f"--format={_PARTITION_FIELDS}")
        for line in self._call("sinfo", *words).splitlines():
            try:
                name, state, limit, counts, *shape = line.split("|")
                busy, idle, _, _ = map(int, counts.split("/"))
                new = Partition(is_default=name.endswith("*"), state=state, shapes=[])
                new.seconds = 0 if limit in ("infinite", "n/a") else int(time_limit(limit) or 0)
                partition = found.setdefault(name.removesuffix("*"), new)
                partition.shapes.append([int(each.rstrip("+")) for each in shape])
            except ValueError:
                raise CallFailed(f"sinfo's answer cannot be read: {line[:100]!r}") from None
            partition.idle += idle
            partition.usable += busy + idle
        return found

    def jobs(self) -> list[Listed]:
        """All that the controller remembers. Waiting arrays stay folded, however large."""
        words = ("--noheader", "--all", "--states=all", f"--format={_JOB_FIELDS}")
        text = self._call("squeue", *words, SLURM_TIME_FORMAT="%s", SLURM_BITSTR_LEN="0")
        return [job for job in map(_listed, text.split("\n")) if job]

    def submit(self, options: Sequence[str], script: str, *arguments: str) -> str:
        """Returns the job's id."""
        text = self._call("sbatch", "--parsable", *options, script, *arguments)
        found = re.search(r"(?m)^(\d+)(;.*)?$", text)
        if not found:
            raise CallFailed("sbatch gave no answer that names a job")
        return found[1]

    def rehearse(self, options: Sequence[str]) -> None:
        self._call("sbatch", "--test-only", *options, "--wrap=true")

    def cancel(self, ids: Sequence[str]) -> None:
        for first in range(0, len(ids), _CANCELLED_AT_ONCE):
            self._call("scancel", "--quiet", *ids[first : first + _CANCELLED_AT_ONCE])


def _listed(line: str) -> Listed | None:
    try:
        array, elements, state, partitions, cores, sent, user, node, reason, name = line.split(
            "|", 9
        )
        spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", elements.partition("%")[0])
        return Listed(
            array=array,
            elements=[range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in spans]
            or [range(1)],
            state=state,
            partitions=partitions.split(","),
            cores=int(cores) if cores.isdecimal() else 0,
            waited=max(0, time.time() - int(sent)),
            is_mine=int(user) == os.getuid(),
            node=node,
            reason=reason,
            name=name.strip(),
        )
    except ValueError:
        return None
