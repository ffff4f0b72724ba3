"""Finding mistakes in how a site is set up."""

from __future__ import annotations

import os
import stat

from gridkit.base.errors import GridError
from gridkit.base.unix import landlock
from gridkit.flow import heartbeat
from gridkit.flow.admin.check import FAULT, REPAIRED, WARNING
from gridkit.flow.ces.elements import Elements
from gridkit.flow.configuration import read_configuration
from gridkit.flow.hooks.confinement import import_warning, spare_account
from gridkit.flow.reports.vital_signs import disk_space
from gridkit.state.store import is_on_network
from gridkit.state.tables import jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.admin.check import Finding
    from gridkit.flow.site import Site


def check_set_up(site: Site) -> Iterator[Finding]:
    yield from _home(site)
    yield from _programs(site)
    try:
        read_configuration()
        yield from _ces(site)
    except GridError as error:
        yield FAULT, str(error).partition("\n")[0]
    yield from _scientists(site)
    yield from _attendance(site)


def _home(site: Site) -> Iterator[Finding]:
    layout = site.layout
    found = os.stat(layout.home)
    if found.st_mode & 0o022:
        yield FAULT, f"others can write to {layout.home}; run chmod go-w on it"
    for path in filter(
        os.path.exists, (layout.store, layout.audit, layout.spool, layout.jobs, layout.bundles)
    ):
        inside = os.stat(path)
        if inside.st_uid != found.st_uid:
            yield FAULT, f"{path} has another owner than the site; was a command run as root?"
        elif inside.st_mode & 0o077:
            os.chmod(path, stat.S_IMODE(inside.st_mode) & 0o700)
            yield REPAIRED, f"{path} was open to others"
    if is_on_network(layout.home):
        yield WARNING, f"{layout.store} is on a network file system, so only this host can use it"
    free, is_low = disk_space(layout.home)
    if is_low:
        yield WARNING, f"{layout.home} has only {free >> 20} MiB free"


def _programs(site: Site) -> Iterator[Finding]:
    store = site.store
    for subproject in registry.every(store, registry.Subproject):
        apps, scripts = (
            registry.programs(store, kind, subproject.name)
            for kind in (registry.APP, registry.SCRIPT)
        )
        named = {
            **{f"app {name}": path for name, path in apps.items()},
            **{f"script {name}": path for name, path in scripts.items()},
            "verifier": subproject.verifier,
            "assimilator": subproject.assimilator,
        }
        for what, path in named.items():
            if path and not (os.path.isfile(path) and os.access(path, os.X_OK)):
                yield FAULT, f"{subproject.name}'s {what}, {path}, is missing or cannot be run"
            elif path and os.stat(path).st_mode & 0o002:
                yield FAULT, f"anyone can change {subproject.name}'s {what}, {path}"
        for kind in (registry.APP, registry.SCRIPT):
            for program in registry.installed(store, kind, subproject.name):
                if warning := import_warning(site, kind, program):
                    yield WARNING, warning
        if scripts and not apps:
            yield WARNING, f"{subproject.name} has a script and no app"


def _ces(site: Site) -> Iterator[Finding]:
    elements = Elements(site)
    elements.refresh()
    yield from ((FAULT, f"the CE {trouble}") for trouble in elements.observe())
    for element in elements.all:
        scratch = element.options.get("scratch")
        if element.row.backend == "local" and scratch and not os.access(scratch, os.W_OK):
            yield FAULT, f"the CE {element.name} cannot write to its scratch folder {scratch}"
        if launcher := element.options.get("launcher"):
            yield from _launcher(site, element.name, launcher)
        if element.is_rested():
            yield (
                WARNING,
                f"the CE {element.name} has failed {element.row.strikes} attempts in a row",
            )
    if not any(element.is_open for element in elements.all):
        yield FAULT, "no CE is open, so nothing can run"


def _launcher(site: Site, ce: str, launcher: list[str]) -> Iterator[Finding]:
    """Try it for each account, by having it clean a folder that does not exist."""
    from gridkit.backends.launcher import launcher_for
    from gridkit.flow.hooks.programs import ProgramFailed, call

    for scientist in registry.every(site.store, registry.Scientist):
        if scientist.account or not landlock.abi():
            command = launcher_for(launcher, spare_account(site, scientist.nick))
            try:
                call([*command, "clean", f"/gridkit-{os.urandom(12).hex()}"], "/", {}, 30)
            except ProgramFailed as error:
                said = error.errors.rpartition("\n")[2] or error.cause
                yield FAULT, f"the CE {ce} cannot run `{' '.join(command)}`: {said}"


def _scientists(site: Site) -> Iterator[Finding]:
    store = site.store
    for nick in sorted({key.nick for key in registry.keys(store)}):
        if not registry.granted(store, nick):
            yield WARNING, f"{nick} has a key and no subproject"


def _attendance(site: Site) -> Iterator[Finding]:
    store = site.store
    alone = site.running_alone()
    rows = (jobs.by_key(store, key) for key in jobs.active_keys(store) if key not in alone)
    going = [job for job in rows if job and not job.stop]
    lately = "is running, or has made a pass lately"
    unmade = any(job.due or job.cursor < job.total for job in going)
    if unmade and not heartbeat.is_attended(site.layout, heartbeat.FEEDER):
        yield (
            WARNING,
            f"jobs are waiting and no feeder {lately}; start gk-dispatch, which feeds too",
        )
    if going and not heartbeat.is_attended(site.layout, heartbeat.DISPATCHER):
        yield WARNING, f"jobs are waiting and no dispatcher {lately}; start gk-dispatch"
