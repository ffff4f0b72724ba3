"""Telling whether a path on this machine is the very folder that another process has described.

Nothing is written to the folder. Under one kernel, device and inode decide. Between two machines
one side must have it on a network file system, with the same inode, and some entry in or above it
must have the same inode and change time. No copy of a file can be given those.
"""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

# File systems that no second machine can have mounted.
_ONE_MACHINE = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlay",
                "squashfs", "erofs", "iso9660", "vfat", "rootfs")  # fmt: skip
_WITNESSES = 8  # from each folder on the way up
_SCANNED = 64


def describe_folder(path: str) -> dict[str, Any]:
    """What `is_same_folder` needs to know it again. Raises OSError."""
    found = os.stat(path)
    return {
        "path": path,
        **_this_machine(),
        "device": found.st_dev,
        "inode": found.st_ino,
        "is_mounted_from_afar": _is_mounted_from_afar(found.st_dev),
        "witnesses": dict(_witnesses(path, found.st_dev)),
    }


def is_same_folder(described: Mapping[str, Any]) -> bool:
    path, here = described["path"], _this_machine()
    try:
        found = os.stat(path)
    except OSError:
        return False
    if found.st_ino != described["inode"]:
        return False
    if here["boot"] == described["boot"]:
        if found.st_dev == described["device"]:
            return True
    elif here["machine"] == described["machine"]:  # restarted, which may renumber its devices
        return True
    if not (described["is_mounted_from_afar"] or _is_mounted_from_afar(found.st_dev)):
        return False
    witnesses = described["witnesses"].items()
    return any(_stamp(f"{path}/{name}") == [found.st_dev, *stamp] for name, stamp in witnesses)


def _this_machine() -> dict[str, str]:
    return {
        "boot": _text("/proc/sys/kernel/random/boot_id"),
        "machine": f"{os.uname().nodename} {_text('/etc/machine-id')}",
    }


def _is_mounted_from_afar(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    for line in _text("/proc/self/mountinfo").splitlines():
        if line.split()[2] == number:
            return line.partition(" - ")[2].split()[0] not in _ONE_MACHINE
    return False


def _witnesses(path: str, device: int) -> Iterator[tuple[str, list[int]]]:
    """The longest unchanged entries of the folder, and of those above it on its file system."""
    for depth in range(os.path.realpath(path).count("/") + 1):
        folder, names = "./" + "../" * depth, [""]
        if _stamp(f"{path}/{folder}")[:1] != [device]:
            return
        with suppress(OSError), os.scandir(f"{path}/{folder}") as entries:
            names += [each.name for each in islice(entries, _SCANNED)]
        stamps = {folder + name: _stamp(f"{path}/{folder}{name}") for name in names}
        own = [(name, stamp[1:]) for name, stamp in stamps.items() if stamp[:1] == [device]]
        yield from sorted(own, key=lambda pair: pair[1][1])[:_WITNESSES]


def _stamp(path: str) -> list[int]:
    try:
        found = os.lstat(path)
    except OSError:
        return []
    return [found.st_dev, found.st_ino, found.st_ctime_ns]


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
