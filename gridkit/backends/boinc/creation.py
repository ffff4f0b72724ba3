"""Staging the inputs and templates of a batch of BOINC workunits, and creating it in bulk."""

from __future__ import annotations

import hashlib
import os

from gridkit.backends.boinc.project import ProjectFault, area, prefix_of
from gridkit.backends.boinc.spec import Unfit, WorkunitSpec
from gridkit.base.file_pack import spread
from gridkit.base.files import remove_tree, sync_all, write_atomically
from gridkit.bundle import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from gridkit.backends.boinc.project import Project, WorkunitRow
    from gridkit.backends.boinc.submission import BoincSubmission
    from gridkit.backends.boinc.templates import App
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Task


class _Spoiled(Unfit):
    verdict = records.SPOILED


class Recalled(Exception):
    """The bundle was recalled while its inputs were being copied."""


class Creation:
    """A bundle's workunits, staged and created together."""

    def __init__(
        self, project: Project, site: str, bundle: BundleFolder, sent: BoincSubmission
    ) -> None:
        job_id = sent.job_id
        self.prefix = prefix_of(site, job_id, sent.batch)
        self.manifest = bundle.manifest()
        self._project = project
        self._bundle = bundle
        self._job_prefix = prefix_of(site, job_id)
        self._relative = f"{area(site)}/jobs/{job_id}"
        self._folder = f"{project.root}/{self._relative}"
        self._lines: dict[str, dict[str, str]] = {}  # by app, and by workunit
        self._templates: dict[str, str] = {}  # the path for each text
        self._shared: dict[str, str] = {}  # the staged name for each path
        self._to_stage: list[str] = []

    def look_up(self) -> dict[str, WorkunitRow]:
        return self._project.workunits(self.prefix, assimilated_too=True)

    def unstage(self, tasks: Iterable[Task]) -> None:
        """Remove the unshared inputs of workunits that do not exist. BOINC removes the others."""
        for name in self._unshared_names(tasks):
            self._project.unstage(name)

    def remove_sums(self, tasks: Iterable[Task]) -> None:
        """Remove the checksum files of unshared inputs, unless BOINC's file deleter will."""
        for name in () if self._project.deletes_sums else self._unshared_names(tasks):
            self._project.remove_sum(name)

    def _unshared_names(self, tasks: Iterable[Task]) -> Iterator[str]:
        for task in tasks:
            for number in range(len(task.inputs) + len(task.carried)):
                yield f"{self.prefix}{task.index}-{number}"

    def remove_copies(self) -> None:
        """Remove the inputs that were copied and not staged."""
        remove_tree(f"{self._folder}/making")

    def add(self, task: Task, app: App, memory: int, most_bytes: int) -> None:
        spread(self.manifest.input_folder)
        spec = WorkunitSpec(task, self.manifest.input_folder, app.rules)
        name = f"{self.prefix}{task.index}"
        if not self._templates and not self._to_stage:
            self.remove_copies()
            self._project.share_folder(f"{self._folder}/making/files")
        inputs, own = dict.fromkeys(spec.inputs, ""), []
        for number, (known_as, path) in enumerate(spec.inputs.items()):
            if known_as in spec.shared:
                inputs[known_as] = self._share(path)
            else:
                own.append(f"{name}-{number}")
                self._copy(path, own[-1], stored=path not in task.carried)
        disk = app.disk_bound(spec, most_bytes)
        templates = (
            self._template("making/", app.input_template(inputs, memory, disk)),
            self._template("", app.output_template(spec, most_bytes)),
        )
        arguments = f' --command_line "{spec.arguments}"' if spec.arguments else ""
        self._lines.setdefault(app.name, {})[name] = (
            f"--wu_name {name} --wu_template {templates[0]} --result_template {templates[1]}"
            f"{arguments} {' '.join(own)}"
        )

    def make(self, limits: Mapping[str, int], lock: int) -> tuple[dict[str, WorkunitRow], str]:
        """Stage and create what was added. Returns the workunits that exist, and any complaint."""
        project, complaint = self._project, "create_work exited 0"
        try:
            self._stage(lock)
        except ProjectFault as fault:
            self._lines, complaint = {}, str(fault)
        live: dict[str, WorkunitRow] = {}
        while True:  # rows commit a megabyte at a time, so go on while that adds any
            for app, lines in self._lines.items():
                try:
                    if rest := [line for name, line in lines.items() if name not in live]:
                        project.create(app, limits, rest, lock)
                except ProjectFault as fault:
                    complaint = str(fault)
            before, live = len(live), self.look_up()
            if len(live) <= before or all(
                live.keys() >= each.keys() for each in self._lines.values()
            ):
                self.remove_copies()
                return live, complaint

    def _stage(self, lock: int) -> None:
        if self._templates:
            # The folder also has a mark for each shared input, by which it is removed in the end.
            templates = [f"{self._project.root}/{path}" for path in self._templates.values()]
            sync_all([*templates, self._folder])
        if self._to_stage:
            self._project.stage(f"{self._relative}/making/files", lock)
        paths = list(map(self._project.download_path, {*self._to_stage, *self._shared.values()}))
        if paths:
            buckets = set(map(os.path.dirname, paths))
            sums = [f"{path}.md5" for path in paths]
            sync_all([*paths, *sums, *buckets, os.path.dirname(min(buckets))])

    def _share(self, path: str) -> str:
        if path not in self._shared:
            name = self._job_prefix + hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            staged = self._project.download_path(name)
            # The tool writes the sum last.
            if not os.path.exists(f"{staged}.md5") or not os.path.getsize(f"{staged}.md5"):
                self._project.unstage(name)
                open(f"{self._folder}/{name}", "ab").close()
                self._copy(path, name, stored=True)
            self._shared[path] = name
        return self._shared[path]

    def _copy(self, path: str, name: str, *, stored: bool) -> None:
        known_as, target = os.path.basename(path), f"{self._folder}/making/files/{name}"
        if not os.path.exists(path) and not stored:
            if known_as not in records.STREAMS:
                raise Unfit(f"the input {known_as} is missing")
            path = os.devnull  # an empty stream is not stored
        if not os.path.exists(path):
            raise _Spoiled(f"the stored input {known_as} is gone")
        self._project.copy(path, target, self._stop_if_recalled)
        os.chmod(target, 0o644)
        self._to_stage.append(name)

    def _stop_if_recalled(self) -> None:
        if self._bundle.is_recalled():
            raise Recalled

    def _template(self, folder: str, text: str) -> str:
        """Write a template once, and return its path, for which BOINC has 63 characters."""
        if text not in self._templates:
            path = f"{self._relative}/{folder}{hashlib.sha256(text.encode()).hexdigest()[:16]}"
            whole = f"{self._project.root}/{path}"
            if self._project.text(path) != text:
                write_atomically(whole, text.encode(), durable=False)
            os.chmod(whole, 0o660)
            self._templates[text] = path
        return self._templates[text]
