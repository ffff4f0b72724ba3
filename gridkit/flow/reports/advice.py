"""What an ended job should ask for next time, from what its workunits have used."""

from __future__ import annotations

import math

from gridkit.bundle import records
from gridkit.state.tables import history, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.base.answers import Advice
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.jobs.template import Template
    from gridkit.state.tables.jobs import JobRow

    Request = tuple[str, str, str]  # an attribute, its value, and the reason

_NOTABLE_MEGABYTES = 100
_NOTABLE_SECONDS = 300
_NOTABLE_CORES = 1.5
_LEAST_SPARE_MEGABYTES = 400
_CPU_SAMPLE_SECONDS = 0.5  # a shorter attempt says little about the cores that it can use
_NEAR = 0.9  # of a limit
_OPTIONS = {"RequestMemory": "--memory", "Deadline": "--deadline", "CpuNumber": "--cores"}
_ATTRIBUTES = (*_OPTIONS, "NodeNumber", "CpuLimit")

# The causes with which a workunit fails for want of something.
_LACKS = {
    "memory": records.OUT_OF_MEMORY,
    "time": records.PAST_DEADLINE,
    "batch time": records.OUT_OF_TIME,
    "cpu": records.PAST_CPU_LIMIT,
}


class Use:
    """The most that any of a job's attempts has used."""

    def __init__(self, site: Site, job: JobRow) -> None:
        sql = """SELECT total(verdict = 'done'), max(peak_memory), max(seconds), max(cpu_seconds),
                        max(CASE WHEN seconds >= ? THEN cpu_seconds / seconds END)
                 FROM attempts WHERE job = ?"""
        figures = site.store.execute(sql, _CPU_SAMPLE_SECONDS, job.key).fetchone()
        done, peak, self.seconds, self.cpu_seconds, self.cores = (each or 0 for each in figures)
        self.megabytes = peak / 2**20
        # Otherwise some workunit that was not measured may need what was asked for.
        self.is_complete = job.state == "done" and done >= job.total
        sql = "SELECT cause FROM causes WHERE job = ? AND failure"
        causes = "\n".join(site.store.column(sql, job.key))
        self.lacks = {what for what, words in _LACKS.items() if words in causes}

    def is_notable(self) -> bool:
        return bool(self.lacks) or (
            self.megabytes >= _NOTABLE_MEGABYTES
            or self.seconds >= _NOTABLE_SECONDS
            or self.cores >= _NOTABLE_CORES
        )


def advice_for(site: Site, job: JobRow) -> Advice | None:
    """None if there is nothing worth saying."""
    use = Use(site, job)
    if not use.is_notable():  # The text tells this without the cost of loading a plan.
        text = site.record(job.id).ad.lower()
        if not (use.is_complete and any(name.lower() in text for name in _ATTRIBUTES)):
            return None
    return _advice(site, job, use)


def _advice(site: Site, job: JobRow, use: Use) -> Advice | None:
    from gridkit.classad import parse_ad
    from gridkit.jobs.command import has_command

    plan = site.plan(job.id)
    ad = parse_ad(plan.job.ad, job.id)
    varies = any(name.lower() in plan.placeholders.dependents(ad) for name in _ATTRIBUTES)
    first = workunits.by_index(site.store, job, [0]).get(0)
    if first and not (varies or plan.job.nodes):
        requests = list(_requests(use, plan.template(0, first.line)))
    else:
        requests = list(_for_the_needy(site, job, plan, use))
    if not requests:
        return None
    # A remote client sends a command as JDL, so Command is the only sign of one.
    is_one_line = plan.job.is_one_line or (plan.job.remote and has_command(ad))
    spell = _as_option if is_one_line else _as_jdl
    return {
        "why": "; ".join(dict.fromkeys(why for *_, why in requests)),
        "words": " ".join(spell(name, value) for name, value, _ in requests),
    }


def _for_the_needy(site: Site, job: JobRow, plan: Plan, use: Use) -> Iterator[Request]:
    """Where workunits ask for different things: what the first that ran short should ask for."""
    for unit in workunits.in_state(site.store, job, workunits.FAILED, 100) if use.lacks else ():
        last = history.last_attempt(site.store, job, unit.idx)
        if last and (lacks := {what for what, words in _LACKS.items() if words in last.cause}):
            use.lacks, use.megabytes, use.seconds = lacks, last.peak_memory / 2**20, last.seconds
            use.cores, use.cpu_seconds = 0, last.cpu_seconds
            for name, value, why in _requests(use, plan.template(unit.idx, unit.line)):
                yield name, value, f"for workunit {unit.idx}, {why}"
            return


def _requests(use: Use, asked: Template) -> Iterator[Request]:
    yield from _memory(use, asked.memory)
    yield from _time(use, asked.deadline)
    if "cpu" in use.lacks and use.cpu_seconds >= asked.cpu_limit > 0:
        yield "CpuLimit", _time_text(2 * asked.cpu_limit), "the CPU limit was too low"
    wanted = max(1, math.ceil(use.cores - 0.25))
    is_short = wanted > asked.cpus and use.cores >= _NOTABLE_CORES
    if is_short or (use.is_complete and use.cores and 2 * wanted <= asked.cpus):
        yield "CpuNumber", str(wanted), f"it kept {use.cores:.1f} cores busy, and had {asked.cpus}"


def _memory(use: Use, asked: int) -> Iterator[Request]:
    peak = use.megabytes
    if "memory" in use.lacks:
        if known := max(asked, peak):
            yield "RequestMemory", _size_text(2 * known), f"{known:,.0f} MB of memory ran out"
        return
    wanted = max(_NOTABLE_MEGABYTES, 1.25 * peak)
    is_short = peak > _NEAR * asked if asked else peak >= _NOTABLE_MEGABYTES
    is_measured = use.is_complete and (peak or use.cpu_seconds)
    if is_short or (is_measured and asked >= max(2 * wanted, wanted + _LEAST_SPARE_MEGABYTES)):
        why = f"memory peaked at {peak:,.0f} MB" if peak >= 1 else "little memory was used"
        yield "RequestMemory", _size_text(wanted), why


def _time(use: Use, asked: int) -> Iterator[Request]:
    longest = use.seconds
    if use.lacks & {"time", "batch time"}:
        if known := asked or longest:
            yield "Deadline", _time_text(2 * known), f"{_time_text(known)} was too little time"
        return
    wanted = max(2 * longest, _NOTABLE_SECONDS)
    if longest > _NEAR * asked if asked else longest >= _NOTABLE_SECONDS:
        wanted = 2 * longest
    elif not (use.is_complete and asked >= 4 * wanted):
        return
    yield "Deadline", _time_text(wanted), f"the longest took at most {_time_text(longest)}"


def _size_text(megabytes: float) -> str:
    """Rounded up to a figure that one would type."""
    if megabytes > 4000:
        return f"{math.ceil(megabytes / 1024)}G"
    rounded = (
        50 * math.ceil(megabytes / 50) if megabytes <= 1000 else 256 * math.ceil(megabytes / 256)
    )
    return f"{rounded}M" if rounded % 1024 else f"{rounded // 1024}G"


def _time_text(seconds: float) -> str:
    size, unit = (1, "s") if seconds < 120 else (60, "m") if seconds <= 7200 else (3600, "h")
    return f"{math.ceil(seconds / size)}{unit}"


def _as_jdl(name: str, value: str) -> str:
    return f"{name} = {value};" if value.isdecimal() else f'{name} = "{value}";'


def _as_option(name: str, value: str) -> str:
    return f"{_OPTIONS[name]} {value}" if name in _OPTIONS else f"--set '{name}=\"{value}\"'"
