"""Running one attempt's programs, and ending them at a limit or on an order."""

from __future__ import annotations

import os
import signal

from gridkit.base.unix.processes import describe_exit
from gridkit.bundle import records
from gridkit.bundle.records import Task
from gridkit.node.runner.children import TICK, first_line
from gridkit.node.runner.helpers import Helpers
from gridkit.node.runner.shell import startable
from gridkit.node.sandbox.streams import Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.bundle.records import Grants
    from gridkit.node.runner.state import RunnerState

_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


class AttemptEnded(Exception):
    """An attempt has ended with a verdict other than done."""

    def __init__(
        self, verdict: str, cause: str, detail: str = "", *, exhausted: bool = False
    ) -> None:
        self.verdict, self.cause, self.detail, self.exhausted = verdict, cause, detail, exhausted


class Supervisor:
    def __init__(self, runner: RunnerState, task: Task, folder: str, streams: Streams) -> None:
        self.limits = runner.limits_for(task)
        self.proxy = runner.proxy_for(task)
        self.fault = records.SHALLOW  # the verdict if the machine fails now
        self.warning = "", ""  # the cause and detail to report if the attempt succeeds
        self.unfinished: set[int] = set()  # the inodes that helpers were writing when ended
        self.saw_changed_input = False
        self._runner = runner
        self.grants = None if runner.manifest.launcher else task.grants
        self._index = task.index
        self._folder = folder
        self._streams = streams
        self._interruption: AttemptEnded | None = None
        self._is_marked = self._is_heavy = self._is_over_memory = self._is_followed = False

    def run(self, role: str, command: Sequence[str], environment: dict[str, str]) -> int:
        """Run a program and its helpers to their end. Returns the program's exit status."""
        runner, children = self._runner, self._runner.children
        command = startable(command, environment)
        try:
            if self.grants is None:
                children.start(command, environment, self._streams.descriptors)
            else:
                self._start_confined(command, environment, self.grants)
        except OSError as error:
            cause = f"cannot start the {role}: {error.strerror}"
            raise AttemptEnded(self.fault, cause, _why_not_started(command[0])) from None
        while True:
            children.pause(min(runner.disks.pause, runner.memory.pause))
            any_left = children.reap()
            if children.status is not None:
                break
            if self._look_after():
                if not self._is_over_memory:  # or it would grow on meanwhile
                    children.terminate()
                break
        if any_left and not self._interruption:
            self._await_helpers()
        failed = children.helper_failure
        if any_left:
            children.kill_all()
        runner.memory.release()
        runner.disks.look()
        status = children.status or 0
        if status in _TERMINATED and not self._interruption:
            runner.await_stop_signal()
        if not self._interruption and children.told_to_stop:
            self._must_end()  # a shutdown signals the program as well as the runner
        if self._interruption:
            raise self._interruption
        if children.has_survivors:
            raise AttemptEnded(records.FAILED, "a process that it started could not be ended")
        if failed and not status:
            raise AttemptEnded(records.FAILED, f"a helper that it started: {describe_exit(failed)}")
        return status

    def _start_confined(
        self, command: Sequence[str], environment: dict[str, str], grants: Grants
    ) -> None:
        runner, manifest, streams = self._runner, self._runner.manifest, self._streams.descriptors
        reads = [environment["JOBFEATURES"], runner.broker_info]
        for folder in (manifest.input_folder, manifest.site_input_folder):
            reads += [os.path.realpath(folder)] * bool(folder and folder in "\0".join(command))
        writes = [self._folder, runner.space.temporary]
        writes += [os.path.dirname(self.proxy.path)] if self.proxy else []
        with runner.confiner.restriction(
            command[0], grants, environment, reads=reads, writes=writes, streams=streams[1:]
        ) as confine:
            runner.children.start(command, environment, streams, confine)

    def _await_helpers(self) -> None:
        children, helpers = self._runner.children, Helpers(self._folder, self._streams)
        while helpers.have_time() and not self._look_after():
            children.pause(self._runner.disks.pause)
            if not children.reap():
                return
        if self._interruption and self._interruption.exhausted and not self._is_over_memory:
            self._interruption = None  # the program itself kept to its limit
        self.unfinished |= helpers.unfinished()
        self.warning = "processes that it left running were ended", ", ".join(helpers.names())

    def _must_end(self) -> bool:
        runner = self._runner
        runner.tick()
        runner.disks.look()
        self.check_large_inputs()
        if runner.cancelled:
            self._interruption = AttemptEnded(records.CANCELLED, "cancelled")
        elif runner.children.told_to_stop:
            self._interruption = AttemptEnded(records.LOST, records.TOLD_TO_STOP)
        elif self.saw_changed_input:
            self._interruption = AttemptEnded(records.LOST, "a large input was changed")
        elif overrun := self.limits.overrun():
            # One that started late in its batch job will have more time at the next try.
            had_all = overrun[0] == records.DEEP or (runner.IS_BATCH_JOB and runner.started == 1)
            self._interruption = AttemptEnded(*overrun, exhausted=had_all)
        elif runner.memory.is_over():
            self._is_over_memory, self._interruption = True, self._for_memory()
            runner.memory.release()  # at once, or another lane would give way as well
        return self._interruption is not None

    def _for_memory(self) -> AttemptEnded:
        """The verdict on the largest workunit of a job whose memory is used up."""
        runner, memory = self._runner, self._runner.memory
        allowed = min(memory.limit, runner.manifest.memory << 20 or memory.limit)
        if memory.own <= allowed:
            runner.has_given_way = True
            return AttemptEnded(records.CANCELLED, records.GAVE_WAY)
        detail = f"it was ended at {memory.own >> 20:,} MiB, with {allowed >> 20:,} asked for"
        return AttemptEnded(records.FAILED, records.OUT_OF_MEMORY, detail, exhausted=True)

    def _look_after(self) -> bool:
        """Renew features and the proxy, and check limits. Returns whether the program must end."""
        if self._must_end():
            return True
        if self.limits.is_warning_due():
            self._runner.children.warn()
        try:
            self._runner.show_features(self.limits)
            if not self._is_heavy and self._runner.memory.is_heavy():
                self._is_heavy = True
                self.mark_current()
                self._runner.publish_now()
            if self._runner.IS_BATCH_JOB and self.limits.elapsed() >= TICK:
                self.mark_current()
                self._streams.copy_to_captures()
        except OSError:
            pass  # The next tick tries again.
        if self.proxy:
            self.proxy.refresh()
        if self._runner.folder.may_have_questions() and self.limits.elapsed() >= TICK:
            self._answer()
        return False

    def _answer(self) -> None:
        questions, attempt = self._runner.folder.questions, round(self.limits.start * 1000)
        try:
            self._is_followed |= questions.answer(self._index, attempt, self._streams.outputs())
        except OSError:
            pass  # The next tick tries again.

    def answer_once_more(self) -> None:
        """Give followers the last of the output, which is not kept if there is another attempt."""
        if self._is_followed:
            self._answer()

    def mark_current(self) -> None:
        if not self._is_marked:
            self._runner.folder.mark_current(self._index)
            self._is_marked = True

    def unmark_current(self) -> None:
        if self._is_marked:
            self._runner.folder.mark_current(None)

    def check_large_inputs(self) -> None:
        self.saw_changed_input |= self._runner.space.has_lost_an_input()


def _why_not_started(program: str) -> str:
    line = first_line(program)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        return f"{program} has Windows line ends; save it with Unix ones"
    if line.startswith(b"#!"):
        return f"{program}, which begins {line.decode(errors='replace').strip()}"
    return program
