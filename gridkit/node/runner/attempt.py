"""One try of one workunit: inputs, prologue, program, epilogue, outputs, and the verdict on it."""

from __future__ import annotations

import errno
import os

from gridkit.base.errors import NO_ROOM
from gridkit.base.files import remove_tree
from gridkit.base.unix.processes import describe_exit
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.bundle.in_place import NOT_ITS_FOLDER
from gridkit.bundle.outputs import has_next_wave, judge_outputs
from gridkit.bundle.records import STREAMS, Outcome, Task
from gridkit.node.runner.disk_watch import NO_SPACE, OVER_QUOTA
from gridkit.node.runner.environment import BadVariable, apply_environment, expand
from gridkit.node.runner.shell import NoShell
from gridkit.node.runner.supervisor import AttemptEnded, Supervisor
from gridkit.node.sandbox.inputs import InputGone
from gridkit.node.sandbox.outputs import Outputs
from gridkit.node.sandbox.scratch_space import NotThatFolder
from gridkit.node.sandbox.streams import Streams
from gridkit.node.sandbox.waves import WaveFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.node.runner.state import RunnerState
    from gridkit.node.storage.staging import Staging


_KILLED = (records.KILLED, records.CHILD_KILLED)


class Attempt:
    def __init__(self, runner: RunnerState, task: Task) -> None:
        self._runner = runner
        self._task = task
        self._space = runner.space
        self._folder = task.working_directory.get("path") or f"{runner.space.path}/{task.index}"
        self._results = f"{runner.folder.results}/{task.index}"
        self._streams = Streams(runner.captures)
        self._supervisor = Supervisor(runner, task, self._folder, self._streams)
        self._outcome = Outcome(index=task.index)
        self._environment: dict[str, str] = {}
        self._entries: list[str] = []  # of OutputSandbox, expanded
        self._wave: WaveFiles | None = None
        self._staging: Staging | None = None
        self._disk_was_full = self._has_printed = False

    @property
    def saw_changed_input(self) -> bool:
        """Whether a linked input changed under it, which makes its outcome worthless."""
        return self._supervisor.saw_changed_input

    def run(self) -> Outcome:
        outcome = self._outcome
        try:
            self._prepare_and_run()
        except AttemptEnded as ended:
            self._fail(ended)
        except BadVariable as error:
            self._fail(AttemptEnded(records.FAILED, str(error)))
        except NoShell as error:
            self._fail(AttemptEnded(records.SHALLOW, str(error)))
        except NotThatFolder as error:
            self._fail(AttemptEnded(records.SHALLOW, NOT_ITS_FOLDER, str(error)))
        except InputGone as gone:
            self._fail(AttemptEnded(records.SPOILED, f"the stored input {gone} is gone"))
        except (OSError, RecursionError) as error:
            self._disk_was_full |= getattr(error, "errno", 0) in NO_ROOM
            self._fail(
                AttemptEnded(self._supervisor.fault, "the sandbox could not be handled", str(error))
            )
        if self._disk_was_full and outcome.verdict != records.CANCELLED:
            # A program that ignores write errors exits 0 with its output cut short.
            self._fail(AttemptEnded(records.LOST, records.DISK_FULL, outcome.detail))
            remove_tree(self._results)
        if outcome.verdict == records.DONE and not outcome.cause and self._supervisor.warning[0]:
            outcome.cause, outcome.detail = map(as_detail, self._supervisor.warning)
        self._runner.follow_suspension()
        outcome.started = round(self._supervisor.limits.start, 3)
        outcome.seconds = round(self._supervisor.limits.elapsed(), 6)
        cpu_seconds, largest = self._runner.children.take_usage()
        outcome.peak_memory = max(largest, self._runner.memory.take_peak())
        outcome.cpu_seconds = round(cpu_seconds, 4)
        return outcome

    def _prepare_and_run(self) -> None:
        task = self._task
        if task.fault:
            raise AttemptEnded(records.FAILED, task.fault, task.fault_detail)
        self._environment = self._variables({})
        self._entries = [expand(each, self._environment) for each in task.outputs]
        inputs = self._inputs()
        try:
            if task.working_directory:
                self._space.enter_in_place(task.working_directory)
            else:
                self._space.enter(self._folder, inputs)
            if self._wave:
                self._wave.restore()
            if task.transfers:
                from gridkit.node.storage.staging import Staging

                self._staging = Staging(self._runner, task, self._environment)
                self._staging.fetch_inputs()
            self._streams.open_outputs(task)
            self._supervisor.limits.restart()  # copying inputs is none of the workunit's time
            own_folder = self._space.path if task.working_directory else self._folder
            self._runner.disks.begin([own_folder, self._space.temporary])
            try:
                self._run_steps()
            except AttemptEnded as ended:
                self._fail(ended)
            self._supervisor.answer_once_more()
            self._supervisor.check_large_inputs()
            self._has_printed = any(self._streams.sizes())
            self._check_disks()
            self._keep_results()
        finally:
            self._supervisor.unmark_current()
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
        if self._task.deadline and self._runner.IS_BATCH_JOB:
            variables["GRIDKIT_DEADLINE"] = str(int(self._task.deadline))
        if self._supervisor.grants is not None:
            variables.update(dict.fromkeys(records.OWN_FOLDERS, self._space.temporary))
        if self._supervisor.proxy:
            variables["X509_USER_PROXY"] = self._supervisor.proxy.path
        apply_environment(self._task, variables)
        return variables

    def _inputs(self) -> dict[str, str]:
        """The source of each, by its name in the workunit's folder."""
        task, folder = self._task, self._runner.manifest.input_folder
        sent = {path.rpartition("/")[2]: f"{folder}/{path}" for path in task.inputs}
        sent |= _by_name(task.carried[: task.from_script])
        carried = _by_name(task.carried[task.from_script :])
        if not task.in_waves:
            return sent | carried
        last = int(task.variables["GRIDKIT_WAVE"]) - 1
        job_id = f"{task.variables['GRIDKIT_CONTINUITY_ID']}.{last}"
        before = self._variables({"GRIDKIT_WAVE": str(last), "GRIDKIT_JOB_ID": job_id})
        self._wave = WaveFiles(task, [expand(each, before) for each in task.outputs])
        return self._wave.inputs(sent, carried)

    def _run_steps(self) -> None:
        task = self._task
        if proxy := self._supervisor.proxy:
            os.makedirs(os.path.dirname(proxy.path), 0o700, exist_ok=True)
            if fault := proxy.why_none():
                raise AttemptEnded(records.SHALLOW, "no proxy could be had", fault)
        if task.proxy == {}:
            self._supervisor.warning = (
                "ran without a proxy: this site has no MyProxy server set up",
                "",
            )
        self._runner.show_features(self._supervisor.limits)
        if self._runner.IS_BATCH_JOB and self._runner.started == 1:
            self._supervisor.mark_current()
        if task.prologue and (status := self._run("prologue", task.prologue)):
            raise AttemptEnded(records.SHALLOW, f"prologue: {describe_exit(status)}")
        self._streams.open_input(task)
        kills_before = self._runner.own_memory_kills()
        status = self._run("program", task.command)
        self._supervisor.fault = records.DEEP
        self._streams.close_input()
        if status:
            self._outcome.status = status
        is_out_of_memory = status in _KILLED and self._runner.count_memory_kills()
        # A script outlives a child that the kernel kills, and may exit 0 with half of its output.
        may_have_lost_a_child = self._runner.own_memory_kills() > kills_before
        after = self._run("epilogue", task.epilogue) if task.epilogue else 0
        if is_out_of_memory or (may_have_lost_a_child and self._runner.memory.lanes == 1):
            raise AttemptEnded(records.FAILED, records.OUT_OF_MEMORY, exhausted=True)
        if may_have_lost_a_child:  # or another lane has, so it is tried again alone
            raise AttemptEnded(records.LOST, records.OUT_OF_MEMORY)
        if status:
            raise AttemptEnded(records.FAILED, describe_exit(status) + self._if_denied(task))
        if after:
            raise AttemptEnded(records.DEEP, f"epilogue: {describe_exit(after)}")

    def _if_denied(self, task: Task) -> str:
        denied = os.strerror(errno.EACCES)
        if task.grants and self._streams.mention(denied, on_stdout_too=False):
            return "; it was denied a file, and remote jobs are confined"
        return ""

    def _run(self, role: str, command: Sequence[str]) -> int:
        return self._supervisor.run(role, command, self._environment)

    def _check_disks(self) -> None:
        """Note a full disk, seen by the runner or mentioned in what the program wrote."""
        disks, changes = self._runner.disks, self._space.changes()
        self._disk_was_full |= disks.was_full or (
            disks.was_tight and disks.is_logged(changes.added + changes.modified)
        )
        for words in (NO_SPACE, OVER_QUOTA) if self._has_printed else ():
            if self._streams.mention(words, on_stdout_too=disks.was_tight):
                is_ours = disks.was_tight or (words == OVER_QUOTA and disks.may_have_quota())
                self._disk_was_full |= is_ours or self._outcome.verdict != records.DONE
                cause = "it has reported a full disk, though its own had room"
                self._supervisor.warning = cause, words

    def _keep_results(self) -> None:
        task, outcome, streams = self._task, self._outcome, self._streams
        if outcome.verdict != records.DONE:
            outcome.detail = outcome.detail or as_detail(streams.last_words())
        for wave_request in records.WAVE_REQUESTS if task.in_waves else ():
            if os.path.lexists(f".{wave_request}"):
                outcome.wave_request = wave_request
        for name in filter(None, (task.stdout, task.stderr)):
            if (link := self._cut_at_link(name)) != name:
                raise AttemptEnded(records.FAILED, f"it replaced the folder {link} with a link")
        changes = self._space.changes()
        made = changes.added or changes.modified or self._has_printed or self._supervisor.unfinished
        if not (made or self._entries or self._wave or self._staging):
            return
        outputs = Outputs(self._space, self._results, self._supervisor.unfinished)
        if self._staging:
            outputs = self._staging.outputs(outcome, self._results, self._supervisor.unfinished)
        own_streams = streams.named_as_streams()
        if self._wave:
            self._wave.keep_changed_parts(outputs, self._entries)
        if task.keeps_changes:
            outputs.keep_changes(own_streams)
        kept = [
            outputs.keep_entry(entry, is_named=at in task.named_outputs, streams=own_streams)
            for at, entry in enumerate(self._entries)
        ]
        if self._has_printed or task.stdout or task.stderr:
            streams.keep(outputs)
        if self._supervisor.unfinished and outcome.verdict == records.DONE:
            printed = [
                name for at, name in streams.inodes().items() if at in self._supervisor.unfinished
            ]
            if cut_short := ", ".join([*outputs.cut_short, *printed]):
                cause = "a process that it left running was still writing a result"
                self._fail(
                    AttemptEnded(
                        records.FAILED, cause, f"{cut_short}, by {self._supervisor.warning[1]}"
                    )
                )
        self._judge_outputs(outputs, kept)
        if self._staging and not (self._disk_was_full or self.saw_changed_input):
            self._staging.upload(outcome)

    def _judge_outputs(self, outputs: Outputs, kept: list[list[str]]) -> None:
        """Check for missing outputs, and hand a wave over. `kept` has each entry's paths."""
        task, outcome, wave, entries = self._task, self._outcome, self._wave, self._entries
        missing = {at: each for at, each in enumerate(entries) if not (kept[at] or each in STREAMS)}
        if wave and has_next_wave(task, outcome):
            missing.update(
                (at, entries[at]) for at in wave.emptied(kept) if entries[at] not in STREAMS
            )
        judge_outputs(task, outcome, missing, wave.had if wave else ())
        if outputs.left_out:
            cause = "output left out: a link that is not followed, or a path too deep"
            self._supervisor.warning = (
                cause,
                ", ".join(dict.fromkeys(map(self._cut_at_link, outputs.left_out))),
            )
        if wave and outcome.verdict == records.DONE:
            differing = (paths for paths, a, b in zip(kept, entries, wave.before) if a != b)
            parts = [path for paths in differing for path in paths]
            is_last = not has_next_wave(task, outcome)
            is_finished = outcome.wave_request == records.FINISHED if is_last else None
            wave.hand_over(outputs, parts, self._space.changes(), is_finished=is_finished)
            if not is_last and (removed := wave.removed()):
                cause = "a wave has removed files of its checkpoint, and the next went on without"
                self._supervisor.warning = cause, ", ".join(removed)

    def _cut_at_link(self, path: str) -> str:
        """A confined program's path up to the first link: the runner can see more behind it."""
        parts = path.split("/") if self._supervisor.grants is not None else []
        folders = ("/".join(parts[:count]) for count in range(1, len(parts)))
        return next(filter(os.path.islink, folders), path)

    def _fail(self, ended: AttemptEnded) -> None:
        outcome = self._outcome
        outcome.verdict, outcome.cause = ended.verdict, as_detail(ended.cause)
        outcome.detail = as_detail(ended.detail)
        outcome.status, outcome.exhausted = outcome.status or None, ended.exhausted


def _by_name(paths: Sequence[str]) -> dict[str, str]:
    carried = {os.path.basename(path): path for path in paths}
    for name, source in carried.items():
        if not os.path.lexists(source):
            if name not in STREAMS:
                raise AttemptEnded(records.SHALLOW, f"the workunit before it left no {name}")
            carried[name] = os.devnull  # an empty stream is not stored
    return carried
