"""Turning workunits into a bundle: how many go together, and the manifest that describes them."""

from __future__ import annotations

from functools import cache, partial

from gridkit.base.files import list_folder
from gridkit.bundle.records import STREAMS, Manifest
from gridkit.jobs.job import wave_id
from gridkit.state import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.flow.elements import Element
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.jobs import JobRow
    from gridkit.state.workunits import Workunit

LARGEST_BUNDLE = 2000

_SECONDS_A_BUNDLE = 1.0  # keeps the cost of a bundle near one part in a hundred
_LEAST_SECONDS = 0.03


def bundle_size(job: JobRow, slots: int, horizon: float) -> int:
    """`horizon` is the time until a dispatcher looks again, if it does not stay."""
    waiting = job.unfinished - job.sent
    # Bundles shrink towards the end of a job, so that its slots all finish together.
    spread = -(-waiting // (2 * slots))
    if job.mean_seconds:
        spread = max(spread, int(_LEAST_SECONDS / job.mean_seconds))
        size = int(target_seconds(slots, horizon) / job.mean_seconds)
    else:
        # Nothing is measured yet. A dispatcher that leaves must provide for short workunits too.
        size = job.sent // slots if horizon else 1
    return max(1, min(size, spread, -(-(job.ready + job.sent) // slots), LARGEST_BUNDLE))


def target_seconds(slots: int, horizon: float) -> float:
    return max(_SECONDS_A_BUNDLE * max(1, slots / 16), horizon / 30)


def pack(
    site: Site, job: JobRow, plan: Plan, units: Sequence[Workunit], element: Element, horizon: float
) -> Manifest:
    folder = site.layout.job(job.id)
    apps = registry.programs(site.store, registry.APP, job.subproject)
    tasks = [plan.task(unit.idx, unit.line, folder.files, apps, folder.output) for unit in units]
    limit = element.options.get("wall_limit")
    proxy_request = cache(partial(_proxy_request, site, job.owner))
    for unit, task in zip(units, tasks):
        if limit:
            task["deadline"] = min(limit, task.get("deadline", limit))
        if server := task.pop("myproxy_server", ""):
            task["proxy"] = proxy_request(server)
        if job.waves:
            _add_wave(task, job, unit.wave, folder.checkpoint(unit.wave - 1, unit.idx))
    shared = {
        name: value
        for name, value in tasks[0].items()
        if name != "index" and all(task.get(name) == value for task in tasks)
    }
    return Manifest(
        shared=shared,
        tasks=[{name: task[name] for name in task if name not in shared} for task in tasks],
        variables=_variables(job, plan, units[0], element),
        input_folder=folder.files,
        input_stamp=plan.job.input_stamp,
        patience=max(horizon, 3 * target_seconds(element.slots, 0)),
        expected_seconds=job.mean_seconds,
        job_folder=folder.path,
        bells=site.layout.bells,
    )


def _variables(job: JobRow, plan: Plan, unit: Workunit, element: Element) -> Mapping[str, str]:
    return {
        **plan.job.variables,
        "GRIDKIT_JOB_ID": job.id,
        "GLITE_WMS_JOBID": job.id,
        "EDG_WL_JOBID": job.id,
        "GRIDKIT_CE": element.name,
        "GRIDKIT_CPUS": str(plan.template(unit.idx, unit.line).cpus),
    }


def _proxy_request(site: Site, owner: str, server: str) -> Mapping[str, Any]:
    from gridkit.node.proxy.settings import FILE_NAME, request_for_job

    return request_for_job(f"{site.layout.home}/{FILE_NAME}", owner, server)


def _add_wave(task: dict[str, Any], job: JobRow, wave: int, checkpoint: str) -> None:
    task["in_waves"] = True
    task["variables"] = {
        **task.get("variables", {}),
        "GRIDKIT_JOB_ID": wave_id(job.id, wave),
        "GRIDKIT_CONTINUITY_ID": job.id,
        "GRIDKIT_WAVE": str(wave),
        "GRIDKIT_WAVES": str(job.waves),
    }
    names = [name for name in list_folder(checkpoint) if name not in STREAMS]
    earlier = [path for path in task.get("carried", ()) if path.rpartition("/")[2] not in names]
    task["carried"] = earlier + [f"{checkpoint}/{name}" for name in names]
