"""The back end for this machine's own cores."""

from __future__ import annotations

import math
import os
import sys
from functools import cached_property

import gridkit
from gridkit.backends.interface import GONE, QUEUED, RUNNING, Backend, Option, Pace
from gridkit.backends.local.queue import Queue
from gridkit.base.errors import TryLater, printable
from gridkit.base.files import list_folder, remove_tree
from gridkit.base.units import parse_megabytes
from gridkit.base.unix.locks import is_locked
from gridkit.base.unix.wakeup import ring
from gridkit.bundle.folder import MARK, BundleFolder
from gridkit.node.system import pairs, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import BackendPaths, Launch, Needs
    from gridkit.bundle.records import Manifest
    from gridkit.node.runner.limits import NodeLimits

_STARTER = "gridkit.backends.local.starter"


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError(f"{printable(text)} is not a folder")
    return os.path.abspath(text)


def _launcher(text: str) -> list[str]:
    """The words that start gk-runner as {account}."""
    import shlex

    from gridkit.base.unix.processes import sibling_command

    words = ["sudo", "-n", "-H", "-u", "{account}"] if text == "sudo" else shlex.split(text)
    if not any("{account}" in word for word in words):
        raise ValueError("a launcher is sudo, or a command with {account} in it")
    return [*words, *sibling_command("gk-runner")]


class LocalBackend(Backend):
    OPTIONS = (
        Option(name="scratch", metavar="DIR", convert=_folder, help="where scratch folders go"),
        Option(
            name="total_memory",
            metavar="SIZE",
            convert=parse_megabytes,
            help="that its workunits may ask for together (the machine's)",
        ),
        Option(
            name="launcher",
            metavar="sudo|COMMAND",
            convert=_launcher,
            help="runs scientists' own executables",
        ),
    )

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, options)
        self._slots: int = options.get("slots") or _cores()
        self._scratch_root = options.get("scratch") or ""
        self._launcher: Sequence[str] = options.get("launcher", ())
        self._queue = Queue(paths.folder)
        self._caches = f"{paths.folder}/caches"  # a link to each job's folder of copied inputs
        self._starter: subprocess.Popen[bytes] | None = None

    @property
    def slots(self) -> int:
        return self._slots

    def pace(self) -> Pace:
        # This keeps the cost of a bundle near one part in a hundred.
        return Pace(seconds=max(1, self.slots / 16))

    def refusal(self, needs: Needs) -> str:
        from gridkit.node.runner.limits import seconds_needed

        if needs.account and not self._launcher:
            return "it is not set to run jobs under another account"
        if needs.memory and needs.memory > self._memory:
            return f"it has {self._memory:,} MiB of memory, and RequestMemory is {needs.memory:,}"
        if self._surroundings.seconds_left() < seconds_needed(needs.seconds):
            return "its machine's shutdown or time limit is too near for a workunit to finish"
        return ""

    @cached_property
    def _surroundings(self) -> NodeLimits:
        from gridkit.node.runner.limits import NodeLimits

        return NodeLimits()

    @cached_property
    def _memory(self) -> int:
        """MiB: what the machine has, or the control group or batch job that the site runs in."""
        from gridkit.node.usage import memory_limit

        outer = self._surroundings.memory or math.inf
        return self.options.get("total_memory") or int(min(memory_limit(), outer)) >> 20

    def _adapt(self, manifest: Manifest, needs: Needs) -> None:
        manifest.scratch_root = self._scratch_root
        if needs.account:
            manifest.launcher = self._launcher_for(needs.account)
            manifest.workspace = self._new_folder("/var/tmp")
        if needs.reuses_inputs:
            link = f"{self._caches}/{needs.job_id}:{needs.account}"
            if not os.path.lexists(link):
                os.makedirs(self._caches, exist_ok=True)
                os.symlink(
                    self._new_folder("/var/tmp" if needs.account else self.paths.folder), link
                )
            manifest.cache = os.readlink(link)

    def _launcher_for(self, account: str) -> list[str]:
        return [word.replace("{account}", account) for word in self._launcher]

    def _new_folder(self, default_root: str) -> str:
        return f"{self._scratch_root or default_root}/gridkit-{os.urandom(12).hex()}"

    def staged_jobs(self) -> list[str]:
        return [name.partition(":")[0] for name in list_folder(self._caches)]

    def unstage(self, job_id: str) -> None:
        for name in list_folder(self._caches):
            if name.startswith(f"{job_id}:"):
                folder, account = os.readlink(f"{self._caches}/{name}"), name.partition(":")[2]
                if not account:
                    remove_tree(folder)
                elif self._launcher and os.path.lexists(folder):
                    from gridkit.backends.local.relay import clean

                    clean(self._launcher_for(account), folder)
                os.unlink(f"{self._caches}/{name}")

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
            "GlueSubClusterLogicalCPUs": _cores(),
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
            self._adapt(each.manifest, each.needs)
            each.folder.create(each.manifest)
            cpus, memory = (each.needs.cpus, self.slots), each.needs.memory
            self._queue.add(
                each.folder.path, cpus, (memory, memory and self._memory), urgent=each.urgent
            )
            self._wake_starter()

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        # The starter locks a bundle before it takes the ticket, so look in this order.
        queued = self._queue.waiting_names()
        if queued and not is_locked(self._queue.lock):
            self._wake_starter()
        return [
            QUEUED
            if os.path.basename(bundle.path) in queued
            else RUNNING
            if is_locked(bundle.lock)
            else GONE
            for bundle in bundles
        ]

    def why_ended(self, bundle: BundleFolder) -> tuple[str, str]:
        if self._launcher and not bundle.started() and bundle.manifest().launcher:
            return "the CE's launcher started no runner", "`gk-admin check` on the site says why"
        return "", ""

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        self._queue.withdraw({os.path.basename(bundle.path) for bundle in bundles})

    def clean_up(self, bundle: BundleFolder) -> None:
        from gridkit.base.unix.processes import end_marked
        from gridkit.node.runner.runner import scratch_folder
        from gridkit.node.sandbox.scratch_space import remove_scratch

        end_marked(MARK, bundle.path)
        if self._launcher and (manifest := bundle.manifest()).launcher:
            from gridkit.backends.local.relay import clean

            clean(manifest.launcher, manifest.workspace)
        remove_scratch(scratch_folder(bundle, self._scratch_root))
        self._queue.forget(os.path.basename(bundle.path))

    def close(self) -> None:
        if self._starter and self._starter.stdin:
            self._starter.stdin.close()
            if not self._queue.waiting_names() and not list_folder(self._queue.running):
                import subprocess

                try:
                    self._starter.wait(0.5)
                except subprocess.TimeoutExpired:
                    pass  # another dispatcher has given it work

    def _wake_starter(self) -> None:
        if is_locked(self._queue.lock) or (self._starter and self._starter.poll() is None):
            ring(self._queue.bells)
            return
        import subprocess

        if self._starter and self._starter.stdin:
            self._starter.stdin.close()
            status, self._starter = self._starter.returncode, None
            if status > 0:
                raise TryLater(f"runners cannot be started; see {self._queue.log}")
        with open(self._queue.log, "ab") as log:
            self._starter = subprocess.Popen(
                [sys.executable, "-Xutf8", "-ESm", _STARTER, self._queue.folder, self.paths.bells],
                cwd=os.path.dirname(os.path.dirname(gridkit.__file__)),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


BACKEND = LocalBackend


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
