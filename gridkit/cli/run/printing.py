"""Passing on what workunits have printed: each one's whole, in their order."""

from __future__ import annotations

import os
import select
import stat
import sys
import time

from gridkit.bundle.records import STREAMS
from gridkit.jobs.delivery import Result, sync_stream
from gridkit.render.progress import ProgressLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.flow.service import Service
    from gridkit.flow.site import Site

_CHUNK = 1 << 20
_POLL_MILLISECONDS = 100


class _PassingLine(ProgressLine):
    """Progress that gives way to output, and leaves nothing on the screen."""

    def end(self) -> None:
        if self._shown_at:
            self.show("")
        self._enabled, self._shown_at = False, 0


class Printer:
    def __init__(self) -> None:
        self.line = _PassingLine()
        self.has_files = False  # some workunit has left more than its streams
        self._next = 0
        self._is_cut_short = False
        self._is_a_file = {at: stat.S_ISREG(os.fstat(at).st_mode) for at in (1, 2)}
        self._polls = {at: select.poll() for at in (1, 2)}
        for at, poll in self._polls.items():
            poll.register(at, select.POLLOUT)

    def print_ended(self, site: Site, job_id: str, must_stop: Callable[[], bool]) -> None:
        """Print up to the first workunit that has not ended.

        It raises BrokenPipeError once the reader has gone, even if there is nothing to print.
        """
        from gridkit.flow.reports.output import results

        job = site.look_up(job_id)
        is_closed = any(events & ~select.POLLOUT for _, events in self._polls[1].poll(0))
        if is_closed and self._next < job.total:
            raise BrokenPipeError
        self._print(results(site, job, self._next, to_gap=True), must_stop)

    def print_rest(self, service: Service, job_id: str, *, was_interrupted: bool) -> None:
        """Print the rest of a job that has stopped. After Ctrl-C, no reader is waited for."""
        from gridkit.flow.reports.output import results

        site, give_up_at = service.site, time.monotonic() + 1
        job = site.look_up(job_id)
        rest = results(site, job, self._next)
        self._print(rest, lambda: was_interrupted and time.monotonic() > give_up_at)
        sync_stream(sys.stdout.buffer)
        if not (self.has_files or self._is_cut_short or job.unassimilated):
            service.note_printed(job_id)

    def print_folder(self, folder: str, names: Iterable[str]) -> None:
        """Print the results that have been delivered to a folder."""
        self._print((Result(0, f"{folder}/{at}", succeeded=True) for at in names), lambda: False)
        sync_stream(sys.stdout.buffer)

    def _print(self, results: Iterable[Result], must_stop: Callable[[], bool]) -> None:
        for result in results:
            names = os.listdir(result.folder) if result.folder and not result.was_cut_off else ()
            self.has_files |= any(name not in STREAMS for name in names)
            for target, name in enumerate(STREAMS, 1):
                if name in names and not self._is_cut_short:
                    self._copy(f"{result.folder}/{name}", target, must_stop)
            self._next = result.index + 1

    def _copy(self, path: str, target: int, must_stop: Callable[[], bool]) -> None:
        if not os.path.isfile(path):
            self.has_files = True  # a folder of that name
            return
        with open(path, "rb", buffering=0) as file:
            while chunk := memoryview(file.read(_CHUNK)):
                if not self._is_a_file[target]:
                    self.line.end()
                while chunk:
                    # A write that has begun returns on a signal, but one that has not is resumed.
                    while not self._polls[target].poll(_POLL_MILLISECONDS):
                        if must_stop():
                            self._is_cut_short = True
                            return
                    size = select.PIPE_BUF if must_stop() else _CHUNK
                    chunk = chunk[os.write(target, chunk[:size]) :]
