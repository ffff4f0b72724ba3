"""The one place where users' files become text."""

from __future__ import annotations

import sys
from codecs import BOM_UTF8

from gridkit.base.errors import BadInput, SourceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_AD_SIZE = 8 << 20  # here, so that knowing it does not load the ClassAd language
STDIN_NAME = "<stdin>"


def decode(data: bytes, filename: str, first_line: int = 1) -> str:
    """UTF-8 with or without a byte-order mark, with every line end made a newline."""
    try:
        text = data.removeprefix(BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        cause = "this is not UTF-8 text; save the file as UTF-8"
        offset = len(error.object[: error.start].decode())
        text = error.object.decode(errors="replace")
        raise SourceError(cause, filename, text, offset, first_line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: str, max_bytes: int) -> str:
    """The text of a file, or of standard input for `-`."""
    return decode(read_bytes(path, max_bytes), display_name(path))


def read_bytes(path: str, max_bytes: int) -> bytes:
    return b"".join(read_blocks(path, max_bytes))


def read_blocks(path: str, max_bytes: int) -> Iterator[bytes]:
    name, size = display_name(path), 0
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            while block := file.read(1 << 20):
                size += len(block)
                if size > max_bytes:
                    raise BadInput(f"{name}: larger than the limit of {max_bytes:,} bytes")
                yield block
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}") from None


def display_name(path: str) -> str:
    """What messages call this path."""
    return STDIN_NAME if path == "-" else path
