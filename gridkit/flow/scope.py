"""The jobs that a dispatcher feeds and sends: all of the site's, or the one of a gk-run."""

from __future__ import annotations

import os
from collections import Counter

from gridkit.flow.collect.run_counts import LevelLog
from gridkit.state.tables import bundles, jobs, waiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow


class WholeSite:
    """Every job but those that some gk-run is running. `refresh` learns which those are."""

    only_job: int | None = None  # its key

    def __init__(self, site: Site) -> None:
        self._site = site
        self._store = site.store
        self._serial = 0
        self._others: set[int] = set()

    def refresh(self) -> bool:
        """Admit new jobs. Returns whether there were any."""
        admitted = self._site.admit()
        before, self._others = self._others, self._site.running_alone()
        if before - self._others:  # a gk-run has died, and its job is the site's now
            self._serial = 0
        return admitted

    def includes(self, key: int) -> bool:
        return key not in self._others

    def bundles(self) -> list[BundleRow]:
        return [each for each in bundles.out(self._store) if self.includes(each.job)]

    def competing_bundles(self) -> list[BundleRow]:
        """Those that take room on the CEs from its own."""
        return bundles.out(self._store)

    def changed_subprojects(self) -> set[str]:
        """Those that may need feeding, of the ones that have changed since the last call."""
        changes = waiting.changed_subprojects(self._store, self._serial)
        self._serial = changes[-1][0] if changes else self._serial
        return {name for _, name in changes}

    def feeding_lock(self, subproject: str) -> str:
        return f"{self._site.layout.feeding}/{subproject}"

    def clear_feeding_lock(self, path: str) -> None:
        os.truncate(path, 0)

    def level_log(self, subproject: str) -> LevelLog | None:
        return LevelLog(self._store, subproject)

    def ready(self, subproject: str) -> Counter[str]:
        """By owner."""
        return Counter(waiting.ready_by_owner(self._store, subproject, self._others))

    def most_ready(self, subproject: str) -> JobRow | None:
        return waiting.most_ready(self._store, subproject, self._others)

    def owners_to_feed(self, subproject: str) -> list[str]:
        return waiting.owners_to_feed(self._store, subproject)

    def to_feed(self, subproject: str, owner: str, but: set[int], limit: int) -> list[JobRow]:
        return waiting.to_feed(self._store, subproject, owner, but | self._others, limit)

    def any_waits(self) -> bool:
        return waiting.any_waits(self._store)

    def any_ready(self) -> bool:
        return waiting.any_ready(self._store)

    def lines(self, ces: Collection[int]) -> list[waiting.Line]:
        return waiting.lines(self._store, ces)

    def first_in(self, line: waiting.Line) -> JobRow | None:
        return waiting.first_in(self._store, line, self._others)

    def unchecked(self, limit: int) -> list[JobRow]:
        return waiting.unchecked(self._store, self._others, limit)

    def to_rematch(self, after: int, limit: int) -> list[JobRow]:
        return waiting.to_rematch(self._store, after, limit)


class OneJob(WholeSite):
    """It has its subproject's MIN and MAX to itself, and its CEs put it first."""

    def __init__(self, site: Site, job: JobRow) -> None:
        super().__init__(site)
        self._job = job
        self.only_job = job.key

    def _row(self, *, waits: bool = True) -> JobRow | None:
        job = jobs.by_key(self._store, self._job.key)
        return job if job and (not waits or job.can_make or (job.ready and not job.stop)) else None

    def refresh(self) -> bool:
        return False

    def includes(self, key: int) -> bool:
        return key == self._job.key

    def bundles(self) -> list[BundleRow]:
        return bundles.out(self._store, self._job.key)

    competing_bundles = bundles

    def changed_subprojects(self) -> set[str]:
        return {self._job.subproject}

    def feeding_lock(self, subproject: str) -> str:
        return f"{self._site.layout.feeding}/.{self._job.id}"

    def clear_feeding_lock(self, path: str) -> None:
        os.unlink(path)

    def level_log(self, subproject: str) -> None:
        return None

    def ready(self, subproject: str) -> Counter[str]:
        return Counter({job.owner: job.ready} if (job := self._row()) else {})

    def most_ready(self, subproject: str) -> JobRow | None:
        return job if (job := self._row()) and job.ready else None

    def owners_to_feed(self, subproject: str) -> list[str]:
        return [job.owner] if (job := self._row()) and job.can_make else []

    def to_feed(self, subproject: str, owner: str, but: set[int], limit: int) -> list[JobRow]:
        return [job] if (job := self._row()) and job.can_make and job.key not in but else []

    def any_waits(self) -> bool:
        return bool(self._row())

    def any_ready(self) -> bool:
        return bool(self.most_ready(""))

    def lines(self, ces: Collection[int]) -> list[waiting.Line]:
        job = self._row()
        is_barred = not job or waiting.barred_ces(job.barred).issuperset(ces)
        return [] if is_barred else [waiting.Line("", self._job.owner)]

    def first_in(self, line: waiting.Line) -> JobRow | None:
        return None if line.passed else self._row()

    def unchecked(self, limit: int) -> list[JobRow]:
        return [job] if (job := self._row()) and not job.checked else []

    def to_rematch(self, after: int, limit: int) -> list[JobRow]:
        job = self._row(waits=False)
        is_open = job and not job.ended and job.stop in (None, jobs.UNMATCHED)
        return [job] if job and is_open and job.key > after else []
