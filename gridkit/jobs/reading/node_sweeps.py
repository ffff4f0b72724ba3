"""Reading a node of a collection or DAG that has many workunits."""

from __future__ import annotations

from gridkit.classad import unparse
from gridkit.jobs.job import Job
from gridkit.jobs.plan import Plan
from gridkit.jobs.reading.gathering import InputGatherer, spell_out
from gridkit.jobs.reading.sources import choose_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import IO, Any

    from gridkit.jobs.reading.input_files import InputFiles
    from gridkit.jobs.reading.nodes import Node

# The fields of a job's record that describe its source.
_SOURCE = (
    *("source", "total", "start", "step", "placeholders", "path_placeholders", "grid"),
    *("parametric", "for_each"),
)


class NodeSweep:
    """It is read as a job of its own is. Its rows are added to `rows`, after other nodes'."""

    def __init__(
        self,
        whole: Job,
        node: Node,
        directory: int | None,
        sandbox: InputFiles,
        apps: Collection[str],
        sweeps: Mapping[str, str],
        rows: IO[bytes],
    ) -> None:
        self._attributes = attributes = node.attributes
        self._job = job = Job(**vars(whole))
        job.directories = [] if directory is None else [whole.directories[directory]]
        self._offset = rows.tell()
        folders, located = sandbox.folders, sandbox.located
        sandbox.folders, sandbox.located = [*folders, *filter(None, [node.folder])], {}
        values = choose_source(job, attributes, sandbox, (), in_dag=True)
        job.ad = unparse(attributes.ad)
        plan = Plan(job, attributes.ad, attributes.error)
        self._gatherer = InputGatherer(attributes, plan, sandbox, apps, sweeps)
        self._gatherer.add_sweep(values, rows)
        self.located = sandbox.located  # the files that its rows come from
        sandbox.folders, sandbox.located = folders, located
        whole.apps = job.apps
        rows.seek(self._offset)
        self._sample = rows.readline().decode().rstrip()
        rows.seek(0, 2)

    def spell_out(self) -> None:
        """Once all of the job's files are known, replace the wildcards that would take others."""
        self.spelled_out = self._gatherer.spelled_out()
        spell_out(self._attributes.ad, self.spelled_out)

    def fields(self) -> dict[str, Any]:
        """What the node's record has besides a plain node's. The sample is a row to check with."""
        source = {name: value for name, value in vars(self._job).items() if name in _SOURCE}
        return {"sweep": source, "offset": self._offset, "sample": self._sample}
