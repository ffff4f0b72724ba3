"""A workunit's result files: vetting them in the bundle, and moving them to the job's folder."""

from __future__ import annotations

import os
import stat

from gridkit.base.files import is_shallow, list_folder, remove_tree
from gridkit.bundle.records import STREAMS
from gridkit.bundle.waves import HANDOVER
from gridkit.flow.collect import checkpoints
from gridkit.state.tables import bundles, history, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Container, Iterator

    from gridkit.bundle.folder import BundleFolder
    from gridkit.state.layout import JobFolder
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_ENDED = (workunits.DONE, workunits.FAILED, workunits.CANCELLED)


def vet(path: str, kept: list[str]) -> int:
    """Remove all but plain files and folders, add those to `kept`, and return their size."""
    size = 0
    pending = [path]
    while pending:
        current = pending.pop()
        if not is_shallow(current[len(path) + 1 :]):
            remove_tree(current)
            continue
        found = os.lstat(current)
        if stat.S_ISDIR(found.st_mode):
            if found.st_mode & 0o700 != 0o700:
                os.chmod(current, 0o755)
            pending += [f"{current}/{name}" for name in os.listdir(current)]
        elif stat.S_ISREG(found.st_mode) and current != path:
            if found.st_mode & 0o7400 != 0o400:
                os.chmod(current, found.st_mode & 0o777 | 0o400)
            size += found.st_size
        else:
            os.unlink(current)
            continue
        kept.append(current)
    return size


def count_entries(path: str) -> int:
    """At the top of a workunit's results. An empty stream may or may not be there."""
    try:
        with os.scandir(path) as entries:
            found = (each for each in entries if each.name != HANDOVER)
            return sum(each.name not in STREAMS or each.stat().st_size > 0 for each in found)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def are_whole(unit: Workunit, folder: JobFolder) -> bool:
    """Whether all that a workunit left is still there."""
    if unit.entries and unit.state != workunits.DONE:
        return os.path.isdir(folder.output(unit.idx))
    return not unit.entries or count_entries(folder.output(unit.idx)) >= unit.entries


def keep_captures(folder: BundleFolder, index: int) -> None:
    """Make results of what a workunit had printed when its runner was killed."""
    for stream in STREAMS:
        try:
            if os.path.getsize(capture := f"{folder.path}/{stream}"):
                os.makedirs(results := folder.result_path(index), exist_ok=True)
                os.link(capture, f"{results}/{stream}", follow_symlinks=False)
        except OSError:
            continue  # It printed nothing, or the folder is full or gone.


def indexes_with_files(bundle: BundleRow) -> list[int]:
    names = [name for name in bundle.folder.result_names() if len(name) < 19]
    return sorted(int(name) for name in names if name.isdecimal() and str(int(name)) == name)


def place(
    store: Store, job: JobRow, folder: JobFolder, bundle: BundleRow, durable: Container[str]
) -> set[str]:
    """Move the files of the attempts that the store says have won. This can be repeated.

    `durable` has the job's folders that are known to be on disk. Returns the folders to sync.
    """
    indexes = indexes_with_files(bundle)
    if os.path.exists(folder.sendings):
        from gridkit.flow.storage.registration import register

        register(store, job, bundle, indexes)
    parents: set[str] = set()
    for source, target in _moves(store, job, folder, bundle, indexes):
        parent = os.path.dirname(target)
        if parent not in parents:
            os.makedirs(parent, exist_ok=True)
            while parent not in parents and parent != store.layout.home:
                parents.add(parent)
                if parent in durable:  # and so are those above it
                    break
                parent = os.path.dirname(parent)
        if os.path.lexists(target):
            remove_tree(target)
        os.rename(source, target)
    return parents


def _moves(
    store: Store, job: JobRow, folder: JobFolder, bundle: BundleRow, indexes: list[int]
) -> Iterator[tuple[str, str]]:
    """Each source and target. The caller moves one before it asks for the next."""
    has_many_waves = job.waves and bundle.has_followers
    if has_many_waves:
        (unit,) = workunits.by_index(store, job, bundles.followers(store, bundle)[:1]).values()
        for name in bundle.folder.result_names() if unit.bundle == bundle.number else ():
            wave = name.partition(".")[2]
            if wave.isdecimal() and int(wave) < unit.wave:
                yield bundle.folder.result_path(name), folder.checkpoint(int(wave), unit.idx)
    for index, unit in workunits.by_index(store, job, indexes).items():
        if unit.bundle != bundle.number:
            continue
        source, target = bundle.folder.result_path(index), folder.output(index)
        last = history.last_attempt(store, job, index) if job.waves else None
        if has_many_waves and not (last and last.wave == unit.wave and unit.state in _ENDED):
            continue  # that wave is still running, or does not count
        if last and last.wave < unit.wave:
            target = folder.checkpoint(last.wave, index)
        elif unit.state == workunits.CANCELLED:
            remove_all_but(source, STREAMS)  # a file that is half written is no result
        elif last and os.path.lexists(target):
            continue  # a collector died just after this move
        elif last:
            source = checkpoints.complete(source, folder, unit, last.cause)
        yield source, target


def drop_checkpoint(folder: JobFolder, wave: int, index: int) -> int:
    """A wave's logs and parts stay. Returns the bytes freed."""
    path = folder.checkpoint(wave, index)
    return remove_all_but(path, (*STREAMS, HANDOVER, *checkpoints.parts_in(path)))


def remove_all_but(folder: str, kept: Collection[str]) -> int:
    return sum(discard(f"{folder}/{name}") for name in list_folder(folder) if name not in kept)


def discard(path: str) -> int:
    """Returns the bytes freed."""
    if not os.path.exists(path):
        return 0
    size = vet(path, []) if os.path.isdir(path) else os.path.getsize(path)
    remove_tree(path)
    return size
