"""One of a batch job's lanes: a forked runner that takes the bundle's next workunit when free."""

from __future__ import annotations

import mmap
import os
import struct

from gridkit.base.unix.waiting import readable
from gridkit.bundle.folder import MARK, BundleFolder, encode_report
from gridkit.node.runner.batch_job.job_runner import JobRunner
from gridkit.node.runner.children import TICK
from gridkit.node.runner.memory_watch import MemoryWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableSequence
    from typing import Any

    from gridkit.bundle.records import Manifest, Report

IDLE = -1
RECALLED, CANCELLED, URGENT, NO_LANDLOCK, ASKED = range(5)  # the board's flags

_POSITION = struct.Struct("q")


def _shared_numbers(count: int) -> MutableSequence[int]:
    numbers: Any = memoryview(mmap.mmap(-1, count * _POSITION.size)).cast("q")
    return numbers  # type: ignore[no-any-return]


class Board:
    """What the lanes share with their parent, in memory, so that they spare the shared folder."""

    def __init__(self, lanes: int) -> None:
        self.parent = os.getpid()
        self.flags = _shared_numbers(5)
        self.started = _shared_numbers(lanes)
        self.used = _shared_numbers(lanes)  # bytes of memory
        self.running = _shared_numbers(lanes)  # a workunit's index, or IDLE
        for lane in range(lanes):
            self.running[lane] = IDLE
        # The next position in the manifest lies in a pipe, where only one at a time can take it.
        self._next, self._put_next = os.pipe()
        os.set_blocking(self._next, False)
        os.write(self._put_next, _POSITION.pack(0))

    def take(self) -> int | None:
        """The next position; None once the bundle is recalled."""
        while not self.flags[RECALLED] and os.getppid() == self.parent:
            if (position := self.close()) is not None:
                os.write(self._put_next, _POSITION.pack(position + 1))
                return position
            readable([self._next], TICK)
        return None

    def close(self) -> int | None:
        """Take the next position and put none back. None if another process has it."""
        try:
            return int(_POSITION.unpack(os.read(self._next, _POSITION.size))[0])
        except BlockingIOError:
            return None


def lane_path(manifest: Manifest, lane: int) -> str:
    """The folder on the node that has a lane's captures."""
    return f"{manifest.scratch_root}/lane.{lane}"


class _LaneFolder(BundleFolder):
    def __init__(
        self, path: str, bundle: BundleFolder, board: Board, lane: int, reports: int
    ) -> None:
        super().__init__(path)
        self.results, self.questions = bundle.results, bundle.questions
        self._board, self._lane = board, lane
        self._reports = open(reports, "wb")  # noqa: SIM115

    def is_cancelled(self) -> bool:
        return bool(self._board.flags[CANCELLED]) or os.getppid() != self._board.parent

    def is_recalled(self) -> bool:
        return bool(self._board.flags[RECALLED]) or self.is_cancelled()

    def may_have_questions(self) -> bool:
        return bool(self._board.flags[ASKED])

    def count_start(self, started: int) -> None:
        self._board.started[self._lane] = started

    def mark_current(self, index: int | None) -> None:
        """The board has it already."""

    def note_no_landlock(self) -> None:
        self._board.flags[NO_LANDLOCK] = True

    def publish(self, number: int, report: Report) -> None:
        self._reports.write(encode_report(report) + b"\n")
        self._reports.flush()


class Lane(JobRunner):
    def __init__(
        self, bundle: BundleFolder, manifest: Manifest, board: Board, memory: MemoryWatch, pipe: int
    ) -> None:
        os.mkdir(path := lane_path(manifest, memory.lane))
        folder = _LaneFolder(path, bundle, board, memory.lane, pipe)
        super().__init__(folder, manifest, memory)
        self.variables[MARK] = bundle.path
        self._board = board
        self._waiting = []

    def _refill(self) -> None:
        self._publish()
        self._board.running[self.memory.lane] = IDLE
        # After a workunit has given way, the job does with one lane less.
        position = None if self.has_given_way else self._board.take()
        if position is not None and position < len(self.manifest.tasks):
            self._waiting.append(self.manifest.tasks[position])

    def _run_next(self) -> None:
        self._board.running[self.memory.lane] = self._waiting[-1]["index"]
        super()._run_next()

    def _hand_back(self) -> None:
        self._board.flags[RECALLED] = True
        super()._hand_back()

    def publish_news(self) -> None:
        """Each outcome has gone to the parent as it came."""

    def publish_now(self) -> None:
        self._board.flags[URGENT] = True
