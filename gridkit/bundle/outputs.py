"""The rules for a workunit's outputs that hold on every kind of CE."""

from __future__ import annotations

from gridkit.bundle.records import DONE, FAILED, STREAMS
from gridkit.bundle.waves import HANDOVER, goes_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Container, Mapping

    from gridkit.bundle.records import Outcome, Task

OUTPUT_MISSING = "output missing"
CHECKPOINT_LOST = "its checkpoint was lost"


def free_name(name: str, taken: Container[str]) -> str:
    """The name for a result. Results land flat, so a second of one name gets a number."""
    free, number = name, 1
    while free in taken or free in STREAMS or free == HANDOVER:
        number += 1
        free = f"{name}.{number}"
    return free


def uploads_file(job_id: str) -> str:
    """The result that says where a workunit's uploaded files are."""
    return f"DSUpload_{job_id}.out"


def has_next_wave(task: Task, outcome: Outcome) -> bool:
    if not task.in_waves or outcome.verdict != DONE:
        return False
    known = task.variables
    return goes_on(outcome.wave_request, int(known["GRIDKIT_WAVE"]), int(known["GRIDKIT_WAVES"]))


def judge_outputs(
    task: Task, outcome: Outcome, missing: Mapping[int, str], had: Collection[int]
) -> None:
    """Fail a workunit that has succeeded, or warn, if OutputSandbox entries gave nothing.

    `missing` has those entries by their places, and `had` the places of the entries that matched
    something when its wave began.
    """
    if outcome.verdict != DONE or not missing:
        return
    if has_next_wave(task, outcome):
        grave = [entry for at, entry in missing.items() if at in had]
        cause, slight = CHECKPOINT_LOST, []
        if len(missing) == len(task.outputs) and task.named_outputs and not grave:
            cause, slight = "a wave left no checkpoint for the next", list(missing.values())
    else:
        grave = [entry for at, entry in missing.items() if at in task.named_outputs]
        cause, slight = OUTPUT_MISSING, [entry for entry in missing.values() if entry != "*"]
    if grave or slight:
        from gridkit.bundle.folder import as_detail

        outcome.cause, outcome.detail = cause, as_detail(", ".join(grave or slight))
    if grave and task.requires_outputs:
        outcome.verdict, outcome.status = FAILED, None
