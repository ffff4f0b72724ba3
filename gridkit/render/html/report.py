"""A site's figures as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

from itertools import zip_longest

from gridkit.render.html.charts import clock, throughput_chart, unsent_chart, wave_chart
from gridkit.render.html.markup import badge, bar, card, grid, nothing, number, text
from gridkit.render.html.style import STYLE
from gridkit.render.html.usage import usage_card
from gridkit.render.text import counted, duration, rate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Final, Literal

    from gridkit.base.answers import (
        CauseRow,
        Figures,
        JobSummaryRow,
        TotalsRow,
        TroubleRow,
        WaveRow,
    )


_FIRST_TROUBLES = 6
_MOST_TROUBLES = 200
_MOST_WAVE_CHARTS = 4
_GLOSSARY = (
    "A run is one attempt at a workunit, or at one wave of it, and is good if it succeeded. "
    "Unsent workunits have been made and have not started. Totals leave out erased jobs."
)
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def page_lines(figures: Figures) -> Iterator[str]:
    site, scientist = text(figures["site"]), figures["scientist"]
    title = f"{text(scientist)}&#39;s jobs on {site}" if scientist else f"gridkit on {site}"
    yield '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield f'<title>{title}</title><link rel="icon" href="data:,">'
    yield f"<style>{STYLE}{_filter_rules(figures)}</style></head><body><main>"
    when = text(clock(figures["time"], "%d %b %Y, %H:%M %Z"))
    count = counted(figures["totals"][0]["jobs"] or 0, "job")
    link = f' &middot; <a href="#jobs">{count}</a>' if figures["jobs"] else ""
    yield f'<header><h1>{title}</h1><span class="faint">as of {when}{link}</span></header>'
    if figures["jobs"]:
        yield _attention(figures["attention"])
        yield _tiles(figures)
        yield _cards(_history(figures))
        yield _causes(figures["causes"])
        yield from _totals(figures)
        yield usage_card(figures)
        yield _cards(_waves(figures))
        yield f'<div id="jobs">{_jobs(figures)}</div>'
        yield nothing(_GLOSSARY)
    else:
        if figures["attention"]:
            yield _attention(figures["attention"])
        yield card("No jobs", nothing("Send one with gk-submit, and it will show here."))
        if any(row["good_runs"] or row["bad_runs"] for row in figures["throughput"]):
            yield _cards(_history(figures))
        yield usage_card(figures)
    yield "</main></body></html>"


def _cards(cards: Iterable[str]) -> str:
    joined = "".join(cards)
    return joined and f'<div class="cards">{joined}</div>'


def _key(**labels: str) -> str:
    return " ".join(f'<span class="key {kind}">{label}</span>' for kind, label in labels.items())


def _named(row: TroubleRow | CauseRow | JobSummaryRow) -> str:
    return text(row["name"]) + (f" <code>{text(row['id'])}</code>" if row["id"] else "")


def _attention(troubles: list[TroubleRow]) -> str:
    if not troubles:
        fine = "No job is held, waits for a match or has failed lately."
        return f'<div class="verdict done">{card("Nothing needs attention", nothing(fine))}</div>'
    by_kind: dict[str, list[TroubleRow]] = {}
    for each in troubles:
        by_kind.setdefault(each["kind"], []).append(each)
    # The kinds take turns, so that many of one do not hide another.
    in_turn = [each for turn in zip_longest(*by_kind.values()) for each in turn if each]
    lines = [
        f'<div class="trouble"><span>{badge(each["kind"])}</span><span>{_named(each)}</span>'
        f"<span>{text(each['reason'])}</span></div>\n"
        for each in in_turn[:_MOST_TROUBLES]
    ]
    body = "".join(lines[:_FIRST_TROUBLES])
    if rest := lines[_FIRST_TROUBLES:]:
        body += f"<details><summary>{len(rest)} more</summary>{''.join(rest)}</details>"
    note = ", ".join(f"{len(listed):,} {text(kind)}" for kind, listed in by_kind.items())
    return f'<div class="verdict failed">{card("Needs attention", body, note)}</div>'


def _tiles(figures: Figures) -> str:
    whole = figures["totals"][0]
    unfinished = sum(
        row["jobs"]
        for row in figures["states"]
        if row["state"] not in ("done", "failed", "cancelled")
    )
    tiles = (
        ("", f"{unfinished:,}", "unfinished jobs"),
        ("running", f"{whole['running'] or 0:,}", "workunits running"),
        ("", f"{whole['unsent'] or 0:,}", "unsent"),
        ("done", f"{whole['done'] or 0:,}", f"done of {whole['workunits'] or 0:,}"),
        ("failed" if whole["failed"] else "", f"{whole['failed'] or 0:,}", "failed"),
        ("", _core_time(whole), "of core time"),
    )
    shown = "".join(
        f'<div class="tile {kind}"><b>{figure}</b><span class="faint">{label}</span></div>'
        for kind, figure, label in tiles
    )
    return f'<div class="tiles">{shown}</div>'


def _core_time(row: TotalsRow) -> str:
    seconds = row["core_seconds"]
    return f"{seconds / 3600:,.0f} h" if seconds >= 36000 else duration(seconds)


def _history(figures: Figures) -> Iterator[str]:
    step, rows = figures["step"], figures["throughput"]
    good, bad = (sum(row[field] for row in rows) for field in ("good_runs", "bad_runs"))
    per = f"{step // 3600:d} h" if step >= 3600 else f"{step // 60:d} min"
    yield card(
        f"Throughput <span class='faint'>runs per {per.removeprefix('1 ')}</span>",
        throughput_chart(rows, step)
        if good or bad
        else nothing(f"No run has ended since {clock(rows[0]['time'])}."),
        _key(done=f"{good:,} good", failed=f"{bad:,} bad"),
    )
    whose = "Your unsent workunits" if figures["scientist"] else "Unsent workunits"
    for pool in figures["pools"]:
        if levels := [row for row in figures["unsent"] if row["subproject"] == pool["subproject"]]:
            yield card(
                f"{whose} in {text(pool['subproject'])}",
                unsent_chart(levels, step, pool),
                _key(
                    level=f"{pool['unsent']:,} now",
                    min=f"MIN {pool['min']:,}",
                    max=f"MAX {pool['max']:,}",
                ),
            )


def _causes(causes: list[CauseRow]) -> str:
    rows = [
        (
            f"{text(each['cause'])}<small>{text(each['detail'])}</small>",
            _named(each),
            number(each["jobs"]),
            number(each["workunits"]),
            bar(causes[0]["workunits"], failed=each["workunits"]),
        )
        for each in causes
    ]
    headings = ("Cause", "~Most of all in", ">Jobs", ">Workunits", "~")
    return card("Top failure causes", grid(headings, (("", row) for row in rows))) if rows else ""


def _totals(figures: Figures) -> Iterator[str]:
    def largest_first(by: str) -> list[TotalsRow]:
        rows = (row for row in figures["totals"] if row["by"] == by)
        return sorted(rows, key=lambda row: -row["core_seconds"])

    yield _of_jobs("Subproject", largest_first("subproject"))
    if not figures["scientist"]:
        yield _of_jobs("Scientist", largest_first("scientist"))
    yield _cards([_of_runs("App", largest_first("app")), _of_runs("CE", largest_first("ce"))])


def _of_jobs(noun: str, rows: list[TotalsRow]) -> str:
    counts: Final = ("jobs", "workunits", "unsent", "running", "done", "failed", "cancelled")
    headings = (">~Jobs", ">~Workunits", ">~Unsent", ">Running", ">Done", ">Failed", ">~Cancelled")
    cells = (
        [text(row["name"]), _bar(row), *(number(row[of]) for of in counts), _core_time(row)]
        for row in rows
    )
    table = grid((noun, "~Progress", *headings, ">~Core time"), (("", each) for each in cells))
    return card(f"By {noun.lower()}", table)


def _of_runs(noun: str, rows: list[TotalsRow]) -> str:
    counts: dict[Literal["running", "good_runs", "bad_runs"], str]
    counts = {"running": ">~Running"} if noun == "CE" else {}
    counts.update({"good_runs": ">Good runs", "bad_runs": ">Bad runs"})
    cells = (
        [
            text(row["name"]).replace("/", "/<wbr>"),
            *(number(row[of]) for of in counts),
            _core_time(row),
        ]
        for row in rows
    )
    table = grid((noun, *counts.values(), ">Core time"), (("", each) for each in cells))
    return card(f"By {noun.replace('App', 'app')}", table if rows else nothing("Nothing has run."))


def _bar(row: TotalsRow | JobSummaryRow, percent: float | None = None) -> str:
    """A progress bar. A job's `percent` counts its runs against the plan, for waves."""
    whole = row["workunits"] or 0
    parts: dict[str, float] = {
        state: row[state] or 0 for state in ("done", "failed", "cancelled", "running")
    }
    if percent is not None:
        parts["done"] = whole * min(100, percent) / 100
    return bar(whole, **parts)


def _waves(figures: Figures) -> Iterator[str]:
    by_job: dict[str, list[WaveRow]] = {}
    for row in figures["waves"]:
        by_job.setdefault(row["id"], []).append(row)
    for job in [job for job in figures["jobs"] if job["id"] in by_job][:_MOST_WAVE_CHARTS]:
        title = f"Waves of {_named(job)} {badge(job['state'])}"
        key = _key(done="done", failed="failed", open="not yet")
        yield card(title, wave_chart(by_job[job["id"]]), key)


def _listed_states(figures: Figures) -> list[str]:
    return list(dict.fromkeys(job["state"] for job in figures["jobs"] if job["state"].isalpha()))


def _filter_rules(figures: Figures) -> str:
    return "".join(
        f"#only-{state}:checked ~ div tbody tr:not(.{state}) {{ display: none }}\n"
        for state in _listed_states(figures)
    )


def _jobs(figures: Figures) -> str:
    jobs = figures["jobs"]
    states = [job["state"] for job in jobs]
    counts = {"all": len(jobs), **{each: states.count(each) for each in _listed_states(figures)}}
    choices = "".join(
        f'<input type="radio" name="only" id="only-{state}"{" checked" * (state == "all")}>'
        f'<label class="badge {state}" for="only-{state}">{state} {count:,}</label>'
        for state, count in counts.items()
    )
    waves = {row["id"]: row for row in figures["waves"]}
    headings = (
        *("Job", "State", "Progress", ">~Done", ">~Running", ">~Failed", ">~Rate", ">~Left"),
        *("~Owner", "~Submitted"),
    )
    table = grid(headings, ((job["state"], _job_cells(job, waves.get(job["id"]))) for job in jobs))
    everything = figures["totals"][0]["jobs"] or 0
    note = f"the first {len(jobs):,} of {everything:,}" if len(jobs) < everything else ""
    return card("Jobs", choices + table, note)


def _job_cells(job: JobSummaryRow, wave: WaveRow | None) -> tuple[str, ...]:
    reason = f"<small>{text(job['reason'])}</small>" if job["reason"] else ""
    stage = f"<small>wave {wave['wave']:,} of {wave['planned']:,}</small>" if wave else ""
    return (
        _named(job) + reason,
        badge(job["state"]),
        f"{_bar(job, job['percent'])}{int(job['percent'])} %{stage}",
        f'{job["done"]:,} <span class="faint">/ {job["workunits"]:,}</span>',
        number(job["running"]),
        number(job["failed"]),
        rate(job["rate"]),
        duration(job["seconds_left"]),
        f"{text(job['scientist'])}<small>{text(job['subproject'])}</small>",
        clock(job["submitted"]),
    )
