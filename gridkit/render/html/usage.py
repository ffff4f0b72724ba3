"""The report's section on usage, month by month."""

from __future__ import annotations

from gridkit.render.html.markup import card, grid, text
from gridkit.render.usage import hours, summed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.base.answers import Figures, UsageRow

_MOST_MONTHS = 24
_NOUNS = {"scientist": "Scientist", "subproject": "Subproject", "ce": "CE"}


def usage_card(figures: Figures) -> str:
    rows = figures.get("usage", [])
    groups = [each for each in _NOUNS if each != "scientist" or not figures["scientist"]]
    months: list[str] = []
    for total in summed(rows, ["month"])[::-1][:_MOST_MONTHS]:
        own = [row for row in rows if row["month"] == total["month"]]
        line = f"{text(total['month'])}: {hours(total['core_seconds'])} core-hours"
        if total["hs06_seconds"]:
            line += f", {hours(total['hs06_seconds'])} HS06-hours"
        tables = "".join(_table(own, by) for by in groups)
        months.append(
            f"<details{'' if months else ' open'}><summary>{line}</summary>{tables}</details>"
        )
    note = "in UTC, with erased jobs; HS06-hours are of the nodes whose score is known"
    return card("Usage by month", "".join(months), note) if months else ""


def _table(rows: Sequence[UsageRow], by: str) -> str:
    sums = sorted(summed(rows, [by]), key=lambda row: -row["core_seconds"])
    cells = (
        (text(row[by]), hours(row["core_seconds"]), hours(row["hs06_seconds"])) for row in sums
    )
    return grid((_NOUNS[by], ">Core-hours", ">HS06-hours"), (("", each) for each in cells))
