"""Turning workunits into a bundle: how many go together, and the manifest that describes them."""

from __future__ import annotations

from functools import cache, partial

from gridkit.bundle.outputs import CHECKPOINT_LOST
from gridkit.bundle.records import ROLES, Manifest
from gridkit.bundle.versions import describe
from gridkit.bundle.waves import checkpoint_names, wave_variables
from gridkit.flow import versions
from gridkit.flow.collect.checkpoints import read_checkpoint
from gridkit.flow.hooks.confinement import confine_tasks
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.flow.ces.elements import Element
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_HEAVIEST_BUNDLE = 16 << 20


def bundle_size(job: JobRow, limit: int, element: Element, horizon: float) -> int:
    """`horizon` is the time until a dispatcher looks again, if it does not stay.

    `limit` is how many of the job's workunits may run at once, or 0 for any.
    """
    pace = element.backend.pace()
    if not pace.serial:
        return min(pace.largest, limit - job.sent) if limit else pace.largest
    if limit and horizon:
        # Nothing can be queued behind it. Its patience hands back what is too much.
        return max(1, min(-(-(job.ready + job.sent) // limit), pace.largest))
    slots = element.slots
    waiting = job.unfinished - job.sent
    # Bundles shrink towards the end of a job, so that its slots all finish together.
    spread = -(-waiting // (2 * slots))
    if job.mean_seconds:
        spread = max(spread, int(pace.least_seconds / job.mean_seconds))
        # The deepest queue must last for a few horizons.
        size = int(max(pace.seconds, 3 * horizon / pace.deepest) / job.mean_seconds)
    else:
        # Nothing is measured yet. A dispatcher that leaves must provide for short workunits too.
        size = job.sent // slots if horizon else 1
    return max(1, min(size, spread, -(-(job.ready + job.sent) // slots), pace.largest))


def within_weight(plan: Plan, units: list[Workunit]) -> list[Workunit]:
    """The first of them, and as many more as a manifest of bounded size can describe."""
    weight = 0
    for at, unit in enumerate(units):
        weight += plan.weight(unit.idx, unit.line)
        if at and weight > _HEAVIEST_BUNDLE:
            return units[:at]
    return units


def pack(
    site: Site,
    job: JobRow,
    plan: Plan,
    units: Sequence[Workunit],
    element: Element,
    horizon: float,
    followers: Sequence[Workunit] = (),
) -> Manifest:
    sent = len(units)
    units = [*units, *(() if job.waves else followers)]
    folder = site.layout.job(job.id)
    apps = versions.programs_of(site.store, job, registry.APP)
    tasks = [plan.task(unit.idx, unit.line, folder.files, apps, folder.output) for unit in units]
    limit = element.options.get("wall_limit")
    proxy_request = cache(partial(_proxy_request, site, job.owner))
    for unit, task in zip(units, tasks):
        if limit:
            task["deadline"] = min(limit, task.get("deadline", limit))
        if server := task.pop("myproxy_server", ""):
            task["proxy"] = proxy_request(server)
        if job.waves:
            _add_wave(task, job, plan, unit, folder.checkpoint(unit.wave - 1, unit.idx))
    if plan.job.uses_storage:
        from gridkit.flow.storage.tasks import add_transfers

        add_transfers(site, plan, units, tasks, element)
    private = confine_tasks(site, plan.job, tasks)
    for before, task in zip(units[sent - 1 :], tasks[sent:]):
        _take_from_previous(task, f"{folder.output(before.idx)}/")
    shared = {
        name: value
        for name, value in tasks[0].items()
        if name != "index" and all(task.get(name) == value for task in tasks)
    }
    template = plan.template(units[0].idx, units[0].line)
    own = [{name: task[name] for name in task if name not in shared} for task in tasks]
    manifest = Manifest(
        shared=shared,
        tasks=own[:sent],
        variables=_variables(job, plan, units[0], element),
        memory=template.memory,
        input_folder=folder.files,
        patience=max(horizon, 3 * element.backend.pace().seconds),
        versions=_versions(site, job, apps, tasks),
        expected_seconds=job.mean_seconds,
        expires=job.expires,
        job_folder=folder.path,
        private=private,
        bells=site.layout.wakeup_folder,
    )
    if plan.job.script:
        manifest.made = job.cursor
    if followers:
        manifest.followers = own[sent:] or [{}] * len(followers)
    return manifest


def _take_from_previous(task: dict[str, Any], results: str) -> None:
    """Set apart the inputs that will not be in the job's folder yet."""
    carried = task.get("carried", ())
    task["carried"] = [path for path in carried if not path.startswith(results)]
    task["from_previous"] = [path[len(results) :] for path in carried if path.startswith(results)]


def _versions(
    site: Site, job: JobRow, apps: Mapping[str, str], tasks: Sequence[Mapping[str, Any]]
) -> dict[str, list[Any]]:
    roles = ROLES if apps else ()
    used = {task[role][0] for role in roles for task in tasks if task.get(role)}
    return {
        path: describe(path)
        for name, path in apps.items()
        if path in used and versions.insist(site.store, job, registry.APP, name, path)
    }


def _variables(job: JobRow, plan: Plan, unit: Workunit, element: Element) -> Mapping[str, str]:
    template = plan.template(unit.idx, unit.line)
    return {
        **plan.job.variables,
        **({"GRIDKIT_GPUS": str(template.gpus)} if template.gpus else {}),
        "GRIDKIT_JOB_ID": job.id,
        "GLITE_WMS_JOBID": job.id,
        "EDG_WL_JOBID": job.id,
        "GRIDKIT_CE": element.name,
        "GRIDKIT_CPUS": str(template.cpus),
    }


def _proxy_request(site: Site, owner: str, server: str) -> Mapping[str, Any]:
    from gridkit.node.proxy.settings import FILE_NAME, request_for_job

    return request_for_job(f"{site.layout.home}/{FILE_NAME}", owner, server)


def _add_wave(task: dict[str, Any], job: JobRow, plan: Plan, unit: Workunit, folder: str) -> None:
    """`folder` has the checkpoint that the wave starts from."""
    task["in_waves"] = True
    task["variables"] = {
        **task.get("variables", {}),
        **wave_variables(job.id, unit.wave),
        "GRIDKIT_CONTINUITY_ID": job.id,
        "GRIDKIT_WAVES": str(job.waves),
    }
    try:
        handover = read_checkpoint(folder, unit)
    except ValueError as error:
        task["fault"] = f"{CHECKPOINT_LOST}: {error}"
        return
    # Under the first rules a wave finds kept files by base name, and gets all of its inputs again.
    only_parts = {"parts": handover.parts, "taken": handover.taken}
    task["wave"] = vars(handover) if plan.job.rules > 1 else only_parts
    names = checkpoint_names(folder)
    replaced = set(names).difference(task["wave"].get("paths", ()))
    earlier = [path for path in task.get("carried", ()) if path.rpartition("/")[2] not in replaced]
    if plan.job.script:
        task["from_script"] = len(earlier)
    task["carried"] = earlier + [f"{folder}/{name}" for name in names]
