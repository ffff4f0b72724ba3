"""Delivering a local job's finished results while the rest of it runs."""

from __future__ import annotations

import threading
import time
from itertools import islice

from gridkit.base.errors import GridError
from gridkit.base.files import list_folder
from gridkit.jobs.delivery import Delivery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.flow.site import Site
    from gridkit.jobs.delivery import Result

_SECONDS = 1.0  # between batches, each of which costs a sync
_FEWEST, _MOST = 50, 5000  # results in a batch that goes sooner, and in any


class EarlyDelivery:
    """It copies in a thread, so that the slots need not wait for the folder's disk.

    It takes only what can no longer change, and gives up at the first fault.
    The delivery at the end does the rest, and names any fault.
    """

    def __init__(self, folder: str, reused: Collection[int]) -> None:
        self._folder = folder
        self._reused = reused
        self._accounted_for = len(reused)  # of the workunits that are done
        self._delivered: dict[int, str] = {}  # the name of each one's folder, by its index
        self._next = 0
        self._due_at = time.monotonic() + _SECONDS
        self._thread: threading.Thread | None = None
        self._has_given_up = False

    def step(self, site: Site, job_id: str) -> None:
        from gridkit.flow.reports.output import results

        if self._has_given_up or (self._thread and self._thread.is_alive()):
            return
        job = site.look_up(job_id)
        # Batches shrink towards the end of the job, so that little is left for then.
        is_many = job.done - self._accounted_for >= max(_FEWEST, job.unfinished)
        if job.ended or not (is_many or time.monotonic() > self._due_at):
            return
        while self._next in self._reused:  # or each step would read their rows again
            self._next += 1
        try:
            ended = results(site, job, self._next, to_gap=True, only_new=bool(self._reused))
            batch = list(islice(ended, _MOST))
        except GridError:
            self._has_given_up = True
            return
        if batch:
            self._next, self._due_at = batch[-1].index + 1, time.monotonic() + _SECONDS
            done = [result for result in batch if result.succeeded]
            self._accounted_for += len(done)
            self._thread = threading.Thread(target=self._deliver, args=(done,), daemon=True)
            self._thread.start()

    def _deliver(self, batch: list[Result]) -> None:
        try:
            with Delivery(force=False) as delivery:
                for result in batch:
                    delivery.add(result, f"{self._folder}/{result.name}")
        except (GridError, OSError):
            self._has_given_up = True
        else:
            self._delivered.update((result.index, result.name) for result in batch)

    def finish(self) -> set[int]:
        """Wait for the batch in hand. Returns the indexes whose results are in the folder."""
        if self._thread:
            self._thread.join()
        present = set(list_folder(self._folder) if self._delivered else ())
        return {index for index, name in self._delivered.items() if name in present}
