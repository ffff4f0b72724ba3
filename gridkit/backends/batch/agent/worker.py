"""What the agent's threads share: the bundles that it follows, and the loop that each runs."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from functools import cached_property

from gridkit.backends.activity import Activity
from gridkit.backends.batch.agent_folder import SUBMITTED, SiteBundle
from gridkit.backends.batch.place import SharedPaths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.batch.agent_folder import BatchJob, BatchSubmission
    from gridkit.backends.interface import BackendPaths


class Followed:
    """A bundle in the agent's memory. A new agent finds all of this out again."""

    def __init__(self, site: BackendPaths, number: str, submission: BatchSubmission) -> None:
        self.number = number
        self.submission = submission
        self.folder = SiteBundle(f"{site.bundles}/{number}")
        self.shared = SharedPaths(submission.options["shared"], site.site)
        self.shared_path = f"{self.shared.bundles}/{number}"
        # The tracker sets these.
        self.job: BatchJob | None = None
        self.is_submitted = self.folder.claimant() == SUBMITTED  # or may have been
        self.cancel_at = 0.0
        self.misses = 0  # listings without it, while it has no known job
        self.failed_submits = 0
        # The mirror sets these.
        self.state = self.folder.state()
        self.is_staged = False
        self.is_finished = False
        self.is_unwanted = False  # the shared folder shows it withdrawn or cancelled
        self.is_removed = False  # from the shared folder
        self.brought: dict[str, list[int]] | None = None  # the workunits of each report

    @cached_property
    def most_reports(self) -> float:
        """Each true report ends or returns a workunit. More could fill the site's disk."""
        try:
            return 2 * len(self.folder.manifest().tasks)
        except (FileNotFoundError, ValueError):  # it was discarded, or adopted without a manifest
            return math.inf


class Worker(ABC):
    """A part of the agent that may block. It has a thread while it has work."""

    def __init__(self, activity: str, wakeup_folder: str) -> None:
        self._activity_path = activity
        self.wakeup_folder = wakeup_folder
        self.activity = Activity(activity, wakeup_folder)
        self._woken = threading.Event()
        self._thread: threading.Thread | None = None

    @abstractmethod
    def has_work(self) -> bool:
        """This never blocks."""

    @abstractmethod
    def round(self) -> float:
        """Do what is due. Returns the seconds until the next round, unless it is woken."""

    def wake(self) -> None:
        self._woken.set()

    def keep_going(self) -> bool:
        """Start its thread if that is needed. Returns whether it is at work."""
        if self._thread and self._thread.is_alive():
            return True
        if not self.has_work():
            return False
        self.activity = Activity(self._activity_path, self.wakeup_folder)
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return True

    def _run(self) -> None:
        with self.activity:
            while True:
                self._woken.clear()
                seconds = self.round()
                if not self.has_work():
                    return
                self._woken.wait(seconds)
