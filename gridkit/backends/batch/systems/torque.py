"""Torque: where it differs from OpenPBS. See gridkit-pbs(7)."""

from __future__ import annotations

import re

from gridkit.backends.batch.systems import _pbs_family
from gridkit.backends.batch.systems._pbs_family import UNKNOWN_JOB, PbsFamily
from gridkit.backends.batch.systems._pbs_queues import Cluster, Node, megabytes
from gridkit.backends.batch.systems._words import in_parts, indexes_in
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import ClusterLimits, JobRequest

    Attributes = Mapping[str, str]

_WRONG_STATE = 170  # qdel's exit status for a job that has ended
_EXCLUSIVE = r"(?i)naccesspolicy[=:]single(job|task)"  # Maui's and Moab's
# A Torque that was built without NVIDIA's library names a job's GPUs only in a file.
_VARIABLES = """index=$PBS_ARRAYID cores=$PBS_NUM_PPN
if [ -z "$CUDA_VISIBLE_DEVICES" ] && [ -s "$PBS_GPUFILE" ]; then
    export CUDA_VISIBLE_DEVICES="$(sed 's/.*-gpu//' "$PBS_GPUFILE" | paste -sd, -)"
fi"""


class TorqueCluster(Cluster):
    ARRAY_SIZE = "max_job_array_size"
    ALL_NODES = "-a"

    def node(self, name: str, said: Attributes) -> Node:
        memory = re.search(r"\bphysmem=(\w+)", said.get("status", ""))
        places = re.sub(r"/[^,]*", "", said.get("jobs", ""))  # from 0-1,4/7.host,2/8.host
        return Node(
            host=name,
            cores=int(said.get("np", 0)),
            busy=sum(map(len, indexes_in(places))),
            megabytes=megabytes(memory[1]) if memory else 0,
            gpus=int(said.get("gpus", 0)),
            said=said,
        )

    def nodes_of(self, name: str, queue: Attributes) -> list[Node]:
        needed = {*re.findall(r"[^:]+", queue.get("resources_default.neednodes", ""))}
        having = [n for n in self.nodes if needed <= {*n.said.get("properties", "").split(",")}]
        return having or self.nodes  # it may hold a count of nodes instead

    def is_exclusive(self, queue: Attributes, nodes: list[Node]) -> bool:
        policy = queue.get("resources_default.naccesspolicy")
        return bool(re.match(_EXCLUSIVE, f"naccesspolicy={policy}"))


class Torque(PbsFamily):
    NAME = "Torque"
    VARIABLES = ("PBS_DEFAULT", "PBS_SERVER")
    SCRIPT_VARIABLES = _VARIABLES
    LOG_INFIX = "-"
    OPTIONS = _pbs_family.OPTIONS
    WIDE = ()
    GONE = (UNKNOWN_JOB, _WRONG_STATE)
    LABELS = {"account": "-A"}  # noqa: RUF012
    ENDINGS = {  # noqa: RUF012
        -4: "node failure",
        -10: "over its memory",
        **dict.fromkeys((-11, -12), "over its time"),
        **dict.fromkeys((265, 271), "deleted"),  # by SIGKILL or SIGTERM
    }

    @classmethod
    def asks_for_whole_nodes(cls, options: Mapping[str, Any]) -> bool:
        return any(each == "-n" or re.search(_EXCLUSIVE, each) for each in options.get("qsub", ()))

    def limits(self) -> ClusterLimits:
        if self._is_pbs():
            raise ProgramFailed("this qstat is OpenPBS's or PBS Pro's; use --backend pbs")
        return super().limits()

    def _cluster(self) -> Cluster:
        return TorqueCluster(self.run)

    def _dialect_flags(self, request: JobRequest) -> list[str]:
        node = [f"nodes=1:ppn={request.cpus}", *([f"gpus={request.gpus}"] if request.gpus else [])]
        flags = ["-r", "n", "-l", ":".join([*node, *request.options.get("node", ())])]
        # It becomes an rlimit, so a guess that is short would look like the program's own failure.
        if request.megabytes and not request.memory_is_guess:
            flags += ["-l", f"mem={request.megabytes}mb"]
        indexes = request.indexes
        return [*flags, "-t", f"{indexes[0]}-{indexes[-1]}"] if indexes else flags

    def _array_log(self, log: str) -> str:
        return log

    def _cores(self, said: Attributes) -> int:
        found = re.search(r"ppn=(\d+)", said.get("Resource_List.nodes", ""))
        return int(found[1]) if found else 1

    def cancel(self, ids: Sequence[str]) -> None:
        """Without -a, qdel can wait for ever on a job that is just starting or ending."""
        for some in in_parts(ids):
            self.run("qdel", "-a", *some, harmless=self.GONE)


SCHEDULER = Torque
