"""The commands of a workstation's queue. They run on the workstation, and answer in JSON."""

from __future__ import annotations

import json
import os
import threading

from gridkit.backends.batch.workstation.keeper import keep_going
from gridkit.backends.batch.workstation.queue import HostQueue, HostRequest
from gridkit.backends.gpus.devices import listed_gpus, pool_of, why_too_few
from gridkit.backends.gpus.leases import AWAITS_GPU, unheld
from gridkit.backends.local.admission import host_cores
from gridkit.base.unix.logind import check_survival
from gridkit.base.unix.programs import ProgramFailed
from gridkit.node.usage import memory_limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

# These describe the connection, which a job outlives.
_NOT_PASSED_ON = ("SSH_", "XDG_SESSION_", "DISPLAY")

_one_at_a_time = threading.Lock()


def run(words: Sequence[str], stdin: str, folder: str) -> str:
    """Carry out a command. `folder` is the account's, and other hosts and sites may share it."""
    if len(words) != 1 or words[0] not in _COMMANDS:
        raise ProgramFailed(f"a workstation's queue takes one of {', '.join(_COMMANDS)}")
    with _one_at_a_time:
        queue = HostQueue(os.path.abspath(folder))
        queue.make()
        return json.dumps(_COMMANDS[words[0]](queue, json.loads(stdin or "null")))


def _describe(queue: HostQueue, _: None) -> dict[str, object]:
    running = queue.jobs_in(queue.running)
    return {
        "host": os.uname().nodename,
        "cores": host_cores(),
        "memory": memory_limit() >> 20,
        "gpus": len(pool_of(None, os.environ, listed_gpus(queue.folder)).ids),
        "busy": sum(job.cpus for job in running),
        "running": len(running),
        "waiting": len(queue.jobs_in(queue.waiting)),
    }


def _list(queue: HostQueue, _: None) -> list[list[object]]:
    queue.end_the_dead()
    queue.forget_old()
    keep_going(queue)
    # In the order in which jobs move, so that none is missed.
    found = [(job, "waiting") for job in queue.jobs_in(queue.waiting)]
    found += [(job, "running") for job in queue.jobs_in(queue.running)]
    found += queue.ended_jobs()
    lacks_gpus: dict[str, bool] = {}
    rows: dict[str, list[object]] = {}
    for job, status in found:
        reason = ""
        if status == "waiting" and job.gpus:
            if job.id not in lacks_gpus:
                lacks_gpus[job.id] = len(unheld(job.pool())) < job.gpus
            reason = AWAITS_GPU if lacks_gpus[job.id] else ""
        index = int(job.index) if job.request.indexes else None
        rows[job.name] = [job.id, index, job.request.name, status, reason, job.cpus]
    return list(rows.values())


def _check(_queue: HostQueue, _: None) -> None:
    check_survival()


def _submit(queue: HostQueue, fields: dict[str, Any]) -> dict[str, str]:
    option = fields.pop("gpus_option")
    request = HostRequest(**fields)
    request.slots = request.slots or host_cores()
    request.total_memory = request.total_memory or memory_limit() >> 20
    if request.gpus:
        pool = pool_of(option, os.environ, listed_gpus(queue.folder))
        if refusal := why_too_few(request.gpus, len(pool.ids)):
            return {"refusal": refusal}
        request.pool = vars(pool)
    request.variables = {
        name: value for name, value in os.environ.items() if not name.startswith(_NOT_PASSED_ON)
    }
    job_id = queue.add(request)
    keep_going(queue)
    return {"id": job_id}


def _cancel(queue: HostQueue, ids: list[str]) -> None:
    wanted = set(ids)
    for folder in (queue.waiting, queue.running):
        for job in queue.jobs_in(folder):
            if job.name in wanted or job.id in wanted:
                queue.cancel(job.name)
    keep_going(queue)


_COMMANDS: dict[str, Callable[[HostQueue, Any], object]] = {
    "describe": _describe,
    "list": _list,
    "check": _check,
    "submit": _submit,
    "cancel": _cancel,
}
