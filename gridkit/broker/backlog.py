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

# The guess for an unmeasured workunit is long, so that a burst of them makes a CE look busy.
_UNMEASURED_SECONDS = 600


def figures(value_of: Callable[[str], Value]) -> dict[str, float]:
    """A CE's values for STATE that are real numbers, without the placeholders."""
    return {
        name: value
        for name, value in zip(STATE, map(value_of, STATE))
        if type(value) in (int, float) and 0 <= value < 2**52 and not is_unknown_state(name, value)
    }


class Backlog:
    """The work sent to one CE. A bundle counts as one job, whose workunits run in turn."""

    def __init__(self) -> None:
        self.node_cores = 0  # that any bundle holds, where whole nodes are handed out
        self.clear()

    def clear(self) -> None:
        self.bundles = 0
        self.cores = 0  # that the bundles use, or will
        self._measured = 0.0  # core-seconds
        self._unmeasured = 0  # workunits, each counted once for each of its cores

    def add(self, cpus: int, workunits: int, mean_seconds: float) -> None:
        """Count a bundle. `mean_seconds` is 0 until one of its job's workunits has ended."""
        self.bundles += 1
        self.cores += max(cpus, self.node_cores)
        self._measured += cpus * workunits * mean_seconds
        self._unmeasured += 0 if mean_seconds else cpus * workunits

    def seconds(self, unmeasured: float = _UNMEASURED_SECONDS) -> float:
        """The core-seconds of work. A workunit with no measured run time counts as `unmeasured`."""
        return self._measured + self._unmeasured * unmeasured

    def delay(self, published: Mapping[str, float]) -> float:
        """How much longer the next job waits, on a CE that published these figures."""
        if self.cores < _free(published):
            return 0
        return self.seconds() / max(1, published.get(SLOTS, 1))

    def forecast(self, published: Mapping[str, float]) -> dict[str, float]:
        """The CE's published figures with this work added."""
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
