"""The files that a workunit's waves leave: its checkpoints, and the parts of its result."""

from __future__ import annotations

import os

from gridkit.base.copying import copy_tree
from gridkit.base.files import list_folder, make_folder, remove_tree, sync_all
from gridkit.bundle.folder import extent_of
from gridkit.bundle.outputs import OUTPUT_MISSING
from gridkit.bundle.records import STREAMS
from gridkit.bundle.waves import HANDOVER, Handover, checkpoint_names, read_handover
from gridkit.state.tables import workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gridkit.state.layout import JobFolder
    from gridkit.state.tables.workunits import Workunit

# In the results of a workunit that has failed.
LAST_GOOD = "checkpoint"
FAILED_WAVE = "failed-wave"


def count_files(checkpoint: str) -> int:
    """The files and folders in a checkpoint, at any depth, without its logs."""
    tops = (f"{checkpoint}/{name}" for name in list_folder(checkpoint) if name not in STREAMS)
    return sum(extent_of(path)[0] for path in tops)


def read_checkpoint(checkpoint: str, unit: Workunit) -> Handover:
    """Raises ValueError unless all is there that the wave before left."""
    if count_files(checkpoint) < unit.checkpoint:
        raise ValueError("files were removed from the job's folder")
    return read_handover(checkpoint)


def parts_in(checkpoint: str) -> Sequence[str]:
    try:
        return read_handover(checkpoint).parts
    except ValueError:
        return ()  # The next wave has failed for it.


def complete(results: str, folder: JobFolder, unit: Workunit, cause: str) -> str:
    """Add what its earlier waves left to a workunit's last results. This can be repeated.

    Returns the folder that has them all.
    """
    if unit.state == workunits.DONE:
        for part in _parts(folder, unit, unit.wave):
            if not os.path.lexists(target := f"{results}/{os.path.basename(part)}"):
                os.rename(part, target)
        if os.path.isfile(f"{results}/{HANDOVER}"):  # for the waves that a resume may add
            make_folder(kept := folder.checkpoint(unit.wave, unit.idx))
            os.rename(f"{results}/{HANDOVER}", f"{kept}/{HANDOVER}")
        sync_all([results])
        return results
    last = folder.checkpoint(unit.wave - 1, unit.idx)
    files = [f"{last}/{name}" for name in checkpoint_names(last)]
    # The attempt's own files are set apart so that none passes for a result.
    draft = f"{results}.failed"
    os.makedirs(draft, exist_ok=True)
    is_whole = cause.startswith(OUTPUT_MISSING)
    for name in set(os.listdir(results)) - {HANDOVER}:
        apart = name not in STREAMS and (not is_whole or name in (LAST_GOOD, FAILED_WAVE))
        os.makedirs(target := f"{draft}/{FAILED_WAVE}" if apart else draft, exist_ok=True)
        os.rename(f"{results}/{name}", f"{target}/{name}")
    remove_tree(f"{draft}/{LAST_GOOD}")
    for path in (*files, *_parts(folder, unit, unit.wave - 1)):
        if not os.path.lexists(target := f"{draft}/{LAST_GOOD}/{os.path.basename(path)}"):
            os.makedirs(f"{draft}/{LAST_GOOD}", exist_ok=True)
            copy_tree(path, target, hard_link=True, may_vanish=False)
    sync_all([top for top, _, _ in os.walk(draft)])
    return draft


def _parts(folder: JobFolder, unit: Workunit, before: int) -> Iterator[str]:
    """The newest come first. A name recurs only if the next wave has changed that part."""
    for checkpoint in (folder.checkpoint(wave, unit.idx) for wave in range(before - 1, 0, -1)):
        yield from filter(os.path.exists, (f"{checkpoint}/{name}" for name in parts_in(checkpoint)))
