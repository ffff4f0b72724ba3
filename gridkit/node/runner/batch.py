"""The runner as a batch system starts it: on another machine, with the bundle on a shared folder.

Nothing there is locked, and what the head node wrote may take a while to become visible.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time

from gridkit.base.errors import EXIT_OK, EXIT_TRY_LATER
from gridkit.base.files import list_folder
from gridkit.bundle.folder import extent_of
from gridkit.bundle.records import ROLES, Report
from gridkit.bundle.shared import NO_LAUNCHER, RUNNER, SharedFolder
from gridkit.bundle.versions import Versions
from gridkit.node.features.batch_clock import batch_job_id
from gridkit.node.features.job import Allocation
from gridkit.node.runner.batch_job.filling import run_job
from gridkit.node.runner.batch_job.job_clock import MARGIN
from gridkit.node.runner.batch_job.job_runner import provide_features, why_not_to_start
from gridkit.node.runner.batch_job.job_scratch import job_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.bundle.records import Manifest

_LOOK_SECONDS = 0.1
_PULSE_SECONDS = (0.25, 5.0)  # the least and the most


class _Folder(SharedFolder):
    ended_from_outside = False
    _started = _written = 0

    def count_start(self, started: int) -> None:
        self._started = started
        if started == 1:
            self.flush_count()

    def flush_count(self) -> None:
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


def _keep_pulse(folder: SharedFolder, delay: int) -> None:
    """Runs in a thread, so that a long copy of inputs or results does not look like death."""
    least, most = _PULSE_SECONDS
    count = 0
    while True:
        time.sleep(max(least, min(most, delay / 4)))
        count += 1
        try:
            folder.beat(count)
            folder.refresh()  # for the orders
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


def _run_as_its_owner(folder: _Folder, manifest: Manifest, job: Allocation, root: str) -> str:
    """Run the bundle, under another account if it takes that. Returns a claim if it cannot."""
    if manifest.launcher or manifest.node_launcher:
        from copy import deepcopy

        from gridkit.base.unix.landlock import abi
        from gridkit.node.confinement.node_launch import run_launched

        if (manifest.launcher or not abi()) and run_launched(folder, deepcopy(manifest), job, root):
            return ""
        if manifest.launcher:
            return NO_LAUNCHER
    run_job(folder, manifest, job)
    return ""


def _given_cores(manifest: Manifest) -> int:
    """The CPU affinity is no guide: without control groups it has other jobs' cores too."""
    given = os.environ.get("GRIDKIT_JOB_CORES", "")
    return max(int(given) if given.isdecimal() else 0, int(manifest.variables["GRIDKIT_CPUS"]))


def _run_in_scratch(folder: _Folder, manifest: Manifest, job: Allocation) -> None:
    root = os.path.expandvars(manifest.scratch_root)
    with job_scratch(root) as scratch:
        manifest.scratch_root = scratch
        manifest.private = [*manifest.private, os.path.dirname(scratch)]
        if manifest.cache:  # only its name, since the head node does not know this folder
            manifest.cache = f"{os.path.dirname(scratch)}/{manifest.cache}"
        provide_features(f"{scratch}/batch-job", job)
        if claim := why_not_to_start(manifest) or _run_as_its_owner(folder, manifest, job, root):
            folder.change_claim(claim)
            folder.publish(0, Report(outcomes=[], returned=[t["index"] for t in manifest.tasks]))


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
    job_id = batch_job_id(os.environ) or os.path.basename(path)
    job = Allocation(job_id=job_id, start=start - MARGIN, wall=wall)
    job.cores, job.memory = _given_cores(manifest), megabytes << 20
    _run_in_scratch(folder, manifest, job)
    # Otherwise the collector is to wait for the batch system, which knows why.
    if not folder.ended_from_outside or folder.is_cancelled():
        folder.mark_finished()


def main(argv: list[str]) -> int:
    # Until a runner takes the signal over, it must still let the scratch folder be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        run(argv[0], *map(int, argv[1:]))
    except OSError as error:
        print(f"gridkit runner: {error}", file=sys.stderr)
        return EXIT_TRY_LATER
    return EXIT_OK
