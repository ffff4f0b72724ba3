"""A published CE's back end, which leaves the site alone until it is chosen.

Without work it goes by the published figures, and has no agent. A site that cannot be reached hands
its bundles back, and is rested for longer each time.
"""

from __future__ import annotations

import json
import math
import time
from functools import cached_property

from gridkit.backends.batch.settings import DEFAULTS
from gridkit.backends.interface import QUEUED, Backend, Pace
from gridkit.backends.registry import open_backend
from gridkit.backends.ssh.login import accounts_of
from gridkit.base.files import make_folder, read_file, write_atomically
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import BackendPaths, Launch, Needs, Whereabouts
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Outcome

FIRST_REST, LONGEST_REST = 60, 3600  # seconds
SECOND_CHANCE = 20  # seconds for a new look, before the trouble of the last one is believed
LOOKS_ON = 1200  # seconds for which it is looked at after it has refused waiting work

_SHARE_QUEUED = 0.1  # of its slots, beyond those that are free

# By kind, the last question and its answer, which is the same for every CE that was never used.
_refusals: dict[str, tuple[Needs, str]] = {}


class Capacity(Record):
    """As published."""

    slots: int = 1
    free: int = 0
    seconds: int = 0  # its limit on a job; 0 for none


class _Visits(Record):
    trouble: str = ""
    failures: int = 0  # in a row
    rested_until: float = 0
    tried_again: float = 0
    refused: float = 0


class OnDemand(Backend):
    def __init__(
        self,
        kind: str,
        paths: BackendPaths,
        options: Mapping[str, Any],
        capacity: Callable[[], Capacity],
    ) -> None:
        super().__init__(paths, options)
        self.has_work = False  # its owner keeps this up to date
        self._kind, self._capacity = kind, capacity
        self._path = f"{paths.folder}/visits"
        self._visits: _Visits | None = None  # None if it was never used
        self._read()

    @cached_property
    def _real(self) -> Backend:
        limits = (self._capacity().seconds, self.options.get("wall_limit", 0))
        known = {"slots": self.slots, "wall_limit": min(filter(None, limits), default=0)}
        return open_backend(self._kind, self.paths, {**self.options, **known})

    def _read(self) -> None:
        if text := read_file(self._path):
            self._visits = _Visits(**json.loads(text))

    def _write(self, visits: _Visits) -> None:
        make_folder(self.paths.folder)
        write_atomically(self._path, json.dumps(vars(visits)).encode())
        self._visits = visits

    def _is_rested(self) -> bool:
        return bool(self._visits and self._visits.rested_until > time.time())

    def _has_second_chance(self) -> bool:
        return bool(self._visits and 0 <= time.time() - self._visits.tried_again < SECOND_CHANCE)

    def _has_refused(self, within: float) -> bool:
        return bool(self._visits and time.time() - self._visits.refused < within)

    @property
    def slots(self) -> int:
        return int(self.options.get("slots") or self._capacity().slots)

    def room(self) -> int:
        if self._is_rested():
            return 0
        slots = self.slots
        published = min(slots, self._capacity().free + math.ceil(slots * _SHARE_QUEUED))
        return max(published, self._real.room()) if self.has_work else published

    def has_free_cores(self, held: int, cpus: int) -> bool:
        return held + cpus <= min(self.room(), self._capacity().free)

    def pace(self) -> Pace:
        seconds = self.options.get("bundle_time", DEFAULTS["bundle_time"])
        seconds = min(seconds, self._capacity().seconds / 2 or math.inf)
        return Pace(seconds=seconds, least_seconds=seconds / 100, queues=False, replans=False)

    def refusal(self, needs: Needs) -> str:
        if 0 < (limit := self._capacity().seconds) < needs.seconds:
            return f"the workunits take longer than its limit of {limit // 60} min"
        if self._visits:
            refusal = self._real.refusal(needs)
            # It may rest on the last look with a scientist's own credential, so that must go on.
            if refusal and accounts_of(self.paths) and not self._has_refused(LOOKS_ON / 2):
                self._write(_Visits(**{**vars(self._visits), "refused": time.time()}))
            return refusal
        if self._kind not in _refusals or _refusals[self._kind][0] is not needs:
            options = {**self.options, "wall_limit": 0}
            _refusals[self._kind] = (
                needs,
                open_backend(self._kind, self.paths, options).refusal(needs),
            )
        return _refusals[self._kind][1]

    def observe(self) -> str:
        self._read()
        if self.has_work:
            self._note(self._real.observe())
        elif self._has_refused(LOOKS_ON):
            self._real.observe()
        return self._visits.trouble if self._visits and self._is_rested() else ""

    def _note(self, trouble: str) -> None:
        visits = self._visits or _Visits()
        if not trouble and visits.trouble:
            self._write(_Visits())
        elif trouble and not self._is_rested() and not self._has_second_chance():
            until = time.time() + min(LONGEST_REST, FIRST_REST << min(visits.failures, 10))
            self._write(_Visits(trouble=trouble, failures=visits.failures + 1, rested_until=until))

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        return {}

    def submit(self, launches: Sequence[Launch]) -> None:
        if not self._visits:
            self._write(_Visits())
        elif self._visits.trouble and not self._has_second_chance():
            self._write(_Visits(**{**vars(self._visits), "tried_again": time.time()}))
        self.has_work = True
        self._real.submit(launches)

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        if self._has_second_chance():
            return [QUEUED] * len(bundles)
        states = self._real.poll(bundles)
        # Bundles that it hands back must not come straight back to it.
        if trouble := self._real.last_trouble():
            self._note(trouble)
        return states

    def staged_jobs(self) -> list[str]:
        return self._real.staged_jobs() if self._visits else []

    def hang(self) -> str:
        return self._real.hang() if self._visits else ""

    def transfer(self) -> str:
        return self._real.transfer() if self._visits else ""

    def whereabouts(self, bundle: BundleFolder) -> Whereabouts:
        return self._real.whereabouts(bundle)

    def limit_on_following(self) -> str:
        return self._real.limit_on_following()

    def learn_from(self, bundle: BundleFolder, outcomes: Sequence[Outcome]) -> Mapping[int, str]:
        return self._real.learn_from(bundle, outcomes)

    def why_ended(self, bundle: BundleFolder) -> tuple[str, str]:
        return self._real.why_ended(bundle)

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        self._real.withdraw(bundles)

    def cancel(self, bundles: Sequence[BundleFolder]) -> None:
        self._real.cancel(bundles)

    def discard(self, bundle: BundleFolder) -> None:
        self._real.discard(bundle)

    def unstage(self, job_id: str) -> None:
        self._real.unstage(job_id)
