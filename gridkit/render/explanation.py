"""The broker's explanations as text."""

from __future__ import annotations

from gridkit.render.text import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from typing_extensions import TypeIs

    from gridkit.base.answers import CeExplanation, ClauseTally, ClauseVerdict, Edit, Explanation

_MOST_NAMED_CES = 5


def explanation_lines(job_name: str, record: Explanation) -> Iterator[str]:
    if _is_about_one_ce(record):
        yield f"{job_name}: {record['ce']} {'matches' if record['matches'] else 'is refused'}"
        yield from _verdicts(record["clauses"])
    else:
        yield f"{job_name}: {record['matches']:,} of {counted(record['ces'], 'CE')} can take it"
        yield from _tallies(record["clauses"])
        if lost := record["unranked"]:
            named = lost[:_MOST_NAMED_CES] + ["..."] * (len(lost) > _MOST_NAMED_CES)
            yield f"Lost to a Rank that is undefined or not a number: {', '.join(named)}"
    for number, change in enumerate(record["changes"]):
        yield f"{'Or, to' if number else 'To'} match {counted(change['matches'], 'CE')}:"
        for edit in change["edits"]:
            yield from _edit(edit)


def _is_about_one_ce(record: Explanation) -> TypeIs[CeExplanation]:
    return "ce" in record


def _tallies(clauses: list[ClauseTally]) -> Iterator[str]:
    yield "ALONE   LEFT  CLAUSE"
    for clause in clauses:
        yield f"{clause['alone']:5}  {clause['left']:5}  {clause['clause']}"
        yield from (f"{'':16}{hint}" for hint in clause["hints"])


def _verdicts(clauses: list[ClauseVerdict]) -> Iterator[str]:
    yield "MET  CLAUSE"
    for clause in clauses:
        yield f"{'yes' if clause['met'] else 'NO ':3}  {clause['clause']}"
        if not clause["met"]:
            notes = [f"{name} is {value}" for name, value in clause["reads"].items()]
            if clause["value"] in ("undefined", "error"):
                notes.append(f"the result is {clause['value']}")
            yield from (f"{'':7}{note}" for note in notes + clause["hints"])


def _edit(edit: Edit) -> Iterator[str]:
    if edit["instead"]:
        yield f"  change  {edit['clause']}"
        yield f"  to      {edit['instead']}"
    else:
        yield f"  drop    {edit['clause']}"
    if edit["because"]:
        yield f"  since   {edit['because']}"
