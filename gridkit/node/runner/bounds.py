"""What a bundle must keep to: the versions of its apps, and the room for its results."""

from __future__ import annotations

import time

from gridkit.base.files import remove_tree, spare_room
from gridkit.bundle.folder import BundleFolder, extent_of
from gridkit.bundle.records import FAILED, ROLES, SPOILED, Manifest, Outcome, Task
from gridkit.bundle.versions import CHANGED, Versions
from gridkit.node.runner.children import TICK
from gridkit.node.runner.disk_watch import FASTEST_WRITER


class Bounds:
    def __init__(self, folder: BundleFolder, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self._versions = Versions(manifest.versions)
        self._bytes = 0
        self._ample_until = 0.0  # no writer could use up the spare room sooner

    def has_room(self) -> bool:
        """Whether another workunit may start. Only on the site is its disk within reach."""
        if 0 < self._manifest.most_bytes < self._bytes:
            return False
        if not self._manifest.bells or time.monotonic() < self._ample_until:
            return True
        spare = spare_room(self._folder.path)
        self._ample_until = time.monotonic() + min(TICK, spare / FASTEST_WRITER)
        return spare > 0

    def refusal(self, task: Task) -> Outcome | None:
        if self._manifest.versions and any(map(self._versions.differs, _programs(task))):
            return _spoiled(task.index, time.time())
        return None

    def judge(self, task: Task, outcome: Outcome) -> Outcome:
        """The outcome, unless the attempt's results cannot be kept."""
        manifest, results = self._manifest, f"{self._folder.results}/{task.index}"
        for path in _programs(task) if manifest.versions else ():
            if self._versions.changed_under(path, outcome.started):
                remove_tree(results)
                return _spoiled(task.index, outcome.started)
        if manifest.disk_cap:
            size = extent_of(results)[1]
            if size > manifest.disk_cap:
                remove_tree(results)
                outcome.verdict, outcome.exhausted = FAILED, True
                outcome.cause = f"its results are over the disk cap of {manifest.disk_cap:,} bytes"
                outcome.detail = f"they take {size:,} bytes"
            self._bytes += size
        return outcome


def _programs(task: Task) -> list[str]:
    return [words[0] for role in ROLES if (words := getattr(task, role))]


def _spoiled(index: int, started: float) -> Outcome:
    return Outcome(index=index, started=started, verdict=SPOILED, status=None, cause=CHANGED)
