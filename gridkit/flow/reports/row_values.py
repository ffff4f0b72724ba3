"""Naming workunits by their rows' values, for the messages about those that failed."""

from __future__ import annotations

from gridkit.base.errors import GridError
from gridkit.state.tables import workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow

_LONGEST_VALUE = 100
_LONGEST = 400


def values_of(site: Site, job: JobRow, indexes: Sequence[int]) -> list[str]:
    """A text for each, such as `sample=a dose=2`. None if they say no more than the indexes."""
    units = workunits.by_index(site.store, job, indexes)
    try:
        plan = site.plan(job.id)
        texts = [_text(plan, at, units[at].line) if at in units else "" for at in indexes]
    except GridError:
        return []  # a failure outlives a damaged archive
    return texts if any(text not in ("", str(at)) for at, text in zip(indexes, texts)) else []


def _text(plan: Plan, index: int, line: str) -> str:
    tokens = plan.job.placeholders
    if plan.job.nodes:
        return _cut(f"node {plan.name(index, line)}", _LONGEST)
    if not tokens:
        return _cut(plan.name(index, line), _LONGEST)
    names = (f"{each[2:-2].strip()}=" if each.startswith("{{") else "" for each in tokens)
    values = (_cut(value, _LONGEST_VALUE) for value in plan.row(index, line))
    return _cut(" ".join(name + value for name, value in zip(names, values)), _LONGEST)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
