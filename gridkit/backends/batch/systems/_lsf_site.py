"""How an LSF site is set up: its parameters, queues and hosts."""

from __future__ import annotations

import math
import re

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import BatchQueue, ClusterLimits
from gridkit.base.units import parse_size
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from gridkit.backends.batch.scheduler import Run

_UNLIMITED = 10**9  # limits on waiting jobs show as refusals
_FAILED = (255,)
_STATES = {"Open:Active": scheduler.OPEN, "Closed:Active": scheduler.DRAINING}
_USABLE = ("ok", "closed", "closed_Full", "closed_Busy", "closed_Excl", "closed_CU_excl")


class SiteLimits(ClusterLimits):
    reserves_per_task: bool
    # Time limits shrink on faster hosts, so they are stated for this one. Empty if they do not.
    fastest_model: str


def read_limits(run: Run) -> SiteLimits:
    said, hosts = _parameters(run), _table(run("lshosts", "-w"), "HOST_NAME")
    if not said.get("MAX_JOB_ARRAY_SIZE", "").isdecimal():
        raise ProgramFailed("bparams did not give MAX_JOB_ARRAY_SIZE")
    factors = _factors(hosts, "model")
    is_scaled = said.get("ABS_RUNLIMIT") != "Y" and len(set(factors.values())) > 1
    master = re.search(r"My (?:master|management host) name is (\S+)", run("lsid"))
    return SiteLimits(
        array_size=int(said["MAX_JOB_ARRAY_SIZE"]),
        job_count=_UNLIMITED,
        controller=master[1] if master else "",
        reserves_per_task=any(
            said.get(f"RESOURCE_RESERVE_PER_{n}") == "Y" for n in ("TASK", "SLOT")
        ),
        fastest_model=max(factors, key=factors.__getitem__) if is_scaled else "",
    )


def read_queues(run: Run) -> dict[str, BatchQueue]:
    text, site = run("bqueues", "-l"), _Site(run)
    blocks = re.split(r"(?m)^QUEUE: *(\S+)", text)
    return {name: site.queue(block) for name, block in zip(blocks[1::2], blocks[2::2])}


class _Site:
    """The hosts at one look."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._slots = {
            row["HOST_NAME"]: row for row in _table(run("bhosts", "-w", "-X"), "HOST_NAME")
        }
        self._hosts = {row["HOST_NAME"]: row for row in _table(run("lshosts", "-w"), "HOST_NAME")}
        rows = self._hosts.values()
        self._factors = {**_factors(rows, "model"), **_factors(rows, "HOST_NAME")}
        self._fastest = max(self._factors.values(), default=1)
        # A host's first GPU is on its own line, and each of the rest on an indented one.
        listed = run("lshosts", "-gpu", "-w", harmless=_FAILED)
        devices = re.findall(r"(?m)^(\S+) +\d+ .*((?:\n +\d+ .*)*)", listed)
        self._gpus = {host: 1 + more.count("\n") for host, more in devices}
        self._answers: dict[str, str] = {}

    def _once(self, name: str, *words: str) -> str:
        if name not in self._answers:
            self._answers[name] = self._run(name, *words)
        return self._answers[name]

    def queue(self, text: str) -> BatchQueue:
        from gridkit.node.hooks.lsf import limits_in

        counts, limits = _table(text, "PRIO")[0], limits_in(text.split("MAXIMUM LIMITS:")[-1])
        state = counts["STATUS"]
        is_open = state.startswith("Open")
        times = (
            self._seconds(key, limits[key]) for key in ("RUNLIMIT", "CPULIMIT") if key in limits
        )
        queue = BatchQueue(
            is_default="This is the default queue" in " ".join(text.split()),
            state=_STATES.get(state, scheduler.QUEUEING if is_open else scheduler.CLOSED),
            seconds=min(times, default=0),
            running=int(counts["RUN"]),
            waiting=int(counts["PEND"]),
        )
        number, unit, _ = limits.get("MEMLIMIT", ("", "", ""))
        most = _megabytes(number + (unit or "K")) or _UNLIMITED
        for name in sorted(self._members(re.findall(r"(?m)^HOSTS: *(.*)", text)[0])):
            row = self._slots[name]
            host = self._hosts.get(name, {})
            slots = _count(row["MAX"] if row["MAX"] != "-" else host.get("ncpus", ""), 0)
            shape = [slots, min(most, _megabytes(host.get("maxmem", ""))), self._gpus.get(name, 0)]
            if all(shape[:2]) and shape not in queue.shapes:
                queue.shapes = [*queue.shapes, shape]
            queue.usable += slots if row["STATUS"] in _USABLE else 0
            queue.idle += max(0, slots - int(row["NJOBS"])) if row["STATUS"] == "ok" else 0
        queue.usable = min(queue.usable, _count(counts["MAX"]), _count(counts["JL/U"]))
        queue.idle = max(0, min(queue.idle, queue.usable, _count(counts["MAX"]) - queue.running))
        return queue

    def _members(self, listed: str) -> set[str]:
        """The hosts of a list such as `fast+2 big/ ~wn7`."""
        chosen: set[str] = set()
        excluded: set[str] = set()
        for sign, name, is_group in re.findall(r"(~?)([^\s~+/]+)(/?)\S*", listed):
            names = [*self._slots] if name in ("all", "others") else [name]
            if is_group:
                groups = self._once("bmgroup", "-r", "-w")
                names = " ".join(re.findall(rf"(?m)^{re.escape(name)} (.*)", groups)).split()
                names = [*self._slots] if "all" in names else names
            (excluded if sign else chosen).update(names)
        return (chosen - excluded) & self._slots.keys()

    def _seconds(self, key: str, limit: tuple[str, str, str]) -> int:
        """What the limit comes to on the fastest host, in whole minutes."""
        minutes, named = float(limit[0]), limit[2]
        if named and named not in self._factors:
            models = re.findall(r"(?m)^ *(\S+) +([\d.]+)", self._once("lsinfo", "-m"))
            self._factors.update((model, float(factor)) for model, factor in models)
        factor = self._factors.get(named, self._fastest) / self._fastest
        if factor != 1 and key == "RUNLIMIT" and _parameters(self._once).get("ABS_RUNLIMIT") == "Y":
            factor = 1
        return 60 * max(1, math.floor(minutes * factor))


def _parameters(run: Callable[..., str]) -> dict[str, str]:
    found = re.findall(r"(?m)^\s*(\w+) *= *(\S+)", run("bparams", "-a"))
    return {name: value.upper() for name, value in found}


def _table(text: str, first: str) -> list[dict[str, str]]:
    """The rows under the heading that starts with `first`, up to an empty line."""
    found = re.search(rf"(?m)^ *({first} .*)((?:\n.+)*)", text)
    if not found:
        raise ProgramFailed(f"LSF's answer has no {first}: {text[:100]!r}")
    return [dict(zip(found[1].split(), line.split())) for line in found[2].split("\n")[1:]]


def _factors(hosts: Iterable[Mapping[str, str]], key: str) -> dict[str, float]:
    known = (row for row in hosts if re.fullmatch(r"[\d.]*[1-9][\d.]*", row.get("cpuf", "")))
    return {row[key]: float(row["cpuf"]) for row in known}


def _count(text: str, otherwise: int = _UNLIMITED) -> int:
    return int(text) if text.isdecimal() else otherwise


def _megabytes(text: str) -> int:
    return parse_size(text) >> 20 if re.fullmatch(r"[\d.]+[KMGT]B?", text) else 0
