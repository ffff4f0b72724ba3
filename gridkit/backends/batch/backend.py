"""The back end for a partition of a Slurm cluster. See gridkit-slurm(7).

It only reads and writes files. Slurm's commands are run by an agent: see slurm_agent.
"""

from __future__ import annotations

import json
import math
import os
import re
import sys
import time
import zlib

import gridkit
from gridkit.backends.batch import settings
from gridkit.backends.batch.ledger import FORGOTTEN, REFUSED, AgentFolder, Entry, Ticket, numbers_in
from gridkit.backends.batch.staging import NotCopied, Stage
from gridkit.backends.batch.systems.slurm import ENDINGS, Cluster, Partition
from gridkit.backends.interface import ENDING, GONE, QUEUED, RUNNING, UNKNOWN, Backend, Pace
from gridkit.base.errors import BadInput, printable
from gridkit.base.files import read_end_of, remove_file
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.bundle.shared import RUNNER, WITHDRAWN, SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.ledger import Ledger
    from gridkit.backends.interface import BackendPaths, Launch, Needs
    from gridkit.bundle.folder import BundleFolder

_AGENT = "gridkit.backends.batch.agent"
_FIRST_LOOK_SECONDS = 2.0
_SECONDS_TO_START = 30  # of a batch job's time, for its prolog and the runner
_SHARE_QUEUED = 0.1  # of its slots, on a partition that others have filled
_LOG_BYTES = 1000
# A job's log knows of a memory kill inside it, and outlasts the controller's memory of the job.
_SIGNS_IN_LOG = {
    "OUT_OF_MEMORY": "oom.kill|exceeded (job )?memory limit",
    "PREEMPTED": "due to preemption",
    "TIMEOUT": "due to time limit",
    "NODE_FAIL": "due to node failure",
}
_CAUSES = {
    **ENDINGS,
    REFUSED: "its batch job was refused",
    FORGOTTEN: "its batch job is gone, cancelled or long forgotten",
}
_STATUS = {"up": "Production", "down": "Queueing", "drain": "Draining"}
_ABSENT = {"state": "absent", "seconds": 0, "shapes": []}


class SlurmBackend(Backend):
    OPTIONS = settings.OPTIONS
    RETIRES_LOCAL = True

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, {**settings.DEFAULTS, **options})
        cluster = json.dumps([options["commands"], options["variables"]])
        self._desk = AgentFolder(f"{paths.common}/{zlib.crc32(cluster.encode()):08x}")
        self._stage = Stage(options["shared"], paths.site)
        self._ce = os.path.basename(paths.folder)
        self._agent: subprocess.Popen[bytes] | None = None
        self._has_looked = False
        self._stage_trouble = ""
        self._version: object = self
        self._read_ledger()

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        from gridkit.backends.batch.agent import Agent
        from gridkit.node.calls import CallFailed

        settings.complete(options)
        backend, cluster = cls(paths, options), Cluster(options["commands"], options["variables"])
        backend._desk.make_folders()
        try:
            options.update(cluster.settings())
            with Lock(backend._desk.lock):
                agent = Agent(backend._desk, cluster, paths.site)
                backend._desk.lift_bars(older_than=0)
                agent.look()
            settings.choose_partition(options, paths.name, agent.ledger.partitions)
            settings.rehearse(cluster, options, agent.ledger.partitions)
        except CallFailed as error:
            raise BadInput(str(error)) from None
        os.makedirs(options["shared"], 0o700, exist_ok=True)
        backend._stage.prepare()
        backend._stage.runner()

    def _read_ledger(self) -> None:
        if (version := self._desk.version()) != self._version:
            self._version = version
            self._ledger: Ledger = self._desk.ledger()
            fields = self._ledger.partitions.get(self.options.get("partition", ""), _ABSENT)
            self._partition = Partition(**fields)

    @property
    def slots(self) -> int:
        return int(self.options.get("slots") or max(1, self._partition.usable))

    def room(self) -> int:
        """What others have left free, and some more, since only a waiting job gains its turn."""
        ledger = self._ledger
        if ledger.fault or self._is_full() or self._stage_trouble or not self._partition.usable:
            return 0
        if self._partition.state not in ("up", "down"):
            return 0  # sbatch would refuse
        return min(self.slots, self._free_cores() + math.ceil(self.slots * _SHARE_QUEUED))

    def _is_full(self) -> bool:
        return self._ce in self._ledger.full

    def _own(self) -> list[int]:
        return self._ledger.own.get(self._ce, [0, 0, 0])

    def _free_cores(self) -> int:
        return min(self.slots, self._partition.idle + self._own()[2])

    def pace(self) -> Pace:
        seconds = min(self.options["bundle_time"], self._partition.seconds / 2 or math.inf)
        return Pace(
            seconds=seconds,
            least_seconds=seconds / 100,
            ahead_seconds=seconds / 10,
            queues=self.slots >= self._partition.usable,
            deepest=4,
            replans=False,
        )

    def bundle_folder(self) -> str:
        return self._stage.bundles

    def refusal(self, needs: Needs) -> str:
        partition, memory = self._partition, self._memory(needs)
        if needs.account:
            return "it does not run jobs under another account"
        if partition.shapes and not any(
            cores >= needs.cpus and megabytes >= memory for cores, megabytes in partition.shapes
        ):
            wanted = f"{needs.cpus} cores" if needs.cpus > 1 else "a core"
            return f"none of its nodes has {wanted}{f' and {memory} MiB' if memory else ''}"
        if 0 < partition.seconds < needs.seconds:
            return f"the workunits take longer than its limit of {partition.seconds // 60} min"
        return self._desk.why_barred(self._work(needs))

    def _work(self, needs: Needs) -> str:
        return f"{self._ce}-{needs.job_id}-{needs.cpus}-{needs.memory}"

    def _memory(self, needs: Needs) -> int:
        return needs.memory or int(self.options.get("memory", 0)) * needs.cpus

    def observe(self) -> str:
        self._read_ledger()
        looked = self._ledger.looked
        # A command that makes one pass has nothing else to go by than this look.
        if self._ledger.is_due(self.options["poll"]) and self._wake() and not self._has_looked:
            until = time.monotonic() + _FIRST_LOOK_SECONDS
            while self._ledger.looked == looked and time.monotonic() < until:
                time.sleep(0.01)
                self._read_ledger()
        self._has_looked = True
        self._stage_trouble = self._stage.trouble()
        return self._ledger.fault or self._stage_trouble or self._hindrance()

    def _hindrance(self) -> str:
        if self._agent and (self._agent.poll() or 0) > 0:
            return f"gridkit cannot talk to Slurm; see {self._desk.log}"
        if self._ledger.partitions and not self._partition.usable:
            return f"Slurm has no usable node in a partition {self.options['partition']}"
        reason = self._ledger.stuck.get(self._ce, "")
        if "maintenance" in reason:
            reason += "; with a Deadline or --wall-limit they may fit before it"
        return f"Slurm will not start its jobs: {printable(reason)}" if reason else ""

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        partition, (running, waiting, _), free = self._partition, self._own(), self._free_cores()
        running, waiting = partition.running - running, partition.waiting - waiting
        wait = 0 if free else math.ceil(max(1, partition.waited / max(1, partition.waiting)))
        cores, memory = map(max, zip([0, 0], *partition.shapes))
        limits = ("GlueCEPolicyMaxWallClockTime", "GlueCEPolicyMaxCPUTime")
        return {
            "GlueCEName": self.options["partition"],
            "GlueCEInfoHostName": self.options["controller"],
            "GlueCEInfoLRMSType": "slurm",
            "GlueCEStateStatus": _STATUS.get(partition.state, "Closed"),
            "GlueCEStateFreeJobSlots": free,
            "GlueCEStateFreeCPUs": free,
            "GlueCEStateRunningJobs": running,
            "GlueCEStateWaitingJobs": waiting,
            "GlueCEStateTotalJobs": running + waiting,
            "GlueCEStateEstimatedResponseTime": wait,
            "GlueCEStateWorstResponseTime": wait and max(2 * wait, partition.seconds),
            "GlueSubClusterLogicalCPUs": partition.usable,
            "GlueHostArchitectureSMPSize": cores,
            "GlueHostMainMemoryRAMSize": memory,
            **dict.fromkeys(limits if partition.seconds else (), partition.seconds // 60),
        }

    def submit(self, launches: Sequence[Launch]) -> None:
        from gridkit.node.runner.limits import longest_that_fits

        stage, options = self._stage, self.options
        self._desk.make_folders()
        runner = stage.runner()
        stage.drop_runners_but(runner)
        minutes = [self._minutes(launch) for launch in launches]
        # The same for all of them, so that they share an array. 0 is no limit.
        wall = 60 * max(minutes) if all(minutes) else 0
        for launch in launches:
            manifest, memory = launch.manifest, self._memory(launch.needs)
            if wall:  # or no batch job would ever dare to start one
                fits = longest_that_fits(wall - _SECONDS_TO_START)
                manifest.expected_seconds = min(manifest.expected_seconds, fits)
            manifest.scratch_root = options.get("scratch", "")
            try:
                stage.create(launch)
            except NotCopied as error:
                self._desk.bar(self._work(launch.needs), str(error))
                launch.folder.recall()
                break  # those without a ticket are found gone, at no cost to their workunits
            ticket = self._ticket(launch.folder)
            ticket.work = self._work(launch.needs)
            ticket.options = settings.for_sbatch(options, launch.needs.cpus, memory, wall)
            ticket.arguments = [stage.bundles, runner, str(wall), str(memory)]
            ticket.arguments += [str(options["shared_delay"]), *settings.pythons(options)]
            self._desk.add(ticket)
        self._wake()

    def _minutes(self, launch: Launch) -> int:
        """Only a deadline bounds a workunit; a guess from earlier ones would kill the slowest."""
        manifest = launch.manifest
        limit = settings.longest_job(self.options, self._partition.seconds)
        each = [task.get("deadline", manifest.shared.get("deadline")) for task in manifest.tasks]
        if not all(each):
            return math.ceil(limit / 60)
        seconds = min(sum(each), manifest.patience + max(each)) + 2 * _SECONDS_TO_START
        return math.ceil(min(seconds, limit or math.inf) / 60)

    def _ticket(self, bundle: BundleFolder) -> Ticket:
        limits = {name: self.options[name] for name in ("array_size", "job_count")}
        return Ticket(ce=self._ce, bundle=bundle.path, logs=self._stage.logs, options=[], **limits)

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        # The agent enters a bundle before it takes the ticket, so look in this order.
        waiting = numbers_in(self._desk.to_submit)
        self._read_ledger()
        states = [self._state(SharedFolder(each.path), waiting) for each in bundles]
        ledger = self._ledger
        if ledger.is_due(self.options["poll"]) or (
            waiting and not ledger.fault and not self._is_full()
        ):
            self._wake()
        return states

    def _state(self, bundle: SharedFolder, waiting: set[str]) -> str:
        entry, claimant = self._entry(bundle), bundle.claimant()
        if not claimant and entry and entry.ended and bundle.withdraw():
            return GONE
        if not entry and (self._ledger.fault or _number(bundle) not in waiting):
            # Slurm is not known to have it, so it is free to go to another CE.
            claimant = claimant or self._take_back(bundle)
            if claimant == RUNNER and _number(bundle) not in waiting and not bundle.is_finished():
                self._desk.make_folders()
                self._desk.add(self._ticket(bundle))
        if claimant == WITHDRAWN:
            return GONE
        if entry and entry.ended:
            is_settled = time.time() > entry.ended + self.options["shared_delay"]
            return GONE if is_settled or bundle.is_cancelled() else ENDING
        if not claimant:
            return QUEUED
        return ENDING if bundle.is_finished() else UNKNOWN if self._ledger.fault else RUNNING

    def _entry(self, bundle: BundleFolder) -> Entry | None:
        fields = self._ledger.entries.get(_number(bundle))
        return Entry(**fields) if fields else None

    def _take_back(self, bundle: SharedFolder) -> str:
        """Returns who has the bundle now."""
        if os.path.isdir(bundle.path) and not bundle.withdraw():
            return bundle.claimant() or RUNNER
        bundle.recall()
        self._cancel_job(bundle)
        return WITHDRAWN

    def _cancel_job(self, bundle: BundleFolder) -> None:
        try:
            self._desk.ask_to_cancel(_number(bundle))
            self._wake()
        except OSError:
            pass  # The disk is full. The runner will see the order, or find the bundle gone.

    def why_ended(self, bundle: BundleFolder) -> tuple[str, str]:
        entry = self._entry(bundle)
        if not entry or not entry.ended:
            return "", ""
        said = read_end_of(entry.log, _LOG_BYTES).strip()
        shown = (state for state, sign in _SIGNS_IN_LOG.items() if re.search(sign, said.lower()))
        cause = _CAUSES[next(shown, entry.state)]
        if not said and "JobLaunchFailure" in entry.detail:
            said = f"can that node write to {self._stage.root}?"
        return cause and f"Slurm: {cause}", f"{entry.detail}\n{said}".strip()

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        for bundle in bundles:
            self._take_back(SharedFolder(bundle.path))

    def cancel(self, bundles: Sequence[BundleFolder]) -> None:
        for bundle in bundles:
            if not bundle.is_cancelled():
                bundle.cancel()
                self._cancel_job(bundle)

    def discard(self, bundle: BundleFolder) -> None:
        self._stage.discard(bundle.path)
        if entry := self._entry(bundle):
            remove_file(entry.log)

    def staged_jobs(self) -> list[str]:
        return self._stage.jobs()

    def unstage(self, job_id: str) -> None:
        self._stage.drop_job(job_id)

    def _wake(self) -> bool:
        """Start the agent, unless one is at work."""
        if is_locked(self._desk.lock) or (self._agent and self._agent.poll() is None):
            return False
        import subprocess

        desk, options = self._desk, self.options
        desk.make_folders()
        words = [desk.folder, self.paths.bells, self.paths.site]
        words += [options["commands"], options["variables"], options["poll"]]
        with open(desk.log, "ab") as log:
            self._agent = subprocess.Popen(
                [sys.executable, "-Xutf8", "-ESm", _AGENT, json.dumps(words)],
                cwd=os.path.dirname(os.path.dirname(gridkit.__file__)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return True


BACKEND = SlurmBackend


def _number(bundle: BundleFolder) -> str:
    return os.path.basename(bundle.path)
