"""The one place where users' files become text."""

from __future__ import annotations

import sys

from gridkit.base.errors import BadInput, SourceError

STDIN_NAME = "<stdin>"


def decode(data: bytes, filename: str) -> str:
    """UTF-8 with or without a byte-order mark, with every line end made a newline."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = "this is not UTF-8 text; save the file as UTF-8"
        offset = len(error.object[: error.start].decode())
        raise SourceError(cause, filename, error.object.decode(errors="replace"), offset) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: str, max_bytes: int) -> str:
    """The text of a file, or of standard input for `-`."""
    return decode(read_bytes(path, max_bytes), display_name(path))


def read_bytes(path: str, max_bytes: int) -> bytes:
    name = display_name(path)
    data = bytearray()
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            while len(data) <= max_bytes and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise BadInput(f"{name}: larger than the limit of {max_bytes:,} bytes")
    return bytes(data)


def display_name(path: str) -> str:
    """What messages call this path."""
    return STDIN_NAME if path == "-" else path
