"""Making a job fit to send: a job file that means the same on the broker, with its files."""

from __future__ import annotations

import os
from collections.abc import Collection

from gridkit.base import tarstream
from gridkit.base.errors import BadInput, printable
from gridkit.classad import ClassAd, parse_ad, unparse
from gridkit.jobs import inputs
from gridkit.jobs.job import JOB_FILE, Job
from gridkit.jobs.plan import Plan
from gridkit.jobs.reading.gathering import make_entries_local, spell_out
from gridkit.jobs.reading.jobfile import read_job
from gridkit.jobs.reading.reader import Installed, JobReader
from gridkit.jobs.reading.sources import SOURCES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.reading.input_files import InputFiles


class _AnyName(Collection[str]):
    """Accepts every app and script name, since only the broker knows which it has."""

    def __contains__(self, name: object) -> bool:
        return "/" not in str(name)

    def __iter__(self) -> Iterator[str]:
        return iter(["app"])

    def __len__(self) -> int:
        return 1


class Upload:
    """A job packed for a broker. It is checked here too, which finds its files and faults early."""

    def __init__(
        self,
        job: Job,
        text: str,
        filename: str,
        sandbox: InputFiles,
        amend: Callable[[Attributes], None],
    ) -> None:
        amended: list[ClassAd] = []

        def amend_and_keep(attributes: Attributes) -> None:
            amend(attributes)
            make_entries_local(attributes, sandbox)
            amended.append(attributes.ad.copy())

        def installed(name: str) -> Installed:
            return Installed(name=name, apps=_AnyName(), scripts=_AnyName())

        reader = JobReader(job, sandbox, installed, amend_and_keep)
        submission = reader.admit(text, filename)
        self.submission = submission
        self.warnings, self._rows = submission.warnings, submission.rows
        self.job = job
        self._sandbox = sandbox
        ad = amended[0]
        self._has_default_app = not job.nodes and "Executable" not in ad
        spell_out(ad, reader.spelled_out)
        if job.nodes:
            ads = [parse_ad(node["ad"]) for node in job.nodes]
            for (
                at,
                sweep,
            ) in reader.sweeps.items():  # whose ads in the record have lost their source
                ads[at] = amended[1 + at]
                spell_out(ads[at], sweep.spelled_out)
                for stored, source in sweep.located.items():
                    sandbox.add(stored, source, shared=False)
            _write_nodes_in_place(ad, job, ads)
        else:
            for stored, source in sandbox.located.items():
                sandbox.add(stored, source, shared=False)
        _refuse_other_matches(sandbox)
        # The broker gives every workunit the files at the top that nothing names.
        tops = {stored.partition("/")[0] for stored in sandbox.sources if "/" in stored}
        if not job.nodes and (named_in_part := sorted(tops.intersection(job.files))):
            ad["InputSandbox"] = [*filter(None, [ad.get("InputSandbox")]), *named_in_part]
        self._text = text if ad == read_job(text, filename).ad else unparse(ad)
        own = sandbox.remove(JOB_FILE)
        if own and not (os.path.exists(filename) and os.path.samefile(own, filename)):
            raise BadInput(f"a job that is sent to a broker cannot have an input named {JOB_FILE}")
        self.size = sandbox.size() + len(self._text)

    def add_attribute(self, name: str, value: object) -> None:
        ad = read_job(self._text, JOB_FILE).ad
        ad[name] = value
        self._text = unparse(ad)

    def write(self, sink: tarstream.Sink) -> None:
        packed = tarstream.compressing(sink, self.size)
        tar = tarstream.Writer(packed)
        try:
            tar.add_bytes(JOB_FILE, self._text.encode(), 0o644, self.job.submitted)
            self._sandbox.pack(tar, "")
            tar.finish()
        finally:
            packed.close()

    def ads(self) -> Iterator[ClassAd]:
        """The ads that stand for the job in a match: each node's, or the first workunit's."""
        self._rows.seek(0)
        plan, line = Plan(self.job), "" if self.job.nodes else self._rows.readline().decode()
        for index in range(len(self.job.nodes) or 1):
            ad = plan.ad(index, line).copy()
            for name in SOURCES:
                ad.pop(name, None)
            if self._has_default_app:  # which only the broker knows
                ad.pop("Executable", None)
            if self.job.subproject:
                ad["Subproject"] = self.job.subproject
            yield ad

    def fingerprint(self, *options: object) -> str:
        """A hash that identifies a rerun of the same command on the same files."""
        import hashlib

        files = [
            (stored, (found := os.stat(source)).st_size, found.st_mtime_ns)
            for stored, source in sorted(self._sandbox.sources.items())
        ]
        ad = read_job(self._text, JOB_FILE).ad
        ad.pop("ExpiryTime", None)  # --valid moves it
        return hashlib.sha256(ascii((unparse(ad), files, options)).encode()).hexdigest()[:32]


def _refuse_other_matches(sandbox: InputFiles) -> None:
    """The broker matches ForEach anew, in one folder that has all of the job's files."""
    held = sandbox.stored_paths() if sandbox.for_each else []
    for pattern, found in sandbox.for_each.items():
        for other in sorted(
            inputs.would_match(pattern, held) - set(map(inputs.stored_path, found))
        ):
            raise BadInput(
                f"ForEach: {printable(pattern)} would also take {printable(other)}, which comes "
                "from another folder; name one of them by its absolute path"
            )


def _write_nodes_in_place(ad: ClassAd, job: Job, ads: list[ClassAd]) -> None:
    """Write the resolved nodes into the ad, so that they need no file and inherit nothing."""
    for name in ("InputSandbox", "InputSandboxBaseURI", "Requirements", "Rank"):
        ad.pop(name, None)
    ad["Nodes"] = [ClassAd({**own, "NodeName": node["name"]}) for node, own in zip(job.nodes, ads)]
    ad["Dependencies"] = [
        [[job.nodes[at]["name"] for at in node["after"]], node["name"]]
        for node in job.nodes
        if node["after"]
    ]
