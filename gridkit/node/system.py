"""What the operating system says about this machine, and reading the files in which it says so."""

from __future__ import annotations

import os
import time


def pairs(text: str, separator: str = "=") -> dict[str, str]:
    """One name and value a line. Where a name comes twice, the first holds."""
    found: dict[str, str] = {}
    for line in text.split("\n"):
        name, separated, value = line.partition(separator)
        if separated:
            found.setdefault(name.strip(), value.strip())
    return found


def text_of(path: str) -> str:
    """A file's text; empty if it does not exist."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def processor() -> dict[str, str]:
    """The first processor's entries in /proc/cpuinfo."""
    return pairs(text_of("/proc/cpuinfo"), ":")


def is_this_host(name: str, own_name: str = "") -> bool:
    """Whether a name, with or without its domain, is this host's."""
    own_name = own_name or os.uname().nodename
    return name.lower().partition(".")[0] == own_name.lower().partition(".")[0]


def disk_space(path: str) -> tuple[int, int]:
    """The free and the total bytes of the file system that holds `path`."""
    disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize


def boot_id() -> str:
    """A word that differs each time that the machine starts."""
    return text_of("/proc/sys/kernel/random/boot_id").strip()
