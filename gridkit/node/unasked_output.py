"""Sending long workunits' output from a travelling runner, which no question can reach.

It asks its own runner as gk-tail would, a little at a time and within a limit.
"""

from __future__ import annotations

import time

from gridkit.base.files import write_atomically
from gridkit.bundle import travel
from gridkit.bundle.questions import Question, parse_answer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.bundle.folder import BundleFolder

_FIRST_SECONDS = 3.0  # that a workunit has run before any is sent
_PAUSE = 1.0
_PIECE = 16 << 10  # of each stream
_MOST_AT_ONCE = 2


class UnaskedOutput:
    def __init__(self, folder: BundleFolder) -> None:
        self._folder = folder
        self._order = [task["index"] for task in folder.manifest().tasks]
        self._since: dict[int, float] = {}
        self._questions: dict[int, Question] = {}  # the longest unanswered first
        self._left = travel.MOST_PRINTED_BYTES
        self._next = 0.0

    def gather(self, ended: Collection[int]) -> list[str]:
        """Write what is new to files in the bundle's folder, and return their names."""
        if (now := time.monotonic()) < self._next:
            return []
        self._next = now + _PAUSE
        running = [each for each in self._order[: self._folder.started()] if each not in ended]
        self._since = {index: self._since.get(index, now) for index in running if self._left > 0}
        self._questions = {i: each for i, each in self._questions.items() if i in self._since}
        for index, since in self._since.items():
            if now - since >= _FIRST_SECONDS:
                self._questions.setdefault(index, Question(index, 0, (0, 0), 0))
        names: list[str] = []
        for question in list(self._questions.values()):
            if len(names) < _MOST_AT_ONCE and self._take_answer(question):
                names.append(f"{travel.PRINTED}.{question.index}")
        self._folder.questions.exchange([each.name for each in self._questions.values()])
        return names

    def _take_answer(self, question: Question) -> bool:
        if not (answer := parse_answer(self._folder.questions.answer_to(question.name))):
            return False
        index = question.index
        answer.chunks = [each[:_PIECE] for each in answer.chunks]
        data = answer.encode()
        write_atomically(f"{self._folder.path}/{travel.PRINTED}.{index}", data, durable=False)
        self._left -= len(data)
        ends = [start + len(chunk) for start, chunk in zip(answer.offsets, answer.chunks)]
        del self._questions[index]
        self._questions[index] = Question(index, answer.attempt, ends, self._left & 0xFFFFFFFF)
        return True
