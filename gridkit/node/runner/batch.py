"""The runner as a batch system starts it: on another machine, with the bundle on a shared folder.

Nothing there is locked, and what the head node wrote may take a while to become visible.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import time

from gridkit.base.errors import EXIT_OK, EXIT_TRY_LATER
from gridkit.base.files import list_folder, remove_tree
from gridkit.bundle.folder import extent_of
from gridkit.bundle.records import ROLES
from gridkit.bundle.shared import NO_LANDLOCK, RUNNER, SharedFolder
from gridkit.bundle.versions import Versions
from gridkit.node.features.folder import FeatureFolder
from gridkit.node.features.job import Allocation, job_values
from gridkit.node.features.timeleft import WALL, TimeLeft
from gridkit.node.runner.runner import Runner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.bundle.records import Manifest, Report

_WRITE_SECONDS = 1.0  # between writes to the shared folder, each of which costs the head node
_LOOK_SECONDS = 0.1
_PULSE_SECONDS = (0.25, 5.0)  # the least and the most
_HEAD_START = 5  # the batch system's clock began before this job's script did


class _Folder(SharedFolder):
    ended_from_outside = False
    _started = _written = 0

    def count_start(self, started: int) -> None:
        self._started = started
        if started == 1:
            self.write_count()

    def write_count(self) -> None:
        """Others see what is written only once the file is closed."""
        if self._written != self._started:
            super().count_start(self._started)
            self.close_count()
            self._written = self._started

    def publish(self, number: int, report: Report) -> None:
        for outcome in report.outcomes:
            outcome.extent = extent_of(f"{self.results}/{outcome.index}")
            self.ended_from_outside |= outcome.was_ended_from_outside
        super().publish(number, report)


class _Runner(Runner):
    IS_BATCH_JOB = True
    folder: _Folder
    _next_write = 0.0

    def note_no_landlock(self) -> None:
        self.folder.change_claim(NO_LANDLOCK)

    def publish_news(self) -> None:
        if time.monotonic() > self._next_write:
            self._next_write = time.monotonic() + _WRITE_SECONDS
            self.folder.write_count()
            super().publish_news()


def _keep_pulse(folder: SharedFolder, delay: int) -> None:
    """Runs in a thread, so that a long copy of inputs or results does not look like death."""
    least, most = _PULSE_SECONDS
    count = 0
    while True:
        time.sleep(max(least, min(most, delay / 4)))
        count += 1
        try:
            folder.beat(count)
        except OSError:
            continue  # The next beat tries again.


def _await(paths: Iterable[str], deadline: float) -> list[str]:
    """Returns those that are still not visible."""
    while (missing := [path for path in paths if not os.path.exists(path)]) and (
        time.monotonic() < deadline
    ):
        list_folder(os.path.dirname(missing[0]))  # NFS then forgets that it was absent
        time.sleep(_LOOK_SECONDS)
    return missing


def _insist_on(paths: Iterable[str], deadline: float) -> None:
    if missing := _await(paths, deadline):
        raise FileNotFoundError(f"{missing[0]} is not visible on {os.uname().nodename}")


def _use_spare_apps(manifest: Manifest) -> None:
    """Run the site's copy of each app that this node lacks, or has in another version."""
    versions, spares = Versions(manifest.versions), manifest.spares
    lacking = {
        app: spares[app] for app in spares if not os.path.exists(app) or versions.differs(app)
    }
    manifest.versions = {lacking.get(app, app): each for app, each in manifest.versions.items()}
    for fields in (manifest.shared, *manifest.tasks) if lacking else ():
        for role in fields.keys() & ROLES:
            fields[role][0] = lacking.get(fields[role][0], fields[role][0])


def _use_staged_inputs(manifest: Manifest) -> None:
    named = manifest.site_input_folder
    if named and not os.path.isdir(named):
        for fields in (manifest.shared, *manifest.tasks):
            words = fields.get("command", [])
            words[:] = [word.replace(named, manifest.input_folder) for word in words]


def _provide_features(folder: str, job: Allocation) -> None:
    """For a cluster whose own hooks do not say how long the job may run."""
    left = TimeLeft(os.environ)
    if not left.job or (job.wall and WALL not in left.ends):
        os.mkdir(folder)
        FeatureFolder(folder).update(job_values(job, None))
        os.environ["JOBFEATURES"] = folder


def _has_launched(folder: _Folder, manifest: Manifest, scratch_root: str) -> bool:
    """Run the bundle under another account, if it takes that and the node can."""
    if not manifest.node_launcher:
        return False
    from copy import deepcopy

    from gridkit.base.unix.landlock import abi
    from gridkit.node.confinement.node_launch import run_launched

    return not abi() and run_launched(folder, deepcopy(manifest), scratch_root)


def run(path: str, start: int, wall: int, megabytes: int, delay: int) -> None:
    """`wall` and `megabytes` are 0 for no limit. Files may take `delay` seconds to appear."""
    folder, deadline = _Folder(path), time.monotonic() + delay
    _insist_on([path], deadline)
    if not folder.claim(RUNNER):
        return
    threading.Thread(target=_keep_pulse, args=(folder, delay), daemon=True).start()
    _insist_on([folder.manifest_path, folder.results], deadline)
    manifest = folder.manifest()
    _insist_on(manifest.awaited, deadline)
    # An order is the absence of a file, so it means something only once there was time to see it.
    _await(folder.permits, deadline)
    _use_spare_apps(manifest)
    _use_staged_inputs(manifest)
    root = os.path.expandvars(manifest.scratch_root) or None
    manifest.scratch_root = tempfile.mkdtemp(prefix="gridkit-", dir=root)
    manifest.private = [*manifest.private, os.path.dirname(manifest.scratch_root)]
    if manifest.cache:  # only its name, since the head node does not know this folder
        manifest.cache = f"{os.path.dirname(manifest.scratch_root)}/{manifest.cache}"
    try:
        job = Allocation(job_id=os.path.basename(path), start=start - _HEAD_START, wall=wall)
        job.cores, job.memory = int(manifest.variables["GRIDKIT_CPUS"]), megabytes << 20
        _provide_features(f"{manifest.scratch_root}/batch-job", job)
        if not _has_launched(folder, manifest, root or ""):
            _Runner(folder, manifest).run()
    finally:
        remove_tree(manifest.scratch_root)
    # Otherwise the collector is to wait for the batch system, which knows why.
    if not folder.ended_from_outside or folder.is_cancelled():
        folder.mark_finished()


def main(argv: list[str]) -> int:
    try:
        run(argv[0], *map(int, argv[1:]))
    except OSError as error:
        print(f"gridkit runner: {error}", file=sys.stderr)
        return EXIT_TRY_LATER
    return EXIT_OK
