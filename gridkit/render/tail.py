"""Printing a followed workunit's output."""

from __future__ import annotations

import binascii
import codecs
import io
import select
import sys

from gridkit.base.errors import EXIT_NO, EXIT_OK, TryLater, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TextIO

    from gridkit.base.answers import TailRecord


class _Stream:
    """For a terminal, control characters become `?`, and a carriage return ends the line."""

    def __init__(self, file: TextIO, *, is_terminal: bool) -> None:
        self._file, self._is_terminal = file, is_terminal or file.isatty()
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._is_in_line = False

    def write(self, data: bytes, *, is_last: bool = False) -> None:
        if self._is_terminal:
            lines = self._decoder.decode(data, is_last).split("\n")
            data = "\n".join("\t".join(map(printable, x.split("\t"))) for x in lines).encode()
        if data:
            self._is_in_line = not data.endswith(b"\n")
            self._file.buffer.write(data)
            self._file.flush()

    def end_line(self) -> None:
        """So that a note or the prompt starts on a line of its own."""
        self.write(b"", is_last=True)
        if self._is_in_line and (self._file.isatty() or self._file is sys.stderr):
            self.write(b"\n")


def print_tail(
    records: Iterable[TailRecord], say: Callable[[str], None], *, is_terminal: bool = False
) -> int:
    """Returns the exit status. `is_terminal` is for output that may reach one unseen."""
    streams = {
        "stdout": _Stream(sys.stdout, is_terminal=is_terminal),
        "stderr": _Stream(sys.stderr, is_terminal=is_terminal),
    }
    state = ""
    for record in records:
        kind, text = record["kind"], record["text"]
        if kind in streams:
            try:
                streams[kind].write(binascii.a2b_base64(text))
            except ValueError:
                raise TryLater("the broker's answer is garbled") from None
        elif kind == "idle":
            check_reader()
        elif kind == "note":
            for stream in streams.values():
                stream.end_line()
            say("\n".join(map(printable, text.split("\n"))))
        else:
            state = text
    streams["stdout"].end_line()
    streams["stderr"].write(b"", is_last=True)
    return EXIT_OK if state == "done" else EXIT_NO


def check_reader() -> None:
    """Raise BrokenPipeError if nobody reads standard output any more."""
    poll = select.poll()
    poll.register(1, 0)
    if poll.poll(0):
        raise BrokenPipeError
