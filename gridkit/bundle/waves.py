"""What one wave hands to the next, beside its files."""

from __future__ import annotations

import json
import os

from gridkit.base.files import list_folder, read_file
from gridkit.base.record import Record
from gridkit.bundle.records import CONTINUE, STREAMS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

HANDOVER = ".gridkit-wave"  # a file among a checkpoint's


class Handover(Record):
    paths: Mapping[str, str] = {}  # where each kept file was, by its name, unless at the top
    parts: Sequence[str] = ()  # the kept files that are named after their wave
    deleted: Sequence[str] = ()  # the job's inputs that the waves so far have removed
    modes: Mapping[str, int] = {}  # of the inputs that have changed in nothing else
    links: Mapping[str, str] = {}  # the target of each symbolic link, by its path
    taken: Sequence[str] = ()  # the names of the parts of all waves so far
    is_finished: bool = False  # the wave has asked to be the last


def goes_on(wave_request: str, wave: int, planned: int) -> bool:
    """Whether another wave follows one that has succeeded."""
    return wave_request == CONTINUE or (not wave_request and wave < planned)


def wave_id(job_id: str, wave: int) -> str:
    """A wave's own id. The submitted id is the continuity id of them all."""
    return f"{job_id}.{wave}"


def wave_variables(job_id: str, wave: int) -> dict[str, str]:
    """Those that differ from wave to wave."""
    return {"GRIDKIT_JOB_ID": wave_id(job_id, wave), "GRIDKIT_WAVE": str(wave)}


def checkpoint_names(checkpoint: str) -> list[str]:
    """What the next wave starts from."""
    return [name for name in list_folder(checkpoint) if name not in (*STREAMS, HANDOVER)]


def read_handover(checkpoint: str) -> Handover:
    """Raises ValueError if it is damaged, or names a path outside a workunit's folder."""
    try:
        found = Handover(**json.loads(read_file(f"{checkpoint}/{HANDOVER}") or "{}"))
        handover = Handover(
            paths=dict(found.paths),
            parts=list(found.parts),
            deleted=list(found.deleted),
            modes={path: mode & 0o777 for path, mode in found.modes.items()},
            links=dict(found.links),
            taken=list(found.taken),
            is_finished=found.is_finished is True,
        )
        names = [*handover.parts, *handover.taken]
        paths = [*handover.paths.values(), *handover.deleted, *handover.modes, *handover.links]
        is_sound = all(map(_is_inside, paths + names)) and "/" not in "".join(names)
        is_sound &= "\0" not in "".join(handover.links.values())
    except (TypeError, AttributeError, RecursionError, IsADirectoryError):
        is_sound = False
    if not is_sound:
        raise ValueError(f"{HANDOVER} is damaged")
    return handover


def _is_inside(path: str) -> bool:
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def write_handover(path: str, handover: Handover) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), "wb") as file:
        file.write(json.dumps(vars(handover)).encode())
