"""LSF: a job starter and a post-execution command, both as the job's user."""

from __future__ import annotations

import os
import re
import time

from gridkit.base.units import parse_size
from gridkit.node import system
from gridkit.node.hooks.hook import Hook, scaled, variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.features.job import Allocation

    Limit = tuple[str, str, str]  # a number, its unit, and the host or model that it is for

_HEADINGS = r"(?m)^ *((?:[A-Z]+LIMIT *)+)\n(.*)"
_VALUE = r"(?<!\S)([\d.]+)(?: (min|[KMGT]B?)\b)?(?: of (\S+))?"
_STARTED = r"(?m)^\w{3} (\w{3}) +(\d+) (\d+):(\d+):(\d+)(?: (\d{4}))?: (?:\[\d+\] )?[Ss]tarted "
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"


class LsfHook(Hook):
    def job_id(self) -> str:
        index = os.environ.get("LSB_JOBINDEX") or "0"
        return variable("LSB_JOBID") + ("" if index == "0" else f"[{index}]")

    def describe(self, job: Allocation) -> None:
        words = os.environ.get("LSB_MCPU_HOSTS", "").split()
        slots = [(host, int(count)) for host, count in zip(words[::2], words[1::2])]
        # A job starter runs on the first of the job's hosts.
        self._host = slots[0][0] if slots else os.uname().nodename
        job.cores = sum(count for host, count in slots if host == self._host) or None
        share = job.cores / sum(count for _, count in slots) if job.cores else 1
        text = self._ask("bjobs", "-l", job.job_id)
        if not text.lstrip().startswith("Job <"):
            raise ValueError("bjobs does not list the job")
        limits = limits_in(text)
        if not {"RUNLIMIT", "CPULIMIT", "MEMLIMIT"} <= limits.keys():
            limits = {**limits_in(self._ask("bqueues", "-l", variable("LSB_QUEUE"))), **limits}
        job.start = start_in(text, time.time()) or job.start
        if "MEMLIMIT" in limits:
            number, unit, _ = limits["MEMLIMIT"]
            job.memory = parse_size(number + (unit or "K"))
        job.wall = self._real_seconds(limits.get("RUNLIMIT"), may_be_absolute=True)
        job.cpu = scaled(self._real_seconds(limits.get("CPULIMIT")), share)

    def _real_seconds(self, limit: Limit | None, *, may_be_absolute: bool = False) -> float | None:
        """A limit in real seconds. One that names this host is scaled for it already."""
        if not limit:
            return None
        seconds, named = float(limit[0]) * 60, limit[2]
        if not named or system.is_this_host(named, self._host):
            return scaled(seconds, 1)
        if may_be_absolute and re.search(r"ABS_RUNLIMIT\s*=\s*[Yy]", self._ask("bparams", "-a")):
            return scaled(seconds, 1)
        models = dict(re.findall(r"(?m)^\s*(\S+)\s+([\d.]+)", self._ask("lsinfo", "-m")))
        stated_for = float(models[named]) if named in models else self._factor_of_host(named)
        return scaled(seconds, stated_for / self._factor_of_host(self._host))

    def _factor_of_host(self, host: str) -> float:
        rows = [line.split() for line in self._ask("lshosts", "-w", host).strip().splitlines()]
        factor = float(dict(zip(*rows[:2])).get("cpuf", 0)) if len(rows) > 1 else 0
        if not factor:
            raise ValueError(f"lshosts gives no CPU factor for {host}")
        return factor

    def _ask(self, *command: str) -> str:
        if not os.geteuid():  # the environment is the job's, which root must not follow
            return self.ask(*command)
        wanted = ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR", "TZ")
        variables = {name: os.environ[name] for name in wanted if name in os.environ}
        path = f"{variables.get('LSF_BINDIR', '')}:{self.settings.path}"
        return self.ask(*command, PATH=path, **variables)


def limits_in(text: str) -> dict[str, Limit]:
    """Parse the limits. The first of a name wins: a queue's default, before its maximum."""
    limits: dict[str, Limit] = {}
    for headings, line in re.findall(_HEADINGS, text):
        names, values = headings.split(), re.findall(_VALUE, line)
        if len(names) == len(values):
            limits = {**dict(zip(names, values)), **limits}
        elif {"RUNLIMIT", "CPULIMIT"}.intersection(names):
            raise ValueError(f"{line.strip()!r} cannot be read as {' '.join(names)}")
    return limits


def start_in(text: str, now: float) -> float | None:
    """Parse the time of the last start, as a job may be requeued. The year may be missing."""
    for month, *numbers, year in re.findall(_STARTED, text)[-1:]:
        day, hour, minute, second = map(int, numbers)
        this_year = time.localtime(now).tm_year
        for each in [int(year)] if year else [this_year, this_year - 1]:
            date = (each, _MONTHS.index(month) // 3 + 1, day)
            start = time.mktime((*date, hour, minute, second, 0, 0, -1))
            if start < now + 86400:
                return min(start, now)
    return None


HOOK = LsfHook
