"""The back end for the cores of a host that is reached by ssh.

It is a batch back end whose queue is quick, is its own, and keeps to the CE's slots by itself.
"""

from __future__ import annotations

from gridkit.backends.batch import settings
from gridkit.backends.batch.agent_folder import SiteBundle
from gridkit.backends.batch.backend import BatchBackend
from gridkit.backends.batch.scheduler import BatchQueue
from gridkit.backends.batch.workstation.scheduler import Workstation
from gridkit.backends.gpus.devices import count_of, why_too_few
from gridkit.backends.interface import QUEUED, RUNNING, Pace
from gridkit.backends.launcher import LAUNCHER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.batch.agent_folder import BatchSubmission
    from gridkit.backends.interface import BackendPaths, Needs

_DEFAULTS = {"bundle_time": 4, "poll": 1, "shared_delay": 0}
_SPARE_BELOW = 60  # seconds; longer bundles lose little to the second or two that a refill takes


class WorkstationBackend(BatchBackend):
    KIND = "local"
    SYSTEM = Workstation
    OPTIONS = (*settings.OPTIONS, LAUNCHER, *Workstation.OPTIONS)
    RETIRES_LOCAL = False
    GUESSES = False

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, {**_DEFAULTS, **options})
        self._submissions: dict[str, BatchSubmission | None] = {}
        self._host = self._chosen = BatchQueue()

    @property
    def _queue(self) -> BatchQueue:
        """The host as the CE's options have it."""
        if self.agent.queue is not self._host:
            self._host, self._chosen = self.agent.queue, self._with_options(self.agent.queue)
        return self._chosen

    def _with_options(self, host: BatchQueue) -> BatchQueue:
        options = self.options
        if not host.shapes:
            return host
        cores, memory, found = host.shapes[0]
        gpus = count_of(options.get("gpus"), found)
        cores = options.get("slots") or cores
        changed = {
            "shapes": [[cores, options.get("total_memory") or memory, gpus]],
            "usable": cores,
            "gpus": gpus,
            "idle": cores if options.get("slots") else host.idle,
        }
        return BatchQueue(**{**vars(host), **changed})

    @property
    def _gpus(self) -> int:
        return self._queue.gpus

    def room(self) -> int:
        """A bundle that waits for a GPU keeps no other from the cores."""
        room = super().room()
        if not (room and self._gpus):
            return room
        return room + sum(each.cpus for each in self._bundles(QUEUED) if each.gpus)

    def gpus_left(self) -> float:
        return self._gpus - sum(each.gpus for each in self._bundles(QUEUED, RUNNING))

    def _bundles(self, *states: str) -> list[BatchSubmission]:
        self._submissions = {
            number: self._submissions.get(number) or self._folder.submission(number)
            for number in self._folder.numbers()
        }
        found = []
        for number, asked in self._submissions.items():
            bundle = SiteBundle(f"{self.paths.bundles}/{number}")
            is_own = asked and asked.ce == self._ce and not bundle.is_discarded()
            if asked and is_own and (bundle.state() or QUEUED) in states:
                found.append(asked)
        return found

    def pace(self) -> Pace:
        # A bundle costs the start of a Python and a few round trips, so some are queued ahead.
        seconds = self.options["bundle_time"]
        return Pace(
            seconds=seconds,
            least_seconds=seconds / 10,
            ahead_seconds=seconds * 1.5,
            spare_below=_SPARE_BELOW,
            replans=False,
        )

    def refusal(self, needs: Needs) -> str:
        lack = why_too_few(needs.gpus, self._gpus) if self._queue.shapes else ""
        return needs.obstacle or lack or super().refusal(needs)


BACKEND = WorkstationBackend
