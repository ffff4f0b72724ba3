"""The command line of the system's ssh, which keeps the user's own settings."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

ADDRESS = (
    r"(?a)(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d{1,5}))?"
)

_OPTIONS = ("ConnectTimeout=15", "ServerAliveInterval=15", "ServerAliveCountMax=4")


def ssh_destination(address: str) -> list[str]:
    """ssh's words for `[user@]host[:port]`."""
    ((user, host, port),) = re.findall(ADDRESS, address)
    return [
        *(["-p", port] if port else []),
        "--",
        f"{f'{user}@' if user else ''}{host.strip('[]')}",
    ]


def ssh_command(
    address: str, environment: Mapping[str, str], *options: str, may_prompt: bool
) -> list[str]:
    """All but the remote command. GRIDKIT_SSH in `environment` replaces the word ssh."""
    import shlex

    ssh = shlex.split(environment.get("GRIDKIT_SSH") or "ssh")
    # With no terminal, a question about a password or a host key would hang a cron job.
    settings = [*_OPTIONS, *options, *([] if may_prompt else ["BatchMode=yes"])]
    return [*ssh, "-T", *(f"-o{each}" for each in settings), *ssh_destination(address)]
