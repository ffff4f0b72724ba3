"""The figures behind gk-report and gk-stats: tables of flat rows. gk-stats(1) describes them.

The work grows with the jobs and never with their workunits.
"""

from __future__ import annotations

import json
import os
import time
from collections import Counter

from gridkit.bundle.folder import read_report
from gridkit.flow.reports.reasons import Reasons
from gridkit.flow.reports.row_values import values_of
from gridkit.flow.reports.status import job_status
from gridkit.flow.reports.vital_signs import VitalSigns, trouble
from gridkit.state.tables import accounting, bundles, history, notices, registry, totals, trends
from gridkit.state.tables.jobs import by_id, by_key
from gridkit.state.tables.trends import EVERYONE, HOUR, MINUTE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from gridkit.base.answers import (
        Figures,
        JobSummaryRow,
        LevelRow,
        PoolRow,
        TotalsRow,
        TroubleRow,
    )
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

_MOST_JOBS = 5000
_MOST_CAUSES = 10
_MOST_WAVES = 60
_MOST_STEPS = 144
_LONGEST_TEXT = 300
_STEPS = (MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR)
_SHORTEST_SPAN = 30 * MINUTE
_STALLED_AFTER = 15 * MINUTE

_STATES = ("queued", "waiting", "running", "held", "done", "failed", "cancelled")
_OF_JOBS = ("jobs", "workunits", "unsent", "running", "done", "failed", "cancelled")
_OF_RUNS = ("good_runs", "bad_runs", "core_seconds")
# A job can use several apps and CEs, so these have no share of its counts.
_KNOWN = {
    "site": _OF_JOBS + _OF_RUNS,
    "subproject": _OF_JOBS + _OF_RUNS,
    "scientist": _OF_JOBS + _OF_RUNS,
    "app": _OF_RUNS,
    "ce": ("running", *_OF_RUNS),
}


def gather(
    site: Site,
    owner: str | None,
    period: int,
    *,
    brief: bool = False,
    dates: tuple[str, str] | None = None,
) -> Figures:
    """The figures of the last `period` seconds: the whole site's, or only `owner`'s.

    With `brief`, the jobs that have ended are listed only if they need attention, and usage only
    if it has `dates`.
    """
    site.admit()
    figures = _Gathering(site, owner, period).figures(brief=brief)
    if dates or not brief:
        figures["usage"] = accounting.by_month(site.store, owner, dates)
    return figures


class _Gathering:
    def __init__(self, site: Site, owner: str | None, period: int) -> None:
        self._site = site
        self._reasons = Reasons(site)
        self._store = store = site.store
        self._owner = owner
        self._now = time.time()
        self._since = self._now - period
        held = registry.granted(store, owner) if owner else None
        self._subprojects = [
            each
            for each in registry.every(store, registry.Subproject)
            if held is None or each.name in held
        ]
        self._ces = [] if owner else registry.every(store, registry.CE)
        self._running = [
            (bundle, count)
            for bundle in bundles.out(store)
            if held is None or (bundle.owner == owner and bundle.subproject in held)
            if (count := bundle.uncollected())
        ]
        self._sums = totals.of_jobs(store, owner)
        started = {bundle.job for bundle, _ in self._running}
        self._signs = None if owner else VitalSigns(site, self._ces, started, self._now)

    def figures(self, *, brief: bool) -> Figures:
        store, name = self._store, os.uname().nodename
        states: Counter[str] = Counter()
        for each in self._sums:
            states[each.state] += each.jobs
        rows = totals.foremost_jobs(store, self._owner, _MOST_JOBS, self._since if brief else None)
        jobs = list(self._jobs(rows))
        # The store learns that a job has started only from its first result.
        for row, job in zip(rows, jobs):
            states[row.state] -= 1
            states[job["state"]] += 1
        pools = list(self._pools())
        step, times = self._axis()
        runs = trends.runs_since(store, self._owner, times[0], step)
        return {
            "site": name,
            "scientist": self._owner,
            "time": self._now,
            "step": step,
            "attention": [*self._site_troubles(), *self._job_troubles(jobs)],
            "states": [{"state": state, "jobs": states[state]} for state in _STATES],
            "totals": list(self._totals(name)),
            "pools": pools,
            "unsent": [row for pool in pools for row in self._levels(pool, times, step)],
            "throughput": [
                {"time": at, "good_runs": good, "bad_runs": bad}
                for at in times
                for good, bad in [runs.get(at, (0, 0))]
            ],
            "causes": [
                {
                    "cause": each.cause,
                    "workunits": each.workunits,
                    "jobs": each.jobs,
                    "id": each.id,
                    "name": each.name,
                    "detail": self._example_of(each),
                }
                for each in totals.of_causes(store, self._owner, _MOST_CAUSES)
            ],
            "waves": [
                {
                    "id": row.id,
                    "wave": wave.number,
                    "planned": row.waves,
                    "workunits": wave.total,
                    "done": wave.done,
                    "failed": wave.failed,
                }
                for row in rows
                if row.waves
                for wave in history.waves(store, row)[-_MOST_WAVES:]
            ],
            "jobs": jobs,
            "health": [self._signs.health()] if self._signs else [],
            "ces": self._signs.ces if self._signs else [],
        }

    def _totals(self, site_name: str) -> Iterator[TotalsRow]:
        groups: dict[str, dict[str, Counter[str]]] = {by: {} for by in _KNOWN}
        groups["site"][site_name] = Counter()
        groups["subproject"] = {each.name: Counter() for each in self._subprojects}
        groups["ce"] = {each.name: Counter() for each in self._ces}

        def add(amounts: Mapping[str, int], subproject: str, owner: str, **others: str) -> None:
            names = {"site": site_name, "subproject": subproject, "scientist": owner, **others}
            for by, name in names.items():
                group = groups[by].setdefault(name, Counter())
                group.update({field: amounts.get(field, 0) for field in _KNOWN[by]})

        for each in self._sums:
            add(vars(each), each.subproject, each.owner)
        for runs in totals.of_runs(self._store, self._owner):
            app = f"{runs.subproject}/{runs.app}"
            add(vars(runs), runs.subproject, runs.owner, app=app, ce=runs.ce)
        for bundle, count in self._running:
            started = {"running": count, "unsent": -count}
            add(started, bundle.subproject, bundle.owner, ce=bundle.ce_name)
        for by, by_name in groups.items():
            for name, sums in sorted(by_name.items()):
                known = {field: max(0, round(sums[field], 3)) for field in _KNOWN[by]}
                row: Any = {"by": by, "name": name, **dict.fromkeys(_OF_JOBS), **known}
                yield row

    def _example_of(self, cause: totals.CauseSums) -> str:
        """The first failed row's values, and the last line that it printed."""
        first, job = json.loads(cause.examples)[:1], by_id(self._store, cause.id)
        said = cause.detail.rstrip().rpartition("\n")[2]
        texts = (*(values_of(self._site, job, first) if job else ()), said)
        return ": ".join(each[:_LONGEST_TEXT] for each in texts if each)

    def _jobs(self, rows: list[JobRow]) -> Iterator[JobSummaryRow]:
        running: Counter[int] = Counter()
        for bundle, count in self._running:
            running[bundle.job] += count
        for row in rows:
            status = job_status(self._store, row, running[row.key])
            causes = [each["cause"] for each in status["failures"]]
            reason = row.reason or self._reasons.capped(row) or (causes[0] if causes else "")
            yield {
                "id": row.id,
                "name": row.name,
                "subproject": row.subproject,
                "scientist": row.owner,
                "state": status["state"],
                "workunits": row.total,
                **status["counts"],
                "percent": status["percent"],
                "rate": status["rate"],
                "seconds_left": status["seconds_left"],
                "submitted": row.submitted,
                "ended": row.ended,
                "reason": reason.partition("\n")[0][:_LONGEST_TEXT],
            }

    def _pools(self) -> Iterator[PoolRow]:
        unsent: Counter[str] = Counter()
        for sums in self._sums:
            unsent[sums.subproject] += sums.pooled
        for bundle, count in self._running:
            unsent[bundle.subproject] -= 0 if bundle.stop else count
        for each in self._subprojects:
            level = max(0, unsent[each.name])
            yield {"subproject": each.name, "unsent": level, "min": each.min, "max": each.max}

    def _axis(self) -> tuple[int, range]:
        """The charts' step and times: the period, less the time before anything happened."""
        first_run = trends.first_run(self._store, self._owner, self._since, self._now) or self._now
        submitted = (each.first_submitted for each in self._sums)
        start = max(self._since, min(first_run, self._now - _SHORTEST_SPAN, *submitted))
        step = next(each for each in _STEPS if self._now - start <= each * _MOST_STEPS + 1)
        return step, range(trends.slot_of(start, step), int(self._now) + 1, step)

    def _levels(self, pool: PoolRow, times: range, step: int) -> list[LevelRow]:
        """The lowest and highest unsent count of each step. Empty if all are zero."""
        name, owner = pool["subproject"], self._owner or EVERYONE
        changes = trends.levels_since(self._store, name, owner, times[0], step)
        changes.append((times[-1], pool["unsent"], pool["unsent"], pool["unsent"]))
        changes.reverse()
        level = 0
        rows: list[LevelRow] = []
        while changes[-1][0] < times[0]:
            level = changes.pop()[3]
        for at in times:
            seen = [level]
            while changes and changes[-1][0] < at + step:
                _, low, high, level = changes.pop()
                seen += low, high
            rows.append({"time": at, "subproject": name, "low": min(seen), "high": max(seen)})
        return rows if any(row["high"] for row in rows) else []

    def _site_troubles(self) -> Iterator[TroubleRow]:
        """The faults that only the administrator can mend."""
        if not self._signs:
            return
        yield from self._signs.troubles()
        if self._is_stalled():
            why = f"no result has come in for {_STALLED_AFTER // MINUTE} minutes"
            yield trouble("stalled", None, "the site", f"{why}; try gk-admin check")
        for ce in self._ces:
            if ce.rested_until > self._now:
                yield trouble("rested", None, ce.name, f"this CE failed {ce.strikes} in a row")
        for notice in notices.failed_since(self._store, self._since):
            if job := by_key(self._store, notice.job):
                fate = "will be tried again" if notice.due else "was given up"
                why = f"the notification {notice.name} failed and {fate}; see gk-log"
                yield trouble("unnotified", job.id, job.name, why)

    def _is_stalled(self) -> bool:
        """Whether jobs wait while nothing runs, or results lie uncollected."""
        lately = self._now - _STALLED_AFTER
        could_run = (each for each in self._sums if each.state in ("queued", "running"))
        if not any(each.first_submitted < lately for each in could_run):
            return False
        if trends.first_run(self._store, None, lately, self._now):
            return False
        reports = (
            path
            for bundle, _ in self._running
            for path in bundle.folder.report_paths()
            # A shared bundle keeps the reports on its other jobs.
            if not bundle.shared or any(e.index == bundle.place for e in read_report(path).outcomes)
        )
        try:
            return not self._running or any(os.lstat(path).st_mtime < lately for path in reports)
        except FileNotFoundError:
            return False  # collected just now

    def _job_troubles(self, jobs: list[JobSummaryRow]) -> Iterator[TroubleRow]:
        for job in jobs:
            kind, why = job["state"], job["reason"]
            if job["ended"] and (kind != "failed" or job["ended"] < self._since):
                continue
            if kind not in ("held", "waiting", "failed"):
                kind = "failing" if job["failed"] else "hindered"
            if job["failed"] and kind in ("failed", "failing"):
                why = f"{job['failed']:,} of {job['workunits']:,} failed: {why}"
            if why or kind != "hindered":
                yield trouble(kind, job["id"], job["name"], why)
