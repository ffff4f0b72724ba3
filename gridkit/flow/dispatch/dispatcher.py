"""The dispatcher: collect, feed and send, once or until told otherwise.

Under the dispatch lock it touches only the store and the site's own disk. Scripts, hooks and large
removals run in threads beside it, and each back end has its own process for what can be slow.
"""

from __future__ import annotations

import time

from gridkit.base.unix.locks import Lock
from gridkit.base.unix.wakeup import Wakeup
from gridkit.flow.admin.tidying import Tidier
from gridkit.flow.ces.changes import StateChanges
from gridkit.flow.ces.elements import Elements
from gridkit.flow.collect.collector import Collector
from gridkit.flow.dispatch.sender import Sender
from gridkit.flow.feed import chains
from gridkit.flow.feed.feeder import Feeder
from gridkit.flow.hooks.running import Hooks
from gridkit.flow.loops import BUSY_SECONDS, IDLE_SECONDS, SOON, Brake, keep_going
from gridkit.flow.scope import WholeSite
from gridkit.state.tables import jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.site import Site

_UNSTAGE_SECONDS = 5.0


class Dispatcher:
    """It feeds and sends the jobs in its `scope`, by default all. It collects for all.

    `horizon` is the time for which the CEs must be kept busy after this process has gone.
    Calls of hooks outlast its `with` block: `hooks.finish` waits for those.
    """

    def __init__(
        self,
        site: Site,
        scope: WholeSite | None = None,
        *,
        slots: int | None = None,
        horizon: float = 0,
        once: bool = False,
        warn: Callable[[str], None] = lambda trouble: None,
    ) -> None:
        self.troubles: list[str] = []  # with the CEs, at the last look
        self._warn = warn
        self._changes = StateChanges()
        self._site = site
        self._store = site.store
        self._scope = scope = scope or WholeSite(site)
        self._lock = Lock(site.layout.dispatch_lock)
        self._wakeup = Wakeup(site.layout.wakeup_folder)
        wake = self._wakeup.wake
        self._elements = Elements(site, slots)
        self._collector = Collector(site, self._elements)
        self._feeder = Feeder(site, wake, scope=scope, once=once)
        self._sender = Sender(
            site, self._elements, scope, self._feeder, self._collector.turnover, horizon
        )
        self._matching = self._sender.matching
        self.hooks = Hooks(site, scope, wake)
        self._verifier, self._assimilator = self.hooks.verifier, self.hooks.assimilator
        self._tidier = Tidier(site, wake)
        # What an earlier dispatcher queued ahead is planned anew, by today's priorities.
        self._withdraw = not scope.only_job
        self._unstage_at = 0.0
        self._was_idle = self._can_wait = False
        self._brake = Brake()
        self._settings_matched = -1
        self._awaits = bool(scope.only_job)  # its one job may be waiting for another
        self._why_awaiting = ""

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.hooks.start_no_more()
        for part in (self._tidier, self._feeder, self._elements, self._wakeup):
            part.close()

    def wake(self) -> None:
        self._wakeup.wake()

    def once(self, goes_on: Callable[[], bool]) -> None:
        """One pass, and then the wait for what it has begun beside it."""
        self.step(refill=False)
        self._finish_sending(goes_on)
        # Only what has been reported by now, or a busy site would never let this pass end.
        reported = {each.report for each in self._collector.unverified}
        while goes_on() and (
            self._is_busy_beside() or any(each.fault for each in self._collector.unverified)
        ):
            self._wakeup.wait(SOON)
            if self._verifier.step(
                e for e in self._collector.unverified if e.report in reported or e.fault
            ):
                with self._lock:
                    self._collector.collect()
                self._feed_and_send(refill=False)  # retries, and next waves
                self._finish_sending(goes_on)
            self._step_hooks()

    def _finish_sending(self, goes_on: Callable[[], bool]) -> None:
        while goes_on() and self.has_work_in_hand():
            self._rest(progress=self._feed_and_send(refill=False))

    def has_work_in_hand(self) -> bool:
        """Whether workunits are being made or matched, so that another pass may send more."""
        return self._feeder.is_making() or self._is_matching()

    def drain(self, goes_on: Callable[[], bool]) -> None:
        """Return when nothing can progress, and a last look at waiting jobs has confirmed it."""
        is_confirming = False
        while goes_on():
            version = self._store.changes_by_others()
            progress = self.step(refill=True)
            if progress or self._expects_more() or self._store.changes_by_others() != version:
                is_confirming = False
                self._rest(progress=progress or not self._expects_more())
            elif self._is_matching():
                self._rest(progress=False)
            elif is_confirming:
                return
            else:
                is_confirming = True
                self._matching.hurry()

    def serve(self, complain: Callable[[str], None], goes_on: Callable[[], bool]) -> None:
        keep_going(lambda: self._rest(progress=self.step(refill=True)), goes_on, complain)

    def step(self, *, refill: bool) -> bool:
        """One pass. Returns whether anything changed."""
        self._observe()
        with self._lock:
            progress = self._collector.collect(withdraw=self._withdraw)
            self._withdraw = False
            progress |= self._expire()
            if time.monotonic() > self._unstage_at:
                self._collector.unstage()
                self._unstage_at = time.monotonic() + _UNSTAGE_SECONDS
        # Just woken by results, it leaves a next node or wave to the sender, which makes and sends
        # it in one commit. The refill comes in the next pass, which follows at once.
        sends_first = progress and self._was_idle
        has_acted = self._feed_and_send(refill=refill and not sends_first)
        includes = self._scope.includes
        has_acted |= self._verifier.step(
            each for each in self._collector.unverified if includes(each.bundle.job)
        )
        has_acted |= self._step_hooks()
        self._can_wait = self._collector.all_went_on and not has_acted
        progress |= has_acted
        self._was_idle = not progress
        if progress:
            self._wakeup.wake_others()
        return progress

    def _feed_and_send(self, *, refill: bool) -> bool:
        progress = self._feeder.step(refill=refill)
        if self._awaits:
            self._look_at_awaited()
        with self._lock:
            # A dispatcher that died meanwhile may have left a workunit's inputs on their way.
            self._collector.finish_moves()
            self._elements.refresh()
            if self._elements.settings != self._settings_matched:
                self._settings_matched = self._elements.settings
                self._matching.hurry()
            return self._sender.send() or progress

    def _look_at_awaited(self) -> None:
        job = jobs.by_key(self._store, self._scope.only_job or 0)
        self._awaits = bool(job and job.stop == jobs.AWAITING)
        if (
            job
            and self._awaits
            and (why := chains.why_waiting(self._site, job)) != self._why_awaiting
        ):
            self._warn(why)
            self._why_awaiting = why

    def _step_hooks(self) -> bool:
        self._tidier.step()
        return self._assimilator.step(self._finish_moves) | self.hooks.notifier.step(
            self._finish_moves
        )

    def _observe(self) -> None:
        self._elements.refresh()
        self.troubles = self._elements.observe()
        for line in self._changes.since_last_look(self._elements.all):
            self._warn(line)
        for each in self._elements.all:
            if each.trouble != each.row.trouble:  # for gk-status, which asks no CE
                self._store.update(registry.CE.TABLE, "key", each.key, trouble=each.trouble)

    def _finish_moves(self) -> None:
        with self._lock:
            self._collector.finish_moves()

    def _expire(self) -> bool:
        overdue = jobs.overdue(self._store, time.time())
        for job in overdue:
            from gridkit.flow.admin.control import end_job

            end_job(self._site, job.id, jobs.EXPIRED, "request expired")
        return bool(overdue)

    def _is_busy_beside(self) -> bool:
        return bool(self.hooks.calls()) or self._tidier.is_busy()

    def _is_matching(self) -> bool:
        return self._matching.has_more or self._matching.is_behind

    def _expects_more(self) -> bool:
        """Whether something may yet happen that is not this dispatcher's doing."""
        # Workunits that match and stay ready can only be meant for a CE that has no room now.
        lacks_room = not all(each.backend.room() for each in self._elements.all)
        return (
            self._must_poll()
            or self._awaits
            or self._is_busy_beside()
            or bool(self._scope.bundles())
            or (lacks_room and self._scope.any_ready())
        )

    def _must_poll(self) -> bool:
        return self._feeder.expects_more() or self._assimilator.must_look_again

    def _rest(self, *, progress: bool) -> None:
        self._brake.after_pass(progress=progress or self.has_work_in_hand())
        time.sleep(self._collector.turnover.pause())
        if (progress and not self._can_wait) or self._matching.has_more:
            seconds = 0.0
        elif progress or self._must_poll():
            seconds = SOON
        else:
            seconds = BUSY_SECONDS if self._scope.bundles() else IDLE_SECONDS
        self._wakeup.wait(min(seconds, self._matching.rematch_at - time.monotonic()))
