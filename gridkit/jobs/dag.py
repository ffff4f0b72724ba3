"""The nodes of a collection or DAG: which one a workunit belongs to, and what it gets from others.

A node's first workunit has the node's place as its index. Until a sweep can start, that one stands
for all of it; the others then get the next free indexes of the job. A workunit's line is empty, or
has its node's place, its number within the node, and its row.
"""

from __future__ import annotations

import json
import os
from functools import cached_property

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.jobs import inputs
from gridkit.jobs.job import RANGE, Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any


def line_for(node: int, number: int, row: str) -> str:
    return f"{node} {number} {row}"


def prepared_folder(files: str, node: int) -> str:
    """Where a node's gathered inputs and its rows are kept, beside the job's unpacked `files`."""
    return f"{os.path.dirname(files)}/nodes/{node}"


class Dag:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._places = {node["name"].lower(): at for at, node in enumerate(job.nodes)}

    @cached_property
    def children(self) -> list[list[int]]:
        """For each node, the nodes that come straight after it."""
        children: list[list[int]] = [[] for _ in self.job.nodes]
        for index, node in enumerate(self.job.nodes):
            for parent in node["after"]:
                children[parent].append(index)
        return children

    def place_of(self, name: str) -> int:
        if (place := self._places.get(name.replace(".", "_").lower())) is None:
            hint = did_you_mean(name[:200], [node["name"] for node in self.job.nodes])
            raise BadInput(f"{self.job.id} has no node {printable(name[:200])}{hint}")
        return place

    def must_prepare(self, index: int, line: str) -> bool:
        """Whether the feeder has yet to count this node's workunits, or to gather its inputs."""
        return not line and not self.job.nodes[index].keys().isdisjoint(("sweep", "gathers"))

    def locate(self, index: int, line: str) -> tuple[int, int, str]:
        """A workunit's node, its number there, and its row."""
        if not line:
            return index, 0, self.job.nodes[index].get("sample", "")
        node, number, row = line.split(" ", 2)
        return int(node), int(number), row

    def as_job(self, at: int) -> Job:
        """The record that a node would have as a job of its own."""
        node = self.job.nodes[at]
        own = {"ad": node["ad"], "nodes": (), "source": RANGE, "total": 1, **node.get("sweep", {})}
        own["directories"] = [folder] if (folder := self.working_directory(at)) else []
        return Job(**{**vars(self.job), **own})

    def working_directory(self, at: int) -> Mapping[str, Any]:
        place = self.job.nodes[at].get("directory")
        return {} if place is None else self.job.directories[place]

    def complete(
        self,
        task: dict[str, Any],
        index: int,
        line: str,
        folder: str,
        output_of: Callable[[int], str],
    ) -> None:
        """Give the task that a node's own plan has made its index, and its parents' files."""
        at, number, row = self.locate(index, line)
        node, task["index"] = self.job.nodes[at], index
        entries = task.pop("from_nodes", ())
        carried = list(dict.fromkeys(self._source(at, each, folder, output_of) for each in entries))
        if "each" in node:
            name, parent, path = json.loads(row)
            fetched = map(inputs.landing_name, task.get("from_storage", ()))
            if name in map(os.path.basename, (*task["inputs"], *carried, *fetched)):
                task["fault"] = "its ForEach file has the name of another of its inputs"
            carried.append(f"{output_of(parent)}/{path}")
        if carried:
            task["carried"] = carried
        if "sweep" in node:
            own = {"GRIDKIT_NODE": node["name"], "GRIDKIT_NODE_INDEX": str(number)}
            task["variables"] = {**task.get("variables", {}), **own}

    def _source(self, at: int, entry: str, folder: str, output_of: Callable[[int], str]) -> str:
        """Checked again, since a computed entry can differ from the one that JobReader saw."""
        nodes: Sequence[Mapping[str, Any]] = self.job.nodes
        parent = self._places.get(inputs.node_pattern(entry)[0], -1)
        if [parent, inputs.node_pattern(entry)[1]] in nodes[at].get("gathers", ()):
            return f"{prepared_folder(folder, at)}/{nodes[parent]['name']}"
        name = inputs.node_output(entry)[1]
        if not name or parent not in nodes[at]["after"] or "sweep" in nodes[parent]:
            raise BadInput(f"{printable(entry[:200])} must name one output file of a node")
        return f"{output_of(parent)}/{name}"
