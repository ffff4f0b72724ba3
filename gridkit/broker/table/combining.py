"""Taking CEs out of one table of resources and putting them with another's, column by column."""

from __future__ import annotations

from gridkit.broker.table.attribute import Attribute
from gridkit.broker.table.column import pack, renumbered
from gridkit.broker.table.resources import ID, RULES, VIEWS, Resources, rules_of
from gridkit.broker.table.rowsets import from_digits, to_digits, to_rows
from gridkit.classad import ClassAd
from gridkit.classad.tree import List, NestedAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from gridkit.classad.values import Value


def describe(resources: Resources, row: int) -> ClassAd:
    """A CE's own row as the ad that it was made from, with its GlueVOViews."""
    ad = resources.ad(row)
    own_rows_before = ~resources.view_rows & ((1 << row) - 1)
    views = []
    for view_row in range(own_rows_before.bit_length(), row):
        view = resources.ad(view_row).entries
        changed = (key for key in view if key == RULES or view[key] != ad.entries.get(key))
        views.append(NestedAd(map(view.__getitem__, changed)))
    if views:
        ad.entries[VIEWS] = "GlueVOViews", List(views)
    return ad


def laid_over(top: ClassAd, bottom: ClassAd) -> ClassAd:
    """Merge two ads of one CE. The upper ad's attributes win, in the lower one's views too.

    If that has access rules, each view keeps only those of its own that are among them.
    """
    ad = ClassAd.from_entries({**bottom.entries, **top.entries})
    if VIEWS in top or VIEWS not in bottom:
        return ad
    permitted = {rule.lower() for rule in rules_of(top)}
    views = []
    for whole in bottom.evaluate(VIEWS):
        view = ClassAd(pair for key, pair in whole.entries.items() if key not in top.entries)
        if RULES in top:
            view[whole.entries[RULES][0]] = [r for r in rules_of(whole) if r.lower() in permitted]
        views.append(view)
    ad["GlueVOViews"] = views
    return ad


def combine(first: Resources, second: Resources) -> Resources:
    """The CEs of the first, then those of the second that have other ids."""
    if not first.size:
        return second
    dropped = to_rows(second.rows_of(first.attribute(ID).values))
    edges = zip([-1, *dropped], [*dropped, second.size])
    kept = [slice(before + 1, after) for before, after in edges if before + 1 < after]
    names = {**second.names, **first.names}

    def load(key: str) -> Attribute:
        return _Stacked(names[key], first.attribute(key), second.attribute(key), kept)

    return Resources(
        first.size + second.size - len(dropped),
        first.view_rows | _only(kept, second.view_rows, second.size) << first.size,
        names,
        load,
        lambda: {**second.storage, **first.storage},
    )


def _only(kept: list[slice], rows: int, size: int) -> int:
    """A set of rows as it is once all but some stretches of the table are gone."""
    return rows and from_digits("".join(map(to_digits(rows, size).__getitem__, kept)).encode())


class _Stacked(Attribute):
    """A short column over stretches of a long one, whose order and postings are reused.

    It may have values that no row has any more.
    """

    def __init__(self, name: str, top: Attribute, bottom: Attribute, kept: list[slice]) -> None:
        self._top, self._bottom, self._kept = top, bottom, kept
        places = [_place_in(bottom, top, code) for code in range(len(top.values))]
        new = sorted((place, code) for code, (place, is_new) in enumerate(places) if is_new)
        values: list[Value] = []
        moved: list[int] = []  # the new code for each of the bottom's
        added = {}  # and for each of the top's that it lacks
        for place, code in [*new, (len(bottom.values), -1)]:
            stretch = bottom.values[len(moved) : place]
            moved += range(len(values), len(values) + len(stretch))
            values += stretch
            if code >= 0:
                added[code] = len(values)
                values.append(top.values[code])
        of_top = [added[at] if is_new else moved[old] for at, (old, is_new) in enumerate(places)]
        written = {moved[code]: cell for code, cell in bottom.written.items()}
        written |= {added[code]: top.cell(code) for code in added if _is_written(top, code)}
        ends = [end + sum(code < own for code in added) for end, own in zip(bottom.ends, top.ends)]
        below = b"".join(map(bottom.codes.__getitem__, kept))
        if added:
            below = renumbered(below, moved, len(values))
        codes = pack(map(of_top.__getitem__, top.codes), len(values)) + below
        super().__init__(name, values, codes, ends, written, bottom.nested)

    @property
    def words(self) -> Iterable[str]:
        return {*self._top.words, *self._bottom.words}

    def listing(self, items: Collection[str]) -> int:
        below = _only(self._kept, self._bottom.listing(items), self._bottom.size)
        return self._top.listing(items) | below << self._top.size


def _is_written(column: Attribute, code: int) -> bool:
    return code in column.written or code >= column.first_nested


def _place_in(bottom: Attribute, top: Attribute, code: int) -> tuple[int, bool]:
    """Where a value of one column belongs among another's, and whether it is missing there."""
    if code >= top.ends[1]:
        return bottom.ends[2] if code < top.ends[2] else bottom.first_nested, True
    value = top.values[code]
    start, end = bottom.codes_equal_to(value)
    for place in range(start, end):
        # A string must end up with one code, however it was written.
        is_same = type(value) is str or bottom.cell(place) == top.cell(code)
        if is_same and repr(bottom.values[place]) == repr(value):
            return place, False
    return end, True
