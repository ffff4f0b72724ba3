"""Keeping a job to the versions of its apps and its script that it began with.

A job's `versions` has, as JSON, the path and the version of each, by kind and name.
"""

from __future__ import annotations

import json

from gridkit.base.errors import BadInput
from gridkit.state.store import log
from gridkit.state.tables import jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow

GO_ON = "put it back, or go on with the installed one, and use gk-release in either case"

_IS_HELD = "held"  # a key that is there while the job is held for a version


def programs_of(store: Store, job: JobRow, kind: str) -> dict[str, str]:
    """The paths of its subproject's apps or scripts by name, as they were at their first use."""
    installed, used = registry.programs(store, kind, job.subproject), _used(job)
    return {name: used.get(f"{kind} {name}", [path])[0] for name, path in installed.items()}


def insist(store: Store, job: JobRow, kind: str, name: str, path: str) -> str:
    """The version at `path`, which is noted at its first use. Raises BadInput if it has changed."""
    from gridkit.bundle.versions import version_of

    used, key, version = _used(job), f"{kind} {name}", version_of(path)
    if key not in used or (version and not used[key][1]):
        _save(store, job, {**used, key: [path, version]})
    elif used[key][1] != version:
        note_hold(store, job)
        raise BadInput(f"the version of the {key} that it began with is gone; {GO_ON}")
    return version


def note_hold(store: Store, job: JobRow) -> None:
    _save(store, job, {**_used(job), _IS_HELD: []})


def accept_changes(store: Store, job: JobRow) -> None:
    """At a release or a retry, let it use the installed programs where that is meant, and log it.

    That is where it was held for one that is gone or that fails, or has no results to mix.
    """
    from gridkit.bundle.versions import version_of

    used = _used(job)
    was_held = used.pop(_IS_HELD, None) is not None
    is_free = {
        registry.APP: not (job.done or job.sent or job.waves),
        registry.SCRIPT: job.script_faults > 0,
    }
    for key, (path, version) in list(used.items()):
        kind, _, name = key.partition(" ")
        installed = registry.programs(store, kind, job.subproject).get(name)
        if installed and (is_free[kind] or (was_held and version_of(path) != version)):
            used[key] = [installed, version_of(installed)]
            if used[key][1] != version:
                change = f"the {key} goes from {version} to {used[key][1]}, with {job.done:,} done"
                log(store, job.key, "version changed", change)
    _save(store, job, used)


def _used(job: JobRow) -> dict[str, list[str]]:
    return json.loads(job.versions) if job.versions else {}


def _save(store: Store, job: JobRow, used: dict[str, list[str]]) -> None:
    jobs.change(store, job, versions=json.dumps(used))
