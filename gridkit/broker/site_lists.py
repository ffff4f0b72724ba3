"""Freedom of Choice for Resources: the sites that each VO allows itself, or denies itself.

The lists come down to one attribute of each CE, ExcludedVOs, which the access rules heed. It is
worked out in each process and never stored, so no snapshot holds an old list.
"""

from __future__ import annotations

import re

from gridkit.broker.table.attribute import Attribute
from gridkit.broker.table.resources import EXCLUDED, ID, Resources
from gridkit.classad.tree import List

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.classad import ClassAd
    from gridkit.classad.values import Value

    # A VO, whether the list allows rather than denies, and its names.
    SiteList = tuple[str, bool, Iterable[str]]

_NAME = "ExcludedVOs"
_KNOWN_BY = (ID, "glueceinfohostname", "gluesiteuniqueid")


class SiteLists:
    """Every VO's lists of allowed and denied sites.

    A name on a list is a site's id, a host or a CE's id, in any case, and may have wildcards.

    A set of lists is an integer, with a bit for each.
    """

    def __init__(self, lists: Iterable[SiteList]) -> None:
        self._vos: list[str] = []
        self._allowing = 0
        self._exact: dict[str, int] = {}
        self._patterns: list[tuple[re.Pattern[str], int]] = []
        for vo, allows, names in lists:
            bit = 1 << len(self._vos)
            self._vos.append(vo)
            self._allowing |= bit * allows
            wild = []
            for name in map(str.lower, names):
                if "*" in name or "?" in name:
                    from fnmatch import translate

                    wild.append(translate(name))
                else:
                    self._exact[name] = self._exact.get(name, 0) | bit
            if wild:
                self._patterns.append((re.compile("|".join(wild)), bit))

    def mark(self, ad: ClassAd) -> None:
        """Apply the lists to one CE."""
        ce, host, site = (self._naming(ad.evaluate(key)) for key in _KNOWN_BY)
        ad.entries.pop(EXCLUDED, None)
        if self._vos:
            ad[_NAME] = self._excluded(ce | host | site)

    def applied_to(self, resources: Resources) -> Resources:
        names = {key: name for key, name in resources.names.items() if key != EXCLUDED}
        if self._vos:
            names[EXCLUDED] = _NAME

        def load(key: str) -> Attribute:
            return self._column(resources) if key == EXCLUDED else resources.attribute(key)

        return Resources(
            resources.size, resources.view_rows, names, load, lambda: resources.storage
        )

    def _column(self, resources: Resources) -> Attribute:
        def for_each_row(key: str) -> Iterable[int]:
            column = resources.attribute(key)
            return map(list(map(self._naming, column.values)).__getitem__, column.codes)

        named = [ce | host | site for ce, host, site in zip(*map(for_each_row, _KNOWN_BY))]
        cells = {lists: self._excluded(lists) for lists in set(named)}
        return Attribute.of_cells(_NAME, [cells[lists] for lists in named])

    def _naming(self, name: Value) -> int:
        """The lists that have this name, or the host that it starts with."""
        if type(name) is not str:
            return 0
        name = name.lower()
        host = name.partition("/")[0].partition(":")[0]
        lists = self._exact.get(name, 0) | self._exact.get(host, 0)
        for pattern, bit in self._patterns:
            if pattern.match(name) or pattern.match(host):
                lists |= bit
        return lists

    def _excluded(self, naming: int) -> List:
        against = naming ^ self._allowing
        return List.of_strings(sorted({vo for at, vo in enumerate(self._vos) if against >> at & 1}))
