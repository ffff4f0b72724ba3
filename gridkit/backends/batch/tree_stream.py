"""Files and folders as a stream of headers and blocks, to be copied between hosts.

Only plain files and folders travel. A link among inputs travels as what it points to, which is what
a workunit gets on the site too. Among results, the reading end follows no link and trusts no file.
The writing end trusts no header.
"""

from __future__ import annotations

import errno
import os
import stat

from gridkit.base.files import is_shallow, list_folder
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Union

    Piece = Union["Header", "Whole", bytes]  # a file's blocks follow its header

_BLOCK = 1 << 20
# Flushing a large file at its end would look like a file server that hangs.
_BLOCKS_A_FLUSH = 16


class Header(Record):
    name: str  # a relative path, after the header of its folder
    mode: int
    modified: int  # nanoseconds
    size: int = 0


class Whole(Record):
    """In place of a file's blocks: a file on the writer's own disk that has them."""

    path: str


def numbered(sources: Iterable[str]) -> dict[str, str]:
    """For `read_trees`: the real path of each, named by its position."""
    paths = (os.path.realpath(each) + "/" * each.endswith("/") for each in sources)
    return {str(at): path for at, path in enumerate(paths)}


def read_trees(
    sources: Mapping[str, str], *, are_results: bool = False, largest: int = 1 << 62
) -> Iterator[Piece]:
    """Stream each path under its name. What has vanished is left out.

    A file of more than `largest` bytes has only its header, as has a path that ends in a slash.
    Results are made readable first, and left out where they lie too deep to be delivered.
    """
    pending: list[tuple[str, str, tuple[tuple[int, int], ...]]]  # with the folders above each
    pending = [(name, path, ()) for name, path in sources.items()]
    flags = os.O_RDONLY | os.O_NONBLOCK | (os.O_NOFOLLOW if are_results else 0)
    while pending:
        name, path, above = pending.pop()
        if are_results and not is_shallow(name.partition("/")[2]):
            continue
        try:
            found = os.stat(path, follow_symlinks=not are_results)
            needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(found.st_mode))
            if not needed:
                continue
            if are_results and found.st_mode & needed != needed:
                os.chmod(path, found.st_mode & 0o777 | needed)
            header = Header(
                name=name, mode=found.st_mode, modified=found.st_mtime_ns, size=found.st_size
            )
            if stat.S_ISDIR(found.st_mode):
                if (identity := (found.st_dev, found.st_ino)) in above and os.path.islink(path):
                    raise OSError(errno.ELOOP, "a link leads to a folder that holds it", path)
                yield header
                above += (identity,)
                inside = () if path.endswith("/") else list_folder(path)
                pending += [(f"{name}/{e}", f"{path}/{e}", above) for e in inside]
                continue
            if not 0 < header.size <= largest:
                yield header
                continue
            descriptor = os.open(path, flags)
        except (FileNotFoundError, NotADirectoryError):
            continue
        try:
            yield header
            left = header.size
            while left and (block := os.read(descriptor, min(_BLOCK, left))):
                left -= len(block)
                yield block
        finally:
            os.close(descriptor)


def write_trees(
    folder: str, stream: Iterable[Piece], progress: Callable[[], None] = lambda: None
) -> list[str]:
    """Make a stream's files in a folder that exists. Returns their paths, to be synced."""
    made, folders = [], {}
    pieces = iter(stream)
    piece = next(pieces, None)
    while isinstance(piece, Header):
        if not {"", ".", ".."}.isdisjoint(piece.name.split("/")):
            raise OSError(errno.EINVAL, "a name that leaves its folder", piece.name)
        header, path, piece = piece, f"{folder}/{piece.name}", next(pieces, None)
        made.append(path)
        progress()
        if stat.S_ISDIR(header.mode):
            os.mkdir(path)
            os.chmod(path, header.mode & 0o777 | 0o700)
            folders[path] = header.modified
            continue
        if isinstance(piece, Whole):
            _link_or_copy(piece.path, path, progress)
            piece = next(pieces, None)
        else:
            piece = _write_blocks(path, piece, pieces, progress)
        os.chmod(path, header.mode & 0o777 | 0o400)
        os.utime(path, ns=(header.modified, header.modified))
    for path, modified in folders.items():
        os.utime(path, ns=(modified, modified))
    return made


def _write_blocks(
    path: str, piece: Piece | None, rest: Iterator[Piece], progress: Callable[[], None]
) -> Piece | None:
    """Returns the piece after them."""
    with open(path, "xb") as file:
        blocks = 0
        while isinstance(piece, bytes):
            file.write(piece)
            blocks += 1
            if blocks % _BLOCKS_A_FLUSH == 0:
                os.fsync(file.fileno())
            progress()
            piece = next(rest, None)
    return piece


def _link_or_copy(source: str, target: str, progress: Callable[[], None]) -> None:
    """Only one tree at a time gets a link, so that a change to one cannot reach another."""
    try:
        os.link(source, target)
    except OSError:
        pass  # some file systems have no hard links, and any other fault comes up again
    else:
        if os.stat(target).st_nlink == 2:
            return
        os.unlink(target)
    with open(source, "rb", buffering=0) as file:
        blocks = iter(lambda: file.read(_BLOCK), b"")
        _write_blocks(target, next(blocks, None), blocks, progress)
