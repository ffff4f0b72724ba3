"""Checking a job file in any dialect, and making a job record with its files."""

from __future__ import annotations

import io
import os

from gridkit.base.errors import BadInput, printable
from gridkit.base.record import Record
from gridkit.classad import MAX_AD_SIZE, ClassAd, unparse
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.command import has_command
from gridkit.jobs.job import NODES, ROWS, Job
from gridkit.jobs.plan import Plan
from gridkit.jobs.reading import unsupported
from gridkit.jobs.reading.gathering import InputGatherer, make_entries_local, spell_out
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.jobs.reading.jobfile import is_job_file, read_job
from gridkit.jobs.reading.requests import read_expiry, read_limits
from gridkit.jobs.reading.sources import SOURCES, choose_source
from gridkit.jobs.reading.working_directory import keep_whole_environment, read_working_directory
from gridkit.jobs.template import passed_on_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import IO, Any

    from gridkit.jobs.reading.node_sweeps import NodeSweep

MAX_NAME = 200
MAX_WAVES = 100_000
WAVES_CAP_FACTOR = 4
FEWEST_PACKED = 100  # files in a job, below which a pack saves nothing


class Installed(Record):
    """A subproject that the submitter may use."""

    name: str
    apps: Collection[str]  # in the order in which they were installed
    scripts: Collection[str]


class Submission(Record):
    job: Job
    text: str  # the job file as it was sent
    sandbox: InputFiles
    rows: IO[bytes]  # one JSON list of values a line
    warnings: list[str]


class JobReader:
    """Reads and checks one submission.

    `job` comes with what the submitter decides: id, owner, priority, and perhaps more.

    `installed` answers for the subproject that the job names, or for "" if it names none.
    `amend` may add defaults to each ad that describes a workunit, or refuse it.
    """

    def __init__(
        self,
        job: Job,
        sandbox: InputFiles,
        installed: Callable[[str], Installed],
        amend: Callable[[Attributes], None] | None = None,
    ) -> None:
        self._job = job
        self._offered = vars(job).pop("passed_on", {})
        self._sandbox = sandbox
        self._installed = installed
        self._amend = amend or (lambda _: None)
        self._rows: IO[bytes] = io.BytesIO()
        self._warnings: list[str] = []
        self.spelled_out: dict[str, list[str]] = {}  # the wildcards that were replaced by files
        self.sweeps: dict[int, NodeSweep] = {}  # the nodes with many workunits, by their places

    def admit(self, text: str, filename: str) -> Submission:
        job = self._job
        attributes = read_job(text, filename)
        self._warnings += unsupported.review(attributes)
        kind = attributes.text("Type", "collection" if "Nodes" in attributes else "job").lower()
        if kind not in ("job", "collection", "dag"):
            raise attributes.error("Type", 'Type must be "job", "collection" or "dag"')
        if kind == "job" and "Nodes" in attributes and attributes.ad["Nodes"].children():
            raise attributes.error("Type", 'a job with Nodes has the Type "collection" or "dag"')
        self._read_job_settings(attributes, filename)
        installed = self._subproject(attributes)
        keep_whole_environment(job, attributes, self._offered)
        self._amend(attributes)
        self._keep_variables(attributes)
        if "ReusedResults" in attributes:
            from gridkit.jobs.results.reuse import read_entries

            job.reused = read_entries(attributes.texts("ReusedResults"))
            del attributes.ad["ReusedResults"]
        if names := list(dict.fromkeys(filter(None, attributes.texts("Notify")))):
            job.notify = names
        if kind == "job":
            self._admit_workunits(attributes, installed, app_is_optional=is_job_file(text))
        else:
            self._admit_nodes(attributes, installed)
        if expires := read_expiry(attributes, job.submitted):
            job.expires = expires
        job.files = self._sandbox.add_unclaimed(
            shared=job.total > 1 or job.has_sweeps or bool(job.script)
        )
        if self._sandbox.on_storage and self._sandbox.on_storage.is_used:
            job.uses_storage = True
        job.has_files = bool(self._sandbox.sources)
        job.bytes = self._sandbox.size() + len(text) + self._rows.tell()
        warnings = list(dict.fromkeys(self._warnings))
        return Submission(
            job=job, text=text, sandbox=self._sandbox, rows=self._rows, warnings=warnings
        )

    def _read_job_settings(self, attributes: Attributes, filename: str) -> None:
        job = self._job
        default_name = os.path.splitext(os.path.basename(filename))[0]
        job.name = printable(vars(job).get("name") or attributes.text("JobName") or default_name)
        if len(job.name) > MAX_NAME:
            raise attributes.error("JobName", f"a name has at most {MAX_NAME} characters")
        if "AllowMissingOutputs" in attributes:
            job.requires_outputs = not attributes.flag("AllowMissingOutputs")
        job.waves = attributes.integer("Waves", 0, 1, MAX_WAVES)
        if "MaxWaves" in attributes and not job.waves:
            raise attributes.error("MaxWaves", "a cap on waves needs the planned number too")
        cap = WAVES_CAP_FACTOR * job.waves
        job.max_waves = attributes.integer("MaxWaves", cap, job.waves, WAVES_CAP_FACTOR * MAX_WAVES)
        read_limits(job, attributes)

    def _keep_variables(self, attributes: Attributes) -> None:
        """Record the submitter's value of each variable in GetEnv."""
        for name in passed_on_names(attributes):
            if name not in self._offered:
                cause = f"${name[:100]} cannot be passed on: the submitter has not exported it"
                raise attributes.error("GetEnv", cause)
            vars(self._job).setdefault("passed_on", {})[name] = self._offered[name]

    def _subproject(self, attributes: Attributes) -> Installed:
        named, chosen = attributes.text("Subproject"), vars(self._job).get("subproject")
        if named and chosen and named != chosen:
            raise attributes.error("Subproject", f"this is not the subproject {chosen}")
        try:
            installed = self._installed(chosen or named)
        except BadInput as error:
            raise attributes.error("Subproject", str(error)) from None
        self._job.subproject = installed.name
        return installed

    def _admit_workunits(
        self, attributes: Attributes, installed: Installed, *, app_is_optional: bool
    ) -> None:
        job = self._job
        read_working_directory(job, attributes, self._sandbox)
        make_entries_local(attributes, self._sandbox)
        rows = choose_source(job, attributes, self._sandbox, installed.scripts)
        is_campaign = job.script or (job.source == ROWS and not job.parametric)
        has_program = "Executable" in attributes or has_command(attributes.ad)
        if not has_program and (app_is_optional or is_campaign):
            if not installed.apps:
                raise attributes.error("Subproject", f"the subproject {job.subproject} has no app")
            attributes.ad["Executable"] = next(iter(installed.apps))
        if job.waves and "OutputSandbox" not in attributes:
            attributes.ad["OutputSandbox"] = "*"
        if "OutputName" in attributes:
            job.has_output_name = True
        job.ad = unparse(attributes.ad)
        plan = Plan(job, attributes.ad, attributes.error)
        gatherer = InputGatherer(attributes, plan, self._sandbox, installed.apps)
        if job.source == ROWS and not job.parametric:
            self._keep_rows_on_disk()
        if job.has_output_name:
            from gridkit.jobs.results.names import NameCheck

            names = NameCheck(attributes, plan)
            gatherer.add_sweep(names.passing(rows), self._rows)
            names.finish()
        else:
            gatherer.add_sweep(rows, self._rows)
        # A remote job's runner may be another account's, which cannot open the pack.
        # With one workunit, nothing is shared, not even what a wildcard must find in the folder.
        if len(self._sandbox.sources) >= FEWEST_PACKED and job.total > 1 and not job.remote:
            job.packs_inputs = gatherer.names_own_files_exactly()
        self.spelled_out = gatherer.spelled_out()
        if self.spelled_out:
            spell_out(attributes.ad, self.spelled_out)
            job.ad = unparse(attributes.ad)
            if len(job.ad) > MAX_AD_SIZE:
                cause = "a wildcard fits other files of this job too; give its files a folder"
                raise attributes.error("InputSandbox", cause)

    def _keep_rows_on_disk(self) -> None:
        import tempfile

        self._rows = tempfile.TemporaryFile()  # noqa: SIM115

    def _admit_nodes(self, whole: Attributes, installed: Installed) -> None:
        from gridkit.jobs.reading.node_sweeps import NodeSweep
        from gridkit.jobs.reading.nodes import read_nodes

        job = self._job
        for name in ("Executable", *SOURCES, "Waves", "OutputName"):
            if name in whole:
                raise whole.error(name, f"a collection or DAG has no {name} of its own")
        nodes = read_nodes(whole, self._sandbox)
        self._warnings += unsupported.review_levels(whole, [node.attributes for node in nodes])
        job.ad = unparse(ClassAd())
        common, places = read_working_directory(job, whole, self._sandbox), []
        sweeps = {node.name.lower(): node.name for node in nodes if node.is_sweep}
        if sweeps:
            self._keep_rows_on_disk()
        for index, node in enumerate(nodes):
            attributes = node.attributes
            places.append(at := read_working_directory(job, attributes, self._sandbox, common))
            if "OutputName" in attributes:
                raise attributes.error("OutputName", "a node's results go by the node's name")
            if "Notify" in attributes:
                raise attributes.error("Notify", "Notify belongs to the whole job, not to a node")
            self._amend(attributes)
            if inherited := passed_on_names(whole):
                attributes.ad["GetEnv"] = list(
                    dict.fromkeys(inherited + passed_on_names(attributes))
                )
            self._keep_variables(attributes)
            self._warnings += unsupported.review(attributes, inherited=whole.ad)
            make_entries_local(attributes, self._sandbox)
            if node.is_sweep:
                self.sweeps[index] = NodeSweep(
                    job, node, at, self._sandbox, installed.apps, sweeps, self._rows
                )
                continue
            plan = Plan(job, attributes.ad, attributes.error)
            gatherer = InputGatherer(attributes, plan, self._sandbox, installed.apps, sweeps)
            gatherer.add_node(node.folder, {} if at is None else job.directories[at])
            self._warnings += gatherer.warnings
        records: list[dict[str, Any]] = []
        for index, (node, at) in enumerate(zip(nodes, places)):
            more = {"directory": at, "each": node.each, "gathers": node.gathers or None}
            if sweep := self.sweeps.get(index):
                sweep.spell_out()
                more |= sweep.fields()
                job.has_sweeps = True
            records.append(
                {"name": node.name, "ad": unparse(node.attributes.ad), "after": sorted(node.after)}
                | {name: value for name, value in more.items() if value is not None}
            )
        job.source, job.total, job.nodes = NODES, len(nodes), records
