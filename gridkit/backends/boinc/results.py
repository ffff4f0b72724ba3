"""From the endings that gk-boinc-hook has kept to a bundle's outcomes and result files."""

from __future__ import annotations

import os
import re
import time

from gridkit.backends.boinc.spec import matching
from gridkit.base.files import remove_tree, sync_all
from gridkit.base.unix.processes import describe_exit
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.bundle.outputs import free_name, judge_outputs
from gridkit.bundle.records import STREAMS, Outcome, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.backends.boinc.project import Ending, Project
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest

CANCELLED_BIT = 16
_TOO_MANY_ERRORS_BIT = 2
_CAUSES = {
    CANCELLED_BIT: "cancelled in the BOINC project",
    1: "BOINC could not send it to any host",
    _TOO_MANY_ERRORS_BIT: "too many of its BOINC copies failed",
    4: "its BOINC copies did not agree",
    8: "too many of its BOINC copies failed or came back late",
}
_WRAPPER_STATUS = 195  # with which BOINC's wrapper ends when its program has failed
_OWN_STATUSES = (*range(1, 192), _WRAPPER_STATUS)  # the rest are the client's


def tasks_of(manifest: Manifest) -> dict[int, Task]:
    return {own["index"]: Task(**manifest.shared, **own) for own in manifest.tasks}


def fault(index: int, verdict: str, cause: str, detail: str = "") -> Outcome:
    outcome = Outcome(index=index, started=time.time(), seconds=0, status=None, verdict=verdict)
    outcome.cause, outcome.detail = as_detail(cause), as_detail(detail)
    return outcome


def take_endings(
    project: Project, bundle: BundleFolder, inbox: str, endings: Mapping[int, Ending]
) -> list[Outcome]:
    """Copy the endings' files to the bundle's results, durably, and return their outcomes."""
    tasks = tasks_of(bundle.manifest())
    outcomes, written = [], [bundle.results]
    for index, ending in endings.items():
        outcome, results = _outcome(index, ending), f"{bundle.results}/{index}"
        task = tasks[index]
        kept, missing = _chosen_files(task, ending, f"{inbox}/{index}")
        for wave_request in records.WAVE_REQUESTS if task.in_waves else ():
            if f".{wave_request}" in ending.files:
                outcome.wave_request = wave_request
        given = list(map(os.path.basename, (*task.inputs, *task.carried)))
        judge_outputs(task, outcome, missing, [at for at in missing if _had(task, at, given)])
        if task.keeps_changes and not outcome.cause and kept.keys() <= set(STREAMS):
            outcome.cause = "BOINC returns only the files that OutputSandbox or the app names"
        has_stdout = ending.files.keys() & {"stdout", task.stdout}
        if task.stdout not in ("", os.devnull) and not has_stdout and not outcome.cause:
            outcome.cause = "BOINC returns standard output only if the app writes it to a file"
        remove_tree(results)
        if kept:
            os.mkdir(results)
            written += [results, *(f"{results}/{name}" for name in kept)]
        for name, source in kept.items():
            project.copy(source, f"{results}/{name}")
        outcomes.append(outcome)
    sync_all(written)
    return outcomes


def _had(task: Task, at: int, given: list[str]) -> bool:
    """Whether an entry of OutputSandbox had files when the wave began."""
    names = given if at in task.named_outputs else given[len(task.inputs) :]
    return bool(matching(os.path.basename(task.outputs[at]), names))


def _chosen_files(task: Task, ending: Ending, folder: str) -> tuple[dict[str, str], dict[int, str]]:
    """The source path of each result by name, and the unmatched OutputSandbox entries by index."""
    files = {name: f"{folder}/{kept_as}" for name, kept_as in ending.files.items()}
    kept: dict[str, str] = {}
    missing = {}
    for stream, name in zip(STREAMS, (task.stdout, task.stderr)):
        source = files.pop(stream, None)
        if name != os.devnull and (source := files.get(name, source)):
            if name and name not in STREAMS:
                files[name] = source
            if os.path.getsize(source):
                kept[stream] = source
    chosen: set[str] = set()
    for at, pattern in enumerate(["*"] if task.keeps_changes else task.outputs):
        names = matching(pattern, files)
        if not names and pattern not in STREAMS and not task.keeps_changes:
            missing[at] = pattern
        for name in names:
            if name not in chosen:
                chosen.add(name)
                kept[free_name(os.path.basename(name), kept)] = files[name]
    return kept, missing


def _outcome(index: int, ending: Ending) -> Outcome:
    now, mask = time.time(), ending.error_mask
    outcome = Outcome(index=index, started=min(ending.started or now, now))
    outcome.seconds = min(max(0, ending.seconds), 1e8)  # a volunteer may report anything
    outcome.cpu_seconds = min(max(0, ending.cpu_seconds), 1e12)
    outcome.peak_memory = int(min(max(0, ending.peak_memory), 1e17))
    outcome.node = f"host-{ending.host}" if ending.host else ""
    if not mask:
        return outcome
    outcome.detail = as_detail(ending.detail)
    if mask & _TOO_MANY_ERRORS_BIT and not mask & CANCELLED_BIT and ending.status in _OWN_STATUSES:
        outcome.verdict, outcome.status = records.FAILED, _program_status(ending)
        outcome.cause = describe_exit(outcome.status)
    else:
        outcome.verdict, outcome.status = (
            records.LOST if mask & CANCELLED_BIT else records.DEEP,
            None,
        )
        causes = (cause for bit, cause in _CAUSES.items() if mask & bit)
        outcome.cause = next(causes, f"BOINC gave up on it, with error mask {mask}")
    return outcome


def _program_status(ending: Ending) -> int:
    """The program's own exit status, or its signal as a negative number."""
    if killed := re.match(r"process got signal (\d{1,2})\b", ending.detail):
        return -int(killed[1])
    logged = re.findall(r"(?m) app exit status: 0x([0-9a-f]{1,4})$", ending.detail)
    if ending.status == _WRAPPER_STATUS and logged:
        status = int(logged[-1], 16)
        return status >> 8 or status  # Some wrappers log it as wait(2) gives it.
    return ending.status
