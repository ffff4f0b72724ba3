"""The feeder: it keeps each subproject's unsent workunits between MIN and MAX."""

from __future__ import annotations

import os
import time
from collections import Counter

from gridkit.base.unix.locks import Lock
from gridkit.flow.collect.run_counts import LevelLog
from gridkit.flow.dispatch.fair_share import Shares
from gridkit.flow.faults import reason_to_hold
from gridkit.flow.feed.batches import MARK, Batch, Round
from gridkit.flow.intake.caps import allowance
from gridkit.state.tables import bundles, jobs, registry, usage, workunits
from gridkit.state.tables.registry import Subproject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

_JOBS_IN_A_ROUND = 200
_LARGEST_BATCH = 100_000
_QUICK = 0.03  # seconds for which a round is waited for, before other work goes on
_SLOW = 2.0  # seconds after which other jobs may go ahead of a round
_RETRY_AFTER = 0.5


class Feeder:
    """With `alone`, it feeds that one job as if it had its subproject to itself."""

    def __init__(
        self,
        site: Site,
        wake: Callable[[], None],
        subprojects: Collection[str] = (),
        alone: JobRow | None = None,
        *,
        once: bool = False,
    ) -> None:
        self._site = site
        self._wake = wake
        self._names = {alone.subproject} if alone else set(subprojects)
        self._alone = alone
        self._once = once
        self._pools: dict[str, Pool] = {}

    def step(self, *, refill: bool = True, serve: bool = False) -> bool:
        """Do what can be done now. Returns whether anything was.

        With `serve`, a job whose turn has come gets workunits without waiting for a refill.
        """
        site = self._site
        progress = not self._alone and site.admit()
        site.spool.sweep()
        for subproject in registry.every(site.store, Subproject):
            if not self._names or subproject.name in self._names:
                if subproject.name not in self._pools:
                    self._pools[subproject.name] = Pool(
                        site, subproject.name, self._wake, self._alone, once=self._once
                    )
                progress |= self._pools[subproject.name].step(subproject, refill, serve)
        return progress

    def make_room(self) -> bool:
        """For when slots are free and what is ready cannot use them. Returns whether it did."""
        made = False
        for subproject in registry.every(self._site.store, Subproject):
            if subproject.name in self._pools:
                made |= self._pools[subproject.name].make_room(subproject)
        return made

    def is_making(self) -> bool:
        return any(pool.rounds for pool in self._pools.values())

    def expects_more(self) -> bool:
        """Whether workunits may yet appear with nothing else happening."""
        return any(pool.rounds or pool.must_look_again for pool in self._pools.values())

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


class Pool:
    """One subproject's unsent workunits. One feeder at a time fills it."""

    def __init__(
        self, site: Site, name: str, wake: Callable[[], None], alone: JobRow | None, *, once: bool
    ) -> None:
        self.rounds: list[Round] = []
        self.must_look_again = False
        self._once = once  # one pass: one refill, and one call of a script that fails
        self._refilled = False
        self._site = site
        self._store = site.store
        self._wake = wake
        self._alone = alone
        self._lock: Lock | None = None
        self._wanted = 0  # what is left of the refill under way
        self._failed_at: dict[int, float] = {}
        self._levels = None if alone else LevelLog(site.store, name)

    def step(self, subproject: Subproject, refill: bool, serve: bool) -> bool:
        self.must_look_again = False
        try:
            progress = self._commit(subproject)
            if self._start(subproject, refill, serve):
                self.rounds[-1].join(_QUICK)
                self._commit(subproject)
                return True
            return progress
        finally:
            if not self.rounds and not self._wanted:
                self._unlock()

    def close(self) -> None:
        for each in self.rounds:
            each.abandoned = True
            if any(batch.calls_script for batch in each.batches):
                each.join(1)
        self._unlock()
        if self._levels:
            self._levels.flush()

    def make_room(self, subproject: Subproject) -> bool:
        """If MAX shuts out a job whose turn has come, have some that are ready wait for room."""
        store = self._store
        if self.rounds or sum(self._unsent(subproject).values()) < subproject.max:
            return False
        owners = jobs.owners_in(store, subproject.name)
        queues = (self._queue_of(owner, subproject, 1) for owner in owners)
        if all(jobs.has_ready_ahead(store, queue[0]) for queue in queues if queue):
            return False
        with store:
            job = jobs.most_ready(store, subproject.name, self._site.running_alone())
            if job is None or job.ready < 2:
                return False
            later = workunits.indexes_in_state(store, job, workunits.READY)[job.ready // 2 :]
            workunits.move(store, job, later, workunits.READY, workunits.DUE)
            usage.count_made(store, job.owner, -len(later), time.time())  # they count again later
        return True

    def _start(self, subproject: Subproject, refill: bool, serve: bool) -> bool:
        if any(time.monotonic() - each.began < _SLOW for each in self.rounds):
            return False
        owners = (
            [self._alone.owner] if self._alone else jobs.owners_in(self._store, subproject.name)
        )
        unsent = self._noted(self._unsent(subproject) if owners else Counter())
        if not owners:
            self._wanted = 0
            return False
        count = sum(unsent.values())
        room = subproject.max - count
        if self.rounds:
            # Others go ahead of a slow round only as far as it takes to keep the CEs busy.
            room = subproject.min - count if count * 2 < subproject.min else 0
        elif refill and count < subproject.min and not (self._once and self._refilled):
            self._wanted = max(self._wanted, room)
        elif self._wanted:
            room = self._wanted = min(self._wanted, max(0, room))
        filling = self._wanted > 0
        if room <= 0 or not (filling or (serve and jobs.any_ready(self._store, subproject.name))):
            return False
        queues = {
            owner: self._queue_of(owner, subproject, _JOBS_IN_A_ROUND if filling else 1)
            for owner in owners
        }
        queues = {
            owner: queue
            for owner, queue in queues.items()
            if queue and (filling or not jobs.has_ready_ahead(self._store, queue[0]))
        }
        if queues and not self._lock:
            # What was read before the lock was taken may be out of date.
            self._wanted = 0
            return self._take_lock(subproject) and self._start(subproject, refill, serve)
        if not queues:
            self._wanted = self._wanted if self.rounds else 0
            return False
        self._launch(subproject, *self._next_turn(queues, unsent, room))
        return True

    def _next_turn(
        self, queues: dict[str, list[JobRow]], unsent: Counter[str], room: int
    ) -> tuple[list[JobRow], int]:
        """The room goes to owners by weight, so that each has workunits when its turn comes."""
        shares = Shares(self._store, bundles.out(self._store))
        owner = shares.next_to_make(queues, unsent)
        at_stake = room + sum(unsent[each] for each in queues)
        share = -(-at_stake * shares.weight(owner) // sum(map(shares.weight, queues)))
        count = min(
            room, max(1, share - unsent[owner]), allowance(self._store, owner)[0], _LARGEST_BATCH
        )
        return queues[owner], count

    def _launch(self, subproject: Subproject, queue: list[JobRow], count: int) -> None:
        batches: list[Batch] = []
        for job in queue:
            try:
                batch = Batch(self._site, subproject, job, min(count, subproject.max - job.parked))
            except Exception as error:
                with self._store:
                    jobs.stop(self._store, job, jobs.HELD, reason_to_hold(error))
                continue
            if batch.calls_script and batches:
                break
            batches.append(batch)
            count -= batch.count
            if batch.calls_script or not count:
                break
        mark = self._lock.path if self._lock else ""
        if any(batch.calls_script for batch in batches):
            os.truncate(mark, 1)
        self.rounds.append(Round(batches, mark, self._wake))
        self.rounds[-1].start()

    def _commit(self, subproject: Subproject) -> bool:
        finished = [each for each in self.rounds if each.made]
        for each in finished:
            self.rounds.remove(each)
            with self._store:
                unsent = self._noted(self._unsent(subproject))
                room = max(0, subproject.max - sum(unsent.values()))
                if each.batches:  # another subproject may have used their owner's allowance
                    room = min(room, max(0, allowance(self._store, each.batches[0].job.owner)[0]))
                for batch in each.batches:
                    made = batch.commit(room)
                    room -= made
                    unsent[batch.job.owner] += made
                    self._refilled |= made > 0
                    self._wanted = max(0, self._wanted - made)
                    if batch.error:
                        self._failed_at[batch.job.key] = time.monotonic()
                    else:
                        self._failed_at.pop(batch.job.key, None)
                self._noted(unsent)
        return bool(finished)

    def _noted(self, unsent: Counter[str]) -> Counter[str]:
        if self._levels:
            self._levels.note(unsent)
        return unsent

    def _unsent(self, subproject: Subproject) -> Counter[str]:
        """By owner: made but not started, and of jobs that can go on."""
        store = self._store
        # Bundles are read last: a workunit that is sent meanwhile then counts twice, not never.
        if self._alone:
            job = jobs.by_key(store, self._alone.key)
            unsent = Counter({self._alone.owner: job.ready if job else 0})
            out = bundles.out(store, self._alone.key)
        else:
            elsewhere = self._site.running_alone()
            unsent = Counter(jobs.ready_by_owner(store, subproject.name, elsewhere))
            out = [each for each in bundles.out(store) if each.job not in elsewhere]
        for bundle in out:
            if bundle.subproject == subproject.name and not bundle.stop:
                unsent[bundle.owner] += bundle.unreported - bundle.uncollected()
        return unsent

    def _queue_of(self, owner: str, subproject: Subproject, limit: int) -> list[JobRow]:
        """The owner's jobs that could make workunits now, in order."""
        store = self._store
        if self._alone:
            job = jobs.by_key(store, self._alone.key)
            queue = [job] if job and not job.stop and (job.due or job.cursor < job.total) else []
            skipped = set()
        else:
            skipped = self._site.running_alone()
            spare = (
                len(skipped) + len(self._failed_at) + sum(len(each.batches) for each in self.rounds)
            )
            queue = jobs.able_to_make(store, subproject.name, owner, subproject.max, limit + spare)
        skipped.update(batch.job.key for each in self.rounds for batch in each.batches)
        queue = [
            job
            for job in queue
            if job.key not in skipped and job.parked < subproject.max and not self._is_resting(job)
        ]
        allowed, why = allowance(self._store, owner) if queue else (1, "")
        if allowed > 0:
            return queue
        for job in queue:
            if job.reason != why:
                jobs.change(store, job, reason=why)
        return []

    def _is_resting(self, job: JobRow) -> bool:
        if job.key not in self._failed_at or not job.script_faults:
            return False
        resting = time.monotonic() < self._failed_at[job.key] + _RETRY_AFTER * job.script_faults
        self.must_look_again |= resting and not self._once
        return resting or self._once

    def _take_lock(self, subproject: Subproject) -> bool:
        name = self._alone.id if self._alone else subproject.name
        lock = Lock(f"{self._site.layout.feeding}/{'.' * bool(self._alone)}{name}")
        if not lock.acquire(wait=False):
            self.must_look_again = True
            return False
        self._lock = lock
        if os.path.getsize(lock.path):  # its last holder died with a script running
            from gridkit.base.unix.processes import end_marked

            end_marked(MARK, lock.path)
        return True

    def _unlock(self) -> None:
        if self._lock:
            if self._alone:
                os.unlink(self._lock.path)
            else:
                os.truncate(self._lock.path, 0)
            self._lock.release()
            self._lock = None
