"""Why a job that is neither held nor unmatched is not running, or not ending."""

from __future__ import annotations

from functools import cached_property

from gridkit.base.files import spare_room
from gridkit.base.unix.locks import is_locked
from gridkit.flow import heartbeat
from gridkit.state.tables import bundles, registry
from gridkit.state.tables.waiting import barred_ces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_MOST_NAMES = 5


class Reasons:
    """It reads the site once, for any number of jobs."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._troubles: dict[int, str] = {}
        self._caps: dict[str, str] = {}

    def of(self, job: JobRow, running: int) -> str:
        if job.stop or job.ended:
            return ""
        out = self._out.get(job.key, [])
        for ce in {bundle.ce for bundle in out}:
            if trouble := self._trouble(ce):
                return trouble
        if running > (unverified := sum(bundle.unverified for bundle in out)):
            return f"{unverified:,} of its results wait for the verifier" if unverified else ""
        if not self._has_dispatcher and job.key not in self._running_alone:
            return "no dispatcher is running; start gk-dispatch"
        if unverified or job.unassimilated:
            hook = "verifier" if unverified else "assimilator"
            return f"{unverified or job.unassimilated:,} of its results wait for the {hook}"
        return self._queued(job, out)

    def _queued(self, job: JobRow, out: list[BundleRow]) -> str:
        if out:
            return f"it waits in the queue of {_listed({bundle.ce_name for bundle in out})}"
        if capped := self._capped(job.owner):
            return capped
        ces = self._ces.keys() - barred_ces(job.barred)
        troubles = "".join(f"; {each}" for each in map(self._trouble, sorted(ces)) if each)
        if not job.ready and self._is_being_fed(job):
            return "its workunits are being made, by its script or from its inputs"
        names = _listed({self._ces[each].name for each in ces})
        others = any(each.ce in ces and each.owner != job.owner for each in self._all_out)
        share = ", which it shares with other scientists' jobs by recent use" if others else ""
        return f"it waits for a free slot on {names}{share}{troubles}"

    def _capped(self, nick: str) -> str:
        from gridkit.flow.dispatch import rations
        from gridkit.flow.intake.caps import allowance

        if nick not in self._caps:
            site = self._site
            owner = registry.find(site.store, registry.Scientist, nick)
            left, why = allowance(site.store, nick)
            why = why if left <= 0 else ""
            if spare_room(site.layout.jobs) <= 0:
                why = rations.DISK_IS_LOW
            elif owner and owner.max_cores and rations.cores_out(site, nick) >= owner.max_cores:
                why = f"{nick}'s workunits use the {owner.max_cores} cores of their cap"
            self._caps[nick] = why
        return self._caps[nick]

    def _is_being_fed(self, job: JobRow) -> bool:
        feeding = self._site.layout.feeding
        return any(is_locked(f"{feeding}/{name}") for name in (job.subproject, f".{job.id}"))

    def _trouble(self, key: int) -> str:
        if key not in self._troubles:
            ce = self._ces[key]
            self._troubles[key] = (text := trouble_of(self._site, ce)) and f"{ce.name}: {text}"
        return self._troubles[key]

    @cached_property
    def _all_out(self) -> list[BundleRow]:
        return bundles.out(self._site.store)

    @cached_property
    def _out(self) -> dict[int, list[BundleRow]]:
        out: dict[int, list[BundleRow]] = {}
        for bundle in self._all_out:
            out.setdefault(bundle.job, []).append(bundle)
        return out

    @cached_property
    def _ces(self) -> dict[int, registry.CE]:
        return {ce.key: ce for ce in registry.every(self._site.store, registry.CE)}

    @cached_property
    def _has_dispatcher(self) -> bool:
        return heartbeat.is_attended(self._site.layout, heartbeat.DISPATCHER)

    @cached_property
    def _running_alone(self) -> set[int]:
        return self._site.running_alone()


def trouble_of(site: Site, ce: registry.CE) -> str:
    """What a CE has been waiting for too long, or else what the last dispatcher found wrong."""
    if ce.backend == "local":  # which never hangs, and is not worth importing for that
        return ce.trouble
    from gridkit.flow.ces.elements import backend_for

    return backend_for(site, ce).hang() or ce.trouble


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(sorted(names)[:_MOST_NAMES]) + more or "a CE"
