"""Files and folders as a stream of headers and blocks, to be copied between hosts.

Only plain files and folders travel, and links are never followed. The reading end trusts no file,
and the writing end trusts no header.
"""

from __future__ import annotations

import errno
import os
import stat

from gridkit.base.files import is_shallow, list_folder
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import Union

    Piece = Union["Header", bytes]  # a file's blocks follow its header

_BLOCK = 1 << 20
# Flushing a large file at its end would look like a file server that hangs.
_BLOCKS_A_FLUSH = 16


class Header(Record):
    name: str  # a relative path, after the header of its folder
    mode: int
    modified: int  # nanoseconds


def read_trees(sources: Mapping[str, str], *, are_results: bool = False) -> Iterator[Piece]:
    """Stream each path under its name. What has vanished is left out.

    Results are made readable first, and left out where they lie too deep to be delivered.
    """
    pending = list(sources.items())
    while pending:
        name, path = pending.pop()
        if are_results and not is_shallow(name.partition("/")[2]):
            continue
        try:
            found = os.lstat(path)
            needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(found.st_mode))
            if not needed:
                continue
            if are_results and found.st_mode & needed != needed:
                os.chmod(path, found.st_mode & 0o777 | needed)
            header = Header(name=name, mode=found.st_mode, modified=found.st_mtime_ns)
            if stat.S_ISDIR(found.st_mode):
                yield header
                pending += [(f"{name}/{each}", f"{path}/{each}") for each in list_folder(path)]
                continue
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            continue
        try:
            yield header
            while block := os.read(descriptor, min(_BLOCK, found.st_size + 4096)):
                yield block
        finally:
            os.close(descriptor)


def write_trees(folder: str, stream: Iterable[Piece]) -> list[str]:
    """Make a stream's files in a folder that exists. Returns their paths, to be synced."""
    made, folders = [], {}
    pieces = iter(stream)
    piece = next(pieces, None)
    while isinstance(piece, Header):
        if not {"", ".", ".."}.isdisjoint(piece.name.split("/")):
            raise OSError(errno.EINVAL, "a name that leaves its folder", piece.name)
        header, path, piece = piece, f"{folder}/{piece.name}", next(pieces, None)
        made.append(path)
        if stat.S_ISDIR(header.mode):
            os.mkdir(path)
            os.chmod(path, header.mode & 0o777 | 0o700)
            folders[path] = header.modified
            continue
        with open(path, "xb") as file:
            blocks = 0
            while isinstance(piece, bytes):
                file.write(piece)
                blocks += 1
                if blocks % _BLOCKS_A_FLUSH == 0:
                    os.fsync(file.fileno())
                piece = next(pieces, None)
        os.chmod(path, header.mode & 0o777 | 0o400)
        os.utime(path, ns=(header.modified, header.modified))
    for path, modified in folders.items():
        os.utime(path, ns=(modified, modified))
    return made
