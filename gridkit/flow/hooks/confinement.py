"""What the site tells the code that confines a remote job's apps and scripts."""

from __future__ import annotations

import json
import os
from functools import cache, partial

from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from gridkit.backends.interface import Needs
    from gridkit.bundle.records import Grants
    from gridkit.flow.site import Site
    from gridkit.jobs.job import Job
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow

# Without Landlock, the apps of the site's first scientist run as this with a 1, and so on.
_POOL_ACCOUNT = "gridkit-job"


def grants_for(site: Site, job: Job, kind: str, name: str) -> Grants | None:
    """What an app or a script may use when this job runs it. None if it is not confined."""
    if not job.remote or (job.own_executables and kind == registry.APP):
        return None  # the latter runs under its owner's account
    for each in registry.installed(site.store, kind, job.subproject):
        if each.name == name:
            paths = {"readable": each.readable.splitlines(), "writable": each.writable.splitlines()}
            return None if each.trusted else paths
    return {}


def private_paths(site: Site, ces: Sequence[registry.CE]) -> list[str]:
    """The site's home and backups, its CEs' folders and its credentials."""
    from gridkit.flow.admin.copies import copy_folders
    from gridkit.flow.configuration import read_configuration
    from gridkit.node.proxy.settings import FILE_NAME, secret_files

    options = [json.loads(ce.options) for ce in ces]
    names = ("scratch", "shared", "project", "proxy", "token")
    folders = [each.get(name) or "" for each in options for name in names]
    secrets = secret_files(f"{site.layout.home}/{FILE_NAME}")
    data = read_configuration().get("data", {})
    named = (os.path.expanduser(data[key]) for key in ("proxy", "token_file") if key in data)
    secrets += [os.path.join(site.layout.home, path) for path in named]
    homes = [site.layout.home, *copy_folders(site.layout)]
    return [*homes, *(each for each in (*folders, *secrets) if each.startswith("/"))]


def import_warning(site: Site, kind: str, program: registry.Program) -> str:
    """A warning if a confined program could not import the modules beside it; else empty."""
    from gridkit.base.unix.landlock import READ, abi
    from gridkit.node.confinement.mounts import can_mount
    from gridkit.node.confinement.paths import Paths, folder_to_cover

    if program.trusted or not abi():
        return ""
    paths = Paths(private_paths(site, registry.every(site.store, registry.CE)))
    if not (modules := paths.unlisted_modules(program.path)):
        return ""
    granted = paths.around(f"{program.readable}\n{program.writable}".splitlines(), READ)
    rules = {**paths.for_program(program.path, {}), **dict(granted)}
    is_listed = folder_to_cover(modules, rules) and can_mount()
    lost = [each for each in modules if not is_listed or os.path.realpath(each) not in rules]
    if not lost:
        return ""
    return (
        f"in remote jobs, {program.subproject}'s {kind} {program.name} is confined and cannot "
        f"import {lost[0]}; if it needs to, give them a folder of their own"
    )


def confine_tasks(site: Site, job: Job, tasks: Sequence[dict[str, Any]]) -> list[str]:
    """Mark the tasks that are to be confined. Returns the manifest's private paths."""
    if not job.remote:
        return []
    grants_of = cache(partial(grants_for, site, job, registry.APP))
    for task in tasks:
        if (grants := grants_of(task.get("app", ""))) is not None:
            task["grants"] = grants
    return private_paths(site, registry.every(site.store, registry.CE))


def add_confinement(
    needs: Needs, site: Site, job: JobRow, plan: Plan, index: int, line: str
) -> None:
    """Say in a remote workunit's needs what must be confined."""
    from gridkit.base.unix.landlock import abi
    from gridkit.jobs.scripts.lines import read_line

    app = (needs.scripted and line.lstrip().startswith("{") and read_line(line).app) or needs.app
    if grants_for(site, plan.job, registry.APP, app) is not None:
        needs.confined_app, needs.spare_account = app, spare_account(site, job.owner)
    is_at_stake = needs.scripted and job.cursor < job.total and not abi()
    if is_at_stake and grants_for(site, plan.job, registry.SCRIPT, plan.job.script) is not None:
        needs.obstacle = script_launcher(site, job)[1]


def spare_account(site: Site, owner: str) -> str:
    """The account for a scientist's apps and scripts where there is no Landlock."""
    sql = "SELECT coalesce(account, ? || rowid) FROM scientists WHERE nick = ?"
    return site.store.value(sql, _POOL_ACCOUNT, owner) or ""


def script_launcher(site: Site, job: JobRow) -> tuple[list[str], str]:
    """A CE's launcher for a job's script, or else why the job must wait."""
    from gridkit.backends.launcher import launcher_for, why_not_launched

    ces = sorted(registry.every(site.store, registry.CE), key=lambda ce: ce.backend != "local")
    launcher: list[str] = next(
        filter(None, (json.loads(ce.options).get("launcher") for ce in ces)), []
    )
    account, what = spare_account(site, job.owner), f"the script {site.plan(job.id).job.script}"
    reason = why_not_launched(what, launcher, account)
    return [] if reason else launcher_for(launcher, account), reason
