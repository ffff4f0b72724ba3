"""Keeping jobs alive on a host whose systemd-logind kills a login's processes at its end."""

from __future__ import annotations

import os
import pwd
from functools import cache

from gridkit.base.unix.programs import ProgramFailed, output_of

_LINGERING = "/var/lib/systemd/linger"
_QUESTION = (
    "busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1",
    "org.freedesktop.login1.Manager", "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers",
)  # fmt: skip
_SECONDS = 10


def outside_login() -> list[str]:
    """The words that start a program outside this login, if it has to be and can be."""
    if _is_killed_at_logout() and _lingers():
        return ["systemd-run", "--user", "--scope", "--quiet", "--"]
    return []


def check_survival() -> None:
    """Raise ProgramFailed if processes would be killed when this login ends."""
    if wrapper := outside_login():
        output_of([*wrapper, "true"], os.environ, _SECONDS)
    elif _is_killed_at_logout():
        raise ProgramFailed(
            "the host kills a login's processes when it ends (logind's KillUserProcesses), "
            "so jobs would not outlive it; run `loginctl enable-linger` there"
        )


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _lingers() -> bool:
    return os.path.exists(f"{_LINGERING}/{_user()}")


@cache
def _is_killed_at_logout() -> bool:
    if not os.environ.get("XDG_SESSION_ID"):  # logind knows nothing of this login
        return False
    try:
        kills, only, excluded = output_of(_QUESTION, os.environ, _SECONDS).splitlines()
    except (ProgramFailed, ValueError):
        return False
    # The lines are like `b true` and `as 1 "root"`. With no exclusions, root is excluded.
    name = f'"{_user()}"'
    if name in (excluded.split()[2:] or ['"root"']):
        return False
    return name in only.split() if only.split()[2:] else kills == "b true"
