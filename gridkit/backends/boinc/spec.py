"""Checking that BOINC can run a task unchanged. Its tools escape nothing, so text is restricted."""

from __future__ import annotations

import fnmatch
import os
import re
import stat

from gridkit.base.errors import printable
from gridkit.base.record import Record
from gridkit.bundle import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence
    from typing import Any

    from gridkit.bundle.records import Task


# Printable ASCII, without what SQL, XML or one of BOINC's ways to split a line would act on.
_WORD = re.compile(r"""(?:(?![<>&'"\\])[!-~])+""")
_FILE_NAME = re.compile(rf"(?=.{{1,200}}\Z){_WORD.pattern}(?: +{_WORD.pattern})*")
# The client keeps some names for itself, and rejects any with two dots in a row or a percent sign.
_CLIENT_REFUSES = re.compile(r"init_data\.xml|stderr\.txt|boinc_\w+|.*(\.\.|%).*", re.IGNORECASE)
REQUEST_FILES = tuple(f".{each}" for each in records.WAVE_REQUESTS)
_MOST_WORDS = 80  # BOINC's programs overrun buffers of 100
_LONGEST_STAGED = 66
LONGEST_LINE = 3800  # BOINC's programs overrun buffers of 4,096 bytes


class Unfit(Exception):
    """BOINC cannot run a workunit as it is. The message says why."""

    verdict = records.SHALLOW


class Unrunnable(Unfit):
    verdict = records.FAILED


class AppRules(Record):
    """What a BOINC app's templates and versions allow a workunit."""

    name: str
    own_files: Sequence[str]  # in lower case; no input may have one of these names
    outputs: Sequence[str]
    lists_outputs: bool  # whether it has an output template
    most_outputs: int
    takes_more_outputs: bool = True  # whether its validator can be given files beyond `outputs`


def app_name(options: Mapping[str, Any], subproject: str, app: str) -> str:
    """The BOINC app that a CE's options give for a subproject's app."""
    if not app:
        raise Unfit("BOINC runs only its project's apps, and no executable of a job's own")
    mapped: dict[str, str] = dict(options["app"])
    if f"{subproject}/{app}" not in mapped:
        raise Unfit(f"it has no BOINC app for {subproject}/{app}")
    return mapped[f"{subproject}/{app}"]


class WorkunitSpec:
    """A task's arguments, inputs and outputs for BOINC. Raises Unfit rather than alter any."""

    def __init__(self, task: Task, input_folder: str, app: AppRules) -> None:
        if task.fault:
            raise Unrunnable(task.fault)
        for what, asked in (
            ("its files as an earlier wave left them", any(task.wave.values())),
            ("a standard input", task.stdin not in ("", os.devnull)),
            ("a Deadline", task.deadline),
            ("a CpuLimit", task.cpu_limit),
            ("a proxy", "myproxy_server" in vars(task)),
            ("a shell for its Arguments", task.command[:2] == ["/bin/sh", "-c"]),
        ):
            if asked:
                raise Unfit(f"BOINC cannot give a workunit {what}")
        for word in task.command[1:]:
            if input_folder and input_folder in word:
                raise Unfit(
                    "BOINC cannot show a workunit the job's folder; name its inputs instead"
                )
            if not _WORD.fullmatch(word):
                raise Unfit(f"BOINC cannot pass the argument {printable(word[:100])!r} as it is")
        self.arguments = " ".join(task.command[1:])
        sent = [f"{input_folder}/{path}" for path in task.inputs]
        self.inputs = {os.path.basename(path): path for path in (*sent, *task.carried)}
        self.outputs = _outputs_beyond(app, task)
        # A log may differ between good copies. Standard output is a result if the job names it, or
        # has no other.
        results = {*app.outputs, *self.outputs} - {"stdout", *REQUEST_FILES}
        is_named = any(
            matching(each, ("stdout", task.stdout or "stdout"))
            for each in task.outputs
            if each != "*"
        )
        self.stdout_is_log = bool(results) and not is_named
        self.input_bytes = 0
        for name in (*self.inputs, *self.outputs):
            if not _FILE_NAME.fullmatch(name) or _CLIENT_REFUSES.fullmatch(name):
                raise Unfit(f"BOINC cannot take a file named {printable(name[:100])!r}")
        self.shared = set()
        for name, path in self.inputs.items():
            mode = os.stat(path).st_mode if os.path.exists(path) else stat.S_IWUSR
            if stat.S_ISDIR(mode):
                raise Unfit(f"BOINC cannot take the folder {name} as an input")
            size = os.path.getsize(path) if stat.S_ISREG(mode) else 0
            self.input_bytes += size
            if size >= 2**31:
                # BOINC's staging tool records a size in 32 bits.
                raise Unfit(f"BOINC cannot take {name}, an input of 2 GiB or more")
            if name.lower() in app.own_files:
                raise Unfit(f"the input {name} would replace a file of BOINC's app {app.name}")
            if not mode & stat.S_IWUSR and path not in task.carried:
                self.shared.add(name)
        line = len(self.arguments) + (len(self.inputs) - len(self.shared)) * _LONGEST_STAGED
        if max(len(task.command) - 1, len(self.inputs)) > _MOST_WORDS or line > LONGEST_LINE:
            raise Unfit("it has more arguments or inputs than BOINC can take")
        if len(self.outputs) + len(app.outputs) > app.most_outputs:
            raise Unfit(f"this BOINC project can pass on {app.most_outputs} outputs at most")


def _outputs_beyond(app: AppRules, task: Task) -> list[str]:
    """The outputs to add to the app's own. BOINC needs names, so a pattern adds none."""
    is_wanted = task.stdout or app.takes_more_outputs
    names = ["stdout"] if is_wanted and task.stdout not in (os.devnull, *app.outputs) else []
    for pattern in task.outputs:
        if "$" in pattern:
            raise Unfit(f"BOINC cannot expand the output's name {printable(pattern)}")
        if not re.search(r"[*?[]", pattern):
            names.append(pattern)
        elif not (matching(pattern, app.outputs) or (pattern == "*" and app.lists_outputs)):
            raise Unfit(
                f"{printable(pattern)} matches no output in BOINC's templates/{app.name}_out; "
                "name the files in OutputSandbox"
            )
    names += REQUEST_FILES if task.in_waves else ()
    if "stdout" in app.outputs and not app.takes_more_outputs:
        names = [name for name in names if name != task.stdout]  # It is made from that file.
    more = [name for name in dict.fromkeys(names) if name not in app.outputs]
    if more and not app.takes_more_outputs:
        raise Unfit(
            f"the validator of BOINC's app {app.name} expects only the outputs in "
            f"templates/{app.name}_out, which lacks {printable(', '.join(more)[:200])}"
        )
    return more


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The names that a shell pattern matches."""
    if pattern in names:
        return [pattern]
    return [
        name
        for name in sorted(fnmatch.filter(names, pattern))
        if name.count("/") == pattern.count("/") and (name[0] != "." or pattern[0] == ".")
    ]
