"""Running a batch job's bundle under another account, through the CE's launcher."""

from __future__ import annotations

import os

from gridkit.base.copying import copy_tree
from gridkit.base.files import write_atomically
from gridkit.bundle.folder import BundleFolder, read_report
from gridkit.bundle.records import ROLES
from gridkit.node.confinement.relay import RELAY_FAULTS, new_workspace, open_to_all, relay
from gridkit.node.features.timeleft import WALL
from gridkit.node.runner.batch_job.job_scratch import note_launch
from gridkit.node.runner.environment import bundle_variables
from gridkit.node.runner.limits import NodeLimits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.records import Manifest
    from gridkit.node.features.job import Allocation


class _Republished(BundleFolder):
    """Has the batch job's folder publish each report, since it adds what the head node needs."""

    def __init__(self, shared: BundleFolder, draft: str) -> None:
        super().__init__(shared.path)
        self._shared, self._draft = shared, draft

    def count_start(self, started: int) -> None:
        self._shared.count_start(started)
        self._shared.flush_count()

    def mark_current(self, index: int | None) -> None:
        self._shared.mark_current(None)
        if index is not None:
            self._shared.mark_current(index)

    def publish_bytes(self, number: int, report: bytes) -> None:
        write_atomically(self._draft, report, durable=False)
        self._shared.publish(number, read_report(self._draft))


def run_launched(
    folder: BundleFolder, manifest: Manifest, given: Allocation, scratch_root: str
) -> bool:
    """Returns whether the launcher started a runner. `manifest` is changed."""
    job = manifest.job_folder = f"{manifest.scratch_root}/job"
    files = f"{job}/files"
    os.mkdir(job)
    # The other account can open nothing in the shared folder, so it gets copies.
    if manifest.input_folder in manifest.awaited:
        copy_tree(manifest.input_folder, files)
    copies: dict[str, str] = {}

    def copied(path: str) -> str:
        if path not in copies:
            copies[path] = f"{files}/.gridkit-{len(copies)}/{os.path.basename(path)}"
            os.makedirs(os.path.dirname(copies[path]))
            if os.path.exists(path):
                copy_tree(path, copies[path])
        return copies[path]

    named = manifest.site_input_folder or manifest.input_folder
    for fields in (manifest.shared, *manifest.tasks):
        carried = fields.get("carried", [])
        carried[:] = map(copied, carried)
        for role in fields.keys() & ROLES:
            fields[role][:] = [
                copied(word)
                if word in manifest.spares.values()
                else word.replace(named, files).replace(manifest.input_folder, files)
                for word in fields[role]
            ]
    open_to_all(job)
    variables = bundle_variables(manifest, is_batch_job=True)
    manifest.variables = {
        name: variables[name]
        for name in variables.keys() - {"HOME", "USER", "LOGNAME", "JOBFEATURES"}
    }
    manifest.input_folder, manifest.cache = files, ""
    manifest.launcher = manifest.launcher or manifest.node_launcher
    manifest.workspace = new_workspace(scratch_root)
    note_launch(manifest.scratch_root, manifest.launcher, manifest.workspace)
    limits = NodeLimits()  # the other account cannot read this job's features
    manifest.batch_job = {**vars(given), "memory": given.memory or limits.memory}
    if given.start and WALL in limits.left.ends:
        manifest.batch_job["wall"] = limits.left.ends[WALL] - given.start
    relayed = _Republished(folder, f"{manifest.scratch_root}/report")
    try:
        relay(relayed, manifest)
    except RELAY_FAULTS:
        if folder.started():
            raise
        return False
    return True
