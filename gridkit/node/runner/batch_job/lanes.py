"""Running several of a bundle's workunits at once, in a batch job that has the cores for them.

Each lane is a process. Their parent alone reads the bundle's orders and writes its reports.
Workunits start in the manifest's order, so one count still says which have started.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from contextlib import suppress

from gridkit.base.files import remove_file, remove_tree
from gridkit.base.unix.waiting import readable
from gridkit.bundle.records import LOST, RUNNER_LOST, STREAMS, Outcome, Report
from gridkit.node.runner.batch_job.job_runner import WRITE_SECONDS
from gridkit.node.runner.batch_job.lane import (
    ASKED,
    CANCELLED,
    IDLE,
    NO_LANDLOCK,
    RECALLED,
    URGENT,
    Board,
    Lane,
    lane_path,
)
from gridkit.node.runner.children import TICK, Children
from gridkit.node.runner.memory_watch import MemoryWatch
from gridkit.node.runner.runner import when_there_is_room
from gridkit.node.usage import process_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest

_LAST_WORDS = 1 << 20  # bytes that are copied from a stream at a time; older ones are skipped
_CLEARLY_MORE = 1.25


class Lanes:
    def __init__(self, folder: BundleFolder, manifest: Manifest, count: int, memory: int) -> None:
        self._folder = folder
        self._manifest = manifest
        self._board = Board(count)
        self._unreported = {task["index"] for task in manifest.tasks}
        self._report = Report(outcomes=[], returned=[])
        self._reports = 0
        self._has_lost_a_lane = False
        self._next_write = self._next_tick = 0.0
        self._shown = 0, IDLE  # the lane and the workunit that the bundle's folder has as current
        self._copied: dict[str, int] = {}  # how far, for each of its streams
        self._lanes: dict[int, tuple[int, int]] = {}  # the lane and its process, by its pipe
        self._unread: dict[int, bytes] = {}
        manifest.most_bytes = -(-manifest.most_bytes // count)
        # What starts in place must not pass for never started, though the job dies at once.
        self._least_started = int(manifest.is_in_place)
        if self._least_started:
            folder.count_start(self._least_started)
        for lane in range(count):
            try:
                self._fork(MemoryWatch(memory, self._board.used, lane))
            except OSError:  # a limit on processes or files, so fewer lanes must do
                if not self._lanes:
                    raise
        self._children = Children()

    def _fork(self, memory: MemoryWatch) -> None:
        ours, theirs = os.pipe()
        if pid := os.fork():
            os.close(theirs)
            self._lanes[ours], self._unread[ours] = (memory.lane, pid), b""
            return
        status = 1
        try:
            for pipe in (ours, *self._lanes):
                os.close(pipe)
            lane = Lane(self._folder, self._manifest, self._board, memory, theirs)
            lane.run()
            status = 0
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(status)

    def run(self) -> None:
        while self._lanes:
            for pipe in readable(self._lanes, TICK):
                self._read(pipe)
            if time.monotonic() > self._next_tick:
                self._next_tick = time.monotonic() + TICK
                self._pass_on_orders()
                with suppress(OSError):  # The next tick tries again.
                    self._tell()
        if self._has_lost_a_lane and not any(self._board.started):
            raise OSError("no lane could start")  # it costs a retry, or this would go on for ever
        self._add([], list(self._unreported))
        self._show(0, IDLE)
        when_there_is_room(self._publish, self._folder, self._children)

    def _read(self, pipe: int) -> None:
        if not (more := os.read(pipe, 1 << 16)):
            os.close(pipe)
            self._after_exit(*self._lanes.pop(pipe))
        *lines, self._unread[pipe] = (self._unread[pipe] + more).split(b"\n")
        for fields in map(json.loads, lines):
            self._add([Outcome(**each) for each in fields["outcomes"]], fields["returned"])

    def _add(self, outcomes: list[Outcome], returned: list[int]) -> None:
        self._report.outcomes += outcomes
        self._report.returned += returned
        self._unreported.difference_update(returned, (each.index for each in outcomes))

    def _after_exit(self, lane: int, pid: int) -> None:
        """If the lane has died in a workunit, end that one's processes and report it lost."""
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._has_lost_a_lane |= bool(status)
        board, index = self._board, self._board.running[lane]
        board.running[lane], board.used[lane] = IDLE, 0
        if status or index in self._unreported:
            board.flags[RECALLED] = True
        if index not in self._unreported:
            return
        living = [each for _, each in self._lanes.values()]
        for orphan in list(process_tree(os.getpid(), without=living))[1:]:
            with suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
        results = f"{self._folder.results}/{index}"
        remove_tree(results)
        with suppress(OSError):
            os.mkdir(results)
            for stream in STREAMS:
                _copy_on(f"{lane_path(self._manifest, lane)}/{stream}", f"{results}/{stream}", 0)
        lost = Outcome(index=index, started=time.time(), seconds=0, node=os.uname().nodename)
        lost.verdict, lost.cause, lost.status = LOST, RUNNER_LOST, status or None
        self._add([lost], [])

    def _pass_on_orders(self) -> None:
        board = self._board
        board.flags[ASKED] = bool(self._folder.questions.pending())
        if self._folder.is_recalled():
            board.flags[CANCELLED], board.flags[RECALLED] = self._folder.is_cancelled(), True
        if self._children.told_to_stop:
            for _, pid in self._lanes.values():
                os.kill(pid, signal.SIGTERM)
        is_sound = any(board.started) or not self._has_lost_a_lane
        if board.flags[RECALLED] and is_sound and (position := board.close()) is not None:
            self._add([], [task["index"] for task in self._manifest.tasks[position:]])

    def _tell(self) -> None:
        flags = self._board.flags
        if flags[URGENT] or self._children.told_to_stop or time.monotonic() > self._next_write:
            flags[URGENT], self._next_write = False, time.monotonic() + WRITE_SECONDS
            self._publish()
            self._show_largest()

    def _publish(self) -> None:
        if self._board.flags[NO_LANDLOCK]:
            self._folder.note_no_landlock()
        self._folder.count_start(max(self._least_started, sum(self._board.started)))
        self._folder.flush_count()
        if self._report.outcomes or self._report.returned:
            self._folder.publish(self._reports, self._report)
            self._reports += 1
            self._report = Report(outcomes=[], returned=[])

    def _show_largest(self) -> None:
        """If the whole job is killed, the workunit with the most memory is the likeliest cause."""
        used, running = list(self._board.used), list(self._board.running)
        lane = max(range(len(used)), key=lambda each: (running[each] != IDLE, used[each]))
        shown, index = self._shown
        is_as_good = running[shown] == index != IDLE and used[lane] <= used[shown] * _CLEARLY_MORE
        if not is_as_good:
            self._show(lane, running[lane])
        for stream, done in self._copied.items():
            source = f"{lane_path(self._manifest, self._shown[0])}/{stream}"
            self._copied[stream] = _copy_on(source, f"{self._folder.path}/{stream}", done)

    def _show(self, lane: int, index: int) -> None:
        if self._shown[1] != IDLE:
            self._folder.mark_current(None)
            for stream in STREAMS:
                remove_file(f"{self._folder.path}/{stream}")
        self._shown, self._copied = (lane, index), {}
        if index != IDLE:
            self._folder.mark_current(index)
            self._copied = dict.fromkeys(STREAMS, 0)


def _copy_on(source: str, target: str, done: int) -> int:
    """Append what a capture has beyond `done` bytes. Returns how far that is."""
    with suppress(FileNotFoundError), open(source, "rb") as file:
        file.seek(max(done, file.seek(0, os.SEEK_END) - _LAST_WORDS))
        if more := file.read(_LAST_WORDS):
            with open(target, "ab") as copy:
                copy.write(more)
        return file.tell()
    return done
