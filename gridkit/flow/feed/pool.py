"""One subproject's unsent workunits: refilling them, and making some for a CE that has room."""

from __future__ import annotations

import os
import time

from gridkit.base.unix.locks import Lock
from gridkit.flow.dispatch.fair_share import Shares
from gridkit.flow.faults import reason_to_hold
from gridkit.flow.intake.caps import allowance
from gridkit.state.tables import jobs, registry, usage, workunits
from gridkit.state.tables.registry import Subproject
from gridkit.state.tables.workunits import DUE, READY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import Counter
    from collections.abc import Callable, Iterable, Iterator

    from gridkit.flow.feed.batches import Batch, Round
    from gridkit.flow.scope import WholeSite
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

# What `make_for` has done.
MADE = "made"
BEGUN = "begun"  # in the background
NOT_THIS_JOB = "not for this job, just now"
NOT_NOW = "not for any job of its owner's here, just now"
NONE_LEFT = "the job has none that those CEs may take"

_JOBS_IN_A_ROUND = 200
_LARGEST_BATCH = 100_000
_SLOW = 0.5  # seconds after which other jobs may go ahead of a round
_RETRY_AFTER = 0.5


class Pool:
    """Workunits that need no script and no unpacking are made in the caller's transaction.

    The others are made by a `Round`, and one feeder at a time runs a subproject's rounds.
    """

    def __init__(
        self, site: Site, name: str, scope: WholeSite, wake: Callable[[], None], *, once: bool
    ) -> None:
        self.name = name
        self.rounds: list[Round] = []
        self.must_look_again = False
        self._site = site
        self._store = site.store
        self._scope = scope
        self._wake = wake
        self._once = once
        self._refilled = self._is_capped = self._had_unsent = False
        self._lock: Lock | None = None
        self._wanted = 0  # what is left of the refill under way
        self._failed_at: dict[int, float] = {}  # when each job's script last failed
        self._levels = scope.level_log(name)

    def needs_refill(self, subproject: Subproject, out: Iterable[BundleRow]) -> bool:
        self.must_look_again = self._is_capped = False
        count = sum(self._unsent(out).values())
        self._had_unsent |= count > 0
        is_low = count < subproject.min and not (self._once and self._refilled)
        if (is_low or self._wanted) and self._scope.owners_to_feed(self.name):
            return True
        self._wanted = 0
        return False

    def refill(self, subproject: Subproject) -> bool:
        """In a transaction, take the next step towards MAX. Returns whether there was one."""
        if self._has_new_round():
            return False
        unsent = self._unsent(self._scope.bundles())
        count = sum(unsent.values())
        room = subproject.max - count
        if self.rounds:
            # Others go ahead of a slow round only as far as it takes to keep the CEs busy.
            room = subproject.min - count if count * 2 < subproject.min else 0
        elif count < subproject.min and not (self._once and self._refilled):
            self._wanted = room
        else:
            room = self._wanted = min(self._wanted, max(0, room))
        batches = self._batches(subproject, self._portions(unsent, room)) if room > 0 else []
        if batches and self._start(batches, subproject.max):
            return True
        self._wanted = self._wanted if self.rounds else 0
        return False

    def make_for(self, job: JobRow, wanted: workunits.Wanted, *, idle: bool) -> str:
        """In a transaction, make workunits of a job whose turn has come on some CEs.

        Other jobs give back unsent ones to make room. If all of MAX wait in other CEs' queues and
        these CEs are `idle`, one more is made, since it starts at once.
        """
        from gridkit.flow.feed.batches import Batch

        store, subproject = self._store, registry.get(self._store, Subproject, self.name)
        has_new = job.cursor < job.total and job.due + job.parked < jobs.MOST_SET_ASIDE
        has_new &= not wanted.retries_only
        if not job.can_make or not (has_new or wanted.among(store, job, DUE, 1)):
            return NONE_LEFT
        if self._has_new_round():
            return NOT_NOW
        if job.key in self._skipped():
            return NOT_THIS_JOB
        allowed = self._allowance(job.owner)
        if self._once and not self._had_unsent:
            allowed = min(allowed, job.due)  # new workunits are gk-feed's to make
        if allowed <= 0:
            return NOT_NOW
        out = [each for each in self._scope.bundles() if each.subproject == self.name]
        count = sum(self._unsent(out).values())
        while count >= subproject.max and (freed := self._give_back(job)):
            count -= freed
        if count >= subproject.max:
            starting = [each for each in out if each.ce in wanted.ces and not each.folder.started()]
            self.must_look_again |= any(each.created > time.time() - 2 for each in starting)
            if starting or not idle:
                return NOT_NOW
        limit = max(subproject.max, count + 1)
        batch = Batch(
            self._site, subproject, job, min(limit - count, allowed, _LARGEST_BATCH), wanted
        )
        if not self._start([batch], limit):
            return NOT_NOW
        vars(job).update(vars(jobs.by_key(store, job.key)))
        return BEGUN if batch.is_slow else MADE

    def _give_back(self, wanting: JobRow) -> int:
        """Have half of some job's ready workunits wait for room. Returns how many."""
        store = self._store
        job = wanting if wanting.ready else self._scope.most_ready(self.name)
        if job is None:
            return 0
        later = workunits.indexes_in_state(store, job, READY)[job.ready // 2 :]
        usage.count_made(store, job.owner, -len(later), time.time())  # they count again later
        return workunits.move(store, job, later, READY, DUE)

    def _portions(self, unsent: Counter[str], room: int) -> Iterator[tuple[list[JobRow], int]]:
        """Each owner's jobs and share of the room, by weight, so that each has some ready."""
        skipped, limit = self._skipped(), min(room, _JOBS_IN_A_ROUND)
        queues, allowed = {}, {}
        for owner in self._scope.owners_to_feed(self.name):
            queue = self._scope.to_feed(self.name, owner, skipped, limit)
            if queue and (left := self._allowance(owner)) > 0:
                queues[owner], allowed[owner] = queue, left
        if len(queues) < 2:
            yield from ((queues[each], min(room, allowed[each])) for each in queues)
            return
        shares = Shares(self._store, self._scope.competing_bundles())
        at_stake, weights = room + sum(map(unsent.__getitem__, queues)), shares.weights_of(queues)
        for owner in shares.in_feeding_order(queues, unsent):
            share = -(-at_stake * shares.weight(owner) // weights)
            count = min(room, max(1, share - unsent[owner]), allowed[owner])
            room -= count
            yield queues[owner], count

    def _batches(
        self, subproject: Subproject, portions: Iterable[tuple[list[JobRow], int]]
    ) -> list[Batch]:
        """As many as can be made together. A script's batch goes alone."""
        from gridkit.flow.feed.batches import Batch

        batches: list[Batch] = []
        for queue, count in portions:
            count = min(count, _LARGEST_BATCH)
            for job in queue:
                if not count:
                    break
                try:
                    batch = Batch(self._site, subproject, job, count)
                except Exception as error:
                    jobs.stop(self._store, job, jobs.HELD, reason_to_hold(error))
                    continue
                if batch.calls_script or len(batches) >= _JOBS_IN_A_ROUND:
                    return batches or [batch]
                batches.append(batch)
                count -= batch.count
        return batches

    def _start(self, batches: list[Batch], limit: int) -> bool:
        """False if they must be made in the background, and another feeder is doing such work."""
        from gridkit.flow.feed.batches import Round

        if not any(batch.is_slow for batch in batches):
            for batch in batches:
                batch.make("", lambda: False)
            self._commit(batches, limit)
        elif lock := self._take_lock():
            if any(batch.calls_script for batch in batches):
                os.truncate(lock.path, 1)
            self.rounds.append(Round(batches, limit, lock.path, self._wake))
            self.rounds[-1].start()
        else:
            self.must_look_again = True
            return False
        return True

    def commit_rounds(self) -> bool:
        finished = [each for each in self.rounds if each.made]
        for each in finished:
            self.rounds.remove(each)
            with self._store:
                self._commit(each.batches, each.limit)
        return bool(finished)

    def _commit(self, batches: list[Batch], limit: int) -> None:
        unsent = self._unsent(self._scope.bundles())
        room = max(0, limit - sum(unsent.values()))
        for batch in batches:
            job = batch.job
            # Another subproject may have used the owner's allowance meanwhile.
            made = batch.commit(min(room, max(0, allowance(self._store, job.owner)[0])))
            room -= made
            unsent[job.owner] += made
            self._refilled |= made > 0
            self._wanted = max(0, self._wanted - made)
            if batch.error:
                self._failed_at[job.key] = time.monotonic()
            else:
                self._failed_at.pop(job.key, None)
        if self._levels:
            self._levels.note(unsent)

    def _unsent(self, out: Iterable[BundleRow]) -> Counter[str]:
        """By owner: made but not started, and of jobs that can go on. The level is noted too."""
        unsent = self._scope.ready(self.name)
        for bundle in out:
            if bundle.subproject == self.name and not bundle.stop:
                unsent[bundle.owner] += bundle.unreported - bundle.uncollected()
        if self._levels:
            self._levels.note(unsent)
        return unsent

    def _has_new_round(self) -> bool:
        return any(time.monotonic() - each.began < _SLOW for each in self.rounds)

    def _skipped(self) -> set[int]:
        """The jobs that a round is working on, or whose script has just failed."""
        skipped = {batch.job.key for each in self.rounds for batch in each.batches}
        for key, failed_at in list(self._failed_at.items()):
            job = jobs.by_key(self._store, key)
            if not job or job.stop or not job.script_faults:
                del self._failed_at[key]
            elif self._once or time.monotonic() < failed_at + _RETRY_AFTER * job.script_faults:
                skipped.add(key)
                self.must_look_again |= not self._once
        return skipped

    def _allowance(self, owner: str) -> int:
        """How many workunits the owner's caps allow."""
        allowed = allowance(self._store, owner)[0]
        self._is_capped |= allowed <= 0
        return allowed

    def _take_lock(self) -> Lock | None:
        from gridkit.flow.feed.batches import MARK

        if not self._lock:
            lock = Lock(self._scope.feeding_lock(self.name))
            if not lock.acquire(wait=False):
                return None
            self._lock = lock
            if os.path.getsize(lock.path):  # its last holder died with a script running
                from gridkit.base.unix.processes import end_marked

                end_marked(MARK, lock.path)
        return self._lock

    def end_step(self) -> bool:
        """Let go of the lock if there is no more to do. Returns whether to look again."""
        if not self.rounds and not self._wanted:
            self._unlock()
        has_unsaved = self._levels and self._levels.has_unsaved()
        return any((self.rounds, self._wanted, self.must_look_again, self._is_capped, has_unsaved))

    def abandon(self) -> None:
        for each in self.rounds:
            each.abandoned = True
            if any(batch.calls_script for batch in each.batches):
                each.join(1)
        self._unlock()

    def save_levels(self) -> None:
        if self._levels:
            self._levels.flush()

    def _unlock(self) -> None:
        if self._lock:
            self._scope.clear_feeding_lock(self._lock.path)
            self._lock.release()
            self._lock = None
