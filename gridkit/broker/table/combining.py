"""Taking CEs out of one table of resources and putting them with another's, column by column."""

from __future__ import annotations

from gridkit.broker.table.attribute import Attribute
from gridkit.broker.table.column import encode
from gridkit.broker.table.resources import ID, RULES, VIEWS, Resources, rules_of
from gridkit.broker.table.rowsets import from_rows, to_rows
from gridkit.classad import ClassAd
from gridkit.classad.tree import List, NestedAd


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
    kept = to_rows(second.everything ^ second.rows_of(first.attribute(ID).values))
    views = set(to_rows(second.view_rows))
    view_rows = from_rows((at for at, row in enumerate(kept) if row in views), len(kept))
    names = {**second.names, **first.names}

    def load(key: str) -> Attribute:
        return _stack(names[key], first.attribute(key), second.attribute(key), kept)

    return Resources(
        first.size + len(kept),
        first.view_rows | view_rows << first.size,
        names,
        load,
        lambda: {**second.storage, **first.storage},
    )


def _stack(name: str, top: Attribute, bottom: Attribute, kept: list[int]) -> Attribute:
    """Join two columns by their codes, without turning values back into cells."""
    shift = len(bottom.values)
    values = bottom.values + top.values
    written = bottom.written | {code + shift: cell for code, cell in top.written.items()}
    old_codes = [code + shift for code in top.codes] + [bottom.codes[row] for row in kept]
    # A string that both have must end up with one code.
    keys = [value if type(value) is str else code for code, value in enumerate(values)]
    ordered, codes, ends, rows = encode(
        map(keys.__getitem__, old_codes), lambda row: values[old_codes[row]]
    )
    origins = enumerate(map(old_codes.__getitem__, rows))
    cells = {code: written[old] for code, old in origins if old in written}
    return Attribute(name, ordered, codes, ends, cells)
