"""The end of a runner's batch job, kept up to date with few questions to the batch system."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

from gridkit.node.features.batch_clock import ask_end, batch_job_id, counts_suspension

MARGIN = 5  # seconds before the batch system's limit, in which the runner ends and reports

_ROUTINE_SECONDS = 300
_FRESH_SECONDS = 5


class JobClock:
    """A job's lanes share each answer through the file at `path`."""

    def __init__(self, path: str, *, may_raise: bool) -> None:
        self._may_raise = may_raise
        self._path = path
        self._asked = time.time()
        self._answer: float | None = None
        self._suspended = 0.0  # seconds since the answer

    def end(self, at_first: float) -> float:
        """The time by which to have finished, given the one that held when the job started."""
        if time.time() > self._asked + _ROUTINE_SECONDS:
            self._ask(time.time() - _ROUTINE_SECONDS)
        end = self._answer - MARGIN if self._answer else at_first
        return (end if self._may_raise else min(end, at_first)) + self._suspended

    def confirm(self) -> None:
        """Ask before acting on the limit, which may have been raised."""
        if time.time() > self._asked + _FRESH_SECONDS:
            self._ask(time.time() - _FRESH_SECONDS)

    def resume(self, seconds: float) -> None:
        """Note a suspension that has just ended."""
        if not counts_suspension(os.environ):
            self._suspended += seconds
            self._ask(time.time() - min(seconds, _FRESH_SECONDS))

    def _ask(self, not_before: float) -> None:
        self._asked = time.time()
        if not batch_job_id(os.environ):
            return
        with suppress(OSError, ValueError), open(self._path, "a+", encoding="ascii") as file:
            with suppress(OSError):  # without locks, several lanes may ask
                fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            asked, answer = map(float, file.read().split() or (0, 0))
            if asked < not_before:
                asked, answer = time.time(), ask_end(os.environ) or 0
                file.truncate(0)
                file.write(f"{asked} {answer}")
            self._asked = asked
            if answer:
                self._answer, self._suspended = answer, 0.0
