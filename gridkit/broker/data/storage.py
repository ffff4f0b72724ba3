"""Which CEs can reach a storage element (SE), and by which protocols."""

from __future__ import annotations

from functools import cached_property

from gridkit.broker.table.close_storage import CLOSE, named_ads
from gridkit.classad import ClassAd, evaluate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.broker.table.resources import Resources


class Storage:
    """An index from each SE, named in lower case, to the CEs that are close to it."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._column = resources.attribute(CLOSE.lower())

    @cached_property
    def _bindings(self) -> dict[str, list[tuple[int, ClassAd]]]:
        """For each SE, the codes of the column that name it, each with its ad of the SE."""
        bindings: dict[str, list[tuple[int, ClassAd]]] = {}
        for code in sorted(set(self._column.codes)):
            cell = self._column.cell(code)
            for se, ad in named_ads(cell and evaluate(cell)).items():
                bindings.setdefault(se.lower(), []).append((code, ad))
        return bindings

    def is_bound(self, se: str) -> bool:
        return se in self._bindings

    def protocols(self, se: str) -> dict[str, ClassAd]:
        """An SE's protocols by name, from its own ad and from the CEs that are close to it."""
        sources = [ad for _, ad in self._bindings.get(se, ())]
        if se in self._resources.storage:
            sources.append(self._resources.storage[se])
        offered = [named_ads(ad.evaluate("protocols")) for ad in sources]
        return {name.lower(): ad for each in offered for name, ad in each.items()}

    def reaching(self, se: str, protocols: Iterable[str]) -> int:
        """The rows that are close to an SE and can use one of these protocols with it."""
        usable = self.protocols(se).keys() & map(str.lower, protocols)
        rows = 0
        for code, ad in self._bindings.get(se, ()):
            if usable - {"file"} or (usable and ad.evaluate("mount")):
                rows |= self._column.between(code, code + 1)
        return rows
