"""The work that a CE has been sent and does not yet publish, and what that does to its state."""

from __future__ import annotations

from math import ceil

from gridkit.broker.placeholders import is_unknown_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from gridkit.classad.values import Value

SLOTS = "GlueCEInfoTotalCPUs"
FREE = ("GlueCEStateFreeJobSlots", "GlueCEStateFreeCPUs")
RUNNING = "GlueCEStateRunningJobs"
WAITING = "GlueCEStateWaitingJobs"
TOTAL = "GlueCEStateTotalJobs"
RESPONSE = "GlueCEStateEstimatedResponseTime"
WORST_RESPONSE = "GlueCEStateWorstResponseTime"
STATE = (SLOTS, *FREE, RUNNING, WAITING, TOTAL, RESPONSE, WORST_RESPONSE)

# Too short a guess would make a CE look no worse for a burst of workunits that never ran before.
_UNMEASURED_SECONDS = 600


def figures(value_of: Callable[[str], Value]) -> dict[str, float]:
    """Those of a CE's values for STATE that are real figures, to which work can be added."""
    return {
        name: value
        for name, value in zip(STATE, map(value_of, STATE))
        if type(value) in (int, float) and 0 <= value < 2**52 and not is_unknown_state(name, value)
    }


class Backlog:
    """A bundle is one job to the CE, in which workunits run one after another."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.bundles = 0
        self.cores = 0  # that the bundles use, or will
        self._measured = 0.0  # core-seconds
        self._unmeasured = 0  # workunits, each counted once for each of its cores

    def add(self, cpus: int, workunits: int, mean_seconds: float) -> None:
        """Count a bundle. `mean_seconds` is 0 until one of its job's workunits has ended."""
        self.bundles += 1
        self.cores += cpus
        self._measured += cpus * workunits * mean_seconds
        self._unmeasured += 0 if mean_seconds else cpus * workunits

    def seconds(self, unmeasured: float = _UNMEASURED_SECONDS) -> float:
        """Core-seconds, if a workunit that has no measured run time takes `unmeasured`."""
        return self._measured + self._unmeasured * unmeasured

    def delay(self, published: Mapping[str, float]) -> float:
        """How much longer the next job waits, on a CE that published these figures."""
        if self.cores < _free(published):
            return 0
        return self.seconds() / max(1, published.get(SLOTS, 1))

    def forecast(self, published: Mapping[str, float]) -> dict[str, float]:
        """What those figures would be if the CE had counted this work."""
        started = min(self.bundles, _free(published))
        delay = self.delay(published)
        changes = {
            **{name: -min(self.cores, published.get(name, 0)) for name in FREE},
            RUNNING: started,
            WAITING: self.bundles - started,
            TOTAL: self.bundles,
            RESPONSE: ceil(delay),
            WORST_RESPONSE: ceil(delay and self.seconds()),
        }
        return {name: published[name] + changes[name] for name in changes if name in published}


def _free(published: Mapping[str, float]) -> float:
    return next((published[name] for name in FREE if name in published), 0)
