"""The answers of several brokers, by address, combined into one of the same shape."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from gridkit.base.answers import Figures, Match, Matches


def combined_matches(answers: Mapping[str, Matches]) -> Matches:
    """Each CE once, at its best rank. Explanations stay with their brokers."""
    listed = (match for answer in answers.values() for match in answer["matches"])
    best: dict[str, float] = {}
    for match in sorted(listed, key=lambda match: -match["rank"]):
        best.setdefault(match["ce"], match["rank"])
    every = (match for answer in answers.values() for match in answer["matches"])
    runnable = {match["ce"] for match in every if match.get("runnable", True)}
    matches: list[Match] = [{"ce": ce, "rank": rank} for ce, rank in best.items()]
    for match in matches:
        if match["ce"] not in runnable:
            match["runnable"] = False
    chosen = (answer["chosen"] for answer in answers.values() if answer["chosen"])
    reasons = (f"{at}: " * (len(answers) > 1) + each["why_not"] for at, each in answers.items())
    return {
        "matches": matches,
        "chosen": max(chosen, key=lambda pair: pair[1], default=None),
        "why_not": "" if best else "; ".join(reasons),
        "explanation": None,
    }


def combined_figures(answers: Mapping[str, Figures]) -> Figures:
    """Counts are added up. A broker's own pools, and CEs in `usage`, are named NAME@ADDRESS."""
    parts: list[Any] = list(answers.values())
    whole: Any = {}
    for part in parts:
        for key, value in part.items():
            whole[key] = whole.get(key, []) + value if isinstance(value, list) else value
    whole["site"] = site = ", ".join(answers)
    whole["step"] = step = math.lcm(*(part["step"] for part in parts))
    for row in whole["totals"]:
        row["name"] = site if row["by"] == "site" else row["name"]
    for address, part in zip(answers, parts):
        for row in (*part["pools"], *part["unsent"]):
            row["subproject"] += f"@{address}"
        for row in part.get("usage", ()):
            row["ce"] += f"@{address}"
    for row in (*whole["throughput"], *whole["unsent"]):
        row["time"] -= row["time"] % step
    kinds = list(dict.fromkeys(row["by"] for row in whole["totals"]))
    whole["totals"] = _merged(whole["totals"], "by", "name")
    whole["totals"].sort(key=lambda row: (kinds.index(row["by"]), row["name"]))
    whole["states"] = _merged(whole["states"], "state")
    whole["unsent"] = _merged(whole["unsent"], "subproject", "time")
    whole["throughput"] = sorted(_merged(whole["throughput"], "time"), key=lambda row: row["time"])
    whole["causes"] = sorted(_merged(whole["causes"], "cause"), key=lambda row: -row["workunits"])
    if not all("usage" in part for part in parts):  # an older broker keeps none
        whole.pop("usage", None)
    return whole  # type: ignore[no-any-return]


def _merged(rows: Iterable[dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
    """One row for each value of the keys. Its numbers are sums, but for a level's low and high."""
    merged: dict[object, dict[str, Any]] = {}
    for row in rows:
        first = merged.setdefault(tuple(row[key] for key in keys), row)
        for field, value in row.items() if first is not row else ():
            both = (first.get(field), value)
            if field not in keys and all(type(each) in (int, float) for each in both):
                combine: Any = {"low": min, "high": max}.get(field, sum)
                first[field] = round(combine(both), 3)
    return list(merged.values())
