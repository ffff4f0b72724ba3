"""OpenPBS and PBS Pro: where they differ from Torque. See gridkit-pbs(7)."""

from __future__ import annotations

import re

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.systems import _pbs_family
from gridkit.backends.batch.systems._pbs_family import UNKNOWN_JOB, PbsFamily
from gridkit.backends.batch.systems._pbs_queues import Cluster, Node, megabytes
from gridkit.backends.batch.systems._words import name_options
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import ClusterLimits, JobRequest

    Attributes = Mapping[str, str]

_FINISHED, _FINISHED_ELEMENT, _WRONG_STATE = 35, 55, 168  # exit statuses of qstat and qdel
_FINISHED_ELSEWHERE = "92"  # the substate of a job that has moved to another server


class PbsCluster(Cluster):
    ARRAY_SIZE = "max_array_size"
    ALL_NODES = "-av"

    def node(self, name: str, said: Attributes) -> Node:
        def own(resource: str, kind: str = "available") -> str:
            value = said.get(f"resources_{kind}.{resource}", "0")
            return "0" if value.startswith("@") else value  # which is another vnode's

        return Node(
            host=said.get("resources_available.host", name),
            cores=int(own("ncpus")),
            busy=int(own("ncpus", "assigned")),
            megabytes=megabytes(own("mem")),
            gpus=int(own("ngpus")),
            said=said,
        )

    def nodes_of(self, name: str, queue: Attributes) -> list[Node]:
        """A site ties nodes to a queue by name, by partition, or by a resource of its own."""
        nodes = [each for each in self.nodes if each.said.get("queue") == name] or [
            each
            for each in self.nodes
            if "queue" not in each.said and each.said.get("partition") == queue.get("partition")
        ]
        for key, value in queue.items():
            if key.startswith("default_chunk.") and not value[:1].isdecimal():
                resource = key.replace("default_chunk", "resources_available")
                having = [each for each in nodes if value in each.said.get(resource, "").split(",")]
                nodes = having or nodes  # the scheduler may not go by that resource
        return nodes

    def is_exclusive(self, queue: Attributes, nodes: list[Node]) -> bool:
        sharing = {each.said.get("sharing", "") for each in nodes}
        if "excl" in queue.get("resources_default.place", ""):
            return "ignore_excl" not in sharing
        return bool(sharing) and all("_excl" in each and "ignore" not in each for each in sharing)


class Pbs(PbsFamily):
    NAME = "PBS"
    VARIABLES = ("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_EXEC", "PBS_SERVER")
    SCRIPT_VARIABLES = "index=$PBS_ARRAY_INDEX cores=$NCPUS"
    OPTIONS = (*_pbs_family.OPTIONS, *name_options(project="the project to charge"))
    WIDE = ("-w",)
    GONE = (UNKNOWN_JOB, _FINISHED, _FINISHED_ELEMENT, _WRONG_STATE)
    LABELS = {"account": "-A", "project": "-P"}  # noqa: RUF012
    ENDINGS = {  # noqa: RUF012
        **dict.fromkeys((-4, -14, -20), "node failure"),
        **dict.fromkeys((-24, -25), "over its cores"),
        **dict.fromkeys((-26, -27), "over its memory"),
        **dict.fromkeys((-28, -29), "over its time"),
    }

    @classmethod
    def asks_for_whole_nodes(cls, options: Mapping[str, Any]) -> bool:
        return any(re.search(r"\bplace=[^,]*excl", each) for each in options.get("qsub", ()))

    def limits(self) -> ClusterLimits:
        if not self._is_pbs():
            raise ProgramFailed("this qstat is not OpenPBS's or PBS Pro's; try --backend torque")
        return super().limits()

    def _cluster(self) -> Cluster:
        return PbsCluster(self.run)

    def _dialect_flags(self, request: JobRequest) -> list[str]:
        chunk = [f"select=1:ncpus={request.cpus}", *request.options.get("node", ())]
        chunk += [f"mem={request.megabytes}mb"] if request.megabytes else []
        chunk += [f"ngpus={request.gpus}"] if request.gpus else []
        # An array must be rerunnable. A second run finds its bundle claimed, and does nothing.
        indexes = request.indexes
        array = ["-r", "y", "-J", f"{indexes[0]}-{indexes[-1]}"] if indexes else ["-r", "n"]
        # Without -f, qsub leaves a daemon behind.
        return ["-f", "-l", ":".join(chunk), *array]

    def _array_log(self, log: str) -> str:
        return f"{log}^array_index^"

    def _records_of(self, ids: Sequence[str]) -> dict[str, Attributes]:
        """With job history off, -x shows nothing at all."""
        found = self._described(ids, "-x")
        return {**found, **self._described([each for each in ids if each not in found])}

    def _cores(self, said: Attributes) -> int:
        cores = said.get("Resource_List.ncpus", "")
        return int(cores) if cores.isdecimal() else 1

    def _state(self, said: Attributes) -> str:
        if (said.get("job_state"), said.get("substate")) == ("M", _FINISHED_ELSEWHERE):
            return scheduler.ENDED
        return super()._state(said)

    def cancel(self, ids: Sequence[str]) -> None:
        """One id a call, which is the array's if none of its elements is to stay.

        Given several elements, OpenPBS's qdel skips some or crashes, and a range makes it mail.
        """
        doomed, alive = dict.fromkeys(ids), dict[str, set[str]]()
        for number, index, _, letter in self._table() if len(ids) > 1 else ():
            if index and letter == "X":
                doomed.pop(f"{number}[{index}]", None)
            elif index:
                alive.setdefault(f"{number}[]", set()).add(f"{number}[{index}]")
        for array, elements in alive.items():
            if elements <= doomed.keys():
                doomed = dict.fromkeys([array, *(each for each in doomed if each not in elements)])
        for each in doomed:
            self.run("qdel", each, harmless=self.GONE)


SCHEDULER = Pbs
