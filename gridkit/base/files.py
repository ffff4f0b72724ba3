"""Writing files so that a reader, or a crash, never finds half of one."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_DRAFT_DIGITS = 12
_MOST_SEPARATE_SYNCS = 32
_LONGEST_DESCENT = 500  # bytes of a path, below the top of a tree that is being removed


def write_atomically(
    path: str, data: bytes | Iterable[bytes], *, durable: bool = True, mode: int = 0o666
) -> None:
    """Replace `path` by rename. Unless `durable` is false, it also survives a power cut."""
    temporary = draft_of(path)
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        remove_file(temporary)
        raise
    if durable:
        sync(os.path.dirname(path) or ".")


def draft_of(path: str) -> str:
    """A new name beside a file, under which to write what will replace it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{os.urandom(_DRAFT_DIGITS // 2).hex()}.tmp")


def remove_drafts(folder: str, name: str = "", *, before: float | None = None) -> list[str]:
    """Remove what killed writers have left of one file, or of any. Returns the paths.

    Either hold the writers' lock, or give a time `before` which none that lives has written.
    """
    removed = []
    for each in list_folder(folder):
        final, _, digits = each.removesuffix(".tmp").rpartition(".")
        is_draft = each.endswith(".tmp") and final[:1] == "." and name in ("", final[1:])
        if is_draft and len(digits) == _DRAFT_DIGITS and not digits.strip("0123456789abcdef"):
            try:
                if before is None or os.lstat(f"{folder}/{each}").st_mtime < before:
                    os.unlink(f"{folder}/{each}")
                    removed.append(f"{folder}/{each}")
            except (FileNotFoundError, PermissionError, IsADirectoryError):
                pass  # gone, or not ours, as in /tmp
    return removed


def sync(path: str) -> None:
    """Flush one file or folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def start_flushing(descriptor: int, offset: int, size: int) -> None:
    """Have the kernel begin to write out new bytes, so that a later sync has little to wait for."""
    os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def sync_all(paths: list[str]) -> None:
    """Flush files and folders that share a file system."""
    if len(paths) > _MOST_SEPARATE_SYNCS:
        # One flush of everything costs a tenth of a flush for each.
        from gridkit.base.unix.libc import sync_file_system

        if sync_file_system(paths[0]):
            return
    for path in paths:
        sync(path)


def sync_whole_disk(path: str) -> None:
    """Flush the file system that holds `path`, or all of them where the system cannot pick one."""
    from gridkit.base.unix.libc import sync_file_system

    if not sync_file_system(path):
        os.sync()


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


def read_file(path: str) -> bytes:
    """All of a small file of gridkit's own; nothing if it does not exist."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def is_plain_file(path: str) -> bool:
    """Whether it is a file, and no link to one."""
    return os.path.isfile(path) and not os.path.islink(path)


def read_plain_file(path: str, limit: int) -> bytes:
    """The start of a file that a job may have made; nothing unless it is a plain one."""
    # A job can plant a link or a pipe wherever its runner can write.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        return (
            os.read(descriptor, min(found.st_size, limit)) if stat.S_ISREG(found.st_mode) else b""
        )
    finally:
        os.close(descriptor)


def read_end(descriptor: int, most_bytes: int) -> str:
    """The last of what a program has written to a file, for a message."""
    size = os.lseek(descriptor, 0, os.SEEK_END)
    wanted = min(size, most_bytes)
    return os.pread(descriptor, wanted, size - wanted).decode(errors="replace")


def read_end_of(path: str, most_bytes: int) -> str:
    """The end of a file as text; nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return read_end(file.fileno(), most_bytes)
    except OSError:
        return ""


def has_less_room(path: str, size: int) -> bool:
    """Whether its file system has fewer bytes free. Some network ones report no sizes at all."""
    disk = os.statvfs(path)
    return bool(disk.f_blocks) and disk.f_bavail * disk.f_frsize < size


def spare_room(path: str) -> int:
    """The free bytes of its file system, beyond a reserve of a tenth of it, or at most 1 GiB."""
    disk = os.statvfs(path)
    if not disk.f_blocks:
        return 1 << 62
    return disk.f_bavail * disk.f_frsize - min(disk.f_blocks * disk.f_frsize // 10, 1 << 30)


def is_shallow(relative: str) -> bool:
    """Whether a file with this path can be moved to any folder, and sent in an archive."""
    is_short = len(relative) <= 900 // 4 or len(os.fsencode(relative)) <= 900
    return is_short and relative.count("/") < 45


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
            if len(os.fsencode(current[len(path) :])) > _LONGEST_DESCENT:
                # What is further down may have a path too long for any system call.
                nearer = f"{path}/.{os.urandom(8).hex()}"
                os.rename(current, nearer)
                current = nearer
            pending.append((current, True))
            pending += [(f"{current}/{name}", False) for name in os.listdir(current)]
        except (FileNotFoundError, NotADirectoryError):
            pass


def change_stamp(path: str) -> tuple[int, int, int, int] | None:
    """A value that differs once a file is written or replaced. None if it cannot be found."""
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None


def stamp_of(found: os.stat_result) -> tuple[int, int, int, int]:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
