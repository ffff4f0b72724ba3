"""Checking a new or changed batch CE against its cluster and its shared folder."""

from __future__ import annotations

import os

from gridkit.backends.batch import settings
from gridkit.backends.batch.agent_link import AgentLink
from gridkit.backends.batch.place import commands_at
from gridkit.backends.batch.runner_code import keep_runner
from gridkit.backends.batch.scheduler import OPEN, BatchQueue, JobRequest
from gridkit.backends.batch.this_host import ThisHost
from gridkit.base.errors import BadInput
from gridkit.base.files import read_file
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.backends.batch.place import Place
    from gridkit.backends.batch.scheduler import Scheduler
    from gridkit.backends.interface import BackendPaths

_REHEARSED_SECONDS = 60


def set_up(paths: BackendPaths, kind: type[Scheduler], options: dict[str, Any]) -> None:
    """See Backend.set_up."""
    if "ssh" in options:
        from gridkit.backends.ssh.set_up import logged_in

        with logged_in(paths, kind, options) as place:
            _set_up_at(place, paths, kind, options)
        return
    if stray := sorted(options.keys() & ("preamble", "keep_inputs")):
        raise BadInput(f"--{stray[0].replace('_', '-')} is only for a CE with --ssh")
    if kind.carries_files(options):
        options.setdefault("shared", f"{paths.common}/files")
    _set_up_at(ThisHost(), paths, kind, options)


def _set_up_at(
    place: Place, paths: BackendPaths, kind: type[Scheduler], options: dict[str, Any]
) -> None:
    settings.complete(options, kind, place)
    agent = AgentLink(paths, kind, {**settings.DEFAULTS, **options})
    system = kind(commands_at(place, options), place.user)
    folder, mirror = agent.folder, agent.mirror
    try:
        options.update(vars(system.limits()))
        folder.make()
        folder.lift_bars(older_than=0)
        agent.ask_and_wait(folder.look_now, "", folder.activity)
        if agent.state.fault:
            raise BadInput(agent.state.fault)
        queues = {name: BatchQueue(**fields) for name, fields in agent.state.queues.items()}
        queue = settings.choose_queue(options, kind, paths.name, queues)
        if queue.state == OPEN and queue.usable:
            seconds, memory = _REHEARSED_SECONDS, options.get("memory", 0)
            system.rehearse(JobRequest(options=options, megabytes=memory, seconds=seconds))
    except ProgramFailed as error:
        raise BadInput(str(error)) from None
    mirror.make()
    agent.ask_and_wait(mirror.set_up_now, keep_runner(folder.runners), mirror.activity)
    if trouble := read_file(mirror.trouble):
        raise BadInput(os.fsdecode(trouble))
