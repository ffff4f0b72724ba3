"""Removing the unpacked inputs of jobs that are done, and refilling the disk reserve."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import BadInput
from gridkit.base.files import remove_tree
from gridkit.base.unix.locks import Lock
from gridkit.flow.hooks.calls import BackgroundCall
from gridkit.state import reserve
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.site import Site
    from gridkit.jobs.job import Job

_REFILL_SECONDS = 5


class Tidier:
    """It works beside the dispatcher, since a job may have a million files."""

    def __init__(self, site: Site, wake: Callable[[], None]) -> None:
        self._site = site
        self._wake = wake
        self._refill_at = 0.0
        self._call: _Removal | None = None

    def is_busy(self) -> bool:
        return self._call is not None

    def step(self) -> None:
        store, layout = self._site.store, self._site.layout
        if time.monotonic() > self._refill_at:
            reserve.refill(layout)
            self._refill_at = time.monotonic() + _REFILL_SECONDS
        if (call := self._call) and call.ended:
            self._call = None
            try:
                if call.error:
                    raise call.error
                with store:
                    for job in call.finished:
                        jobs.change(store, job, unpacked=0)
                        jobs.free_bytes(store, job, call.freed.get(job, 0))
            finally:
                call.lock.release()
        lock = Lock(layout.removal_lock)
        if not self._call and (finished := jobs.to_tidy(store)) and lock.acquire(wait=False):
            self._call = _Removal(lock, self._wake)
            self._call.finished = {job: layout.job(job.id).unpacked for job in finished}
            self._call.record_of = self._site.record
            self._call.start()

    def close(self) -> None:
        if self._call:
            self._call.join()
            self._call.lock.release()


class _Removal(BackgroundCall):
    finished: dict[jobs.JobRow, str]
    record_of: Callable[[str], Job]
    freed: dict[jobs.JobRow, int]  # the bytes of the files that each one's script had made

    def work(self) -> None:
        from gridkit.base.file_pack import remove_pack
        from gridkit.jobs.scripts.files import as_sent

        self.freed = {}
        for job, folder in self.finished.items():
            files = f"{folder}/files"
            listings, is_sent = os.walk(files) if self._has_script(job) else (), as_sent(files)
            paths = (f"{top}/{name}" for top, _, names in listings for name in names)
            made = (path for path in paths if not is_sent(path[len(files) + 1 :]))
            self.freed[job] = sum(map(os.path.getsize, filter(os.path.isfile, made)))
            remove_pack(files)
            remove_tree(folder)

    def _has_script(self, job: jobs.JobRow) -> bool:
        try:
            return bool(self.record_of(job.id).script)
        except BadInput:  # its archive is damaged
            return False
