"""Choosing CEs for a stream of jobs, counting what each CE was sent since it last published."""

from __future__ import annotations

from collections import defaultdict

from gridkit.broker.backlog import RESPONSE, STATE, Backlog, figures
from gridkit.broker.match import Matcher
from gridkit.broker.table.attribute import Attribute
from gridkit.broker.table.resources import Resources
from gridkit.broker.table.rowview import RowView
from gridkit.classad.tree import Literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping
    from random import Random

    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.classad import ClassAd

_STATE_NAMES = {name.lower(): name for name in STATE}
_MOST_REMEMBERED_STATES = 20


class Chooser:
    """Chooses a CE for each job in turn.

    Requirements and Rank see each CE as the snapshot has it, plus what it was sent since.

    `backlogs` has that work by CE id, if the caller has counted some already.
    """

    def __init__(
        self,
        snapshot: Resources,
        backlogs: Mapping[str, Backlog] | None = None,
        catalogue: Callable[[], Catalogue] | None = None,
    ) -> None:
        self._snapshot = snapshot
        self._backlogs = defaultdict(Backlog, backlogs or {})
        self._catalogue = catalogue
        self._rows = [
            (snapshot.id(row), figures(RowView(snapshot, row).ad().evaluate))
            for row in range(snapshot.size)
        ]
        self._own_figures = dict(self._rows)  # a CE's own row comes after its views
        self._matchers: dict[object, Matcher] = {}

    def choose(
        self, job: ClassAd, rng: Random, among: Collection[str] | None = None
    ) -> tuple[str, float] | None:
        """The CE for a job, with its rank. Call `count` with what is then sent to it."""
        return self._matcher().choose(job, rng, among=among)

    def count(self, ce: str, cpus: int, workunits: int, mean_seconds: float) -> None:
        self._backlogs[ce].add(cpus, workunits, mean_seconds)

    def response_time(self, ce: str) -> float:
        """The seconds until the CE would start one more job, before they are rounded."""
        published = self._own_figures[ce]
        return published.get(RESPONSE, 0) + self._backlogs[ce].delay(published)

    def _matcher(self) -> Matcher:
        forecasts = [self._backlogs[ce].forecast(published) for ce, published in self._rows]
        state = tuple([tuple(forecast.values()) for forecast in forecasts])
        if state not in self._matchers:
            if len(self._matchers) >= _MOST_REMEMBERED_STATES:
                self._matchers.clear()
            self._matchers[state] = Matcher(_Forecast(self._snapshot, forecasts), self._catalogue)
        return self._matchers[state]


class _Forecast(Resources):
    """A table of CEs with forecast figures in place of published ones. The rest is shared."""

    def __init__(self, snapshot: Resources, forecasts: list[dict[str, float]]) -> None:
        vars(self).update(vars(snapshot))
        self._forecasts = forecasts
        self._revised: dict[str, Attribute] = {}

    def attribute(self, key: str) -> Attribute:
        column, name = super().attribute(key), _STATE_NAMES.get(key)
        if name and key not in self._revised:
            cells = [
                Literal(forecast[name]) if name in forecast else column.cell(code)
                for forecast, code in zip(self._forecasts, column.codes)
            ]
            self._revised[key] = Attribute.of_cells(name, cells)
        return self._revised.get(key, column)
