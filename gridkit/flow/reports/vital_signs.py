"""What an administrator is paged for: the dispatcher, the CEs, the disk and the longest wait."""

from __future__ import annotations

import os

from gridkit.base.files import spare_room
from gridkit.flow import heartbeat
from gridkit.flow.reports.reasons import trouble_of
from gridkit.state.tables import totals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from gridkit.base.answers import CeStateRow, HealthRow, TroubleRow
    from gridkit.flow.site import Site
    from gridkit.state.tables.registry import CE

_LONG_PAUSE = 300  # between a daemon's passes, which are at most 5 s apart
_LONG_WAIT = 6 * 3600


def disk_space(home: str) -> tuple[int, bool]:
    """The bytes that are free for the site, and whether that is under twice its reserve."""
    while not os.path.exists(home):  # a command that only reads makes no site
        home = os.path.dirname(os.path.abspath(home))
    disk = os.statvfs(home)
    free = disk.f_bavail * disk.f_frsize
    return free, spare_room(home) < free / 2


class VitalSigns:
    """One reading, of the store and the site's own disk alone. `running` has keys of jobs."""

    def __init__(self, site: Site, ces: list[CE], running: Collection[int], now: float) -> None:
        self._site = site
        self._now = now
        self._last_pass = heartbeat.last_pass(site.layout)
        self._free, self._is_disk_low = disk_space(site.layout.home)
        self._oldest = oldest = totals.oldest_waiting(site.store, running)
        self._waited = max(0, round(now - oldest.submitted)) if oldest else 0
        self.ces = [self._state_of(ce) for ce in ces]

    def health(self) -> HealthRow:
        return {
            "last_pass": self._last_pass,
            "free_bytes": self._free,
            "oldest_waiting_seconds": self._waited,
        }

    def troubles(self) -> Iterator[TroubleRow]:
        if why := self._dispatcher_trouble():
            yield trouble("dispatcher", None, "the site", why)
        for ce in self.ces:
            if ce["open"] and not ce["up"]:
                yield trouble("down", None, ce["name"], ce["reason"])
        if self._is_disk_low:
            yield trouble("disk", None, "the site", f"only {self._free >> 20:,} MiB are free")
        if self._oldest and self._waited > _LONG_WAIT:
            why = f"the oldest waiting job was submitted {self._waited // 3600:,} hours ago"
            yield trouble("overdue", self._oldest.id, self._oldest.name, why)

    def _dispatcher_trouble(self) -> str:
        site, pause = self._site, self._now - (self._last_pass or self._now)
        last = f"the last pass was {pause // 60:,.0f} minutes ago" if self._last_pass else ""
        if heartbeat.is_staying(site.layout, heartbeat.DISPATCHER):
            return f"it is running, but {last}; see its log" if pause > _LONG_PAUSE else ""
        if heartbeat.is_attended(site.layout, heartbeat.DISPATCHER):
            return ""
        if not totals.any_going(site.store, site.running_alone()):
            return ""
        return f"jobs wait and none is running{last and f'; {last}'}; start gk-dispatch"

    def _state_of(self, ce: CE) -> CeStateRow:
        import json

        reason = trouble_of(self._site, ce)
        is_open = not json.loads(ce.options).get("closed")
        return {"name": ce.name, "open": is_open, "up": not reason, "reason": reason}


def trouble(kind: str, job_id: str | None, name: str, reason: str) -> TroubleRow:
    return {"kind": kind, "id": job_id, "name": name, "reason": reason}
