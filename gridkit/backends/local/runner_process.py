"""A process that runs a local CE's bundles one after another, as the starter hands them to it.

A new process costs several times as much as a short workunit. Each bundle still has a Runner, a
scratch folder and limits of its own, and confinement applies to its programs, not to this process.
"""

from __future__ import annotations

import os
import socket
import time

from gridkit.base.unix.locks import Lock
from gridkit.bundle.folder import BundleFolder
from gridkit.node.runner.runner import Runner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.backends.gpus.leases import GpuLease
    from gridkit.backends.local.queue import QueueEntry

_LONGEST_PATH = 4096
_FINISHED = b"."


class RunnerProcess:
    """The starter's end. The process exits once this is closed and its bundle is finished."""

    def __init__(self, fork: Callable[[Callable[[], None]], int], lease: GpuLease) -> None:
        self.entry: QueueEntry | None = None  # while it has a bundle
        self.idle_since = 0.0
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def in_child() -> None:
            self.channel.close()
            _serve(theirs, lease)

        with theirs:
            self.pid = fork(in_child)

    def give(self, entry: QueueEntry, bundle: BundleFolder, lock: Lock) -> None:
        """The lock travels with the bundle, so that it is held until the process has finished."""
        self.entry = entry
        try:
            socket.send_fds(self.channel, [os.fsencode(bundle.path)], [lock.fileno()])
        except OSError:
            self.channel.close()  # It has just died, and the bundle comes back when it is reaped.

    @property
    def is_open(self) -> bool:
        return self.channel.fileno() >= 0

    def has_finished(self) -> bool:
        """Call it when the channel is readable. False if the process is exiting instead."""
        try:
            if self.channel.recv(1):
                self.idle_since = time.monotonic()
                return True
        except ConnectionError:
            pass
        self.channel.close()
        return False


def _serve(channel: socket.socket, lease: GpuLease) -> None:
    while True:
        try:
            path, locks, _, _ = socket.recv_fds(channel, _LONGEST_PATH, 1)
        except ConnectionError:
            return
        if not locks:
            return
        os.set_inheritable(locks[0], False)
        if not _run(BundleFolder(os.fsdecode(path)), lease):
            return
        os.close(locks[0])
        try:
            channel.send(_FINISHED)
        except ConnectionError:
            return


def _run(bundle: BundleFolder, lease: GpuLease) -> bool:
    """Returns whether this process is fit for another bundle."""
    manifest = bundle.manifest()
    manifest.variables = {**manifest.variables, **lease.variables}
    if manifest.launcher:
        from gridkit.node.confinement.relay import relay

        os.umask(0o022)  # the account reads its results again as later inputs
        relay(bundle, manifest)
        return False
    runner = Runner(bundle, manifest)
    runner.run()
    return not lease.variables and runner.release()
