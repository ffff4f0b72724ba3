"""An administrator's own logins: to set up a far CE, and to clean up after one."""

from __future__ import annotations

import contextlib
import os
import time

from gridkit.backends.batch.agent_link import folder_of
from gridkit.backends.batch.place import LinkDown, SharedPaths
from gridkit.backends.ssh.far_host import FarHost
from gridkit.backends.ssh.link import Link
from gridkit.backends.ssh.login import REFUSED, VARIABLES, Login, accounts_of, options_for
from gridkit.base.errors import BadInput
from gridkit.base.unix.locks import is_locked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import Scheduler
    from gridkit.backends.interface import BackendPaths

_AGENT_SECONDS = 3
_NO_PROMPTS = (
    "gridkit cannot log in without asking you; give ssh a key, or keep a ControlMaster open "
    "(see gridkit-ssh(7))"
)


@contextlib.contextmanager
def _far_host(paths: BackendPaths, options: Mapping[str, Any]) -> Iterator[FarHost]:
    """Somebody has asked, so it tries at once whatever has failed before."""
    login = Login(paths, options)
    login.forget_failures()
    link = Link(login, may_prompt=os.isatty(0) and os.isatty(2))
    try:
        yield FarHost(link)
    except LinkDown as error:
        raise BadInput(str(error)) from None
    except OSError as error:
        raise BadInput(f"{error.filename or login.destination}: {error.strerror}") from None
    finally:
        link.close()


@contextlib.contextmanager
def logged_in(
    paths: BackendPaths, kind: type[Scheduler], options: dict[str, Any]
) -> Iterator[FarHost]:
    """For the checks of a new or changed CE. If they pass, it is enrolled there."""
    recorded = {name: os.environ[name] for name in VARIABLES if os.environ.get(name)}
    options["ssh_variables"] = {**options.get("ssh_variables", {}), **recorded}
    with _far_host(paths, options) as place:
        try:
            yield place
        except BadInput as error:
            _, failure, said = place.link.login.pause()
            if failure == REFUSED and said == str(error):  # the agent's login, after this one
                raise BadInput(f"{error}; {_NO_PROMPTS}") from None
            raise
        shared = SharedPaths(options["shared"], paths.site)
        place.enrol(shared, paths.name, is_workstation=not kind.COMMANDS)


def clean_up(
    paths: BackendPaths, options: Mapping[str, Any], others: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    """Remove what only this CE used on its host. Yields what is left there, and why.

    `others` has the options of the site's other CEs.
    """
    # The folder may be mounted here too, and a CE on this host is not enrolled in it.
    is_near = any("ssh" not in each and each.get("shared") == options["shared"] for each in others)
    key = os.path.basename(paths.folder)
    logins = [(options_for(options, each), key) for each in accounts_of(paths)]
    for chosen, ce in [(options, paths.name), *logins]:
        _await_agent(paths, chosen)
        try:
            with _far_host(paths, chosen) as place:
                shared = chosen["shared"]
                shared = f"{place.home()}{shared[1:]}" if shared.startswith("~") else shared
                place.leave(SharedPaths(shared, paths.site), ce, keeps_shared=is_near)
        except BadInput as error:
            yield f"its files in {chosen['shared']} stay there: {error}"


def _await_agent(paths: BackendPaths, options: Mapping[str, Any]) -> None:
    """One that is still tidying up would make the folders again."""
    lock, deadline = folder_of(paths, options).lock, time.monotonic() + _AGENT_SECONDS
    while is_locked(lock) and time.monotonic() < deadline:
        time.sleep(0.05)
