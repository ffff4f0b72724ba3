"""The text of a resources file as a seekable file of UTF-8, which need not fit in memory."""

from __future__ import annotations

from functools import partial

from gridkit.base.text import decode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import IO

    Source = IO[bytes]

MAX_RESOURCES_SIZE = 1 << 30

_BLOCK = 1 << 20
_MOST_IN_MEMORY = 32 << 20


def new_source() -> Source:
    from tempfile import SpooledTemporaryFile

    return SpooledTemporaryFile(_MOST_IN_MEMORY)


def copy_text(blocks: Iterable[bytes], name: str, source: Source) -> None:
    """Write a text to a source as `decode` reads it: checked, and with plain line ends."""
    line = 1
    for piece in pieces(blocks, b"\n"):
        source.write(text := decode(piece, name, line).encode())
        line += text.count(b"\n")


def blocks_of(source: Source) -> Iterator[bytes]:
    """The whole text. Nothing else may read the source meanwhile."""
    source.seek(0)
    return iter(partial(source.read, _BLOCK), b"")


def pieces(blocks: Iterable[bytes], mark: bytes) -> Iterator[bytes]:
    """The same text, cut only after the line end with which a `mark` starts."""
    held: list[bytes] = []
    for block in blocks:
        if cut := block.rfind(mark) + 1:
            yield b"".join([*held, block[:cut]])
            held = []
        held.append(block[cut:])
    if any(held):
        yield b"".join(held)


def read_at(source: Source, offset: int, size: int) -> bytes:
    source.seek(offset)
    return source.read(size)


def last_bytes(source: Source, count: int) -> bytes:
    return read_at(source, max(0, source.seek(0, 2) - count), count)


def line_numbers(source: Source, offsets: Iterable[int]) -> Iterator[int]:
    """The line of each of some rising offsets."""
    line, counted = 1, 0
    for offset in offsets:
        for start in range(counted, offset, _BLOCK):
            line += read_at(source, start, min(_BLOCK, offset - start)).count(b"\n")
        counted = offset
        yield line
