"""A parcel: files and folders packed for a carrier that keeps only plain names and bytes.

Its first line is a JSON list with each entry's name, mode, time and size. The small files' bytes
follow. A large file travels beside it as PARCEL.N, so it is never copied here. Unpacking trusts
nothing.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import stat

from gridkit.base.files import list_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import BinaryIO

    Entry = tuple[str, int, int, int]  # a name, a mode, nanoseconds and bytes

LARGE = 1 << 18
_MOST_INDEX_BYTES = 256 << 20
_LONGEST_NAME, _LONGEST_PATH = 255, 3000  # bytes


class Incomplete(OSError):
    """Not all of the parcel is there, or it is damaged."""

    def __init__(self) -> None:
        super().__init__(errno.ENODATA, "the parcel is incomplete")


def contents(folder: str, names: Iterable[str], *, are_results: bool = False) -> list[Entry]:
    """Those of the paths in a folder that exist, with their parents and all that is in them.

    Results are made readable. Links among them are left out, and other links are followed.
    """
    found: dict[str, Entry] = {}
    pending, seen = [(name, True) for name in names], set()
    while pending:
        name, is_whole = item = pending.pop()
        if not name or item in seen:
            continue
        seen.add(item)
        try:
            status = os.stat(path := f"{folder}/{name}", follow_symlinks=not are_results)
        except (FileNotFoundError, NotADirectoryError):
            continue
        mode, is_folder = status.st_mode, stat.S_ISDIR(status.st_mode)
        if not is_folder and not stat.S_ISREG(mode):
            continue
        if are_results and mode != _opened(mode):
            os.chmod(path, _opened(mode) & 0o777)
        found[name] = name, mode, status.st_mtime_ns, 0 if is_folder else status.st_size
        pending.append((os.path.dirname(name), False))
        if is_folder and is_whole:
            pending += [(f"{name}/{each}", True) for each in list_folder(path)]
    return sorted(found.values())


def pack(folder: str, entries: list[Entry], parcel: BinaryIO) -> dict[str, str]:
    """Returns the paths of the large files, by the suffix with which each is to travel."""
    parcel.write(json.dumps(entries).encode() + b"\n")
    large = {}
    for at, (name, _, _, size) in enumerate(entries):
        if size >= LARGE:
            large[f".{at}"] = f"{folder}/{name}"
        elif size:
            with open(f"{folder}/{name}", "rb") as file:
                parcel.write(_exactly(file, size))
    return large


def save(folder: str, entries: list[Entry], path: str, put: Callable[[str, str], None]) -> None:
    """Write a parcel. `put` links or moves each large file to its place beside it."""
    with open(path, "xb") as parcel:
        for suffix, source in pack(folder, entries, parcel).items():
            put(source, path + suffix)


def unpack(parcel: BinaryIO, folder: str, path: str = "") -> list[str]:
    """Make its files in an empty folder, and return their paths. `path` is the parcel's own.

    If it has not all arrived, Incomplete is raised before anything is made.
    """
    entries = _index(parcel)
    start, end = parcel.tell(), parcel.seek(0, os.SEEK_END)
    if end - start != sum(size for *_, size in entries if size < LARGE):
        raise Incomplete
    for at, (*_, size) in enumerate(entries):
        if size >= LARGE and not (path and _size_of_plain_file(f"{path}.{at}") == size):
            raise Incomplete
    parcel.seek(start)
    for at, (name, mode, _, size) in enumerate(entries):
        if stat.S_ISDIR(mode):
            os.mkdir(f"{folder}/{name}")
        elif size >= LARGE:
            link_or_copy(f"{path}.{at}", f"{folder}/{name}")
        else:
            with open(f"{folder}/{name}", "xb") as file:
                file.write(_exactly(parcel, size))
    for name, mode, modified, _ in entries:
        os.chmod(f"{folder}/{name}", _opened(mode) & 0o777)
        os.utime(f"{folder}/{name}", ns=(modified, modified))
    return [f"{folder}/{name}" for name, *_ in entries]


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # AFS has no links between folders
        shutil.copyfile(source, target)


def _index(parcel: BinaryIO) -> list[Entry]:
    """Each entry is in a folder that an earlier one makes, so none can lead elsewhere."""
    line, entries, names, folders = parcel.readline(_MOST_INDEX_BYTES), [], set(), {""}
    try:
        for name, mode, modified, size in json.loads(line):
            parent, slash, last = name.rpartition("/")
            is_sound = (
                parent in folders
                and bool(parent) == bool(slash)
                and last not in ("", ".", "..")
                and "\0" not in name
                and len(os.fsencode(last)) <= _LONGEST_NAME
                and len(os.fsencode(name)) <= _LONGEST_PATH
                and name not in names
                and type(mode) is type(modified) is type(size) is int
                and abs(modified) < 1 << 80
                and (size == 0 if stat.S_ISDIR(mode) else size >= 0)
            )
            if not is_sound:
                raise Incomplete
            names.add(name)
            folders.add(name if stat.S_ISDIR(mode) else "")
            entries.append((name, mode, modified, size))
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise Incomplete from None
    if not line.endswith(b"\n"):
        raise Incomplete
    return entries


def _opened(mode: int) -> int:
    return mode | (0o700 if stat.S_ISDIR(mode) else 0o400)


def _exactly(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) != size:
        raise Incomplete
    return data


def _size_of_plain_file(path: str) -> int | None:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    return found.st_size if stat.S_ISREG(found.st_mode) else None
