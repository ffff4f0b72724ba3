"""Starting and ending processes, and saying how they ended."""

from __future__ import annotations

import os
import signal
import sys

from gridkit.base.files import list_folder


def sibling_command(command: str) -> list[str]:
    """How to start another of gridkit's commands with this interpreter, whatever PATH is then."""
    return [
        sys.executable,
        "-I",
        os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), command),
    ]


def signal_group(leader: int, number: int) -> None:
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):
        pass


def is_marked(pid: int, name: str, value: str) -> bool:
    """Whether a living process was started with this environment variable."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return os.fsencode(f"{name}={value}") in file.read().split(b"\0")
    except OSError:
        return False


def end_marked(name: str, value: str) -> bool:
    """Kill the process group of each process that was started with this environment variable.

    This finds what a dead parent left behind without trusting a process id, which may have been
    used again. Returns whether there were any.
    """
    found = False
    for pid in filter(str.isdigit, list_folder("/proc")):
        try:
            if is_marked(int(pid), name, value) and (group := os.getpgid(int(pid))) != os.getpgrp():
                signal_group(group, signal.SIGKILL)
                found = True
        except OSError:
            continue
    return found


def describe_exit(status: int) -> str:
    """Words for an exit status, which is negative for a signal."""
    if status >= 0:
        return f"exit status {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"
