"""The CEs as a table: a column for each attribute, and a row for each CE and each of its views."""

from __future__ import annotations

from functools import cached_property

from gridkit.broker.table.attribute import Attribute
from gridkit.broker.table.close_storage import complete_storage
from gridkit.broker.table.rowsets import from_rows, to_rows
from gridkit.classad import ClassAd
from gridkit.classad.tree import List, Literal, NestedAd
from gridkit.classad.values import fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from gridkit.classad.parser import Entries

    # A line's number, and what is wrong there.
    Problem = tuple[int, str]

ID = "glueceuniqueid"
RULES = "glueceaccesscontrolbaserule"
VIEWS = "gluevoviews"
EXCLUDED = "excludedvos"
SE_ID = "glueseuniqueid"


class Resources:
    """The table of CEs.

    A CE's views come just before its own row. A column is made when it is first needed.

    `names` maps the key of each attribute that any CE has to its spelling. `problems` are
    the entries of its source that were left out.
    """

    problems: Sequence[Problem] = ()

    def __init__(
        self,
        size: int,
        view_rows: int,
        names: dict[str, str],
        load: Callable[[str], Attribute],
        load_storage: Callable[[], dict[str, ClassAd]] = dict,
    ) -> None:
        self.size = size
        self.everything = (1 << size) - 1
        self.view_rows = view_rows
        self.names = names
        self._load = load
        self._load_storage = load_storage
        self._attributes: dict[str, Attribute] = {}

    @classmethod
    def from_ads(cls, ads: list[ClassAd]) -> Resources:
        """Build the table from the ads of CEs and SEs.

        Each ad needs a GlueCEUniqueID of its own, and may list its views in GlueVOViews.

        An ad that has a GlueSEUniqueID instead is a storage element.
        """
        ses = {str(ad.evaluate(SE_ID)).lower(): ad for ad in ads if _is_se(ad)}
        ads = [ad for ad in ads if not _is_se(ad)]
        _check_ids(ads)
        rows: list[Entries] = []
        view_rows: list[int] = []
        for ad in ads:
            own = ad.entries.copy()
            if "storage" not in own:
                complete_storage(ClassAd.from_entries(own))
            if own.pop(VIEWS, None):
                for view in _views(ad):
                    view_rows.append(len(rows))
                    rows.append({**own, **view.entries, ID: own[ID]})
            rows.append(own)
        latest: Entries = {}
        for row in rows:
            latest.update(row)
        names = {key: name for key, (name, _) in latest.items()}

        def load(key: str) -> Attribute:
            return Attribute.of_cells(names[key], [row.get(key, (key, None))[1] for row in rows])

        return cls(len(rows), from_rows(view_rows, len(rows)), names, load, lambda: ses)

    @cached_property
    def storage(self) -> dict[str, ClassAd]:
        """Each SE's ad by its id in lower case. gridkit.broker.glue.storage gives the shape."""
        return self._load_storage()

    def attribute(self, key: str) -> Attribute:
        """The column for a name in lower case, whether or not any CE has it."""
        if key not in self.names:
            return self._absent
        if key not in self._attributes:
            self._attributes[key] = self._load(key)
        return self._attributes[key]

    @cached_property
    def _absent(self) -> Attribute:
        return Attribute.of_cells("", [None] * self.size)

    def ad(self, row: int) -> ClassAd:
        """One row as an ad."""
        entries = {}
        for key in self.names:
            attribute = self.attribute(key)
            cell = attribute.cells[attribute.codes[row]]
            if cell is not None:
                entries[key] = (attribute.name, cell)
        return ClassAd.from_entries(entries)

    def id(self, row: int) -> str:
        ids = self.attribute(ID)
        found: str = ids.values[ids.codes[row]]
        return found

    def ids(self, rows: int) -> list[str]:
        return list(map(self.id, to_rows(rows)))

    def rows_of(self, ids: Iterable[str]) -> int:
        """The rows of these CEs and of their views. Unknown ids are passed over."""
        wanted = set(ids)
        column = self.attribute(ID)
        return column.where([each in wanted for each in column.values])

    def one_row_each(self, preferred: int) -> int:
        """For each CE, the first of its views that is in `preferred`, or else its own row."""
        own_rows = self.everything ^ self.view_rows
        first_rows = (own_rows << 1 | 1) & self.everything
        # Subtracting 1 from a CE's bits clears the lowest one set. No borrow passes its own row.
        candidates = preferred | own_rows
        return candidates & ~(candidates - first_rows)


def _is_se(ad: ClassAd) -> bool:
    return SE_ID in ad.entries and ID not in ad.entries


def _check_ids(ads: list[ClassAd]) -> None:
    seen = set()
    for number, ad in enumerate(ads, 1):
        if ID not in ad.entries:
            raise ad.error_at(next(iter(ad), ID), f"CE number {number} has no GlueCEUniqueID")
        ce = ad.evaluate(ID) if type(ad[ID]) is Literal else None
        if type(ce) is not str or not ce or not ce.isprintable():
            raise ad.error_at(ID, "GlueCEUniqueID must be a quoted string of printable characters")
        if ce in seen:
            raise ad.error_at(ID, f"the CE {ce} is described twice")
        seen.add(ce)


def _views(ad: ClassAd) -> list[ClassAd]:
    """The views that have access rules, those for a VOMS group or role first."""
    listed = ad.entries[VIEWS][1]
    records = [item for item in listed.children() if type(item) is NestedAd]
    if type(listed) is not List or len(records) != len(listed.items):
        raise ad.error_at(VIEWS, "GlueVOViews must be a list of ads")
    entries = ({fold_case(pair[0]): pair for pair in record.pairs} for record in records)
    views = list(filter(rules_of, map(ClassAd.from_entries, entries)))
    views.sort(key=lambda view: not rules_of(view, "voms:"))
    denials = rules_of(ad, "deny:")
    for view in views:
        view[view.entries[RULES][0]] = List.of_strings(dict.fromkeys(rules_of(view) + denials))
    return views


def rules_of(ad: ClassAd, prefix: str = "") -> list[str]:
    """An ad's access rules, or those with a prefix, which is given in lower case."""
    value = ad.evaluate(RULES)
    rules = value if type(value) is list else [value]
    return [rule for rule in rules if type(rule) is str and rule.lower().startswith(prefix)]
