"""The site's CEs as a dispatcher sees them: a back end, an ad, and the work that each has."""

from __future__ import annotations

import json
import time

from gridkit.backends.interface import BackendPaths
from gridkit.backends.registry import open_backend
from gridkit.base.errors import SourceError
from gridkit.broker.backlog import (
    FREE,
    RESPONSE,
    RUNNING,
    TOTAL,
    WAITING,
    WORST_RESPONSE,
    Backlog,
    figures,
)
from gridkit.flow.ces.information import Information
from gridkit.state.tables import bundles, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.backends.interface import Backend
    from gridkit.backends.on_demand import Capacity, OnDemand
    from gridkit.classad import ClassAd
    from gridkit.flow.ces.published import Wanted
    from gridkit.state.site_state import SiteState
    from gridkit.state.tables.bundles import BundleRow

ANY_VO = "VO:*"

_RULES = "GlueCEAccessControlBaseRule"
_TAGS = "GlueHostApplicationSoftwareRunTimeEnvironment"
_LIMITS = ("GlueCEPolicyMaxWallClockTime", "GlueCEPolicyMaxCPUTime")
_NO_LIMIT_MINUTES = 10 * 365 * 24 * 60  # a limit that is left out would fail every comparison
_DESCRIPTION_LASTS = 5.0
_FOLLOWED = "published"  # among the site's values: the information that its CEs follow
_FOLLOW_SECONDS = 5.0


class Element:
    def __init__(
        self, site: SiteState, row: registry.CE, slots: int | None, information: Information
    ) -> None:
        self.information = information
        self.row = row
        self.name = row.name
        self.options = json.loads(row.options)
        if slots and row.backend == "local":
            self.options["slots"] = slots
        self.published_for: list[str] = self.options.get("published", [])  # the site's VOs
        self._capacity: tuple[Information, Capacity] | None = None
        self._snapshot: tuple[Information, ClassAd] | None = None
        self.on_demand: OnDemand | None = None
        paths = backend_paths(site, row.backend, row.name, row.key)
        if self.published_for:
            from gridkit.backends import on_demand

            self.on_demand = on_demand.OnDemand(row.backend, paths, self.options, self._published)
        self.backend = self.on_demand or open_backend(row.backend, paths, self.options)
        self.key = row.key
        self.trouble = ""  # at the last look
        self.backlog = Backlog()
        self._described: dict[bool, dict[str, object]] = {}
        self._described_at = 0.0

    @property
    def slots(self) -> int:
        return self.backend.slots

    @property
    def is_open(self) -> bool:
        return not (self.options.get("closed") or self.options.get("withdrawn"))

    def takes_vo(self, vo: object) -> bool:
        """A published CE is sent only the work of those VOs that the site has a credential of."""
        if not self.published_for or not isinstance(vo, str):
            return True
        return vo.lower() in map(str.lower, self.published_for)

    def _published(self) -> Capacity:
        if not self._capacity or self._capacity[0] is not self.information:
            from gridkit.flow.ces.published import capacity

            ad = self.information.published_ad(self.name)
            self._capacity = self.information, capacity(ad, self.options["most_slots"])
        return self._capacity[1]

    def is_rested(self) -> bool:
        return self.row.rested_until > time.time()

    def host(self) -> object:
        return self.snapshot().evaluate("GlueCEInfoHostName")

    def attributes(self, *, idle: bool = False) -> dict[str, object]:
        """What it knows about itself, but for its backlog. `idle` is for the back end."""
        closed = {} if self.is_open else {"GlueCEStateStatus": "Closed"}
        if self.published_for:
            return {"GlueCEUniqueID": self.name, **closed}
        return {
            "GlueCEUniqueID": self.name,
            "GlueCEInfoTotalCPUs": self.slots,
            "GlueCEPolicyMaxRunningJobs": self.slots,
            "GlueCEStateStatus": "Production",
            **dict.fromkeys(FREE, self.slots),
            **dict.fromkeys((RUNNING, WAITING, TOTAL, RESPONSE, WORST_RESPONSE), 0),
            **self._description(idle=idle and self.backlog.bundles > 0),
            **closed,
        }

    def ad(self) -> ClassAd:
        """As it is now, with the work that this site has sent it."""
        ad = self.snapshot()
        for name, figure in self.backlog.forecast(figures(ad.evaluate)).items():
            ad[name] = figure
        return ad

    def snapshot(self, *, idle: bool = False) -> ClassAd:
        """Defaults, under what is published, under what it knows, under what was set."""
        if not self.published_for:
            return self._layered(idle=idle)
        if not self._snapshot or self._snapshot[0] is not self.information:
            self._snapshot = self.information, self._layered(idle=idle)
        return self._snapshot[1].copy()

    def _layered(self, *, idle: bool) -> ClassAd:
        from gridkit.broker.table.close_storage import complete_storage
        from gridkit.broker.table.combining import laid_over
        from gridkit.classad import ClassAd, parse_ad

        own = ClassAd({**self.attributes(idle=idle), **self._chosen()})
        if self.options.get("attributes"):
            own.update(parse_ad(self.options["attributes"], self.name))
            complete_storage(own)
        published = self.information.published_ad(self.name)
        ad = laid_over(own, published) if published else own
        defaults = {"GlueCEName": self.name, _TAGS: [], **dict.fromkeys(_LIMITS, _NO_LIMIT_MINUTES)}
        if self.published_for:
            from gridkit.flow.ces.published import unpublished_figures

            defaults |= unpublished_figures(ad, self.slots)
        if not published:
            # One with a grid id that has dropped out of the information must not open to all.
            defaults[_RULES] = [] if "/" in self.name and self.information.published else [ANY_VO]
        for name, value in defaults.items():
            if name not in ad:
                ad[name] = value
        self.information.site_lists.mark(ad)
        return ad

    def _chosen(self) -> dict[str, object]:
        """What the administrator's options come to."""
        minutes = -(-self.options.get("wall_limit", 0) // 60)
        own = self._description(idle=False) if minutes else {}
        chosen = {
            _RULES: [_rule(vo) for vo in self.options.get("vos") or ()],
            _TAGS: self.options.get("tags"),
            **{name: min(minutes, int(str(own.get(name, minutes)))) for name in _LIMITS},
        }
        return {name: value for name, value in chosen.items() if value}

    def _description(self, *, idle: bool) -> dict[str, object]:
        if time.monotonic() > self._described_at + _DESCRIPTION_LASTS:
            self._described, self._described_at = {}, time.monotonic()
        if idle not in self._described:
            self._described[idle] = self.backend.describe(idle=idle)
        return self._described[idle]


class Elements:
    """`slots`, if given, replaces the number of slots of each local CE."""

    def __init__(self, site: SiteState, slots: int | None = None) -> None:
        self.by_key: dict[int, Element] = {}
        self.information = Information()
        self.settings = 0  # changes whenever a CE is added, changed or removed, or the information
        self._site = site
        self._slots = slots
        self._followed: Information | None = None
        self._wanted: Wanted | None = None  # while some published CE has yet to be changed
        self._follow_at = 0.0

    @property
    def all(self) -> list[Element]:
        return list(self.by_key.values())

    def refresh(self) -> None:
        if self.information.is_stale():
            self.information = Information(edited=True)
            self.settings += 1
        self.follow_information()
        before, self.by_key = self.by_key, {}
        for row in registry.every(self._site.store, registry.CE):
            if row.key in before and before[row.key].row.options == row.options:
                self.by_key[row.key] = before.pop(row.key)
                self.by_key[row.key].row = row
                self.by_key[row.key].information = self.information
            else:
                self.by_key[row.key] = Element(self._site, row, self._slots, self.information)
                self.settings += 1
        for element in before.values():
            element.backend.close()
            self.settings += 1
        if published := [(key, e.on_demand) for key, e in self.by_key.items() if e.on_demand]:
            busy = bundles.busy_ces(self._site.store)
            for key, backend in published:
                backend.has_work = key in busy

    def follow_information(self) -> None:
        """The first process to see new information changes the published CEs for all."""
        is_new = self._followed is not self.information
        if not is_new and (self._wanted is None or time.monotonic() < self._follow_at):
            return
        site, version = self._site, self.information.version()
        self._followed, self._follow_at = self.information, time.monotonic() + _FOLLOW_SECONDS
        if version == (registry.site_value(site.store, _FOLLOWED) or ""):
            self._wanted = None
            return
        from gridkit.flow.ces import published

        def keeps_inputs(ce: registry.CE) -> bool:
            return bool(Element(site, ce, None, self.information).backend.staged_jobs())

        if is_new or self._wanted is None:
            try:
                self._wanted = published.wanted_ces(site, self.information)
            except SourceError:  # Whoever matches will name the slip; collecting must go on.
                self._wanted = None
                return
        wanted = self._wanted

        def record() -> None:
            is_whole = published.bring_up_to_date(site, wanted, keeps_inputs)
            registry.set_site_value(site.store, _FOLLOWED, version if is_whole else "in part")
            self._wanted = None if is_whole else wanted

        site.store.derive(record)

    def observe(self) -> list[str]:
        """Have the back ends look at their CEs. Returns the troubles of those that are open."""
        found = [(each, each.backend.observe()) for each in self.all]
        for each, trouble in found:
            each.trouble = trouble
        return [f"{each.name}: {trouble}" for each, trouble in found if trouble and each.is_open]

    def count(self, out: Iterable[BundleRow]) -> None:
        for element in self.by_key.values():
            element.backlog.clear()
            element.backlog.node_cores = element.backend.pace().node_cores
        for bundle in bundles.one_of_each(out):
            self.by_key[bundle.ce].backlog.add(bundle.cpus, bundle.unfinished, bundle.mean_seconds)

    def close(self) -> None:
        for element in self.by_key.values():
            element.backend.close()


def backend_for(site: SiteState, ce: registry.CE) -> Backend:
    return Element(site, ce, None, Information()).backend


def backend_paths(site: SiteState, kind: str, name: str, key: int) -> BackendPaths:
    layout = site.layout
    return BackendPaths(
        name=name,
        site=registry.site_value(site.store, "id") or "",
        folder=layout.ce(key),
        common=f"{layout.ces}/{kind}",
        bundles=layout.bundles,
        wakeup_folder=layout.wakeup_folder,
    )


def _rule(vo: str) -> str:
    return vo if ":" in vo else f"VOMS:{vo}" if vo.startswith("/") else f"VO:{vo}"
