"""The runner: a process of its own that works through one bundle and reports as it goes."""

from __future__ import annotations

import errno
import os
import time

from gridkit.base.bells import ring
from gridkit.base.files import remove_tree
from gridkit.bundle.folder import MARK, BundleFolder
from gridkit.bundle.records import SPOILED, Report, Task
from gridkit.node.attempt import Attempt
from gridkit.node.children import TICK, Children
from gridkit.node.sandbox import BROKER_INFO
from gridkit.node.streams import Captures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_FULL_BELOW = 64 << 10
_LOW_BELOW = 1 << 20
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME")


def scratch_folder(bundle: BundleFolder, scratch_root: str) -> str:
    """Where the bundle's workunits have their scratch folders."""
    if not scratch_root:
        return f"{bundle.path}/scratch"
    import zlib

    site = zlib.crc32(os.fsencode(bundle.path))
    return f"{scratch_root}/gridkit-{os.path.basename(bundle.path)}-{site:08x}"


class Runner:
    def __init__(self, path: str) -> None:
        self.folder = BundleFolder(path)
        self.manifest = manifest = self.folder.manifest()
        self.scratch = scratch_folder(self.folder, manifest.scratch_root)
        self.children = Children(path)
        self.captures = Captures(path)
        self.cancelled = False
        self.broker_info = f"{path}/{BROKER_INFO}" if manifest.broker_info else ""
        self.variables = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **manifest.variables,
            MARK: path,
        }
        if self.broker_info:
            self.variables["GLITE_WMS_RB_BROKERINFO"] = self.broker_info
            self.variables["EDG_WL_RB_BROKERINFO"] = self.broker_info
        self._disks = [path, manifest.scratch_root] if manifest.scratch_root else [path]
        self._waiting = list(reversed(manifest.tasks))
        self._report = Report(outcomes=[], returned=[])
        self._reports = 0
        self._next_tick = 0.0
        self._give_up_at = time.monotonic() + manifest.patience

    def run(self) -> None:
        counter = os.open(self.folder.counter, os.O_WRONLY)
        started = 0
        self._when_there_is_room(self._write_broker_info)
        while True:
            if started or self.folder.is_recalled():
                self.tick()
            while self._waiting and self.is_disk_low():
                self.children.pause()
                self.tick()
            if not self._waiting:
                break
            task = Task(**{**self.manifest.shared, **self._waiting.pop()})
            started += 1
            self.folder.count_start(counter, started)
            if not os.path.isdir(self.scratch):
                self._make_scratch()
            outcome = Attempt(self, task).run()
            self._report.outcomes.append(outcome)
            if outcome.verdict == SPOILED or self.children.told_to_stop:
                self._hand_back()
        remove_tree(self.scratch)
        self._when_there_is_room(self._publish)

    def tick(self) -> None:
        """Look for orders and publish what has finished, at most once a tick."""
        now = time.monotonic()
        if now < self._next_tick:
            return
        self._next_tick = now + TICK
        recalled = self.folder.is_recalled()
        self.cancelled = recalled and self.folder.is_cancelled()
        if recalled or now > self._give_up_at or self.children.told_to_stop:
            self._hand_back()
        try:
            self._publish()
        except OSError:
            pass  # The next tick tries again, and the end insists.

    def is_disk_full(self) -> bool:
        return self._has_less_than(_FULL_BELOW)

    def is_disk_low(self) -> bool:
        return self._has_less_than(_LOW_BELOW)

    def _has_less_than(self, size: int) -> bool:
        for path in self._disks:
            try:
                disk = os.statvfs(path)
            except OSError:
                continue  # whatever uses the folder next will name the fault
            # Some network file systems report no sizes at all.
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < size:
                return True
        return False

    def _make_scratch(self) -> None:
        try:
            os.mkdir(self.scratch, 0o700)
        except OSError:
            pass  # The attempt fails for want of it, and its outcome says so.

    def _write_broker_info(self) -> None:
        if self.broker_info:
            with open(self.broker_info, "w", encoding="utf-8") as file:
                file.write(self.manifest.broker_info)

    def _hand_back(self) -> None:
        self._report.returned += [task["index"] for task in self._waiting]
        self._waiting.clear()

    def _publish(self) -> None:
        if self._report.outcomes or self._report.returned:
            self.folder.publish(self._reports, self._report)
            self._reports += 1
            self._report = Report(outcomes=[], returned=[])
            if self.manifest.bells:
                ring(self.manifest.bells)

    def _when_there_is_room(self, write: Callable[[], None]) -> None:
        while True:
            try:
                return write()
            except OSError as error:
                hopeless = self.children.told_to_stop or self.folder.is_cancelled()
                if hopeless or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self.children.pause()
