"""A workunit's standard input, output and error."""

from __future__ import annotations

import os

from gridkit.base.files import is_plain_file, read_end, remove_file
from gridkit.bundle.records import STREAMS, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.sandbox.outputs import Outputs

_TAIL_BYTES = 1000
_SEARCHED_BYTES = 4 << 20
_APPEND = os.O_RDWR | os.O_CREAT | os.O_APPEND


class Captures:
    """The files that catch output which the job gives no name. An empty one is used again."""

    def __init__(self, folder: str) -> None:
        self.null = os.open(os.devnull, os.O_RDWR)
        self._folder = folder
        self._open: dict[str, int] = {}

    def descriptor(self, stream: str) -> int:
        if stream not in self._open:
            self._open[stream] = os.open(self.path(stream), _APPEND | os.O_EXCL, 0o666)
        return self._open[stream]

    def path(self, stream: str) -> str:
        return f"{self._folder}/{stream}"

    def discard_used(self) -> None:
        for stream, descriptor in list(self._open.items()):
            if _size(descriptor):
                os.close(self._open.pop(stream))
                remove_file(self.path(stream))

    def close(self) -> None:
        for descriptor in (self.null, *self._open.values()):
            os.close(descriptor)


class Streams:
    def __init__(self, captures: Captures) -> None:
        self.descriptors = [captures.null] * 3
        self._captures = captures
        self._named: dict[str, int] = {}
        self._files: dict[str, tuple[str, int]] = {}

    def open_outputs(self, task: Task) -> None:
        for at, stream, name in ((1, "stdout", task.stdout), (2, "stderr", task.stderr)):
            if not name:
                self.descriptors[at] = self._captures.descriptor(stream)
                self._files[stream] = self._captures.path(stream), self.descriptors[at]
            elif name in self._named:
                self.descriptors[at] = self._named[name]
            elif name != os.devnull:
                if "/" in name:
                    os.makedirs(os.path.dirname(name), exist_ok=True)
                remove_file(name)  # it may be a link to a large input
                self.descriptors[at] = self._named[name] = os.open(name, _APPEND, 0o666)
                self._files[stream] = name, self.descriptors[at]

    def open_input(self, task: Task) -> None:
        if task.stdin:
            self.descriptors[0] = os.open(task.stdin, os.O_RDONLY)

    def close_input(self) -> None:
        if self.descriptors[0] != self._captures.null:
            os.close(self.descriptors[0])
            self.descriptors[0] = self._captures.null

    def named_as_streams(self) -> set[str]:
        """The files that are kept under their own name just by being a stream."""
        return {name for name in STREAMS if self._files.get(name, ("",))[0] == name}

    def last_words(self) -> str:
        """The end of stderr, or of stdout if that has nothing."""
        out, errors = (read_end(each, _TAIL_BYTES).rstrip() for each in self.descriptors[1:])
        return errors or out

    def mention(self, words: str, *, on_stdout_too: bool = False) -> bool:
        """Whether the words are in the last few megabytes that were printed."""
        searched = self.descriptors[1 if on_stdout_too else 2 :]
        return any(_size(each) and words in read_end(each, _SEARCHED_BYTES) for each in searched)

    def outputs(self) -> list[int | None]:
        """The descriptors of stdout and stderr; None for one that has no file of its own."""
        return [self._files[stream][1] if stream in self._files else None for stream in STREAMS]

    def sizes(self) -> list[int]:
        return [_size(descriptor) for _, descriptor in self._files.values()]

    def inodes(self) -> dict[int, str]:
        """The name of each stream, by its file's inode."""
        return {os.fstat(each).st_ino: stream for stream, (_, each) in self._files.items()}

    def copy_to_captures(self) -> None:
        """Add what is new in the named files to the captures, which outlast the node's scratch."""
        for stream, (path, descriptor) in self._files.items():
            if path in self._named:
                capture = self._captures.descriptor(stream)
                while more := os.pread(descriptor, 1 << 20, _size(capture)):
                    os.write(capture, more)

    def keep(self, outputs: Outputs) -> None:
        for stream, (path, descriptor) in self._files.items():
            if path in self._named:
                # The program may have replaced the file, or removed it.
                if is_plain_file(path) and os.path.getsize(path):
                    outputs.keep_file(path, stream)
            elif _size(descriptor):
                outputs.keep_file(path, stream)

    def close(self) -> None:
        self.close_input()
        for descriptor in self._named.values():
            os.close(descriptor)
        self._captures.discard_used()


def _size(descriptor: int) -> int:
    return os.lseek(descriptor, 0, os.SEEK_END)
