"""The feeder: it keeps each subproject's unsent workunits between MIN and MAX."""

from __future__ import annotations

import time

from gridkit.flow.feed import chains
from gridkit.flow.feed.pool import Pool
from gridkit.flow.scope import WholeSite
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow

_QUICK = 0.03  # seconds for which background work is waited for, and that a transaction may last


class Feeder:
    """It looks only at the subprojects that have changed, or have work out.

    With `once`, each gets one refill, and a script that fails gets one call.
    """

    def __init__(
        self,
        site: Site,
        wake: Callable[[], None],
        subprojects: Collection[str] = (),
        scope: WholeSite | None = None,
        *,
        once: bool = False,
    ) -> None:
        self._site = site
        self._wake = wake
        self._names = set(subprojects)
        self._scope = scope or WholeSite(site)
        self._once = once
        self._pools: dict[str, Pool] = {}
        self._watched: set[str] = set()  # to be looked at again, changed or not

    def pool(self, subproject: str) -> Pool:
        if subproject not in self._pools:
            pool = Pool(self._site, subproject, self._scope, self._wake, once=self._once)
            self._pools[subproject] = pool
        self._watched.add(subproject)
        return self._pools[subproject]

    def step(self, *, refill: bool = True) -> bool:
        """Do what can be done now. Returns whether anything was."""
        store = self._site.store
        progress = self._scope.refresh()
        progress |= chains.follow(self._site)
        self._site.spool.sweep()
        progress |= self._commit()
        out: dict[str, list[BundleRow]] = {}
        for bundle in self._scope.bundles():
            out.setdefault(bundle.subproject, []).append(bundle)
        names = self._scope.changed_subprojects() | self._watched | out.keys()
        pools = list(map(self.pool, sorted(names & self._names if self._names else names)))
        low = [
            (pool, subproject)
            for pool in pools
            if (subproject := registry.find(store, registry.Subproject, pool.name))
            if pool.needs_refill(subproject, out.get(pool.name, ())) and refill
        ]
        while low:
            until = time.monotonic() + _QUICK
            with store, store.settings_fixed():
                while low and time.monotonic() < until:
                    pool, subproject = low.pop()
                    progress |= pool.refill(subproject)
        progress |= self._commit()
        self._watched = {pool.name for pool in pools if pool.end_step() or pool.name in out}
        return progress

    def _commit(self) -> bool:
        """Store what has been made in the background, after a short wait for what is new."""
        busy = [self._pools[name] for name in self._watched if self._pools[name].rounds]
        for each in (each for pool in busy for each in pool.rounds):
            each.join(each.began + _QUICK - time.monotonic())
        return sum(pool.commit_rounds() for pool in busy) > 0

    def is_making(self) -> bool:
        return any(self._pools[name].rounds for name in self._watched)

    def expects_more(self) -> bool:
        """Whether workunits may yet appear with nothing else happening."""
        return self.is_making() or any(self._pools[name].must_look_again for name in self._watched)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.abandon()
        for pool in self._pools.values():
            pool.save_levels()  # the first commit saves them all
