"""How many of a job's input files each CE has a replica of close by."""

from __future__ import annotations

from collections import Counter

from gridkit.base.errors import did_you_mean
from gridkit.broker.clause import Clause
from gridkit.broker.data.catalogue import NO_CATALOGUE, file_key, storage_element
from gridkit.broker.table.rowsets import from_rows, to_rows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.broker.data.inputdata import InputData
    from gridkit.broker.data.storage import Storage

_READS = ("GlueCESEBindGroupSEUniqueID",)
_MOST_HINTS = 5
_MOST_NAMES_COMPARED = 2000


class Locality:
    """Counts the inputs that each CE has close by.

    `replicas` has the URLs of each input, and `holders` the SEs that they are on.
    """

    def __init__(self, data: InputData, catalogue: Catalogue | None, storage: Storage) -> None:
        self._data = data
        self._catalogue = catalogue = catalogue or NO_CATALOGUE
        self._storage = storage
        self.replicas = {name: catalogue.urls(name) for name in data.names}
        holders = [[storage_element(url) for url in urls] for urls in self.replicas.values()]
        self.holders = list(dict.fromkeys(se for each in holders for se in each))
        self._reaching = {se: storage.reaching(se, data.protocols) for se in self.holders}
        self._inputs_near: Counter[int] = Counter()
        for ses, inputs in Counter(map(frozenset, holders)).items():
            rows = 0
            for se in ses:
                rows |= self._reaching[se]
            self._inputs_near.update(dict.fromkeys(to_rows(rows), inputs))

    def at_least(self, inputs: int) -> int:
        rows = [row for row, near in self._inputs_near.items() if near >= inputs]
        return from_rows(rows, max(rows, default=0) + 1)

    def nearest(self, rows: int) -> int:
        """Those of `rows` that are close to the most inputs."""
        return rows & self.at_least(self._most(rows))

    def clause(self, shown: int) -> Clause:
        label = f"is close to a replica of an input, by {' or '.join(self._data.protocols)}"
        return Clause(label, shown & self.at_least(1), reads=_READS, hints=self._hints())

    def best_clause(self, shown: int, left: int) -> Clause:
        most = self._most(left)
        label = f"is close to as many inputs as any match ({most} of {len(self.replicas)})"
        return Clause(label, shown & self.at_least(most), reads=_READS)

    def _most(self, rows: int) -> int:
        return max((near for row, near in self._inputs_near.items() if rows >> row & 1), default=1)

    def _hints(self) -> list[str]:
        if self._catalogue.fault:
            return [self._catalogue.fault]
        unknown = [name for name, urls in self.replicas.items() if not urls]
        hints = [
            f"the catalogue has no {name}{self._meant(name)}" for name in unknown[:_MOST_HINTS]
        ]
        if len(unknown) > _MOST_HINTS:
            hints.append(f"nor does it have {len(unknown) - _MOST_HINTS:,} more of the inputs")
        unreached = [se for se, rows in self._reaching.items() if not rows]
        return hints + [self._obstacle(se) for se in unreached[:_MOST_HINTS]]

    def _meant(self, name: str) -> str:
        """A "did you mean" hint. Only names that share one half with this one are compared."""
        key = file_key(name) or name
        half = len(key) // 2
        alike = [
            known
            for known in self._catalogue.replicas
            if abs(len(known) - len(key)) <= 1
            and (known.startswith(key[:half]) or known.endswith(key[half:]))
        ]
        return did_you_mean(key, alike) if len(alike) <= _MOST_NAMES_COMPARED else ""

    def _obstacle(self, se: str) -> str:
        if not self._storage.is_bound(se):
            return f"{se} has a replica, but no CE is close to it"
        offered = self._storage.protocols(se)
        if offered.keys() & map(str.lower, self._data.protocols):
            return f"{se} has a replica, but no CE has it mounted for the protocol file"
        return f"{se} has a replica, but offers {', '.join(offered) or 'no protocol'}"
