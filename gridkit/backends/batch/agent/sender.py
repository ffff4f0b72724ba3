"""Getting bundles ready in a shared folder for the tracker to submit, or else giving them back."""

from __future__ import annotations

import os
import threading
import time

from gridkit.backends.batch.agent.staging import Staging
from gridkit.backends.batch.agent_folder import is_due
from gridkit.backends.batch.job_folder.arguments import TooMuchToCarry, check_weight
from gridkit.backends.batch.place import LinkDown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.backends.batch.agent.tracker import Tracker
    from gridkit.backends.batch.agent.watched_folder import WatchedFolder
    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import ClusterAgentFolder
    from gridkit.backends.batch.place import Progress
    from gridkit.backends.batch.scheduler import Scheduler

_RUNNER_SECONDS = 5.0  # for which a staged runner is believed to be still there


class _Unwanted(Exception):
    """Every bundle for which a copy was begun has been taken back."""


class Sender:
    """`bundles` gives all that use the folder. Several threads may stage at once."""

    def __init__(
        self,
        shared: WatchedFolder,
        agent_folder: ClusterAgentFolder,
        system: Scheduler,
        tracker: Tracker,
        bundles: Callable[[], list[Followed]],
    ) -> None:
        self._shared, self._agent_folder, self._system = shared, agent_folder, system
        self._tracker, self._bundles = tracker, bundles
        self._runner_lock = threading.Lock()
        self._enrolled: set[str] = set()  # the CEs of a scientist's login, which has no set-up
        self._has_runner: dict[str, float] = {}  # when each was last seen there

    def set_up_runner(self, runner: str, progress: Progress) -> None:
        self._has_runner.clear()
        self._stage_runner(Staging(self._shared.place, self._shared.paths, progress), runner)

    def _stage_runner(self, staging: Staging, runner: str) -> None:
        with self._runner_lock:
            if is_due(self._has_runner.get(runner, 0), _RUNNER_SECONDS):
                is_only = all(each.submission.runner == runner for each in self._bundles())
                staging.runner(runner, drop_others=is_only)
                self._has_runner = {runner: time.time()}

    def stage(self, bundles: list[Followed]) -> None:
        """Stage one job's bundles, and then hand them over together, to share an array."""

        def progress(transfer: str = "") -> None:
            wait.progress(transfer)
            if not any(map(is_wanted, bundles)):
                raise _Unwanted

        present = [each for each in bundles if not each.folder.is_discarded()]
        try:
            with self._shared.waiting() as wait:
                self._copy(bundles, progress)
        except _Unwanted:
            return
        except (LinkDown, BlockingIOError):
            raise  # it is no fault of the job's, and the next try resumes
        except OSError as error:
            # One that was discarded meanwhile took its files along. The rest are staged again.
            if not any(each.folder.is_discarded() for each in present):
                self._give_back(bundles, error)
            return
        for bundle in bundles:
            bundle.is_staged = True
        self._shared.last_news = time.monotonic()
        self._tracker.wake()

    def _copy(self, bundles: list[Followed], progress: Progress) -> None:
        place, paths = self._shared.place, self._shared.paths
        staging = Staging(place, paths, progress)
        for asked in (each.submission for each in bundles):
            if asked.options.get("is_scientists") and asked.ce not in self._enrolled:
                place.enrol(paths, asked.ce, is_workstation=not self._system.COMMANDS)
                self._enrolled.add(asked.ce)
        for runner in {each.submission.runner for each in bundles}:
            self._stage_runner(staging, runner)
        for bundle in bundles:
            try:
                manifest = bundle.folder.manifest()
            except (FileNotFoundError, ValueError):  # discarded, or lost in a power cut
                bundle.folder.take_back()
                continue
            if self._system.carries_files(bundle.submission.options):
                check_weight(manifest)
            staging.bundle(bundle, manifest)
        staging.finish()
        for bundle in filter(is_wanted, bundles):
            if self._system.carries_files(bundle.submission.options):
                runner = os.path.basename(bundle.submission.runner)
                place.pack_bundle(bundle.shared_path, f"{paths.runners}/{runner}")
                progress()

    def _give_back(self, bundles: list[Followed], error: OSError) -> None:
        """A failed copy is the job's fault, unless the whole folder is in trouble."""
        self._shared.check_again()
        why = f"the job's files cannot be copied to its shared folder: {error.strerror}"
        if isinstance(error, TooMuchToCarry):
            why = str(error)
        for bundle in filter(is_wanted, bundles):
            if not self._shared.trouble:
                self._agent_folder.bar(bundle.submission.work, why)
            bundle.folder.take_back()
        self._shared.tell()


def is_wanted(bundle: Followed) -> bool:
    """Whether it is still to be submitted."""
    return not bundle.folder.claimant() and not bundle.folder.is_recalled()
