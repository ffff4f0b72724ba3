"""How a Grid Engine site is set up: its queues, parallel environments and resources."""

from __future__ import annotations

import re
import time

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import BatchQueue, ClusterLimits
from gridkit.backends.batch.systems._words import indexes_in
from gridkit.base.unix.programs import ProgramFailed, TooMuchOutput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any
    from xml.etree.ElementTree import Element

    from gridkit.backends.batch.scheduler import Run

MEMORY, GPUS, WHOLE_NODE = "memory", "gpus", "whole node"  # the uses of a resource

_UNLIMITED = 10**9
_TIMES = ("h_rt", "s_rt", "h_cpu", "s_cpu")  # a slot's processor time passes as fast as the clock
_MEMORY = r"h_(vmem|rss|data)|(m_)?mem_free|virtual_free|[rm]?mem|memory|ram(_free)?|mem_req\w*"


class SiteLimits(ClusterLimits):
    environments: Mapping[str, str]  # each queue's parallel environment for one node
    # For each queue, those that it has of the resources that are consumable or forced.
    resources: Mapping[str, Mapping[str, Mapping[str, Any]]]


def xml_of(text: str) -> Element:
    from xml.etree import ElementTree

    try:
        return ElementTree.fromstring(text[max(0, text.find("<?xml")) :])
    except ElementTree.ParseError:
        raise ProgramFailed(f"qstat's answer cannot be read: {text[:100]!r}") from None


def read_limits(run: Run, user: str) -> SiteLimits:
    counted = _resources(run)
    resources: dict[str, dict[str, Any]] = {}
    for name, instance in _instances(run, user, [*counted]).items():
        offered = {each: counted[each] for each in _offers(instance) if each in counted}
        resources.setdefault(name.partition("@")[0], {}).update(offered)
    # max_jobs and max_u_jobs count an array as one job, so only a refusal shows them.
    tasks = _values(run("qconf", "-sconf"), "max_aj_tasks")
    return SiteLimits(
        array_size=(int(tasks[0]) if tasks else 0) or _UNLIMITED,
        job_count=_UNLIMITED,
        controller=run("qconf", "-sss", harmless=(1,)).strip(),
        environments=_environments(run),
        resources=resources,
    )


def read_queues(run: Run, user: str) -> dict[str, BatchQueue]:
    counted = _resources(run)
    gpus, exclusive = (names_for(use, counted) for use in (GPUS, WHOLE_NODE))
    instances = _instances(run, user, [*_TIMES, "mem_total", *gpus, *exclusive])
    offers = {name: _offers(instance) for name, instance in instances.items()}
    installed = _gpu_counts(run, [name for name in offers if offers[name].keys() & gpus], gpus)
    found: dict[str, BatchQueue] = {}
    for name, instance in instances.items():
        total, used = (int(instance.findtext(f"slots_{each}", "0")) for each in ("total", "used"))
        seconds = min(_seconds(offers[name].get(each, "")) for each in _TIMES)
        queue = found.setdefault(name.partition("@")[0], BatchQueue(state=scheduler.QUEUEING))
        queue.seconds = max(queue.seconds, seconds)
        queue.whole_nodes |= bool(offers[name].keys() & exclusive)
        shape = [total, _megabytes(offers[name].get("mem_total", "")), installed.get(name, 0)]
        if shape[1] and shape not in queue.shapes:  # a host that is down shows no memory
            queue.shapes = [*queue.shapes, shape]
        state = instance.findtext("state", "")
        if not re.search("[cdEosu]", state):  # otherwise it is out until somebody acts
            queue.usable += total
            queue.idle += 0 if state else max(0, total - used)
            queue.state = scheduler.OPEN
    for name, queue in found.items():
        queue.seconds %= _UNLIMITED
        queue.is_default = name == "all.q" or len(found) == 1
    return found


def read_crowd(run: Run, prefix: str) -> dict[str, tuple[int, int, float]]:
    """A waiting job that names no queue counts in each."""
    from datetime import datetime
    from fnmatch import fnmatchcase

    found = dict.fromkeys(run("qconf", "-sql", harmless=(1,)).split(), (0, 0, 0.0))
    try:
        text = run("qstat", "-xml", "-r", "-s", "pr", "-u", "*", variables={"TZ": "UTC"})
    except TooMuchOutput:
        return {}
    for job in xml_of(text).iter("job_list"):
        node, state = job.findtext("queue_name"), job.findtext("state")
        if job.findtext("JB_name", "").startswith(prefix) or not (node or state == "qw"):
            continue
        count = sum(map(len, indexes_in(job.findtext("tasks", "")))) or 1
        more = (count, 0, 0.0)
        if not node:
            since = datetime.fromisoformat(f"{job.findtext('JB_submission_time', '')[:19]}+00:00")
            more = (0, count, count * max(0, time.time() - since.timestamp()))
        asked = [node] if node else [each.text or "" for each in job.iter("hard_req_queue")]
        for name, (running, waiting, waited) in found.items():
            if any(fnmatchcase(name, each.partition("@")[0]) for each in asked or "*"):
                found[name] = (running + more[0], waiting + more[1], waited + more[2])
    return found


def _values(text: str, key: str) -> list[str]:
    return re.findall(rf"(?m)^{key} +(.*?) *$", re.sub(r" *\\\n *", " ", text))


def _instances(run: Run, user: str, resources: Sequence[str]) -> dict[str, Element]:
    """Each queue on each host, unless it is only for interactive jobs."""
    asked = ",".join(resources) or "slots"
    listing = xml_of(run("qstat", "-f", "-xml", "-F", asked, "-s", "h", "-u", user))
    every = listing.iter("Queue-List")
    return {each.findtext("name", ""): each for each in every if each.findtext("qtype") != "I"}


def _offers(instance: Element) -> dict[str, str]:
    return {each.get("name", ""): each.text or "" for each in instance.iter("resource")}


def _resources(run: Run) -> dict[str, dict[str, Any]]:
    """Those that a job has to ask for, or else gets the default of."""
    found: dict[str, dict[str, Any]] = {}
    rows = (line.split() for line in run("qconf", "-sc").splitlines() if line[:1] != "#")
    for name, _, kind, relation, requestable, consumable, default, *_ in filter(None, rows):
        is_forced, use = requestable == "FORCED", ""
        if kind == "MEMORY" and re.fullmatch(_MEMORY, name):
            use = MEMORY
        elif kind in ("INT", "DOUBLE", "RSMAP") and re.match("(?i)(?!.*mem).*(gpu|cuda)", name):
            use = GPUS
        elif relation == "EXCL" and is_forced:
            use = WHOLE_NODE
        if is_forced or (consumable != "NO" and requestable != "NO"):
            found[name] = {"use": use, "forced": is_forced, "consumable": consumable}
            found[name]["megabytes"] = _megabytes(default) if kind == "MEMORY" else 0
    return found


def names_for(use: str, resources: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The shortest first."""
    return sorted((name for name in resources if resources[name]["use"] == use), key=len)


def _gpu_counts(run: Run, instances: Sequence[str], gpus: Sequence[str]) -> dict[str, int]:
    """qstat shows only the free ones. The queue, its host or both may say how many there are."""
    words = [word for each in instances for word in ("-sq", each, "-se", each.partition("@")[2])]
    values = _values(run("qconf", *words), "complex_values") if words else []
    amount = rf"(?:^|[ ,])(?:{'|'.join(map(re.escape, gpus))})=(\d+)"
    stated = [max(map(int, re.findall(amount, each)), default=_UNLIMITED) for each in values]
    return {
        name: min(both) % _UNLIMITED for name, *both in zip(instances, stated[::2], stated[1::2])
    }


def _environments(run: Run) -> dict[str, str]:
    names = re.findall(r"(?m)^\S+$", run("qconf", "-spl", harmless=(1,)))
    if not names:
        return {}
    text = run("qconf", *(word for name in names for word in ("-sp", name)))
    described = zip(_values(text, "user_lists"), _values(text, "allocation_rule"), names)
    # First those that are open to all, and have no MPI library's start-up.
    ranked = sorted(
        (users != "NONE", "mpi" in name.lower(), name)
        for users, rule, name in described
        if rule == "$pe_slots"
    )
    text, found = run("qconf", "-sq", "*"), {}
    for queue, listed in zip(_values(text, "qname"), _values(text, "pe_list")):
        offered = [name for *_, name in ranked if name in re.split(r"[ ,=\[\]]", listed)]
        if offered:
            found[queue] = offered[0]
    return found


def _seconds(text: str) -> int:
    parts = map(int, reversed(re.findall(r"\d+", text)))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400))) or _UNLIMITED


def _megabytes(text: str) -> int:
    from gridkit.node.hooks.gridengine import size

    try:
        return int(size(text) or 0) >> 20
    except ValueError:
        return 0
