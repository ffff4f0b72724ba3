"""Checking a new or changed ARC CE against its server."""

from __future__ import annotations

import contextlib
import os

from gridkit.backends.arc import settings
from gridkit.backends.arc.connection import Server
from gridkit.backends.arc.credentials import Credential
from gridkit.backends.arc.information import read_queues
from gridkit.backends.arc.rest import Rest
from gridkit.backends.arc.scheduler import Arc
from gridkit.backends.batch.agent_folder import ClusterAgentFolder
from gridkit.backends.batch.agent_link import folder_of
from gridkit.backends.batch.settings import choose_queue
from gridkit.base.errors import BadInput, printable
from gridkit.base.files import list_folder
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.backends.interface import BackendPaths


def set_up(paths: BackendPaths, options: dict[str, Any]) -> None:
    """See Backend.set_up."""
    settings.record_credentials(options)
    if not os.path.isdir(options.get("trusted_cas", "/")):
        raise BadInput(f"there is no folder {printable(options['trusted_cas'])} of trusted CAs")
    whole = settings.as_batch_options(paths, options)
    _refuse_to_move(paths, whole["variables"])
    folder = folder_of(paths, whole)
    folder.make()
    try:
        with contextlib.closing(Server(options["url"], Credential(whole["variables"]))) as server:
            rest = Rest(server)
            queues = read_queues(rest.information(), folder.path)
            rest.states()  # anybody may be allowed the information
    except ProgramFailed as error:
        raise BadInput(str(error)) from None
    choose_queue(options, Arc, paths.name, queues)
    for each in _agent_folders(paths):  # scientists have their own
        if each.path == folder.path or each.why_paused(os.path.basename(paths.folder)):
            each.lift_bars(older_than=0)
    if not (state := folder.state()).queues:
        state.queues = {name: vars(queue) for name, queue in queues.items()}
        folder.save(state)


def _agent_folders(paths: BackendPaths) -> list[ClusterAgentFolder]:
    names = set(list_folder(paths.common)) - {"files", "proxies"}
    return [ClusterAgentFolder(f"{paths.common}/{name}") for name in names]


def _refuse_to_move(paths: BackendPaths, variables: dict[str, str]) -> None:
    """Only the agent that has created a job follows it, and an agent has one credential."""
    for folder in _agent_folders(paths):
        for asked in filter(None, map(folder.submission, folder.numbers())):
            before = asked.options["variables"]
            same = (
                (settings.URL, settings.CAS) if settings.OWNER in before else {*variables, *before}
            )
            is_ours = asked.ce == os.path.basename(paths.folder)
            if is_ours and any(before.get(key) != variables.get(key) for key in same):
                raise BadInput(
                    f"{paths.name} has jobs out, so its URL and its credential's path cannot "
                    "change; renew the file in place, or close the CE and wait"
                )
