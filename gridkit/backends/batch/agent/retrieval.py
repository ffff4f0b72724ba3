"""Bringing a bundle's reports, results and last words from the shared folder to the site.

A report comes exactly once, whenever the agent is killed. Its files and its draft, `incoming.N`,
are synced. Then `brought.N` records it, and only then is the draft renamed for the collector.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from functools import cached_property

from gridkit.backends.batch.tree_stream import Header, write_trees
from gridkit.base.files import list_folder, read_file, remove_tree, sync_all, write_atomically
from gridkit.bundle.folder import encode_report, extent_of
from gridkit.bundle.records import LOST, STREAMS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from gridkit.backends.activity import Activity
    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.place import Place
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.bundle.records import Manifest, Outcome

_NO_FILES = [0, 0]
_NO_CAP = 1 << 62
_MOST_FILES = 1_000_000  # in one copy from a far host, since their names are held in memory


class _TooMuch(OSError):
    """A place has sent more than it may."""


def new_reports(bundle: Followed, names: Sequence[str]) -> list[str]:
    """The serial numbers of those that have not been brought."""
    brought = _brought(bundle)
    serials = (name.removeprefix("report.") for name in names)
    new = [each for each in serials if each not in brought and re.fullmatch("[0-9]{1,12}", each)]
    return [each for each in new if int(each) < bundle.most_reports]


def _brought(bundle: Followed) -> dict[str, list[int]]:
    """The first call also hands over what a killed agent had recorded."""
    if bundle.brought is None:
        path, brought = bundle.folder.path, {}
        for kind, _, serial in (name.partition(".") for name in list_folder(path)):
            if kind == "brought":
                brought[serial] = list(map(int, read_file(f"{path}/brought.{serial}").split()))
                with contextlib.suppress(FileNotFoundError):
                    os.rename(f"{path}/incoming.{serial}", f"{path}/report.{serial}")
        bundle.brought = brought
    return bundle.brought


class Retrieval:
    """For one bundle, in one thread. Only its waits for the place count as `what` hanging."""

    def __init__(self, place: Place, bundle: Followed, activity: Activity, what: str) -> None:
        self._place = place
        self._bundle = bundle
        self._activity = activity
        self._what = what

    def report(self, serial: str, *, has_stopped: bool, is_overdue: bool) -> bool:
        """Returns False if it is held back: for its files, or for the cause of a kill."""
        bundle, path = self._bundle, self._bundle.folder.path
        with self._activity.waiting_for(self._what) as wait:
            report, extents = self._place.report(bundle.shared_path, serial, wait.progress)
        # A second outcome for a workunit must not replace files that the collector may be using.
        known = {index for each in _brought(bundle).values() for index in each}
        fresh = {each.index: each for each in reversed(report.outcomes) if each.index not in known}
        if self._manifest:  # or invented workunits could fill the site's disk, each within the cap
            given = {task["index"] for task in self._manifest.tasks}
            fresh = {index: each for index, each in fresh.items() if index in given}
            report.returned = [each for each in dict.fromkeys(report.returned) if each in given]
        report.outcomes = [each for each in report.outcomes if fresh.get(each.index) is each]
        if not has_stopped and any(each.was_ended_from_outside for each in report.outcomes):
            return False
        # A network file system may show a report before the files that it speaks of.
        sized = [each for each in report.outcomes if each.extent not in ((), _NO_FILES)]
        for outcome in (each for each in sized if each.extent != extents.get(each.index)):
            if not is_overdue:
                return False
            _lose(outcome, "its results never arrived")
        for outcome in report.outcomes:  # its runner sees to that too, if it is really ours
            count, size = extents.get(outcome.index, _NO_FILES)
            if outcome.extent != _NO_FILES and size > self._cap:
                _lose(outcome, "the CE offered results that are over the disk cap")
            elif outcome.extent != _NO_FILES and self._place.prefix and count > _MOST_FILES:
                _lose(outcome, f"its results are more than {_MOST_FILES:,} files and folders")
        for index in fresh.keys() & map(_index, list_folder(bundle.folder.results)):
            remove_tree(f"{bundle.folder.results}/{index}")  # from an earlier try
        wanted = [each.index for each in report.outcomes if each.extent != _NO_FILES]
        sizes = {index: extents.get(index, _NO_FILES) for index in wanted}
        made = self._copy_results(sizes)
        self._check_whole(serial, sizes)
        write_atomically(f"{path}/incoming.{serial}", encode_report(report), durable=False)
        sync_all([f"{path}/incoming.{serial}", *made, *([bundle.folder.results] if made else [])])
        indexes = " ".join(map(str, fresh)).encode()
        brought, bundle.brought = _brought(bundle), None  # after a fault the folder is read again
        write_atomically(f"{path}/brought.{serial}", indexes, durable=False)
        os.rename(f"{path}/incoming.{serial}", f"{path}/report.{serial}")
        bundle.brought = {**brought, serial: list(fresh)}
        return True

    def _copy_results(self, extents: Mapping[int, list[int]]) -> list[str]:
        """Returns the paths that have yet to be synced."""
        source, target = f"{self._bundle.shared_path}/results", self._bundle.folder.results
        names, count, size = list[str](), 0, 0
        for index, (files, more) in extents.items():
            if names and count + files > _MOST_FILES:
                sync_all([*self._copy(source, names, target, count, size), target])
                names, count, size = [], 0, 0
            names.append(str(index))
            count, size = count + files, size + more
        return self._copy(source, names, target, count, size)

    def _check_whole(self, serial: str, extents: Mapping[int, list[int]]) -> None:
        """Links stay behind, so less may arrive than was there. But nothing may have shrunk."""
        bundle = self._bundle
        short = [i for i in extents if extent_of(f"{bundle.folder.results}/{i}") != extents[i]]
        if short:
            with self._activity.waiting_for(self._what) as wait:
                _, now = self._place.report(bundle.shared_path, serial, wait.progress)
            if any(now.get(index, _NO_FILES) != extents[index] for index in short):
                said = "a result has changed while it was fetched"
                raise OSError(errno.EAGAIN, said, bundle.shared_path)

    def last_words(self, current: int | None) -> None:
        """What a killed runner's workunit had printed, and which workunit that was."""
        folder = self._bundle.folder
        for name in STREAMS:
            remove_tree(f"{folder.path}/{name}")
        with contextlib.suppress(_TooMuch):
            self._copy(self._bundle.shared_path, STREAMS, folder.path, len(STREAMS), self._cap)
        folder.mark_current(None)
        folder.mark_current(current)

    @cached_property
    def _manifest(self) -> Manifest | None:
        try:
            return self._bundle.folder.manifest()
        except ValueError:  # an adopted bundle has an empty manifest
            return None

    @property
    def _cap(self) -> int:
        """The bytes that one result may take."""
        return (self._manifest and self._manifest.disk_cap) or _NO_CAP

    def _copy(
        self, source: str, names: Sequence[str], target: str, count: int, size: int
    ) -> list[str]:
        """No more than `count` files and folders are taken, and no more than `size` bytes."""
        partial = f"{self._bundle.folder.path}/partial"
        wait = self._activity.waiting_for(self._what)

        def progress(transfer: str = "") -> None:
            wait.progress(transfer)
            if transfer and self._bundle.folder.is_discarded():
                raise FileNotFoundError

        def pieces(count: int, size: int) -> Iterator[Piece]:
            stream = self._place.get(source, names, partial, progress)
            while True:
                wait.progress()
                with wait:
                    piece = next(stream, None)
                if piece is None:
                    return
                if isinstance(piece, Header):
                    count, size = count - 1, size - piece.size * stat.S_ISREG(piece.mode)
                if count < 0 or size < 0:
                    raise _TooMuch(errno.EAGAIN, "it has more results than were reported", source)
                yield piece

        try:
            made = write_trees(target, pieces(count, size))
        except OSError as error:
            for name in names:  # or the site's disk would stay full
                remove_tree(f"{target}/{name}")
            if not isinstance(error, ConnectionError):
                remove_tree(partial)
            raise
        remove_tree(partial)
        return made


def _lose(outcome: Outcome, cause: str) -> None:
    outcome.verdict, outcome.cause, outcome.extent, outcome.status = LOST, cause, _NO_FILES, None


def _index(name: str) -> int:
    return int(name) if name.isdecimal() else -1
