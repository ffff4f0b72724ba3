"""The mounts of a confined program, which do what Landlock cannot."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from functools import cache

from gridkit.base.unix import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

TERMINALS = "/dev/pts"

_BIND_TREE = 0x5000
_MOUNT_SETATTR, _CURRENT_FOLDER, _RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


@cache
def can_mount() -> bool:
    """Whether this account may have a mount namespace. A child tries: there is no way back."""
    import subprocess

    def attempt() -> None:
        libc.enter_mount_namespace()
        libc.mount_tmpfs("/dev")

    try:
        subprocess.run("/bin/true", preexec_fn=attempt, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def mount_terminals() -> bool:
    """Cover the machine's pseudo-terminals with an empty set. Returns whether that worked."""
    try:
        libc.call("mount", b"devpts", TERMINALS.encode(), b"devpts", 0, b"newinstance,ptmxmode=666")
    except OSError:
        return False
    return True


def make_read_only(path: str) -> None:
    """Stop all changes under a path, those of modes and times too."""
    name, fields = os.fsencode(path), struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    # It may have gone, or be on a stale mount. Landlock keeps it closed all the same.
    with suppress(OSError):
        libc.call("mount", name, name, 0, _BIND_TREE, 0)
        libc.call("syscall", _MOUNT_SETATTR, _CURRENT_FOLDER, name, _RECURSIVE, fields, len(fields))


def show_only(folder: str, kept: Iterable[str], links: Iterable[str]) -> None:
    """Cover a folder with one that has only these paths and links from under it."""
    current = os.getcwd()
    targets = {link: os.readlink(link) for link in links}
    covered = os.open(folder, os.O_PATH)
    libc.mount_tmpfs(folder)
    for path in sorted(kept):
        source = f"/proc/self/fd/{covered}{path[len(folder) :]}"
        if os.path.lexists(path) or not os.path.exists(source):
            continue  # it came with a folder above it, or has gone
        is_folder = os.path.isdir(source)
        os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
        if not is_folder:
            os.mknod(path)
        libc.call("mount", os.fsencode(source), os.fsencode(path), 0, _BIND_TREE, 0)
    os.close(covered)
    for link, target in targets.items():
        if not os.path.lexists(link):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(target, link)
    os.chdir(current)  # or else .. would lead under the cover
