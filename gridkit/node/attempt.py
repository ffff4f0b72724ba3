"""One try of one workunit: prologue, program, epilogue, outputs, and the verdict on it."""

from __future__ import annotations

import errno
import os
import signal

from gridkit.base.errors import NO_ROOM
from gridkit.base.files import remove_tree
from gridkit.base.processes import describe_exit
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.bundle.records import Outcome, Task
from gridkit.node.children import first_line
from gridkit.node.environment import BadVariable, apply_environment, expand
from gridkit.node.sandbox import MissingInput, Sandbox, SpoiledInput
from gridkit.node.shell import NoShell, startable
from gridkit.node.streams import Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.node.runner import Runner

DISK_FULL = "the disk was full"

_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


class _Ended(Exception):
    def __init__(self, verdict: str, cause: str, detail: str = "") -> None:
        self.verdict, self.cause, self.detail = verdict, cause, detail


class Attempt:
    def __init__(self, runner: Runner, task: Task) -> None:
        self._runner = runner
        self._task = task
        self._results = f"{runner.folder.results}/{task.index}"
        self._sandbox = Sandbox(f"{runner.scratch}/{task.index}", self._results, runner.manifest)
        self._streams = Streams(runner.captures)
        self._limits = runner.limits_for(task)
        self._interruption: _Ended | None = None
        self._disk_was_full = False
        self._fault = records.SHALLOW
        self._outcome = Outcome(index=task.index, started=round(self._limits.start, 3))
        self._environment = {
            **runner.variables,
            "TMPDIR": self._sandbox.path,
            "PWD": self._sandbox.path,
            "GRIDKIT_INDEX": str(task.index),
            **task.variables,
        }
        self._proxy = runner.proxy_for(task)
        if self._proxy:
            self._environment["X509_USER_PROXY"] = self._proxy.path

    def run(self) -> Outcome:
        outcome = self._outcome
        try:
            try:
                apply_environment(self._task, self._environment)
                self._sandbox.enter(self._task, self._runner.broker_info)
                self._streams.open_outputs(self._task)
                try:
                    self._run_steps()
                except _Ended as ended:
                    self._fail(ended)
                self._sandbox.check_inputs(self._limits.elapsed())
                self._keep_results()
            finally:
                self._streams.close()
                self._sandbox.leave()
        except BadVariable as error:
            self._fail(_Ended(records.FAILED, str(error)))
        except NoShell as error:
            self._fail(_Ended(records.SHALLOW, str(error)))
        except SpoiledInput as spoiled:
            self._fail(_Ended(records.SPOILED, f"the shared input {spoiled} was changed"))
        except MissingInput as missing:
            self._fail(_Ended(records.SHALLOW, f"the workunit before it left no {missing}"))
        except (OSError, RecursionError) as error:
            self._disk_was_full |= getattr(error, "errno", 0) in NO_ROOM
            self._fail(_Ended(self._fault, "the sandbox could not be handled", str(error)))
        if self._disk_was_full and outcome.verdict != records.CANCELLED:
            # A program that ignores write errors exits 0 with its output cut short.
            self._fail(_Ended(records.LOST, DISK_FULL, outcome.detail))
            remove_tree(self._results)
        outcome.seconds = round(self._limits.elapsed(), 6)
        return outcome

    def _run_steps(self) -> None:
        task = self._task
        if self._proxy and (fault := self._proxy.why_none()):
            raise _Ended(records.SHALLOW, "no proxy could be had", fault)
        if task.proxy == {}:
            self._outcome.cause = "ran without a proxy: this site has no MyProxy server set up"
        self._runner.show_features(self._limits)
        if task.prologue and (status := self._run("prologue", task.prologue)):
            raise _Ended(records.SHALLOW, f"prologue: {describe_exit(status)}")
        self._streams.open_input(task)
        status = self._run("program", task.command)
        self._fault = records.DEEP
        self._streams.close_input()
        if status:
            self._outcome.status = status
        after = self._run("epilogue", task.epilogue) if task.epilogue else 0
        if status:
            raise _Ended(records.FAILED, describe_exit(status))
        if after:
            raise _Ended(records.DEEP, f"epilogue: {describe_exit(after)}")

    def _run(self, role: str, command: Sequence[str]) -> int:
        command = startable(command, self._environment)
        try:
            status = self._runner.children.run(
                command, self._environment, self._streams.descriptors, self._look_after
            )
        except OSError as error:
            cause = f"cannot start the {role}: {error.strerror}"
            raise _Ended(self._fault, cause, _why_not_started(command[0])) from None
        self._disk_was_full |= self._runner.is_disk_full()
        if status in _TERMINATED and not self._interruption:
            self._runner.await_stop_signal()
        if not self._interruption and self._runner.children.told_to_stop:
            self._must_end()  # a shutdown signals the program as well as the runner
        if self._interruption:
            raise self._interruption
        return status

    def _must_end(self) -> bool:
        runner, limits = self._runner, self._limits
        runner.tick()
        self._disk_was_full |= runner.is_disk_full()
        if runner.cancelled:
            self._interruption = _Ended(records.CANCELLED, "cancelled")
        elif runner.children.told_to_stop:
            self._interruption = _Ended(records.LOST, records.TOLD_TO_STOP)
        elif overrun := limits.overrun():
            self._interruption = _Ended(*overrun)
        return self._interruption is not None

    def _look_after(self) -> bool:
        """Once a tick while a program runs. Returns whether it must end."""
        if self._must_end():
            return True
        if self._limits.is_warning_due():
            self._runner.children.warn()
        try:
            self._runner.show_features(self._limits)
        except OSError:
            pass  # The next tick tries again.
        if self._proxy:
            self._proxy.refresh()
        return False

    def _keep_results(self) -> None:
        task, outcome = self._task, self._outcome
        succeeded = outcome.verdict == records.DONE
        if not succeeded:
            outcome.detail = outcome.detail or as_detail(self._streams.end_of_errors())
            self._disk_was_full |= os.strerror(errno.ENOSPC) in outcome.detail
        if task.outputs:
            patterns = [expand(each, self._environment) for each in task.outputs]
            missing = self._sandbox.keep_outputs(patterns, self._streams.named_as_streams())
            if missing and succeeded:
                outcome.cause = "output missing"
                outcome.detail = as_detail(", ".join(missing))
        if task.in_waves:
            for wish in records.WISHES:
                if os.path.lexists(f".{wish}"):
                    outcome.wish = wish
        self._streams.keep(self._sandbox)

    def _fail(self, ended: _Ended) -> None:
        outcome = self._outcome
        outcome.verdict, outcome.cause = ended.verdict, as_detail(ended.cause)
        outcome.detail = as_detail(ended.detail)
        outcome.status = outcome.status or None


def _why_not_started(program: str) -> str:
    line = first_line(program)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        return f"{program} has Windows line ends; save it with Unix ones"
    if line.startswith(b"#!"):
        return f"{program}, which begins {line.decode(errors='replace').strip()}"
    return program
