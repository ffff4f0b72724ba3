"""The door: a job file in any dialect is checked and becomes a job record with its files."""

from __future__ import annotations

import io
import json
import os

from gridkit.base.errors import BadInput, SourceError, printable
from gridkit.base.record import Record
from gridkit.classad import ClassAd, parse_ad, unparse
from gridkit.jobs import inputs, support
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.job import NODES, ROWS, Job
from gridkit.jobs.jobfile import is_job_file, read_job_file
from gridkit.jobs.plan import Plan
from gridkit.jobs.sandbox import MAX_FILES, Sandbox
from gridkit.jobs.sources import settle_source
from gridkit.jobs.staging import Staging, make_entries_local, note_landing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator
    from typing import IO

    from gridkit.jobs.sources import Rows

    # For a subproject: the names of its apps, and of its scripts. It may refuse the subproject.
    Installed = Callable[[str], tuple[Collection[str], Collection[str]]]

DEFAULT_SUBPROJECT = "default"
MAX_NAME = 200
MAX_WAVES = 100_000
WAVES_CAP_FACTOR = 4


class Submission(Record):
    job: Job
    text: str  # the job file as it was sent
    sandbox: Sandbox
    rows: IO[bytes]  # one JSON list of values a line
    warnings: list[str]


def read_job(text: str, filename: str) -> Attributes:
    """A JDL file's or a job file's attributes."""
    if is_job_file(text):
        return read_job_file(text, filename)
    ad = parse_ad(text, filename)
    as_parsed = ad.copy()

    def locate(name: str, cause: str) -> BadInput:
        error = as_parsed.error_at(name, cause)
        return error if isinstance(error, SourceError) else BadInput(f"{filename}: {cause}")

    return Attributes(ad, locate)


class Door:
    """`job` comes with what the submitter decides: id, owner, priority, and perhaps more.

    `amend` may add defaults to each ad that describes a workunit, or refuse it.
    """

    def __init__(
        self,
        job: Job,
        sandbox: Sandbox,
        installed: Installed,
        amend: Callable[[Attributes], None] | None = None,
    ) -> None:
        self._job = job
        self._sandbox = sandbox
        self._installed = installed
        self._amend = amend or (lambda _: None)
        self._rows: IO[bytes] = io.BytesIO()
        self._warnings: list[str] = []

    def admit(self, text: str, filename: str) -> Submission:
        job = self._job
        attributes = read_job(text, filename)
        self._warnings += support.review(attributes)
        kind = attributes.text("Type", "collection" if "Nodes" in attributes else "job").lower()
        if kind not in ("job", "collection", "dag"):
            raise attributes.error("Type", 'Type must be "job", "collection" or "dag"')
        self._read_job_settings(attributes, filename)
        try:
            apps, scripts = self._installed(job.subproject)
        except BadInput as error:
            raise attributes.error("Subproject", str(error)) from None
        staging = Staging(self._sandbox, apps)
        if kind != "job":
            self._admit_nodes(attributes, staging)
        else:
            if (
                apps
                and "Executable" not in attributes
                and (is_job_file(text) or "Script" in attributes)
            ):
                attributes.ad["Executable"] = next(iter(apps))
            elif "Executable" not in attributes and is_job_file(text):
                raise attributes.error("Subproject", f"the subproject {job.subproject} has no app")
            self._admit_workunits(attributes, staging, scripts)
        if "ExpiryTime" in attributes:
            job.expires = attributes.integer("ExpiryTime", 0, 0)
            if job.expires <= job.submitted:
                cause = "ExpiryTime has passed; it is a Unix time, not a duration"
                raise attributes.error("ExpiryTime", cause)
        job.files = self._sandbox.add_unclaimed(shared=job.total > 1 or bool(job.script))
        job.has_files = bool(self._sandbox.sources)
        job.apps = sorted(staging.apps_used)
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
        named = attributes.text("Subproject")
        job.subproject = vars(job).get("subproject") or named or DEFAULT_SUBPROJECT
        if named and named != job.subproject:
            raise attributes.error("Subproject", f"this is not the subproject {job.subproject}")
        job.waves = attributes.integer("Waves", 0, 1, MAX_WAVES)
        if "MaxWaves" in attributes and not job.waves:
            raise attributes.error("MaxWaves", "a cap on waves needs the planned number too")
        cap = WAVES_CAP_FACTOR * job.waves
        job.max_waves = attributes.integer("MaxWaves", cap, job.waves, WAVES_CAP_FACTOR * MAX_WAVES)
        job.max_running = attributes.integer(
            "MaxRunning", attributes.integer("Max_Nodes_Running", 0, 1), 1
        )
        job.max_failure_percent = attributes.integer(
            "MaxFailurePercent", job.max_failure_percent, 0, 100
        )

    def _admit_workunits(
        self, attributes: Attributes, staging: Staging, scripts: Collection[str]
    ) -> None:
        job = self._job
        self._amend(attributes)
        rows = settle_source(job, attributes, self._sandbox, scripts)
        if job.waves and "OutputSandbox" not in attributes:
            attributes.ad["OutputSandbox"] = "*"
        make_entries_local(attributes)
        job.ad = unparse(attributes.ad)
        plan = Plan(job, attributes.ad, attributes.error)
        varying = plan.placeholders.dependents(attributes.ad)
        files_vary = "inputsandbox" in varying
        common: dict[tuple[str, str], dict[str, str]] = {}
        for index, place, line in self._lines(rows, every=files_vary):
            if index and not files_vary and plan.uniform:
                continue
            try:
                template, values = plan.template(index, line), plan.values(index, line)
                landed: dict[str, str] = {}
                for written, entry in zip(template.inputs, plan.input_entries(template, values)):
                    found = common.get(entry)
                    if found is None:
                        same = written == entry[0] and plan.uniform
                        many = job.total > 1 or job.source == ROWS or bool(job.script)
                        found = staging.add_files(
                            attributes, [entry], shared=many and (same or not files_vary)
                        )
                        if same or not files_vary:
                            common[entry] = found
                    for path in found.values():
                        note_landing(landed, path, attributes)
                staging.check_programs(attributes, plan, template, values, landed)
            except BadInput as error:
                if not place:
                    raise
                cause = error.cause if isinstance(error, SourceError) else error
                raise BadInput(f"{place}: {cause}") from None

    def _lines(self, rows: Rows, *, every: bool) -> Iterator[tuple[int, str, str]]:
        """Index, place and line of the workunits to check. Rows are stored as they pass."""
        job = self._job
        if job.source != ROWS:
            if every and job.total > MAX_FILES:
                raise BadInput(f"at most {MAX_FILES:,} workunits can have inputs of their own")
            indexes = range(job.total) if every else sorted({0, job.total - 1})
            yield from ((index, "", "") for index in indexes)
            return
        if not job.parametric:
            import tempfile

            self._rows = tempfile.TemporaryFile()  # noqa: SIM115
        encode = json.JSONEncoder(separators=(",", ":")).encode
        for index, (place, values) in enumerate(rows):
            line = encode(values)
            self._rows.write(f"{line}\n".encode())
            job.total = index + 1
            yield index, place if index else "", line

    def _admit_nodes(self, whole: Attributes, staging: Staging) -> None:
        from gridkit.jobs.nodes import read_nodes

        job = self._job
        for name in ("Executable", "Parameters", "Script", "Waves"):
            if name in whole:
                raise whole.error(name, f"a collection or DAG has no {name} of its own")
        self._amend(whole)
        nodes = read_nodes(whole, self._sandbox)
        job.ad = unparse(ClassAd())
        for node in nodes:
            attributes = node.attributes
            self._amend(attributes)
            self._warnings += support.review(attributes, inherited=whole.ad)
            make_entries_local(attributes)
            landed: dict[str, str] = {}
            for entry in filter(None, attributes.texts("InputSandbox")):
                if entry.startswith(inputs.FROM_NODE):
                    note_landing(landed, entry, attributes)
                    continue
                # Nodes from different folders may mean different files by the same name.
                found = self._sandbox.find(
                    entry, entry, [] if node.folder is None else [node.folder]
                )
                if not found:
                    raise attributes.error(
                        "InputSandbox", f"InputSandbox: there is no file {entry}"
                    )
                for _, source in found:
                    path = os.path.abspath(source)
                    self._sandbox.add(path, source, shared=False)
                    note_landing(landed, path, attributes)
            attributes.ad["InputSandbox"] = list(landed.values())
            plan = Plan(job, attributes.ad, attributes.error)
            staging.check_programs(attributes, plan, plan.template(0, ""), (), landed)
        job.source, job.total = NODES, len(nodes)
        job.nodes = [
            {"name": node.name, "ad": unparse(node.attributes.ad), "after": sorted(node.after)}
            for node in nodes
        ]
