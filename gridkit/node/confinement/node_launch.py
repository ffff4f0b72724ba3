"""Running a batch job's bundle under another account, on a node that has no Landlock."""

from __future__ import annotations

import os

from gridkit.base.copying import copy_tree
from gridkit.base.files import write_atomically
from gridkit.bundle.folder import BundleFolder, read_report
from gridkit.node.confinement.relay import RELAY_FAULTS, new_workspace, open_to_all, relay
from gridkit.node.runner.environment import bundle_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.records import Manifest


class _Republished(BundleFolder):
    """Has the batch job's folder publish each report, since it adds what the head node needs."""

    def __init__(self, shared: BundleFolder, draft: str) -> None:
        super().__init__(shared.path)
        self._shared, self._draft = shared, draft

    def publish_bytes(self, number: int, report: bytes) -> None:
        write_atomically(self._draft, report, durable=False)
        self._shared.publish(number, read_report(self._draft))
        self.close_count()


def run_launched(folder: BundleFolder, manifest: Manifest, scratch_root: str) -> bool:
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
        words, carried = fields.get("command", []), fields.get("carried", [])
        carried[:] = map(copied, carried)
        words[:] = [
            copied(word)
            if word in manifest.spares.values()
            else word.replace(named, files).replace(manifest.input_folder, files)
            for word in words
        ]
    open_to_all(job)
    variables = bundle_variables(manifest, is_batch_job=True)
    manifest.variables = {
        name: variables[name] for name in variables.keys() - {"HOME", "USER", "LOGNAME"}
    }
    manifest.input_folder, manifest.cache = files, ""
    manifest.launcher, manifest.workspace = manifest.node_launcher, new_workspace(scratch_root)
    relayed = _Republished(folder, f"{manifest.scratch_root}/report")
    try:
        relay(relayed, manifest)
    except RELAY_FAULTS:
        if folder.started():
            raise
        return False
    finally:
        relayed.close_count()
    return True
