"""The back end for one queue of any batch system.

It reads and writes only the site's own disk. Its agent runs the commands and mirrors the bundles.
"""

from __future__ import annotations

import contextlib
import math
import os

from gridkit.backends.batch import settings, sizing
from gridkit.backends.batch.agent_folder import (
    SUBMITTED,
    BatchJob,
    BatchSubmission,
    SiteBundle,
    confining,
    has_waited,
)
from gridkit.backends.batch.agent_link import AgentLink
from gridkit.backends.batch.scheduler import OPEN, QUEUEING, BatchQueue
from gridkit.backends.interface import GONE, QUEUED, RUNNING, UNKNOWN, Backend, Pace, Whereabouts
from gridkit.backends.launcher import LAUNCHER, launcher_for, unconfinable
from gridkit.base.errors import printable
from gridkit.base.files import list_folder, remove_file, remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.agent_folder import ClusterState
    from gridkit.backends.batch.scheduler import Scheduler
    from gridkit.backends.interface import BackendPaths, Launch, Needs
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Outcome

_SHARE_QUEUED = 0.1  # of its slots, in a queue that others have filled


def backend_for(kind: str, system: type[Scheduler]) -> type[Backend]:
    class OfKind(BatchBackend):
        KIND = kind
        SYSTEM = system
        OPTIONS = (*settings.OPTIONS, LAUNCHER, *system.OPTIONS)

    return OfKind


class BatchBackend(Backend):
    KIND: str
    SYSTEM: type[Scheduler]
    RETIRES_LOCAL = True
    GUESSES = True  # the time and memory that a job does not state; if not, they have no limit

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, {**settings.DEFAULTS, **options})
        self.agent = AgentLink(paths, self.SYSTEM, self.options)
        self._folder, self._mirror = self.agent.folder, self.agent.mirror
        self._ce = os.path.basename(paths.folder)

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        from gridkit.backends.batch.set_up import set_up

        set_up(paths, cls.SYSTEM, options)

    @property
    def _state(self) -> ClusterState:
        return self.agent.state

    @property
    def _queue(self) -> BatchQueue:
        return self.agent.queue

    @property
    def _has_whole_nodes(self) -> bool:
        is_given = self._queue.whole_nodes or self.options.get("whole_nodes")
        return bool(is_given) or self.SYSTEM.asks_for_whole_nodes(self.options)

    @property
    def _sizing(self) -> sizing.Sizing:
        return sizing.Sizing(
            self._folder,
            self._ce,
            self.options,
            self._queue,
            whole_nodes=self._has_whole_nodes,
            guesses=self.GUESSES,
        )

    @property
    def slots(self) -> int:
        return int(self.options.get("slots") or max(1, self._queue.usable))

    def room(self) -> int:
        """The queue's free cores plus a tenth of its slots. The extra jobs gain priority."""
        takes_jobs = self._queue.usable and self._queue.state in (OPEN, QUEUEING)
        if (
            not takes_jobs
            or self.agent.trouble
            or self._state.fault
            or self._ce in self._state.full
            or self._folder.why_paused(self._ce)
        ):
            return 0
        return min(self.slots, self._free_cores() + math.ceil(self.slots * _SHARE_QUEUED))

    def has_free_cores(self, held: int, cpus: int) -> bool:
        """Idle cores are not believed of a queue in which our jobs have waited beside them."""
        free = min(self.room(), self._free_cores())
        is_open = self._queue.state == OPEN and self._ce not in self._state.stalled
        return is_open and held + max(cpus, self._node_cores()) <= free

    def _node_cores(self) -> int:
        cores = (shape[0] for shape in self._queue.shapes if self._has_whole_nodes)
        return min(self.slots, min(cores, default=0))

    def lanes(self, needs: Needs) -> int:
        if not self._has_whole_nodes:
            return 1
        return max(1, min(self._sizing.size(needs).lanes, self.slots // needs.cpus))

    def _own(self) -> Sequence[int]:
        return self._state.own.get(self._ce, (0, 0, 0))

    def _free_cores(self) -> int:
        return min(self.slots, self._queue.idle + self._own()[2])

    def pace(self) -> Pace:
        seconds = min(self.options["bundle_time"], self._queue.seconds / 2 or math.inf)
        return Pace(
            seconds=seconds,
            least_seconds=seconds / 100,
            ahead_seconds=seconds / 10,
            queues=self.slots >= self._queue.usable,
            deepest=4,
            replans=False,
            node_cores=self._node_cores(),
        )

    def refusal(self, needs: Needs) -> str:
        if needs.obstacle:
            return needs.obstacle
        if needs.confined_app and (
            lack := self._folder.why_barred(confining(self._ce, needs.job_id))
        ):
            return unconfinable(f"the app {needs.confined_app}", lack)
        if needs.account and not self.options.get("launcher"):
            return "it is not set to run jobs under another account"
        if self._queue.shapes and not self._sizing.nodes_for(needs):
            wanted = [f"{needs.cpus} cores" if needs.cpus > 1 else "a core"]
            wanted += [f"{needs.memory} MiB"] * bool(needs.memory)
            wanted += [f"{needs.gpus} GPUs" if needs.gpus > 1 else "a GPU"] * bool(needs.gpus)
            return f"none of its nodes has {' and '.join(wanted)}"
        if needs.seconds and (longest := self._sizing.longest(needs)) < needs.seconds:
            return f"the workunits take longer than its limit of {longest // 60} min"
        return self._folder.why_barred(self._work(needs))

    def _work(self, needs: Needs) -> str:
        return f"{self._ce}-{needs.job_id}-{needs.cpus}-{needs.memory}-{needs.gpus}"

    def observe(self) -> str:
        return self.agent.observe() or self._hindrance()

    def last_trouble(self) -> str:
        return self.agent.trouble

    def hang(self) -> str:
        return self.agent.hang()

    def transfer(self) -> str:
        return self.agent.transfer()

    def _hindrance(self) -> str:
        name, word = self.SYSTEM.NAME, self.SYSTEM.QUEUE
        if self._state.queues and not self._queue.usable:
            return f"{name} has no usable node in a {word} {self.options[word]}"
        if paused := self._folder.why_paused(self._ce):
            return paused
        reason = self._state.held.get(self._ce)
        return f"{name} will not start its jobs: {printable(reason)}" if reason else ""

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        queue, (running, waiting, _), free = self._queue, self._own(), self._free_cores()
        running, waiting = queue.running - running, queue.waiting - waiting
        wait = 0 if free else math.ceil(max(1, queue.waited / max(1, queue.waiting)))
        cores, memory, gpus = map(max, zip([0, 0, 0], *([*each, 0] for each in queue.shapes)))
        limits = ("GlueCEPolicyMaxWallClockTime", "GlueCEPolicyMaxCPUTime")
        return {
            "GlueCEName": self.options[self.SYSTEM.QUEUE],
            "GlueCEInfoHostName": self.options["controller"],
            "GlueCEInfoLRMSType": self.KIND,
            "GlueCEStateStatus": queue.state,
            "GlueCEStateFreeJobSlots": free,
            "GlueCEStateFreeCPUs": free,
            "GlueCEStateRunningJobs": running,
            "GlueCEStateWaitingJobs": waiting,
            "GlueCEStateTotalJobs": running + waiting,
            "GlueCEStateEstimatedResponseTime": wait,
            "GlueCEStateWorstResponseTime": wait and max(2 * wait, queue.seconds),
            "GlueSubClusterLogicalCPUs": queue.usable,
            "GlueHostArchitectureSMPSize": cores,
            "GlueHostMainMemoryRAMSize": memory,
            "GPUs": gpus,
            "TotalGPUs": max(gpus, queue.gpus),
            **dict.fromkeys(limits if queue.seconds else (), queue.seconds // 60),
        }

    def submit(self, launches: Sequence[Launch]) -> None:
        from gridkit.backends.batch.runner_code import drop_runners_but, keep_runner
        from gridkit.node.runner.limits import longest_that_fits

        self._folder.make()
        self._mirror.make()
        runner = keep_runner(self._folder.runners)
        if not self._folder.numbers():
            drop_runners_but(runner)
        sizes = self._sizes(launches)
        times = [
            self._sizing.seconds(each.needs, each.manifest, size.lanes)
            for each, size in zip(launches, sizes)
        ]
        # The same for all of them, so that they share an array. 0 is no limit.
        wall = max(each for each, _ in times) if all(each for each, _ in times) else 0
        for launch, size in zip(launches, sizes):
            manifest = launch.manifest
            if wall:  # or no batch job would ever dare to start one
                fits = longest_that_fits(wall - sizing.SECONDS_TO_START)
                manifest.expected_seconds = min(manifest.expected_seconds, fits)
            manifest.memory = size.each
            manifest.scratch_root = self.options.get("scratch", "")
            if account := launch.needs.account:
                manifest.launcher = launcher_for(self.options.get("launcher", ()), account)
            if account := launch.needs.spare_account:
                manifest.node_launcher = launcher_for(self.options.get("launcher", ()), account)
            launch.folder.create(manifest)
        self._mirror.note_staged(launches[0].needs.job_id)
        for launch, size, (_, most) in zip(launches, sizes, times):
            submission = self._submission(launch.needs, size, wall, most)
            submission.runner, manifest = runner, launch.manifest
            if manifest.is_in_place:
                submission.options = {**self.options, "in_place": True}
            self._folder.add(os.path.basename(launch.folder.path), submission)
        self.agent.wake()

    def _sizes(self, launches: Sequence[Launch]) -> list[sizing.Size]:
        """A manifest has fewer lanes than a node allows if a cap holds its job back."""
        sizes = [self._sizing.size(launch.needs) for launch in launches]
        for launch, size in zip(launches, sizes):
            size.lanes = min(size.lanes, launch.manifest.lanes or size.lanes)
        return sizes

    def _submission(
        self, needs: Needs, size: sizing.Size, wall: int, most: float
    ) -> BatchSubmission:
        least = {sizing.SECONDS: math.ceil(needs.seconds) + sizing.SECONDS_TO_START}
        if size.least_megabytes:
            least[sizing.MEGABYTES] = size.least_megabytes
        return BatchSubmission(
            ce=self._ce,
            options=self.options,
            job_id=needs.job_id,
            work=self._work(needs),
            apps=list(needs.apps.values()),
            reuses_inputs=needs.reuses_inputs,
            scientist=needs.scientist,
            subproject=needs.subproject,
            cpus=needs.cpus * size.lanes,
            megabytes=size.megabytes,
            gpus=needs.gpus * size.lanes,
            seconds=wall,
            shape=self._sizing.shape(needs),
            each_megabytes=size.each,
            least=least,
            may_grow=[sizing.SECONDS] * (0 < wall < most) + [sizing.MEGABYTES] * size.may_grow,
        )

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        self.agent.find_trouble()
        states = [self._state_of(each) for each in self._adopted(bundles)]
        if set(states) - {GONE}:
            self.agent.start()
        return states

    def _state_of(self, bundle: SiteBundle) -> str:
        if bundle.claimant() == SUBMITTED:
            state = bundle.state() or QUEUED
            return UNKNOWN if state == RUNNING and self.agent.trouble else state
        if bundle.is_discarded():
            return GONE
        # The cluster has never seen it, so it is free to go to another CE.
        is_unwanted = self.agent.trouble or bundle.claimant() or bundle.is_recalled()
        return GONE if is_unwanted and bundle.take_back() else QUEUED

    def _adopted(self, folders: Sequence[BundleFolder]) -> list[SiteBundle]:
        """Have the agent look for each bundle that has no submission.

        The released version may have sent it, or a power cut may have taken the submission.
        """
        bundles, known = [SiteBundle(each.path) for each in folders], self._folder.numbers()
        strays = [each for each in bundles if each.number not in known]
        released = self._folder.released_jobs() if strays else {}
        for bundle in strays:
            if not bundle.is_discarded() and bundle.take_back():
                continue
            options = dict(self.options)
            if bundle.number in released:  # --shared may have changed since
                options["shared"] = released[bundle.number]["bundle"].rsplit("/", 3)[0]
            self._folder.make()
            bundle.adopt()
            self._folder.add(bundle.number, BatchSubmission(ce=self._ce, options=options))
        if strays:
            self.agent.wake()
        return bundles

    def whereabouts(self, bundle: BundleFolder) -> Whereabouts:
        state, name = self._state, self.SYSTEM.NAME
        fields = state.batch_jobs.get(os.path.basename(bundle.path))
        if not fields:
            is_full = self._ce in state.full
            reason = f"{name}: a limit on submitted jobs has been reached" if is_full else ""
            return Whereabouts(reason=reason, is_stuck=is_full)
        job = BatchJob(**fields)
        return Whereabouts(
            batch_job=printable(job.id),
            node=printable(job.node),
            reason=f"{name}: {printable(job.reason)}" if job.reason and job.waits_since else "",
            # It cannot be taken back while the CE is out of reach, so no other waits for it.
            is_stuck=not self.agent.trouble and has_waited(job, state.looked, self.options["poll"]),
        )

    def limit_on_following(self) -> str:
        if not self.SYSTEM.carries_files(self.options):
            return ""
        return "shares no folder with its nodes, so output comes slowly, and some only at the end"

    def learn_from(self, bundle: BundleFolder, outcomes: Sequence[Outcome]) -> Mapping[int, str]:
        asked = self._folder.submission(os.path.basename(bundle.path))
        if not asked or not asked.may_grow:
            return {}
        use = self._folder.use_of(asked.job_id)
        before = use.least_seconds, use.short_megabytes, use.peak_megabytes
        lacked = sizing.learn(use, asked, outcomes)
        if before != (use.least_seconds, use.short_megabytes, use.peak_megabytes):
            self._folder.save_use(asked.job_id, use)
        return lacked

    def why_ended(self, bundle: BundleFolder) -> tuple[str, str]:
        return SiteBundle(bundle.path).ending()

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        """One that has been submitted is gone once the agent has claimed it from the runner."""
        fresh = [each for each in bundles if not SiteBundle(each.path).take_back()]
        for bundle in fresh:
            bundle.recall()
        if fresh:
            self.agent.wake()

    def cancel(self, bundles: Sequence[BundleFolder]) -> None:
        fresh = [each for each in self._adopted(bundles) if not each.is_cancelled()]
        for bundle in fresh:
            bundle.cancel()
        if fresh:
            self.agent.wake()

    def discard(self, bundle: BundleFolder) -> None:
        remove_file(bundle.manifest_path)
        with contextlib.suppress(OSError):  # The agent was writing to it, and removes the rest.
            remove_tree(bundle.path)
        self.agent.wake()

    def staged_jobs(self) -> list[str]:
        return list_folder(self._mirror.staged)

    def unstage(self, job_id: str) -> None:
        self._folder.forget_use(job_id)
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{self._mirror.staged}/{job_id}", f"{self._mirror.to_unstage}/{job_id}")
        self.agent.wake()
