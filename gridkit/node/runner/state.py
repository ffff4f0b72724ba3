"""What the attempts in one bundle share: its folders, processes, orders and unsent outcomes."""

from __future__ import annotations

import os
import time
from functools import cached_property

from gridkit.base.unix.wakeup import wake_all
from gridkit.bundle.folder import MARK, BundleFolder
from gridkit.bundle.records import Manifest, Report, Task
from gridkit.node.features.folder import FeatureFolder
from gridkit.node.features.job import job_values
from gridkit.node.features.source import machine_location
from gridkit.node.runner.children import TICK, Children
from gridkit.node.runner.disk_watch import DiskWatch
from gridkit.node.runner.environment import bundle_variables
from gridkit.node.runner.limits import Limits, NodeLimits
from gridkit.node.runner.memory_watch import MemoryWatch
from gridkit.node.sandbox.scratch_space import BROKER_INFO, ScratchSpace
from gridkit.node.sandbox.streams import Captures
from gridkit.node.usage import memory_kills

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.confinement.confiner import Confiner
    from gridkit.node.proxy.keeper import ProxyKeeper
    from gridkit.node.storage.session import Session

_SIGNAL_LAG = 1.0
_REST_EACH, _LONGEST_REST = 0.01, 0.5  # seconds after a report, for each of its outcomes and in all


class RunnerState:
    IS_BATCH_JOB = False
    _kill_counter = ""  # of a control group that has only this batch job in it

    def __init__(self, folder: BundleFolder, manifest: Manifest, scratch: str) -> None:
        self.folder = folder
        self.manifest = manifest
        path = folder.path
        self.children = Children()
        self.captures = Captures(path)
        self.cancelled = False
        self.broker_info = f"{path}/{BROKER_INFO}" if manifest.broker_info else ""
        self.space = ScratchSpace(scratch, manifest, self.broker_info)
        self.disks = DiskWatch([folder.results, *filter(None, [manifest.scratch_root])])
        self.memory = MemoryWatch()
        self.has_given_way = False  # a workunit was ended to leave memory for other lanes
        self.started = 0
        self.storage: Session | None = None  # once a workunit has used a storage element
        self._memory_kills, self._memory_kills_at = 0, 0.0
        self._node_limits = NodeLimits()
        self._features = FeatureFolder(f"{scratch}/features")
        self._shown: object = None  # what the features were last made from
        self._proxies: dict[str, ProxyKeeper] = {}
        self._own_variables = {"JOBFEATURES": self._features.path, MARK: path}
        if machine := machine_location(os.environ.get("MACHINEFEATURES")):
            self._own_variables["MACHINEFEATURES"] = machine
        if self.broker_info:
            self._own_variables["GLITE_WMS_RB_BROKERINFO"] = self.broker_info
            self._own_variables["EDG_WL_RB_BROKERINFO"] = self.broker_info
        self.variables = self._starting_variables()
        self._waiting = list(reversed(manifest.tasks))
        self._report = Report(outcomes=[], returned=[])
        self._reports = 0
        self._longest = manifest.expected_seconds
        self._next_tick = self._next_report = 0.0
        self._give_up_at = time.monotonic() + manifest.patience

    def _starting_variables(self) -> dict[str, str]:
        inherited = bundle_variables(self.manifest, is_batch_job=self.IS_BATCH_JOB)
        return {**inherited, **self._own_variables}

    def _turn_to_member(self, place: int) -> None:
        """Leave one of the jobs that share the bundle for another."""
        vars(self.manifest).update(self.manifest.members[place])
        self.variables = self._starting_variables()
        vars(self).pop("confiner", None)

    @cached_property
    def confiner(self) -> Confiner:
        from gridkit.node.confinement.confiner import Confiner

        return Confiner(self.manifest.private)

    def count_memory_kills(self) -> int:
        """The machine's kills for want of memory since the last call."""
        before, self._memory_kills = self._memory_kills, memory_kills()
        self._memory_kills_at = time.monotonic()
        return self._memory_kills - before

    def own_memory_kills(self) -> int:
        """The batch job's kills for want of memory so far; 0 if they are not counted apart."""
        return memory_kills(self._kill_counter) if self._kill_counter else 0

    def tick(self) -> None:
        """Look for orders and publish what has finished, at most once a tick."""
        self.follow_suspension()
        now = time.monotonic()
        if now < self._next_tick:
            return
        self._next_tick = now + TICK
        self._follow_orders()
        try:
            self.publish_news()
        except OSError:
            pass  # The next tick tries again, and the last publish waits for room.

    def _follow_orders(self) -> None:
        """Hand back what waits, if no more may start."""
        recalled = self.folder.is_recalled()
        self.cancelled = recalled and self.folder.is_cancelled()
        if recalled or time.monotonic() > self._give_up_at or self.children.told_to_stop:
            self._hand_back()

    def follow_suspension(self) -> None:
        if (seconds := self.children.take_stopped_seconds()) and self.IS_BATCH_JOB:
            self._node_limits.resume(seconds)
            self._give_up_at += seconds

    def publish_news(self) -> None:
        """Each report costs a sync and a commit, so very brief workunits share fewer of them."""
        now = time.monotonic()
        if now >= self._next_report and not self.folder.working_directories.is_resting():
            self._next_report = now + min(_LONGEST_REST, _REST_EACH * len(self._report.outcomes))
            self._publish()

    def publish_now(self) -> None:
        """Publish whatever is held back, since the whole job may be killed soon."""
        self._publish()

    def await_stop_signal(self) -> None:
        """Wait briefly for SIGTERM, which a batch system may send to the program first."""
        until = time.monotonic() + _SIGNAL_LAG
        while self.IS_BATCH_JOB and not self.children.told_to_stop and time.monotonic() < until:
            self.children.pause()

    def limits_for(self, task: Task) -> Limits:
        known = self.variables
        job_id = task.variables.get("GRIDKIT_JOB_ID") or known.get("GRIDKIT_JOB_ID", "")
        return Limits(task, self._node_limits, job_id, int(known.get("GRIDKIT_CPUS", 1)))

    def show_features(self, limits: Limits) -> None:
        if (shown := (self._features, limits.basis())) != self._shown:
            self._features.update(job_values(limits.allocation(), self._node_limits.score_per_core))
            self._shown = shown

    def proxy_for(self, task: Task) -> ProxyKeeper | None:
        if not task.proxy:
            return None
        from gridkit.node.proxy.keeper import ProxyKeeper
        from gridkit.node.proxy.renewal import RenewalRequest

        request = RenewalRequest(**task.proxy)
        # A renewal replaces the file, so a confined program must be given a folder.
        path = f"{self.space.path}/proxy-{request.servers[0].replace(':', '-')}/proxy"
        return self._proxies.setdefault(path, ProxyKeeper(path, request))

    def _hand_back(self) -> None:
        self._report.returned += [task["index"] for task in self._waiting]
        self._waiting.clear()

    def _publish(self) -> None:
        if self._report.outcomes or self._report.returned:
            self.folder.publish(self._reports, self._report)
            self._reports += 1
            self._report = Report(outcomes=[], returned=[])
            if self.manifest.bells:
                wake_all(self.manifest.bells)
