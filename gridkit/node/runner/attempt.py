"""One try of one workunit: inputs, prologue, program, epilogue, outputs, and the verdict on it."""

from __future__ import annotations

import os
import signal

from gridkit.base.errors import NO_ROOM
from gridkit.base.files import remove_tree
from gridkit.base.unix.processes import describe_exit
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.bundle.outputs import has_next_wave, judge_outputs
from gridkit.bundle.records import STREAMS, Outcome, Task
from gridkit.node.runner.children import TICK, first_line
from gridkit.node.runner.disk_watch import NO_SPACE, OVER_QUOTA
from gridkit.node.runner.environment import BadVariable, apply_environment, expand
from gridkit.node.runner.helpers import Helpers, has_failed
from gridkit.node.runner.shell import NoShell, startable
from gridkit.node.sandbox.inputs import InputGone
from gridkit.node.sandbox.outputs import Outputs
from gridkit.node.sandbox.streams import Streams
from gridkit.node.sandbox.waves import Wave

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.node.runner.runner import Runner

DISK_FULL = "the disk was full"

_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_KILLED = (records.KILLED, records.CHILD_KILLED)


class _Ended(Exception):
    def __init__(
        self, verdict: str, cause: str, detail: str = "", *, exhausted: bool = False
    ) -> None:
        self.verdict, self.cause, self.detail, self.exhausted = verdict, cause, detail, exhausted


class Attempt:
    def __init__(self, runner: Runner, task: Task) -> None:
        self.saw_changed_input = False  # if so, its outcome is worth nothing
        self._runner = runner
        self._task = task
        self._space = runner.space
        self._folder = f"{runner.space.path}/{task.index}"
        self._results = f"{runner.folder.results}/{task.index}"
        self._streams = Streams(runner.captures)
        self._limits = runner.limits_for(task)
        self._proxy = runner.proxy_for(task)
        self._outcome = Outcome(index=task.index)
        self._environment: dict[str, str] = {}
        self._entries: list[str] = []  # of OutputSandbox, expanded
        self._wave: Wave | None = None
        self._interruption: _Ended | None = None
        self._warning = "", ""
        self._unfinished: set[int] = set()  # the inodes that helpers were ended in the middle of
        self._disk_was_full = self._is_marked = self._has_printed = False
        self._fault = records.SHALLOW

    def run(self) -> Outcome:
        outcome = self._outcome
        try:
            self._prepare_and_run()
        except _Ended as ended:
            self._fail(ended)
        except BadVariable as error:
            self._fail(_Ended(records.FAILED, str(error)))
        except NoShell as error:
            self._fail(_Ended(records.SHALLOW, str(error)))
        except InputGone as gone:
            self._fail(_Ended(records.SPOILED, f"the stored input {gone} is gone"))
        except (OSError, RecursionError) as error:
            self._disk_was_full |= getattr(error, "errno", 0) in NO_ROOM
            self._fail(_Ended(self._fault, "the sandbox could not be handled", str(error)))
        if self._disk_was_full and outcome.verdict != records.CANCELLED:
            # A program that ignores write errors exits 0 with its output cut short.
            self._fail(_Ended(records.LOST, DISK_FULL, outcome.detail))
            remove_tree(self._results)
        if outcome.verdict == records.DONE and not outcome.cause and self._warning[0]:
            outcome.cause, outcome.detail = map(as_detail, self._warning)
        outcome.started = round(self._limits.start, 3)
        outcome.seconds = round(self._limits.elapsed(), 6)
        return outcome

    def _prepare_and_run(self) -> None:
        task = self._task
        if task.fault:
            raise _Ended(records.FAILED, task.fault)
        self._environment = self._variables({})
        self._entries = [expand(each, self._environment) for each in task.outputs]
        inputs = self._inputs()
        try:
            self._space.enter(self._folder, inputs)
            if self._wave:
                self._wave.restore()
            self._streams.open_outputs(task)
            self._limits.restart()  # copying inputs is none of the workunit's time
            self._runner.disks.begin()
            try:
                self._run_steps()
            except _Ended as ended:
                self._fail(ended)
            self._check_large_inputs()
            self._has_printed = any(self._streams.sizes())
            self._check_disks()
            self._keep_results()
        finally:
            if self._is_marked:
                self._runner.folder.mark_current(None)
            self._streams.close()
            self._space.leave()

    def _variables(self, more: dict[str, str]) -> dict[str, str]:
        variables = {
            **self._runner.variables,
            "TMPDIR": self._space.temporary,
            "PWD": self._folder,
            "GRIDKIT_INDEX": str(self._task.index),
            **self._task.variables,
            **more,
        }
        if self._proxy:
            variables["X509_USER_PROXY"] = self._proxy.path
        apply_environment(self._task, variables)
        return variables

    def _inputs(self) -> dict[str, str]:
        """The source of each, by its name in the workunit's folder."""
        task, folder = self._task, self._runner.manifest.input_folder
        sent = {os.path.basename(path): f"{folder}/{path}" for path in task.inputs}
        carried = {os.path.basename(path): path for path in task.carried}
        for name, source in carried.items():
            if not os.path.lexists(source):
                if name not in STREAMS:
                    raise _Ended(records.SHALLOW, f"the workunit before it left no {name}")
                carried[name] = os.devnull  # an empty stream is not stored
        if not task.in_waves:
            return sent | carried
        last = int(task.variables["GRIDKIT_WAVE"]) - 1
        job_id = f"{task.variables['GRIDKIT_CONTINUITY_ID']}.{last}"
        before = self._variables({"GRIDKIT_WAVE": str(last), "GRIDKIT_JOB_ID": job_id})
        self._wave = Wave(task, [expand(each, before) for each in task.outputs])
        return self._wave.inputs(sent, carried)

    def _run_steps(self) -> None:
        task = self._task
        if self._proxy and (fault := self._proxy.why_none()):
            raise _Ended(records.SHALLOW, "no proxy could be had", fault)
        if task.proxy == {}:
            self._warning = "ran without a proxy: this site has no MyProxy server set up", ""
        self._runner.show_features(self._limits)
        if self._runner.IS_BATCH_JOB and self._runner.started == 1:
            self._mark_current()
        if task.prologue and (status := self._run("prologue", task.prologue)):
            raise _Ended(records.SHALLOW, f"prologue: {describe_exit(status)}")
        self._streams.open_input(task)
        status = self._run("program", task.command)
        self._fault = records.DEEP
        self._streams.close_input()
        if status:
            self._outcome.status = status
        is_out_of_memory = status in _KILLED and self._runner.count_memory_kills()
        after = self._run("epilogue", task.epilogue) if task.epilogue else 0
        if is_out_of_memory:
            raise _Ended(records.FAILED, records.OUT_OF_MEMORY, exhausted=True)
        if status:
            raise _Ended(records.FAILED, describe_exit(status))
        if after:
            raise _Ended(records.DEEP, f"epilogue: {describe_exit(after)}")

    def _run(self, role: str, command: Sequence[str]) -> int:
        """Run a program and its helpers to their end. Returns the program's exit status."""
        runner, children = self._runner, self._runner.children
        command = startable(command, self._environment)
        try:
            children.start(command, self._environment, self._streams.descriptors)
        except OSError as error:
            cause = f"cannot start the {role}: {error.strerror}"
            raise _Ended(self._fault, cause, _why_not_started(command[0])) from None
        while True:
            children.pause(runner.disks.pause)
            any_left = children.reap()
            if children.status is not None:
                break
            if self._look_after():
                children.terminate()
                break
        if any_left and not self._interruption:
            self._await_helpers()
        failed = next(filter(has_failed, children.helper_statuses), 0)
        if any_left:
            children.kill_all()
        runner.disks.look()
        status = children.status or 0
        if status in _TERMINATED and not self._interruption:
            runner.await_stop_signal()
        if not self._interruption and children.told_to_stop:
            self._must_end()  # a shutdown signals the program as well as the runner
        if self._interruption:
            raise self._interruption
        if children.has_survivors:
            raise _Ended(records.FAILED, "a process that it started could not be ended")
        if failed and not status:
            raise _Ended(records.FAILED, f"a helper that it started: {describe_exit(failed)}")
        return status

    def _await_helpers(self) -> None:
        children, helpers = self._runner.children, Helpers(self._folder, self._streams)
        while helpers.have_time() and not self._look_after():
            children.pause(self._runner.disks.pause)
            if not children.reap():
                return
        if self._interruption and self._interruption.exhausted:
            self._interruption = None  # the program itself kept to its limit
        self._unfinished |= helpers.unfinished()
        self._warning = "processes that it left running were ended", ", ".join(helpers.names())

    def _must_end(self) -> bool:
        runner = self._runner
        runner.tick()
        runner.disks.look()
        self._check_large_inputs()
        if runner.cancelled:
            self._interruption = _Ended(records.CANCELLED, "cancelled")
        elif runner.children.told_to_stop:
            self._interruption = _Ended(records.LOST, records.TOLD_TO_STOP)
        elif self.saw_changed_input:
            self._interruption = _Ended(records.LOST, "a large input was changed")
        elif overrun := self._limits.overrun():
            # One that started late in its batch job will have more time at the next try.
            had_all = overrun[0] == records.DEEP or (runner.IS_BATCH_JOB and runner.started == 1)
            self._interruption = _Ended(*overrun, exhausted=had_all)
        return self._interruption is not None

    def _look_after(self) -> bool:
        """At least once a tick while a program runs. Returns whether it must end."""
        if self._must_end():
            return True
        if self._limits.is_warning_due():
            self._runner.children.warn()
        try:
            self._runner.show_features(self._limits)
            if self._runner.IS_BATCH_JOB and self._limits.elapsed() >= TICK:
                self._mark_current()
                self._streams.copy_to_captures()
        except OSError:
            pass  # The next tick tries again.
        if self._proxy:
            self._proxy.refresh()
        return False

    def _mark_current(self) -> None:
        if not self._is_marked:
            self._runner.folder.mark_current(self._task.index)
            self._is_marked = True

    def _check_large_inputs(self) -> None:
        self.saw_changed_input |= self._space.has_lost_an_input()

    def _check_disks(self) -> None:
        """A full disk that the runner has not seen may still show in what was printed."""
        disks, mention = self._runner.disks, self._streams.mention
        self._disk_was_full |= disks.was_full or (self._has_printed and mention(OVER_QUOTA))
        if self._has_printed and mention(NO_SPACE, on_stdout_too=disks.was_tight):
            self._disk_was_full |= disks.was_tight or self._outcome.verdict != records.DONE
            self._warning = "it has reported a full disk, though its own had room", NO_SPACE

    def _keep_results(self) -> None:
        task, outcome, streams = self._task, self._outcome, self._streams
        if outcome.verdict != records.DONE:
            outcome.detail = outcome.detail or as_detail(streams.end_of_errors())
        for wish in records.WISHES if task.in_waves else ():
            if os.path.lexists(f".{wish}"):
                outcome.wish = wish
        changes = self._space.changes()
        made = changes.added or changes.modified or self._has_printed or self._unfinished
        if not (made or self._entries or self._wave):
            return
        outputs = Outputs(self._space, self._results, self._unfinished)
        own_streams = streams.named_as_streams()
        if task.keeps_changes:
            outputs.keep_changes(own_streams)
        kept = [
            outputs.keep_entry(entry, is_named=at in task.named_outputs, streams=own_streams)
            for at, entry in enumerate(self._entries)
        ]
        streams.keep(outputs)
        if self._unfinished and outcome.verdict == records.DONE:
            printed = [name for at, name in streams.inodes().items() if at in self._unfinished]
            if cut_short := ", ".join([*outputs.cut_short, *printed]):
                cause = "a process that it left running was still writing a result"
                self._fail(_Ended(records.FAILED, cause, f"{cut_short}, by {self._warning[1]}"))
        self._judge_outputs(outputs, kept)

    def _judge_outputs(self, outputs: Outputs, kept: list[list[str]]) -> None:
        """`kept` has the paths that each entry gave."""
        task, outcome, wave, entries = self._task, self._outcome, self._wave, self._entries
        missing = {at: each for at, each in enumerate(entries) if not (kept[at] or each in STREAMS)}
        judge_outputs(task, outcome, missing, wave.had if wave else ())
        if outputs.left_out:
            cause = "output left out: a link that is not followed, or a path too deep"
            self._warning = cause, ", ".join(outputs.left_out)
        if wave and has_next_wave(task, outcome):
            differing = (paths for paths, a, b in zip(kept, entries, wave.before) if a != b)
            parts = [path for paths in differing for path in paths]
            wave.hand_over(outputs, parts, self._space.changes().deleted)

    def _fail(self, ended: _Ended) -> None:
        outcome = self._outcome
        outcome.verdict, outcome.cause = ended.verdict, as_detail(ended.cause)
        outcome.detail = as_detail(ended.detail)
        outcome.status, outcome.exhausted = outcome.status or None, ended.exhausted


def _why_not_started(program: str) -> str:
    line = first_line(program)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        return f"{program} has Windows line ends; save it with Unix ones"
    if line.startswith(b"#!"):
        return f"{program}, which begins {line.decode(errors='replace').strip()}"
    return program
