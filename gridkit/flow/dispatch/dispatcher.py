"""The dispatcher: collect, feed and send, once or until told otherwise."""

from __future__ import annotations

import time

from gridkit.base.files import remove_tree
from gridkit.base.unix.locks import Lock
from gridkit.base.unix.wakeup import Bell
from gridkit.flow.admin.control import end_job
from gridkit.flow.ces.elements import Elements
from gridkit.flow.collect.collector import Collector
from gridkit.flow.dispatch.sender import Sender
from gridkit.flow.feed.feeder import Feeder
from gridkit.flow.hooks.assimilator import Assimilator
from gridkit.flow.hooks.notifier import Notifier
from gridkit.flow.loops import BUSY_SECONDS, IDLE_SECONDS, SOON, keep_going
from gridkit.state.tables import bundles, jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

_HOOK_SECONDS = 0.2
_REMATCH_SECONDS = 5.0


class Dispatcher:
    """With `alone`, it feeds and sends only that job. It collects for all.

    `horizon` is the time for which the CEs must be kept busy after this process has gone.
    """

    def __init__(
        self,
        site: Site,
        *,
        alone: JobRow | None = None,
        slots: int | None = None,
        horizon: float = 0,
        once: bool = False,
        warn: Callable[[str], None] = lambda trouble: None,
    ) -> None:
        self.troubles: list[str] = []  # with the CEs, at the last look
        self._warn = warn
        self._site = site
        self._store = site.store
        self._alone = alone
        self._lock = Lock(site.layout.dispatch_lock)
        self._bell = Bell(site.layout.bells)
        self._elements = Elements(site, slots)
        self._collector = Collector(site, self._elements)
        self._sender = Sender(site, self._elements, alone, horizon)
        self._feeder = Feeder(site, self._bell.ring, alone=alone, once=once)
        self._assimilator = Assimilator(site)
        self._notifier = Notifier(site, self._bell.ring, alone)
        # What an earlier dispatcher queued ahead is planned anew, by today's priorities.
        self._withdraw = alone is None
        self._rematch_at = 0.0
        self._settings_matched = -1

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        self._notifier.close()
        self._feeder.close()
        self._elements.close()
        self._bell.close()

    def wake(self) -> None:
        self._bell.ring()

    def once(self, goes_on: Callable[[], bool]) -> None:
        self._step(refill=False)
        while self._feeder.is_making() and goes_on():
            self._bell.wait(SOON)
            if self._feeder.step(refill=False):
                self._step(refill=False)
        while goes_on() and self._assimilate(_HOOK_SECONDS):
            pass
        while goes_on() and (self._notifier.step(self._finish_moves) or self._notifier.is_busy()):
            self._bell.wait(SOON if self._notifier.is_busy() else 0)

    def drain(self, goes_on: Callable[[], bool]) -> None:
        """Return when nothing can progress, and a last look at waiting jobs has confirmed it."""
        quiet = False
        while goes_on():
            version = self._store.changes_by_others()
            if quiet:
                self._rematch_at = 0
            progress = self._step(refill=True)
            expected = self._expects_more() or self._has_work_out() or self._notifier.is_busy()
            expected = expected or self._awaits_a_ce()
            if progress or expected or self._store.changes_by_others() != version:
                quiet = False
                self._rest(progress or not expected)
            elif quiet:
                return
            else:
                quiet = True

    def serve(self, complain: Callable[[str], None], goes_on: Callable[[], bool]) -> None:
        keep_going(lambda: self._rest(self._step(refill=True)), goes_on, complain)

    def _step(self, *, refill: bool) -> bool:
        self._observe()
        with self._lock:
            progress = self._collector.collect(withdraw=self._withdraw)
            self._withdraw = False
            self._elements.refresh()
            rematch = (
                time.monotonic() > self._rematch_at
                or self._elements.settings != self._settings_matched
            )
            if rematch:
                progress |= self._expire()
                self._collector.unstage()
            self._tidy()
        progress |= self._feeder.step(refill=refill, serve=True)
        with self._lock:
            # A dispatcher that died meanwhile may have left a workunit's inputs on their way.
            self._collector.finish_moves()
            began = time.monotonic()
            progress |= self._sender.send(rematch=rematch)
            if rematch:
                self._settings_matched = self._elements.settings
                self._rematch_at = began + max(_REMATCH_SECONDS, 20 * (time.monotonic() - began))
                progress |= self._leaves_slots_idle() and self._feeder.make_room()
        progress |= self._assimilate(_HOOK_SECONDS)
        progress |= self._notifier.step(self._finish_moves)
        if progress:
            self._bell.ring_others()
        return progress

    def _observe(self) -> None:
        self._elements.refresh()
        before, self.troubles = self.troubles, self._elements.observe()
        for trouble in self.troubles:
            if trouble not in before:
                self._warn(trouble)

    def _assimilate(self, seconds: float) -> bool:
        waiting = self._assimilator.waiting()
        if waiting:
            self._finish_moves()
        return self._assimilator.step(waiting, seconds)

    def _finish_moves(self) -> None:
        with self._lock:
            self._collector.finish_moves()

    def _expire(self) -> bool:
        overdue = jobs.overdue(self._store, time.time())
        for job in overdue:
            end_job(self._site, job.id, jobs.EXPIRED, "request expired")
        return bool(overdue)

    def _tidy(self) -> None:
        """A job that is done needs no inputs, and the spool has them anyway."""
        finished = jobs.to_tidy(self._store)
        lock = Lock(self._site.layout.removal_lock)
        if not finished or not lock.acquire(wait=False):
            return
        try:
            for job in finished:
                remove_tree(self._site.layout.job(job.id).unpacked)
            with self._store:
                for job in finished:
                    jobs.change(self._store, job, unpacked=0)
        finally:
            lock.release()

    def _leaves_slots_idle(self) -> bool:
        """Just after sending: whether workunits stay ready though some CE has room."""
        if self._alone or not jobs.owners_with_ready(self._store):
            return False
        return any(
            each.is_open and each.backlog.cores < each.backend.room() for each in self._elements.all
        )

    def _expects_more(self) -> bool:
        return self._feeder.expects_more() or self._assimilator.must_look_again

    def _awaits_a_ce(self) -> bool:
        """Workunits that match and stay ready can only be meant for a CE that has no room now."""
        if all(each.backend.room() for each in self._elements.all):
            return False
        if self._alone:
            job = jobs.by_key(self._store, self._alone.key)
            return bool(job and job.ready and not job.stop)
        return bool(jobs.owners_with_ready(self._store))

    def _has_work_out(self) -> bool:
        if self._alone:
            return bool(bundles.out(self._store, self._alone.key))
        out = {each.job for each in bundles.out(self._store)}
        return bool(out and out - self._site.running_alone())

    def _rest(self, progress: bool) -> None:
        if progress:
            self._bell.wait(0)
        elif self._expects_more():
            self._bell.wait(SOON)
        else:
            self._bell.wait(BUSY_SECONDS if self._has_work_out() else IDLE_SECONDS)
