"""What /proc says about a job's processes."""

from __future__ import annotations

import os

from gridkit.base.files import list_folder

_PARENT = 1
_CPU_TIMES = slice(11, 15)  # its own, and those of the children that it has waited for


def cpu_seconds_of_job(features: str) -> float:
    """The job is the oldest ancestor that started with this $JOBFEATURES, and all below it."""
    mark = os.fsencode(f"JOBFEATURES={features}")
    top = pid = os.getpid()
    while (fields := _status(pid)) and (pid := int(fields[_PARENT])):
        if mark in starting_environment(pid):
            top = pid
    return cpu_seconds_of_tree(top)


def cpu_seconds_of_tree(top: int) -> float:
    children_of = _children if os.path.exists("/proc/thread-self/children") else _family().pop
    ticks, pending = 0, [top]
    while pending:
        # A parent is read before its children, so that one which ends meanwhile never counts twice.
        pid = pending.pop()
        ticks += sum(map(int, _status(pid)[_CPU_TIMES]))
        try:
            pending += children_of(pid)
        except (KeyError, OSError):
            pass
    return ticks / os.sysconf("SC_CLK_TCK")


def starting_environment(pid: int) -> list[bytes]:
    """NAME=value for each variable. Nothing for a process that is gone, or another user's."""
    return _read(f"/proc/{pid}/environ").split(b"\0")


def process_ids() -> list[int]:
    return [int(name) for name in list_folder("/proc") if name.isdigit()]


def _children(pid: int) -> list[int]:
    threads = f"/proc/{pid}/task"
    lists = (_read(f"{threads}/{thread}/children") for thread in os.listdir(threads))
    return [int(child) for listed in lists for child in listed.split()]


def _family() -> dict[int, list[int]]:
    """Every process's children, for kernels that do not list them."""
    family: dict[int, list[int]] = {}
    for pid in process_ids():
        if fields := _status(pid):
            family.setdefault(int(fields[_PARENT]), []).append(pid)
    return family


def _status(pid: int) -> list[bytes]:
    """The fields after the program's name, which may hold anything."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
