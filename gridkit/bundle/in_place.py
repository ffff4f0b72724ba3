"""What the site and the runner agree on for a workunit that runs in its submitter's own folder."""

from __future__ import annotations

import os
import time

from gridkit.base.files import sync_whole_disk
from gridkit.bundle.records import DONE, LOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.records import Manifest, Outcome

NOT_ITS_FOLDER = "the node does not see the job's working directory"  # the cause of a fault

_REST_FACTOR = 20  # so that flushing takes a twentieth of a runner's time
_LONGEST_REST = 1.0


class WorkingDirectories:
    """Flushes what a bundle's workunits have written in place, before they are reported done.

    Nobody knows which files those are, so it flushes their whole file system.
    """

    def __init__(self) -> None:
        self._paths: dict[int, str] = {}  # by workunit
        self._rests_until = 0.0

    def read(self, manifest: Manifest) -> None:
        common = manifest.shared.get("working_directory")
        for task in (*manifest.tasks, *manifest.followers):
            if "index" in task and (directory := task.get("working_directory", common)):
                self._paths[task["index"]] = directory["path"]

    def is_resting(self) -> bool:
        """Whether a report that can wait should, since the last flush was a moment ago."""
        return time.monotonic() < self._rests_until

    def flush(self, outcomes: list[Outcome]) -> None:
        """An outcome whose files could not be flushed becomes a lost one."""
        done = [each for each in outcomes if each.verdict == DONE and each.index in self._paths]
        if not done:
            return
        began = time.monotonic()
        try:
            for path in {self._paths[each.index] for each in done}:
                sync_whole_disk(path)
        except (FileNotFoundError, PermissionError):  # the command has moved or closed its folder
            os.sync()
        except OSError as error:
            for each in done:
                each.verdict, each.status = LOST, None
                each.cause, each.detail = "its files could not be saved", str(error.strerror)
        now = time.monotonic()
        self._rests_until = now + min(_LONGEST_REST, _REST_FACTOR * (now - began))
