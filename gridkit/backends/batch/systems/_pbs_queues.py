"""The queues of OpenPBS or Torque, worked out from the server's, queues' and nodes' attributes."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import cached_property

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import BatchQueue, ClusterLimits
from gridkit.backends.batch.systems._words import reading
from gridkit.base.record import Record
from gridkit.base.unix.programs import ProgramFailed
from gridkit.node.hooks.hook import clock_seconds
from gridkit.node.hooks.pbs import size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.backends.batch.scheduler import Run

    Attributes = Mapping[str, str]

_ARRAY_SIZE = 10_000
_JOB_COUNT = 1_000_000  # a site's own limit shows in qsub's refusal
# Each is a number, or a list such as [u:PBS_GENERIC=50],[o:PBS_ALL=900].
_JOB_LIMITS = (
    "max_array_size", "max_queuable", "max_queued", "max_user_queuable", "queued_jobs_threshold",
)  # fmt: skip
_USABLE = {"free", "job-busy", "job-exclusive", "job-sharing", "busy", "resv-exclusive", "sleep"}


class Node(Record):
    """A host, or one of the parts into which OpenPBS may divide it."""

    host: str
    cores: int
    busy: int
    megabytes: int
    gpus: int
    said: Attributes


def records(text: str, heading: str) -> dict[str, dict[str, str]]:
    """Each `name = value` under each heading. Long lines are wrapped onto a tab, even in a word."""
    found: dict[str, dict[str, str]] = {}
    attributes: dict[str, str] = {}
    for line in text.replace("\n\t", "").split("\n"):
        if line.startswith(" "):
            name, _, value = line.strip().partition(" = ")
            # A limit has a line for each entry. Any other name that comes again is some text's.
            if name in _JOB_LIMITS and name in attributes:
                attributes[name] += f",{value}"
            attributes.setdefault(name, value)
        elif line and line.startswith(heading):
            attributes = found.setdefault(line.removeprefix(heading).strip(), {})
    return found


def megabytes(text: str | None) -> int:
    return (size(text) or 0) >> 20


class Cluster(ABC):
    """One look at it. Each command is run at most once."""

    ARRAY_SIZE: str  # the server's attribute
    ALL_NODES: str  # pbsnodes's option

    def __init__(self, run: Run) -> None:
        self._run = run

    @abstractmethod
    def node(self, name: str, said: Attributes) -> Node: ...

    @abstractmethod
    def nodes_of(self, name: str, queue: Attributes) -> list[Node]:
        """Those on which an execution queue's jobs may run."""

    @abstractmethod
    def is_exclusive(self, queue: Attributes, nodes: list[Node]) -> bool: ...

    @cached_property
    def server(self) -> Attributes:
        for name, said in records(self._run("qstat", "-B", "-f"), "Server: ").items():
            return {"server_host": name, **said}
        raise ProgramFailed("qstat -B -f did not describe a server")

    @cached_property
    def _queues(self) -> dict[str, Attributes]:
        """With the server's limits and defaults where they have none."""
        shared = {
            name: value
            for name, value in self.server.items()
            if name.startswith(("resources_max.", "resources_default.", "default_chunk."))
        }
        found = records(self._run("qstat", "-Q", "-f"), "Queue: ")
        return {name: {**shared, **said} for name, said in found.items()}

    @cached_property
    def nodes(self) -> list[Node]:
        try:
            text = self._run("pbsnodes", self.ALL_NODES)
        except ProgramFailed as error:
            if "no node list" not in str(error):
                raise
            text = ""
        return [self.node(name, said) for name, said in records(text, "").items()]

    def limits(self) -> ClusterLimits:
        most = self.server.get(self.ARRAY_SIZE, "")
        size = min(int(most), _ARRAY_SIZE) if most.isdecimal() else _ARRAY_SIZE
        return ClusterLimits(
            array_size=size, job_count=_JOB_COUNT, controller=self.server["server_host"]
        )

    @reading("qstat's or pbsnodes's answer")
    def queues(self) -> dict[str, BatchQueue]:
        """Not those that take jobs only from a routing queue."""
        return {
            name: self._queue(name)
            for name, said in self._queues.items()
            if said.get("from_route_only") != "True"
        }

    @reading("qstat's answer")
    def least(self, name: str) -> dict[str, int]:
        """The least that a job must ask for, by JobRequest's fields."""
        ways = [
            [_bound(way, "min", *each) for each in (["walltime"], ["ncpus", "procct"], ["mem"])]
            for way in self._ways(name).values()
            if all(each.get("enabled") == "True" for each in way)
        ]
        return dict(zip(("seconds", "cpus", "megabytes"), min(ways, default=[])))

    def largest_routed_array(self, name: str) -> int:
        """An array moves on whole, so it must fit any limit on a destination's jobs."""
        limits = [
            int(most)
            for way in self._ways(name).values()
            for queue in way[1:]
            for key in _JOB_LIMITS
            for most in re.findall(r"(?:^|=)(\d+)(?:\]|$)", queue.get(key, ""))
        ]
        return min(filter(None, limits), default=_ARRAY_SIZE)

    def _ways(self, name: str, passed: tuple[str, ...] = ()) -> dict[str, list[Attributes]]:
        """Each execution queue that a queue leads to, with the queues on the way there."""
        if name in passed or name not in self._queues:
            return {}
        said = self._queues[name]
        if said.get("queue_type", "").lower() != "route":
            return {name: [said]}
        return {
            end: [said, *way]
            for each in said.get("route_destinations", "").split(",")
            for end, way in self._ways(each.partition("@")[0], (*passed, name)).items()
        }

    def _queue(self, name: str) -> BatchQueue:
        ways = self._ways(name)
        ways = {
            end: way for end, way in ways.items() if all(q.get("enabled") == "True" for q in way)
        } or ways
        queue = BatchQueue(is_default=name == self.server.get("default_queue"))
        states, times, exclusive = set(), [], []
        shapes: set[tuple[int, ...]] = set()
        usable: dict[int, Node] = {}
        for end, way in ways.items():
            nodes = self.nodes_of(end, way[-1])
            states.add(self._state(way))
            times.append(_bound(way, "max", "walltime", "cput"))
            exclusive.append(self.is_exclusive(way[-1], nodes))
            shapes |= _shapes(nodes, way)
            usable.update({id(each): each for each in nodes if _states(each) <= _USABLE})
            counts = dict(re.findall(r"(\w+):(\d+)", way[-1].get("state_count", "")))
            queue.running += int(counts.get("Running", 0))
            queue.waiting += int(counts.get("Queued", 0))
        best = (scheduler.OPEN, scheduler.QUEUEING, scheduler.DRAINING)
        queue.state = next((each for each in best if each in states), scheduler.CLOSED)
        queue.seconds = max(times, default=0) if all(times) else 0
        queue.whole_nodes = bool(exclusive) and all(exclusive)
        queue.shapes = [list(each) for each in sorted(shapes)]
        for node in usable.values():
            queue.usable += node.cores
            queue.gpus += node.gpus
            if _states(node) <= {"free", "sleep"} and not (queue.whole_nodes and node.busy):
                queue.idle += max(0, node.cores - node.busy)
        return queue

    def _state(self, way: list[Attributes]) -> str:
        takes, starts = (all(q.get(key) == "True" for q in way) for key in ("enabled", "started"))
        if takes:
            return scheduler.OPEN if starts else scheduler.QUEUEING
        return scheduler.DRAINING if starts else scheduler.CLOSED


def _states(node: Node) -> set[str]:
    return set(node.said.get("state", "").split(","))


def _bound(way: list[Attributes], side: str, *resources: str) -> int:
    """The tightest `min` or `max` on the way, in seconds, MiB or a count; 0 for none."""
    found = [
        megabytes(text) if name == "mem" else int(clock_seconds(text))
        for queue in way
        for name in resources
        if (text := queue.get(f"resources_{side}.{name}"))
    ]
    return min(found, default=0) if side == "max" else max(found, default=0)


def _shapes(nodes: list[Node], way: list[Attributes]) -> set[tuple[int, ...]]:
    """The most that a job can have of each host."""
    hosts: dict[str, list[int]] = {}
    for node in nodes:
        parts = zip(hosts.get(node.host, (0, 0, 0)), (node.cores, node.megabytes, node.gpus))
        hosts[node.host] = [sum(pair) for pair in parts]
    cores, memory = _bound(way, "max", "ncpus", "procct"), _bound(way, "max", "mem")
    gpus = [int(q["resources_max.ngpus"]) for q in way if "resources_max.ngpus" in q]
    return {
        (min(host[0], cores or host[0]), min(host[1], memory or host[1]), min([host[2], *gpus]))
        for host in hosts.values()
        if host[0] and host[1]  # a node that has never reported has no memory
    }
