"""The site's CEs as a dispatcher sees them: a back end, an ad, and the work that each has."""

from __future__ import annotations

import json
import time

from gridkit.backends.interface import BackendPaths
from gridkit.backends.registry import open_backend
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
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.backends.interface import Backend
    from gridkit.classad import ClassAd
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow

ANY_VO = "VO:*"

_RULES = "GlueCEAccessControlBaseRule"
_TAGS = "GlueHostApplicationSoftwareRunTimeEnvironment"
_LIMITS = ("GlueCEPolicyMaxWallClockTime", "GlueCEPolicyMaxCPUTime")
_NO_LIMIT_MINUTES = 10 * 365 * 24 * 60  # a limit that is left out would fail every comparison
_DESCRIPTION_LASTS = 5.0


class Element:
    def __init__(
        self, site: Site, row: registry.CE, slots: int | None, information: Information
    ) -> None:
        self.information = information
        self.row = row
        self.name = row.name
        self.options = json.loads(row.options)
        if slots and row.backend == "local":
            self.options["slots"] = slots
        self.backend = open_backend(
            row.backend, backend_paths(site, row.backend, row.name, row.key), self.options
        )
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
        return not self.options.get("closed")

    def is_rested(self) -> bool:
        return self.row.rested_until > time.time()

    def host(self) -> object:
        return self.snapshot().evaluate("GlueCEInfoHostName")

    def attributes(self, *, idle: bool = False) -> dict[str, object]:
        """What it knows about itself, but for its backlog. `idle` is for the back end."""
        return {
            "GlueCEUniqueID": self.name,
            "GlueCEInfoTotalCPUs": self.slots,
            "GlueCEPolicyMaxRunningJobs": self.slots,
            "GlueCEStateStatus": "Production",
            **dict.fromkeys(FREE, self.slots),
            **dict.fromkeys((RUNNING, WAITING, TOTAL, RESPONSE, WORST_RESPONSE), 0),
            **self._description(idle=idle and self.backlog.bundles > 0),
            **({} if self.is_open else {"GlueCEStateStatus": "Closed"}),
        }

    def ad(self) -> ClassAd:
        """As it is now, with the work that this site has sent it."""
        ad = self.snapshot()
        for name, figure in self.backlog.forecast(figures(ad.evaluate)).items():
            ad[name] = figure
        return ad

    def snapshot(self, *, idle: bool = False) -> ClassAd:
        """Defaults, under what is published, under what it knows, under what was set."""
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

    def __init__(self, site: Site, slots: int | None = None) -> None:
        self.by_key: dict[int, Element] = {}
        self.information = Information()
        self.settings = 0  # changes whenever a CE is added, changed or removed, or the information
        self._site = site
        self._slots = slots

    @property
    def all(self) -> list[Element]:
        return list(self.by_key.values())

    def refresh(self) -> None:
        if self.information.is_stale():
            self.information = Information(edited=True)
            self.settings += 1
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
        for bundle in out:
            if bundle.unfinished:
                backlog = self.by_key[bundle.ce].backlog
                backlog.add(bundle.cpus, bundle.unfinished, bundle.mean_seconds)

    def close(self) -> None:
        for element in self.by_key.values():
            element.backend.close()


def backend_for(site: Site, ce: registry.CE) -> Backend:
    paths = backend_paths(site, ce.backend, ce.name, ce.key)
    return open_backend(ce.backend, paths, json.loads(ce.options))


def backend_paths(site: Site, kind: str, name: str, key: int) -> BackendPaths:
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
