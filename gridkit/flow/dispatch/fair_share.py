"""Fair share: whose turn it is."""

from __future__ import annotations

import time

from gridkit.state.tables import usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import Counter
    from collections.abc import Iterable

    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow

_ASSUMED_SECONDS = 1.0


class Shares:
    """The turn goes to the owner with the least recent use for their weight."""

    def __init__(self, store: Store, out: Iterable[BundleRow]) -> None:
        now = time.time()
        self._used = usage.recent(store, now)
        self._weights = usage.weights(store)
        for bundle in out:
            # Work is charged when it ends, which for a long workunit is too late to be fair.
            seconds = bundle.unreported * bundle.mean_seconds or now - bundle.created
            self.charge(bundle.owner, bundle.cpus, seconds)

    def charge(self, owner: str, cpus: int, seconds: float) -> None:
        self._used[owner] = self._used.get(owner, 0) + cpus * (seconds or _ASSUMED_SECONDS)

    def next_of(self, owners: Iterable[str]) -> str:
        return min(owners, key=self.score)

    def in_feeding_order(self, owners: Iterable[str], unsent: Counter[str]) -> list[str]:
        """Those with the fewest unsent workunits for their weight come first."""
        return sorted(
            owners, key=lambda each: (unsent[each] / self.weight(each), self.score(each), each)
        )

    def weights_of(self, owners: Iterable[str]) -> int:
        return sum(map(self.weight, owners))

    def weight(self, owner: str) -> int:
        return self._weights.get(owner, 1)

    def score(self, owner: str) -> float:
        return self._used.get(owner, 0) / self.weight(owner)
