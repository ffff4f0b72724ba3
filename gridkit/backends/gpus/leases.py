"""Holding GPUs, so that no two bundles on a host have the same one.

A GPU is held by binding a name in Linux's abstract socket namespace. All sites and accounts share
those names, there is no file to go stale, and nothing listens on them.
"""

from __future__ import annotations

import contextlib
import errno
import os
import zlib

from gridkit.node.usage import process_ids, starting_environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

    from gridkit.backends.gpus.devices import GpuPool

HELD = "GRIDKIT_GPU_LEASE"  # in the environment of every process that was given GPUs
AWAITS_GPU = "it waits for a free GPU"


class GpuLease:
    """The GPUs stay held until this process, and each that it has forked, lets go."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self._sockets: dict[str, socket.socket] = {}

    def take(self, pool: GpuPool, count: int) -> bool:
        """Hold so many of the pool's GPUs, or else none."""
        for key in pool.ids:
            if len(self._sockets) < count and self._bind(key) and _has_stray_user(key):
                self._sockets.pop(key).close()
        if len(self._sockets) < count:
            self.release()
            return False
        keys = list(self._sockets)
        self.variables = {**pool.variables(keys), HELD: ",".join(map(_name, keys))}
        return True

    def _bind(self, key: str) -> bool:
        import socket

        holder = socket.socket(socket.AF_UNIX)
        try:
            holder.bind(f"\0gridkit-gpu-{_name(key)}")
        except OSError as error:
            holder.close()
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        self._sockets[key] = holder
        return True

    def release(self) -> None:
        while self._sockets:
            self._sockets.popitem()[1].close()


def unheld(pool: GpuPool) -> list[str]:
    """The keys of the pool's GPUs that nobody holds. Looking disturbs nobody."""
    bound = set()
    with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as file:
        bound = {line.split()[-1] for line in file}
    return [key for key in pool.ids if f"@gridkit-gpu-{_name(key)}".encode() not in bound]


def _name(key: str) -> str:
    """A site that runs inside a workunit shares out that workunit's GPUs under other names."""
    outer = os.environ.get(HELD)
    return f"{key}.{zlib.crc32(os.fsencode(outer)):08x}" if outer else key


def _has_stray_user(key: str) -> bool:
    """Whether a workunit that was given this GPU has outlived those that held it."""
    prefix, name = f"{HELD}=".encode(), _name(key).encode()
    return any(
        name in entry.removeprefix(prefix).split(b",")
        for pid in process_ids()
        for entry in starting_environment(pid)
        if entry.startswith(prefix)
    )
