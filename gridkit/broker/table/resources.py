"""The CEs as a table: a column for each attribute, and a row for each CE and each of its views."""

from __future__ import annotations

from functools import cached_property

from gridkit.broker.table.attribute import Attribute, AttributeBuilder
from gridkit.broker.table.close_storage import complete_storage
from gridkit.broker.table.nested import NestedCells
from gridkit.broker.table.rowsets import from_rows, to_rows
from gridkit.classad import UNDEFINED, ClassAd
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

_ROWS_AT_ONCE = 2000
_ROWS_PER_SEARCH = 200  # a search for one id takes as long as a pass over this many rows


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
    def from_ads(cls, ads: Iterable[ClassAd]) -> Resources:
        """Build the table from the ads of CEs and SEs.

        Each ad needs a GlueCEUniqueID of its own, and may list its views in GlueVOViews.

        An ad that has a GlueSEUniqueID instead is a storage element.
        """
        table, ses = _Rows(), {}
        ids: set[str] = set()
        view_rows: list[int] = []
        for ad in ads:
            if _is_se(ad):
                ses[str(ad.evaluate(SE_ID)).lower()] = ad
                continue
            ids.add(_new_id(ad, ids))
            own = ad.entries.copy()
            if "storage" not in own:
                complete_storage(ClassAd.from_entries(own))
            if own.pop(VIEWS, None):
                for view in _views(ad):
                    view_rows.append(table.size)
                    table.add({**own, **view.entries, ID: own[ID]})
            table.add(own)
        views = from_rows(view_rows, table.size)
        return cls(table.size, views, table.names(), table.attribute, lambda: ses)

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
        return Attribute("", [UNDEFINED], bytes(self.size), [0, 0, 0], {0: None}, NestedCells())

    def ad(self, row: int) -> ClassAd:
        """One row as an ad."""
        entries = {}
        for key in self.names:
            attribute = self.attribute(key)
            cell = attribute.cell(attribute.codes[row])
            if cell is not None:
                entries[key] = (attribute.name, cell)
        return ClassAd.from_entries(entries)

    def id(self, row: int) -> str:
        ids = self._ids
        found: str = ids.values[ids.codes[row]]
        return found

    @cached_property
    def _ids(self) -> Attribute:
        return self.attribute(ID)

    def ids(self, rows: int) -> list[str]:
        return list(map(self.id, to_rows(rows)))

    def rows_of(self, ids: Iterable[str]) -> int:
        """The rows of these CEs and of their views. Unknown ids are passed over."""
        wanted = set(ids)
        column = self.attribute(ID)
        if len(wanted) * _ROWS_PER_SEARCH < self.size:
            found = {code for each in wanted for code in range(*column.codes_equal_to(each))}
            return sum(column.between(at, at + 1) for at in found if column.values[at] in wanted)
        return column.where([each in wanted for each in column.values])

    def one_row_each(self, preferred: int) -> int:
        """For each CE, the first of its views that is in `preferred`, or else its own row."""
        own_rows = self.everything ^ self.view_rows
        first_rows = (own_rows << 1 | 1) & self.everything
        # Subtracting 1 from a CE's bits clears the lowest one set. No borrow passes its own row.
        candidates = preferred | own_rows
        return candidates & ~(candidates - first_rows)


class _Rows:
    """Rows on their way into columns. Only the last few are held whole."""

    def __init__(self) -> None:
        self.size = 0
        self._held: list[Entries] = []
        self._latest: Entries = {}
        self._builders: dict[str, AttributeBuilder] = {}

    def add(self, row: Entries) -> None:
        if len(self._held) >= _ROWS_AT_ONCE:
            for key in self._latest:
                self._builders[key] = builder = self._builder(key)
                builder.nested.shrink()
            self._held = []
        self._held.append(row)
        self._latest.update(row)
        self.size += 1

    def names(self) -> dict[str, str]:
        return {key: name for key, (name, _) in self._latest.items()}

    def attribute(self, key: str) -> Attribute:
        """Call this once for a key, after the last row."""
        return self._builder(key).finish(self._latest[key][0])

    def _builder(self, key: str) -> AttributeBuilder:
        """Take out a key's builder, with the held rows added."""
        builder = self._builders.pop(key, None) or AttributeBuilder()
        if lacking := self.size - len(self._held) - len(builder.places):
            builder.add([None] * lacking)
        absent = (key, None)
        builder.add([row.get(key, absent)[1] for row in self._held])
        return builder


def _is_se(ad: ClassAd) -> bool:
    return SE_ID in ad.entries and ID not in ad.entries


def _new_id(ad: ClassAd, earlier: set[str]) -> str:
    if ID not in ad.entries:
        number = len(earlier) + 1
        raise ad.error_at(next(iter(ad), ID), f"CE number {number} has no GlueCEUniqueID")
    ce = ad.evaluate(ID) if type(ad[ID]) is Literal else None
    if type(ce) is not str or not ce or not ce.isprintable():
        raise ad.error_at(ID, "GlueCEUniqueID must be a quoted string of printable characters")
    if ce in earlier:
        raise ad.error_at(ID, f"the CE {ce} is described twice")
    return ce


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
