"""Keeping, as the work goes on, what gk-report and gk-stats would otherwise have to add up."""

from __future__ import annotations

import time
from collections import Counter

from gridkit.bundle import records
from gridkit.state.tables import accounting, totals, trends, usage
from gridkit.state.tables.trends import EVERYONE, MINUTE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_PATIENCE = 20  # seconds for which a level waits for a commit to share


def tally_runs(
    store: Store,
    job: JobRow,
    plan: Plan,
    bundle: BundleRow,
    attempts: Iterable[tuple[Workunit, records.Outcome]],
) -> None:
    """Inside the collector's transaction, count a job's runs by app."""
    by_app: dict[str, list[records.Outcome]] = {}
    for unit, outcome in attempts:
        by_app.setdefault(plan.app(unit.idx, unit.line), []).append(outcome)
    for app, outcomes in by_app.items():
        good = sum(each.verdict == records.DONE for each in outcomes)
        judged = sum(each.verdict != records.CANCELLED for each in outcomes)
        seconds = sum(each.seconds for each in outcomes) * bundle.cpus
        totals.count_runs(store, job, app, bundle.ce_name, good, judged - good, seconds)


def charge_runs(store: Store, runs: Iterable[tuple[BundleRow, list[records.Outcome]]]) -> None:
    """Likewise for their owners. A run counts when it ended, however late it is found."""
    now = time.time()
    alike: dict[tuple[str, str, str, int], list[records.Outcome]] = {}
    for bundle, outcomes in runs:
        key = bundle.owner, bundle.subproject, bundle.ce_name, bundle.cpus
        alike.setdefault(key, []).extend(outcomes)
    for (owner, subproject, ce, cpus), outcomes in alike.items():
        used = [(min(now, e.started + e.seconds), e.seconds, e.score) for e in outcomes]
        ended = Counter(
            (trends.slot_of(end, MINUTE), each.verdict == records.DONE)
            for (end, _, _), each in zip(used, outcomes)
            if each.verdict != records.CANCELLED
        )
        trends.count_runs(store, subproject, owner, ended, now)
        accounting.charge(store, (owner, subproject, ce), cpus, used)
        usage.charge(store, owner, sum(each.seconds for each in outcomes) * cpus, now)


class LevelLog:
    """The changes in one subproject's unsent workunits, as its feeder happens to see them.

    They are saved with the process's next commit. Only when none comes do they get their own.
    """

    def __init__(self, store: Store, subproject: str) -> None:
        self._store = store
        self._subproject = subproject
        self._last = trends.last_levels(store, subproject)
        self._unsaved: dict[tuple[str, int], tuple[float, int, int, int]] = {}
        self._waiting_since = 0.0

    def note(self, unsent: Counter[str]) -> None:
        """`unsent` is by owner."""
        unsent = +unsent
        if unsent != self._last:
            self._add(unsent)
        if self._unsaved and time.monotonic() > self._waiting_since + _PATIENCE:
            self.flush()

    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def flush(self) -> None:
        if self._unsaved:
            with self._store:
                self._save()

    def _add(self, unsent: Counter[str]) -> None:
        if not self._unsaved:
            self._waiting_since = time.monotonic()
        now = time.time()
        levels = {owner: unsent[owner] for owner, _ in unsent.items() ^ self._last.items()}
        for owner, level in {**levels, EVERYONE: sum(unsent.values())}.items():
            key = owner, trends.slot_of(now, MINUTE)
            _, low, high, _ = self._unsaved.get(key, (now, level, level, level))
            self._unsaved[key] = now, min(low, level), max(high, level), level
        self._last = unsent
        self._store.with_next_commit.add(self._save)

    def _save(self) -> None:
        for (owner, _), level in self._unsaved.items():
            trends.save_level(self._store, self._subproject, owner, *level)
        self._unsaved.clear()
