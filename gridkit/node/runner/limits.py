"""A runner's limits: those set on it from outside, and those that it sets on a workunit."""

from __future__ import annotations

import os
import time

from gridkit.bundle.folder import MAX_SCORE, as_detail
from gridkit.bundle.records import (
    DEEP,
    DONE,
    LOST,
    OUT_OF_TIME,
    PAST_CPU_LIMIT,
    PAST_DEADLINE,
    Outcome,
    Task,
)
from gridkit.node.features.job import Allocation
from gridkit.node.features.timeleft import CPU, FOR_EVER, JOB_SHUTDOWN, SHUTDOWN, WALL, TimeLeft
from gridkit.node.usage import cpu_seconds_of_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.runner.batch_job.job_clock import JobClock

_MARGIN = 1.25  # workunits vary about their mean
_SECONDS_TO_REPORT = 2
_LONGEST_NOTICE = 60
_CPU_POLL = 0.5


def seconds_needed(expected: float, deadline: float = 0) -> float:
    """The time left below which a workunit is not started."""
    return min(expected * _MARGIN, deadline or FOR_EVER) + _SECONDS_TO_REPORT


def longest_that_fits(seconds_left: float) -> float:
    """The most that a workunit may be expected to take, if it is to be started."""
    return (seconds_left - _SECONDS_TO_REPORT) / _MARGIN


class NodeLimits:
    """The node, and the batch job if there is one, as this process's own features describe them."""

    left: TimeLeft
    clock: JobClock | None = None  # in a batch job
    suspended = 0.0  # the seconds for which that has been stopped
    _stale_at: float

    def __init__(self) -> None:
        self._read()
        self._name = as_detail(os.uname().nodename)
        self.score_per_core = self.left.score_per_core()
        job = self.left.job
        self.memory, self.swap, self.scratch, self.grace = (
            job.number_if_readable(key) if job else None
            for key in ("max_rss_bytes", "max_swap_bytes", "scratch_limit_bytes", "grace_secs_job")
        )

    def seconds_left(self) -> float:
        """How long this node or batch job may still run; infinite if no limit is known."""
        if time.monotonic() > self._stale_at:
            before = self.left
            self._read()
            self.left.fall_back_on(before)
        return self.left.seconds()

    def has_less_than(self, seconds: float) -> bool:
        """Whether so little is left, even after asking the batch system."""
        if self.seconds_left() >= seconds:
            return False
        if self.clock and self.left.first_limit() in (WALL, CPU):
            self.clock.confirm()
            self._follow_clock()
        return self.seconds_left() < seconds

    def resume(self, seconds: float) -> None:
        """Note that the process has been stopped for so long."""
        if self.clock:
            self.suspended += seconds
            self.clock.resume(seconds)
            self._follow_clock()

    def _follow_clock(self) -> None:
        if self.clock and self._first_end:
            self.left.move_end(self.clock.end(self._first_end))

    def annotate(self, outcome: Outcome) -> None:
        """Add the node's name and score, and warn if the workunit's limits were not known."""
        outcome.node = self._name
        if self.score_per_core and self.score_per_core < MAX_SCORE:
            outcome.score = self.score_per_core
        if self.left.unknown and outcome.verdict == DONE and not outcome.cause:
            outcome.cause = "the node's features could not be read, so its time left was unknown"
            outcome.detail = as_detail(self.left.doubt)

    def _read(self) -> None:
        began = time.monotonic()
        self.left = TimeLeft(os.environ)
        self._stale_at = began + max(1, 100 * (time.monotonic() - began))  # a URL is slow
        self._first_end = self.left.ends.get(WALL)
        self._follow_clock()


class Limits:
    """One attempt's limits on wall time and CPU time, counted from now."""

    def __init__(self, task: Task, node_limits: NodeLimits, job_id: str, cores: int) -> None:
        self._task = task
        self._node_limits = node_limits
        self._job_id = job_id
        self._cores = cores
        self.restart()

    def restart(self) -> None:
        task, node_limits = self._task, self._node_limits
        self.start = time.time()
        self._began = time.monotonic()
        self._suspended_before = node_limits.suspended
        self._outer_end = node_limits.left.ends.get(WALL, FOR_EVER)
        self._outer_cpu = node_limits.left.cpu_seconds
        self._cpu_before = cpu_seconds_of_tree(os.getpid()) if task.cpu_limit else 0.0
        self._cpu_left = task.cpu_limit or FOR_EVER
        self._next_cpu_poll = _CPU_POLL
        self._warned = False

    def elapsed(self) -> float:
        return max(0.0, time.monotonic() - self._began - self._suspended())

    def _suspended(self) -> float:
        return self._node_limits.suspended - self._suspended_before

    def basis(self) -> object:
        """A value that stays the same only while `allocation` does, and is quicker to find."""
        task, around = self._task, self._node_limits
        if around.left.ends or around.left.unknown or around.suspended or self._outer_cpu:
            return object()
        return int(self.start), task.deadline, task.cpu_limit, self._job_id, self._cores

    def allocation(self) -> Allocation:
        task, around = self._task, self._node_limits
        end = around.left.ends.get(WALL, FOR_EVER)
        wall = max(1, min((task.deadline or FOR_EVER) + self._suspended(), end - int(self.start)))
        cpu = task.cpu_limit or FOR_EVER
        if self._outer_cpu is not None:
            gained = max(0, end - self._outer_end) if around.left.cpu_follows_wall else 0
            outer = self._outer_cpu + gained * self._cores
            cpu = max(1, min(task.cpu_limit or int(wall) * self._cores, outer))
        return Allocation(
            job_id=self._job_id,
            # The workunit reads the machine's features itself, but not the batch job's.
            start=None if around.left.unknown.keys() - {SHUTDOWN} else self.start,
            wall=wall if wall < FOR_EVER else None,
            cpu=cpu if cpu < FOR_EVER else None,
            cores=self._cores,
            memory=around.memory,
            swap=around.swap,
            scratch=around.scratch,
            shutdown=around.left.ends.get(JOB_SHUTDOWN),
            grace=around.grace,
        )

    def overrun(self) -> tuple[str, str] | None:
        """The verdict and its cause, once a limit has been reached."""
        task, elapsed = self._task, self.elapsed()
        if task.deadline and elapsed > task.deadline:
            return DEEP, f"{PAST_DEADLINE} of {task.deadline:g} s"
        if task.cpu_limit and elapsed > self._next_cpu_poll:
            self._next_cpu_poll = elapsed + _CPU_POLL
            self._cpu_left = task.cpu_limit - (cpu_seconds_of_tree(os.getpid()) - self._cpu_before)
            if self._cpu_left < 0:
                return DEEP, f"{PAST_CPU_LIMIT} of {task.cpu_limit:g} s"
        if self._is_past_wall() and self._node_limits.has_less_than(1) and self._is_past_wall():
            return LOST, OUT_OF_TIME
        return None

    def _is_past_wall(self) -> bool:
        return time.time() > self._node_limits.left.ends.get(WALL, FOR_EVER)

    def is_warning_due(self) -> bool:
        """Whether to warn now: once, a minute before a limit or in a short one's last quarter."""
        task, elapsed, outside = self._task, self.elapsed(), self._node_limits.seconds_left()
        if self._warned:
            return False
        self._warned = self._node_limits.has_less_than(_notice(outside + elapsed)) or any(
            limit and left < _notice(limit)
            for left, limit in (
                (task.deadline - elapsed, task.deadline),
                (self._cpu_left / self._cores, task.cpu_limit / self._cores),
            )
        )
        return self._warned


def _notice(limit: float) -> float:
    return min(_LONGEST_NOTICE, limit / 4)
