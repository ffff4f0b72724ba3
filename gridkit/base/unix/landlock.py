"""Landlock, by which a Linux process gives up its access to all but some files."""

from __future__ import annotations

import errno
import os
import stat
import struct
from functools import cache

from gridkit.base.unix import libc

# The rights, as in linux/landlock.h. The last three came with ABI 2, 3 and 9.
_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES, MAKE_LINKS = 1 << 6 | 1 << 11, 1 << 12
_OF_ABI_1 = (1 << 13) - 1
_REFER, _TRUNCATE, CONNECT = 1 << 13, 1 << 14, 1 << 16
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | CONNECT

READ = _EXECUTE | _READ_FILE | LIST
WRITE = _OF_ABI_1 & ~_MAKE_DEVICES | _REFER | _TRUNCATE | CONNECT

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_ABSTRACT_SOCKETS_AND_SIGNALS = 3  # scopes, since ABI 6


@cache
def abi() -> int:
    """The kernel's version of Landlock; 0 if it has none that can protect files here."""
    if os.uname().sysname != "Linux":
        return 0
    try:
        version = libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0
    return version if version >= 3 or libc.truncate_call() else 0


class Ruleset:
    """What a process will be allowed. It denies all else that this kernel's Landlock knows of."""

    def __init__(self) -> None:
        self._abi = abi()
        later = ((2, _REFER), (3, _TRUNCATE), (9, CONNECT))
        self._handled = _OF_ABI_1 | sum(right for since, right in later if self._abi >= since)
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if self._abi >= 6 else 0
        # An older kernel takes a longer structure if the rest is zero.
        fields = struct.pack("3Q", self._handled, 0, scopes)
        self._descriptor = libc.call("syscall", _CREATE_RULESET, fields, len(fields), 0)

    def allow(self, path: str, rights: int) -> None:
        """Allow a file, or all under a folder. A link or a missing path adds nothing."""
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return
        try:
            self.allow_open(descriptor, rights)
        finally:
            os.close(descriptor)

    def allow_open(self, descriptor: int, rights: int) -> None:
        rights &= self._handled
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _OF_FILES
        try:
            rule = struct.pack("=Qi", rights, descriptor)
            libc.call("syscall", _ADD_RULE, self._descriptor, _PATH_BENEATH, rule, 0)
        except OSError as error:
            if error.errno not in (errno.ENOMSG, errno.EBADFD):  # no right is left, or it is a pipe
                raise

    def enter(self) -> None:
        """Restrict this process and all that it starts, for good."""
        libc.drop_privileges()
        if self._abi < 3:
            libc.deny_call(libc.truncate_call(), errno.EACCES)  # it could empty any file
        libc.call("syscall", _RESTRICT_SELF, self._descriptor, 0)

    def close(self) -> None:
        os.close(self._descriptor)
