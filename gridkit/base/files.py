"""Writing files so that a reader, or a crash, never finds half of one."""

from __future__ import annotations

import os
import stat

_MOST_SEPARATE_SYNCS = 32


def write_atomically(path: str, data: bytes, *, durable: bool = True, mode: int = 0o666) -> None:
    """Replace `path` by rename. Unless `durable` is false, it also survives a power cut."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.{os.urandom(6).hex()}.tmp")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        remove_file(temporary)
        raise
    if durable:
        sync(folder or ".")


def sync(path: str) -> None:
    """Flush one file or folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: list[str]) -> None:
    """Flush files and folders that share a file system."""
    if len(paths) > _MOST_SEPARATE_SYNCS:
        # One flush of everything costs a tenth of a flush for each.
        from gridkit.base.libc import sync_file_system

        if sync_file_system(paths[0]):
            return
    for path in paths:
        sync(path)


def make_folder(path: str, mode: int = 0o777) -> None:
    """Create a folder and its parents, durably, unless it exists."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(os.path.abspath(path))
    make_folder(parent)
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    sync(parent)


def list_folder(path: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    try:
        return os.listdir(path)
    except FileNotFoundError:
        return []


def remove_file(path: str) -> None:
    """Remove a file unless it is gone already."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def remove_tree(path: str) -> None:
    """Remove whatever is at `path`, read-only folders too. Links are never followed."""
    # Not shutil.rmtree: jobs leave folders that are unreadable, or deeper than Python's stack.
    pending = [(path, False)]
    while pending:
        current, emptied = pending.pop()
        try:
            if emptied:
                os.rmdir(current)
                continue
            mode = os.lstat(current).st_mode
            if not stat.S_ISDIR(mode):
                os.unlink(current)
                continue
            if mode & 0o700 != 0o700:
                os.chmod(current, 0o700)
            pending.append((current, True))
            pending += [(f"{current}/{name}", False) for name in os.listdir(current)]
        except FileNotFoundError:
            pass
