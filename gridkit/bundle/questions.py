"""Asking a runner what one of its workunits has printed, for gk-tail.

A question is an empty file whose name says it all, and its answer is a file beside it. A runner
answers once it has something new, and the asker removes both. So nothing is copied for a workunit
that nobody follows. Whatever stands between the two passes both on with `exchange`.
"""

from __future__ import annotations

import os
import time

from gridkit.base.files import read_plain_file, remove_file, write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

CHUNK = 1 << 20  # of each stream, in one answer
MOST_ANSWER_BYTES = 2 * CHUNK + 200
MOST_QUESTIONS = 64
MOST_ANSWERS = 4  # in one exchange
THE_END = -1  # as an offset: the last chunk of what there is

_ANSWER = ".answer"
_STALE_SECONDS = 120


class Question:
    """`attempt` is when the attempt that the offsets are about began, in ms; 0 for any."""

    def __init__(self, index: int, attempt: int, offsets: Sequence[int], asker: int) -> None:
        self.index, self.attempt, self.offsets = index, attempt, offsets
        self.name = "_".join(map(str, (asker, index, attempt, *offsets)))


class Answer:
    """Some of stdout and of stderr, with the offset of each."""

    def __init__(self, attempt: int, offsets: Sequence[int], chunks: Sequence[bytes]) -> None:
        self.attempt, self.offsets, self.chunks = attempt, offsets, chunks

    def encode(self) -> bytes:
        head = b"%d %d %d %d\n" % (self.attempt, *self.offsets, len(self.chunks[0]))
        return b"".join((head, *self.chunks))


def parse_question(name: str) -> Question | None:
    try:
        asker, index, attempt, out, errors = map(int, name[:120].split("_"))
    except ValueError:
        return None
    question = Question(index, attempt, (out, errors), asker)
    is_sound = all(THE_END <= each < 1 << 62 for each in question.offsets)
    return question if is_sound and question.name == name else None


def parse_answer(data: bytes) -> Answer | None:
    head, _, rest = data.partition(b"\n")
    try:
        attempt, out, errors, size = numbers = list(map(int, head[:120].split()))
    except ValueError:
        return None
    is_sound = all(0 <= each < 1 << 62 for each in numbers) and size <= len(rest)
    return Answer(attempt, (out, errors), (rest[:size], rest[size:])) if is_sound else None


def read_chunk(descriptor: int | None, offset: int) -> tuple[int, bytes]:
    """A chunk of a stream, and where it starts. A file that has shrunk is read anew."""
    if descriptor is None:
        return 0, b""
    size = os.fstat(descriptor).st_size
    start = max(0, size - CHUNK) if offset == THE_END else 0 if size < offset else offset
    return start, os.pread(descriptor, min(CHUNK, size - start), start)


class Questions:
    """A bundle's folder of questions and answers. The first question creates it."""

    def __init__(self, bundle: str) -> None:
        self.path = f"{bundle}/questions"

    def _names(self) -> set[str]:
        try:
            return set(os.listdir(self.path))
        except OSError:
            return set()

    def pending(self) -> list[str]:
        names = self._names()
        unanswered = (name for name in sorted(names) if name + _ANSWER not in names)
        return list(filter(parse_question, unanswered))[:MOST_QUESTIONS]

    def ask(self, name: str) -> None:
        try:
            os.mkdir(self.path, 0o700)
        except FileExistsError:
            pass
        os.close(os.open(f"{self.path}/{name}", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))

    def renew(self, name: str) -> None:
        """Keep a question from being taken for one whose asker was killed."""
        os.utime(f"{self.path}/{name}")

    def make_room(self) -> bool:
        """Remove what killed askers have left. Returns whether there is room for a question."""
        for path in (f"{self.path}/{name}" for name in self._names()):
            try:
                if os.lstat(path).st_mtime < time.time() - _STALE_SECONDS:
                    os.unlink(path)
            except FileNotFoundError:
                continue
        return len(self._names()) < MOST_QUESTIONS

    def withdraw(self, name: str) -> None:
        remove_file(f"{self.path}/{name}")
        remove_file(f"{self.path}/{name}{_ANSWER}")

    def put_answer(self, name: str, data: bytes) -> None:
        """An answer to nothing that has been asked is dropped."""
        if parse_question(name) and os.path.exists(f"{self.path}/{name}"):
            write_atomically(f"{self.path}/{name}{_ANSWER}", data, durable=False)

    def answer_to(self, name: str) -> bytes:
        """Nothing, if there is none yet."""
        try:
            return read_plain_file(f"{self.path}/{name}{_ANSWER}", MOST_ANSWER_BYTES)
        except OSError:
            return b""

    def answer(self, index: int, attempt: int, descriptors: Sequence[int | None]) -> bool:
        """Answer the questions about a workunit that has news. Returns whether there are any."""
        asked = [each for each in map(parse_question, self.pending()) if each]
        asked = [each for each in asked if each.index == index]
        for question in asked:
            offsets = question.offsets if question.attempt in (0, attempt) else (0, 0)
            starts, chunks = zip(*map(read_chunk, descriptors, offsets))
            if any(chunks) or question.attempt != attempt:
                self.put_answer(question.name, Answer(attempt, starts, chunks).encode())
        return bool(asked)

    def exchange(self, names: Collection[str]) -> dict[str, bytes]:
        """Make these the only questions here. Returns some of the answers that have come."""
        found = self._names()
        answers: dict[str, bytes] = {}
        for name in found:
            if name.removesuffix(_ANSWER) not in names and not name.startswith("."):
                remove_file(f"{self.path}/{name}")
        for name in filter(parse_question, names):
            if name not in found:
                self.ask(name)
            elif name + _ANSWER in found and len(answers) < MOST_ANSWERS:
                answers[name] = self.answer_to(name)
        return answers
