"""Copying and comparing files. A copy is a clone where the file system can make one."""

from __future__ import annotations

import fcntl
import os
import stat

_FICLONE = 0x40049409
_CHUNK = 1 << 20


def copy_file(
    source: str, target: str, *, mode: int | None = None, clone_only: bool = False
) -> os.stat_result | None:
    """Make a new file with the source's contents and time. Returns its status.

    Without a `mode` it has the source's, made writable, less the umask. With `clone_only`, nothing
    is made and None is returned unless the file can be cloned.
    """
    reading = os.open(source, os.O_RDONLY)
    try:
        found = os.fstat(reading)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        writing = os.open(target, flags, found.st_mode & 0o777 | 0o600)
        try:
            if found.st_size and not _clone(reading, writing):
                if clone_only:
                    os.unlink(target)
                    return None
                while os.sendfile(writing, reading, None, 1 << 30):
                    pass
            if mode is not None:
                os.fchmod(writing, mode)
            os.utime(writing, ns=(found.st_atime_ns, found.st_mtime_ns))
            return os.fstat(writing)
        finally:
            os.close(writing)
    finally:
        os.close(reading)


def write_new_file(path: str, mode: int, mtime_ns: int, data: bytes) -> os.stat_result:
    """Make a file with just this mode, time and contents. Returns its status."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        os.fchmod(descriptor, mode)
        os.utime(descriptor, ns=(mtime_ns, mtime_ns))
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def copy_tree(
    source: str,
    target: str,
    *,
    exact_modes: bool = True,
    keep_symlinks: bool = False,
    hard_link: bool = False,
    may_vanish: bool = True,
) -> list[str]:
    """Copy a file, or a folder with its plain files and folders. Returns the paths to sync.

    No symbolic link is followed. What vanishes meanwhile is left out, if it `may_vanish`.
    Without `exact_modes`, the umask applies and all is writable. With `hard_link`, files are
    linked instead of copied.
    """
    made: list[str] = []
    folders: list[tuple[str, os.stat_result]] = []
    pending = [(source, target)]
    while pending:
        source, target = pending.pop()
        try:
            found = os.lstat(source)
            if stat.S_ISDIR(found.st_mode):
                os.mkdir(target)
                folders.append((target, found))
                pending += [(f"{source}/{name}", f"{target}/{name}") for name in os.listdir(source)]
            elif stat.S_ISLNK(found.st_mode) and keep_symlinks:
                os.symlink(os.readlink(source), target)
            elif stat.S_ISREG(found.st_mode):
                if hard_link:
                    os.link(source, target)
                else:
                    mode = stat.S_IMODE(found.st_mode) if exact_modes else None
                    copy_file(source, target, mode=mode)
                made.append(target)
        except FileNotFoundError:
            if not may_vanish or os.path.lexists(source):
                raise
    # Last, since filling a folder changes its time, and its mode may forbid that.
    for path, found in reversed(folders) if exact_modes else ():
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
        os.chmod(path, stat.S_IMODE(found.st_mode))
    return made + [path for path, _ in folders]


def _clone(reading: int, writing: int) -> bool:
    try:
        fcntl.ioctl(writing, _FICLONE, reading)
    except OSError:
        return False
    return True


def same_contents(one: str, other: str) -> bool:
    """Whether two files hold the same bytes. filecmp would trust their sizes and times."""
    with open(one, "rb", buffering=0) as first, open(other, "rb") as second:
        while chunk := first.read(_CHUNK if first.tell() else 1 << 14):
            if chunk != second.read(len(chunk)):
                return False
        return not second.read(1)
