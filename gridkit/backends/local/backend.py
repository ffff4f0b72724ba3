"""The back end for this machine's own cores."""

from __future__ import annotations

import json
import math
import os
import time
from functools import cached_property

from gridkit.backends.daemon import Daemon, requests_in
from gridkit.backends.gpus.devices import GPUS, NO_GPUS, listed_gpus, pool_of, why_too_few
from gridkit.backends.interface import (
    ENDING,
    GONE,
    QUEUED,
    RUNNING,
    Backend,
    Option,
    Pace,
    Whereabouts,
)
from gridkit.backends.launcher import LAUNCHER, launcher_for, why_not_launched
from gridkit.backends.local.admission import host_cores
from gridkit.backends.local.options import TOTAL_MEMORY
from gridkit.backends.local.queue import Queue, bundles_in, entries_in
from gridkit.base.errors import printable
from gridkit.base.files import list_folder
from gridkit.base.unix.locks import is_locked
from gridkit.node.system import pairs, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.gpus.devices import GpuPool
    from gridkit.backends.interface import BackendPaths, Launch, Needs
    from gridkit.backends.local.queue import QueueEntry
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest
    from gridkit.node.runner.limits import NodeLimits

_STARTER = "gridkit.backends.local.starter"
_GPU_LOOK_SECONDS = 300


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError(f"{printable(text)} is not a folder")
    return os.path.abspath(text)


class LocalBackend(Backend):
    OPTIONS = (
        Option(name="scratch", metavar="DIR", convert=_folder, help="where scratch folders go"),
        TOTAL_MEMORY,
        GPUS,
        LAUNCHER,
    )

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, options)
        self._slots: int = options.get("slots") or host_cores()
        self._scratch_root = options.get("scratch") or ""
        self._launcher: Sequence[str] = options.get("launcher", ())
        self._queue = Queue(paths.folder)
        self._caches = f"{paths.folder}/caches"  # a link to each job's folder of copied inputs
        self._next_gpu_look = time.monotonic() + _GPU_LOOK_SECONDS
        self._starter = Daemon(_STARTER, paths.folder, paths.folder, paths.wakeup_folder)

    @property
    def slots(self) -> int:
        return self._slots

    def room(self) -> int:
        """A bundle that waits for a GPU keeps no other from the cores."""
        waiting = entries_in(self._queue.waiting) if self._gpus.ids else ()
        return self._slots + sum(each.cpus for each in waiting if each.gpus)

    def memory_left(self) -> float:
        return self._memory - sum(each.memory for each in self._entries())

    def gpus_left(self) -> float:
        return len(self._gpus.ids) - sum(each.gpus for each in self._entries())

    def _entries(self) -> list[QueueEntry]:
        entries = entries_in(self._queue.waiting) + entries_in(self._queue.running)
        return list({each.name: each for each in entries}.values())

    def pace(self) -> Pace:
        # Bundles of this length spend about 1% of their time on overhead.
        return Pace(seconds=max(1, self.slots / 16))

    def has_own_runner(self, needs: Needs) -> bool:
        return not _account_for(needs)

    def limit_on_following(self) -> str:
        return ""

    def refusal(self, needs: Needs) -> str:
        from gridkit.node.runner.limits import seconds_needed

        if needs.obstacle:
            return needs.obstacle
        if _lacks_landlock(needs) and (
            reason := why_not_launched(
                f"the app {needs.confined_app}", self._launcher, needs.spare_account
            )
        ):
            return reason
        if needs.account and not self._launcher:
            return "it is not set to run jobs under another account"
        if needs.memory and needs.memory > self._memory:
            return f"it has {self._memory:,} MiB of memory, and RequestMemory is {needs.memory:,}"
        if self._node_limits.seconds_left() < seconds_needed(needs.seconds):
            return "its machine's shutdown or time limit is too near for a workunit to finish"
        return why_too_few(needs.gpus, len(self._gpus.ids))

    @cached_property
    def _listed_gpus(self) -> dict[str, str]:
        return listed_gpus(self.paths.common)

    @cached_property
    def _gpus(self) -> GpuPool:
        return self._pool_within(os.environ)

    def _pool_within(self, variables: Mapping[str, str]) -> GpuPool:
        return pool_of(self.options.get("gpus"), variables, self._listed_gpus)

    def _pool_for(self, manifest: Manifest, wanted: int) -> GpuPool:
        """A job from gk-run has that command's variables, whichever dispatcher sends it."""
        if NO_GPUS.keys() & manifest.variables.keys():
            pool = self._pool_within(manifest.variables)
            if len(pool.ids) >= wanted:
                return pool
        return self._gpus

    def _hide_gpus(self, manifest: Manifest) -> None:
        """For work that asks for none. It keeps what gk-run was given, unless one is in use."""
        if not NO_GPUS.keys() & manifest.variables.keys():
            if not (self._gpus.ids or self._listed_gpus):
                return
        else:
            from gridkit.backends.gpus.leases import unheld

            given = pool_of(None, manifest.variables, self._listed_gpus)
            is_in_use = len(unheld(given)) < len(given.ids)
            if not (is_in_use or any(each.gpus for each in self._entries())):
                return
        manifest.variables = {**manifest.variables, **NO_GPUS}

    @cached_property
    def _node_limits(self) -> NodeLimits:
        from gridkit.node.runner.limits import NodeLimits

        return NodeLimits()

    @cached_property
    def _memory(self) -> int:
        """The CE's memory in MiB: the machine's, or the limit of the site's cgroup or batch job."""
        from gridkit.node.usage import memory_limit

        outer = self._node_limits.memory or math.inf
        return self.options.get("total_memory") or int(min(memory_limit(), outer)) >> 20

    def _adapt(self, manifest: Manifest, needs: Needs) -> None:
        manifest.scratch_root = self._scratch_root
        if not needs.gpus:
            self._hide_gpus(manifest)
        if account := _account_for(needs):
            manifest.launcher = launcher_for(self._launcher, account)
            manifest.workspace = self._new_folder("/var/tmp")
        if needs.reuses_inputs:
            link = f"{self._caches}/{needs.job_id}:{account}"
            if not os.path.lexists(link):
                os.makedirs(self._caches, exist_ok=True)
                os.symlink(self._new_folder("/var/tmp" if account else self.paths.folder), link)
            manifest.cache = os.readlink(link)

    def _new_folder(self, default_root: str) -> str:
        return f"{self._scratch_root or default_root}/gridkit-{os.urandom(12).hex()}"

    def staged_jobs(self) -> list[str]:
        if requests_in(self._queue.removals):
            self._starter.keep_running()  # It may have been killed.
        return [name.partition(":")[0] for name in list_folder(self._caches)]

    def unstage(self, job_id: str) -> None:
        for name in list_folder(self._caches):
            if name.startswith(f"{job_id}:"):
                folder, account = os.readlink(f"{self._caches}/{name}"), name.partition(":")[2]
                launcher = launcher_for(self._launcher, account) if account else []
                if launcher or not account:
                    self._request_removal(folder, launcher)
                os.unlink(f"{self._caches}/{name}")

    def _request_removal(self, folder: str, launcher: Sequence[str] = ()) -> None:
        """Leave it to the starter, since the folder may be large or on a disk that hangs."""
        request = json.dumps([folder, launcher]).encode()
        self._starter.request(f"{self._queue.removals}/{os.path.basename(folder)}", request)

    def observe(self) -> str:
        self._starter.serves_dispatcher = True
        _ = self._gpus  # now, since nvidia-smi must not be waited for in a transaction
        if time.monotonic() > self._next_gpu_look:
            import threading

            self._next_gpu_look = time.monotonic() + _GPU_LOOK_SECONDS
            threading.Thread(target=self._look_for_gpus, daemon=True).start()
        return ""

    def _look_for_gpus(self) -> None:
        """The driver may have been loaded since the dispatcher started."""
        self._listed_gpus = listed_gpus(self.paths.common)
        self._gpus = self._pool_within(os.environ)

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        system = os.uname()
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        meminfo = pairs(text_of("/proc/meminfo"), ":")
        release = pairs(text_of("/etc/os-release").replace('"', ""))

        def megabytes(name: str, default: int) -> int:
            return int(meminfo[name].split()[0]) >> 10 if name in meminfo else default

        loads = (0.0, 0.0, 0.0) if idle else os.getloadavg()
        return {
            "GlueCEInfoHostName": system.nodename,
            "GlueCEInfoLRMSType": "local",
            "GlueSubClusterLogicalCPUs": host_cores(),
            **dict.fromkeys(("GPUs", "TotalGPUs"), len(self._gpus.ids)),
            "GlueHostArchitectureSMPSize": self.slots,
            "GlueHostArchitecturePlatformType": system.machine,
            "GlueHostOperatingSystemName": release.get("ID", system.sysname),
            "GlueHostOperatingSystemRelease": release.get("VERSION_ID", system.release),
            "GlueHostMainMemoryRAMSize": memory,
            "GlueHostMainMemoryRAMAvailable": memory if idle else megabytes("MemAvailable", memory),
            "GlueHostMainMemoryVirtualSize": memory + megabytes("SwapTotal", 0),
            **{
                f"GlueHostProcessorLoadLast{minutes}Min": round(load * 100)
                for minutes, load in zip((1, 5, 15), loads)
            },
        }

    def submit(self, launches: Sequence[Launch]) -> None:
        for each in launches:
            for manifest in each.members or [each.manifest]:
                self._adapt(manifest, each.needs)
            each.folder.create(_combined(each.members) if each.members else each.manifest)
            cpus, memory = (each.needs.cpus, self.slots), each.needs.memory
            gpus = each.needs.gpus
            self._queue.add(
                each.folder.path,
                cpus,
                (memory, memory and self._memory),
                (gpus, self._pool_for(each.manifest, gpus)) if gpus else None,
                urgent=each.urgent,
            )
            self._starter.wake()

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        # The starter locks a bundle before it moves the entry, so look in this order.
        waiting, running = bundles_in(self._queue.waiting), bundles_in(self._queue.running)

        def state(bundle: BundleFolder) -> str:
            name = os.path.basename(bundle.path)
            if name in waiting:
                return QUEUED
            return RUNNING if is_locked(bundle.lock) else ENDING if name in running else GONE

        states = list(map(state, bundles))
        if waiting or ENDING in states:
            self._starter.keep_running()
        return states

    def whereabouts(self, bundle: BundleFolder) -> Whereabouts:
        entry = self._queue.waiting_for_gpus(bundle.path)
        if not entry:
            return Whereabouts(node=os.uname().nodename)
        from gridkit.backends.gpus.leases import AWAITS_GPU, unheld

        return Whereabouts(reason=AWAITS_GPU if len(unheld(entry.pool())) < entry.gpus else "")

    def why_ended(self, bundle: BundleFolder) -> tuple[str, str]:
        if self._launcher and not bundle.started() and bundle.manifest().launcher:
            return "the CE's launcher started no runner", "`gk-admin check` on the site says why"
        return "", ""

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        self._queue.withdraw({os.path.basename(bundle.path) for bundle in bundles})

    def clean_up(self, bundle: BundleFolder) -> None:
        # The starter has ended the runner's processes and removed what was in the bundle's folder.
        if self._scratch_root:
            from gridkit.node.runner.runner import scratch_folder

            self._request_removal(scratch_folder(bundle, self._scratch_root))
        if self._launcher and (manifest := bundle.manifest()).launcher:
            self._request_removal(manifest.workspace, manifest.launcher)  # after a power cut

    def close(self) -> None:
        self._starter.close()


BACKEND = LocalBackend


def _combined(members: Sequence[Manifest]) -> Manifest:
    from gridkit.bundle.records import Manifest

    manifest = Manifest(**vars(members[0]))
    manifest.shared = {}
    manifest.tasks = [
        {
            **each.shared,
            "index": place,
            "variables": {"GRIDKIT_INDEX": "0", **each.shared.get("variables", {})},
        }
        for place, each in enumerate(members)
    ]
    manifest.members = [
        {"variables": each.variables, "input_folder": each.input_folder} for each in members
    ]
    return manifest


def _account_for(needs: Needs) -> str:
    return needs.spare_account if _lacks_landlock(needs) else needs.account


def _lacks_landlock(needs: Needs) -> bool:
    if not needs.confined_app:
        return False
    from gridkit.base.unix.landlock import abi

    return not abi()
