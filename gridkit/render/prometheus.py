"""A site's figures in Prometheus's text format. All are gauges: erasing a job lowers the totals."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Literal

    from gridkit.base.answers import Figures

    # A metric's name and help, and a sample's labels and value.
    Sample = tuple[str, str, dict[str, object], float]

_COUNTS = ("unsent", "running", "done", "failed", "cancelled")
# By field of the totals: the metric, its help, and what tells it from the metric's other samples.
_TOTALS: dict[str, tuple[str, str, dict[str, str]]] = {
    "jobs": ("stored_jobs", "Jobs that have not been erased", {}),
    "workunits": ("planned_workunits", "Workunits planned", {}),
    **{state: ("workunits", "Workunits made so far", {"state": state}) for state in _COUNTS},
    "good_runs": ("runs", "Attempts that have ended", {"outcome": "good"}),
    "bad_runs": ("runs", "Attempts that have ended", {"outcome": "bad"}),
    "core_seconds": ("core_seconds", "Run time multiplied by cores", {}),
}
_POOLS: dict[Literal["unsent", "min", "max"], str] = {
    "unsent": "Unsent workunits that count against MIN and MAX",
    "min": "The level under which the feeder refills",
    "max": "The level to which the feeder refills",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"'})


def metric_lines(figures: Figures) -> Iterator[str]:
    metrics: dict[tuple[str, str], dict[str, float]] = {}
    for name, summary, labels, value in _samples(figures):
        pairs = [
            f'{key}="{printable(str(text)).translate(_ESCAPES)}"' for key, text in labels.items()
        ]
        series = f"{{{','.join(pairs)}}}" if pairs else ""
        # Two texts may print alike, and a series that comes twice spoils the whole file.
        samples = metrics.setdefault((f"gridkit_{name}", summary), {})
        samples[series] = samples.get(series, 0) + value
    for (name, summary), samples in metrics.items():
        yield f"# HELP {name} {summary}."
        yield f"# TYPE {name} gauge"
        yield from (f"{name}{series} {value}" for series, value in samples.items())


def _samples(figures: Figures) -> Iterator[Sample]:
    yield "timestamp_seconds", "When these figures were gathered", {}, round(figures["time"])
    yield "attention_items", "Things that need attention", {}, len(figures["attention"])
    for site in figures.get("health", ()):
        summary = "When a dispatcher last finished a pass, or 0"
        yield "dispatcher_last_pass_timestamp_seconds", summary, {}, round(site["last_pass"] or 0)
        yield "disk_free_bytes", "Free space in the site's home", {}, site["free_bytes"]
        summary = "Time since the oldest waiting job was submitted, or 0"
        yield "oldest_waiting_job_age_seconds", summary, {}, site["oldest_waiting_seconds"]
    for ce in figures.get("ces", ()):
        yield "ce_up", "Whether a CE worked at the last look", {"ce": ce["name"]}, int(ce["up"])
        yield "ce_open", "Whether a CE is open to new work", {"ce": ce["name"]}, int(ce["open"])
    for state in figures["states"]:
        yield "jobs", "Jobs by state", {"state": state["state"]}, state["jobs"]
    for row in figures["totals"]:
        by = row["by"]
        for field, (name, summary, labels) in _TOTALS.items():
            if isinstance(value := row.get(field), (int, float)):
                yield f"{by}_{name}", f"{summary}, by {by}", {by: row["name"], **labels}, value
    for pool in figures["pools"]:
        for level, summary in _POOLS.items():
            yield (
                f"pool_{level}_workunits",
                summary,
                {"subproject": pool["subproject"]},
                pool[level],
            )
    for outcome in ("good", "bad"):
        runs = sum(
            each["good_runs"] if outcome == "good" else each["bad_runs"]
            for each in figures["throughput"]
        )
        yield "period_runs", "Attempts that ended in the period", {"outcome": outcome}, runs
    for cause in figures["causes"]:
        summary = "Failed workunits, by the commonest causes"
        yield "cause_workunits", summary, {"cause": cause["cause"]}, cause["workunits"]
    for job in figures["jobs"]:
        if not job["ended"]:
            named: dict[str, object] = {"id": job["id"], "name": job["name"]}
            ratio = round(job["percent"] / 100, 3)
            yield "job_progress_ratio", "Progress of each unfinished job", named, ratio
