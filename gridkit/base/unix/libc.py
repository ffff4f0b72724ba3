"""Linux system calls that the os module lacks."""

from __future__ import annotations

import ctypes
import os
import struct

_PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 22, 36, 38
_CAPABILITIES_V3 = 0x20080522
_NEW_USER_AND_MOUNTS = 0x10020000
_NO_SETUID_OR_DEVICES = 6
# For each machine, seccomp's name of its calling convention, and the number of truncate(2).
_MACHINES = {"x86_64": (0xC000003E, 76), "aarch64": (0xC00000B7, 45), "ppc64le": (0xC0000015, 92)}
_MEMORY_FILE_SYSTEMS = (0x01021994, 0x858458F6)

_libc = ctypes.CDLL(None, use_errno=True)


def sync_file_system(path: str) -> bool:
    """Flush the whole file system that holds `path`. False where the system cannot."""
    if not hasattr(_libc, "syncfs"):
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if _libc.syncfs(descriptor):
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number), path)
    finally:
        os.close(descriptor)
    return True


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, where the system allows it."""
    if hasattr(_libc, "prctl"):
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def is_in_memory(path: str) -> bool:
    """Whether `path` is on a tmpfs or a ramfs."""
    answer = (ctypes.c_ulong * 64)()  # a struct statfs, which starts with the type
    return not _libc.statfs(os.fsencode(path), answer) and answer[0] in _MEMORY_FILE_SYSTEMS


def call(function: str, *arguments: int | bytes) -> int:
    """Call a function of the C library that returns -1 on failure. Raises OSError."""
    words = [each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def drop_privileges() -> None:
    """Give up all capabilities, and the gain of any through a setuid program."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24))


def enter_mount_namespace() -> None:
    """Have mounts that only this process, and those that it starts, can see."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", _NEW_USER_AND_MOUNTS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        descriptor = os.open(f"/proc/self/{name}", os.O_WRONLY)
        os.write(descriptor, text.encode())
        os.close(descriptor)


def mount_tmpfs(path: str) -> None:
    """Cover a folder with an empty one."""
    call("mount", b"tmpfs", os.fsencode(path), b"tmpfs", _NO_SETUID_OR_DEVICES, 0)


def truncate_call() -> int:
    """The number of truncate(2); 0 on a machine where `deny_call` does not work."""
    return _MACHINES.get(os.uname().machine, (0, 0))[1]


def deny_call(number: int, error: int) -> None:
    """Have a system call fail from now on, and all calls in another convention, such as 32-bit."""
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    steps = (
        (load, 0, 0, 4),
        (if_equal, 0, 4, _MACHINES[os.uname().machine][0]),
        (load, 0, 0, 0),
        (if_at_least, 2, 0, 1 << 30),  # x32
        (if_equal, 1, 0, number),
        (answer, 0, 0, 0x7FFF0000),  # allow
        (answer, 0, 0, 0x50000 | error),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))
