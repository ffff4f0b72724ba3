"""Writing gk-admin's changes to the site's audit log: who, when and what."""

from __future__ import annotations

import json
import os
import re
import time

from gridkit.base.errors import EXIT_OK
from gridkit.base.files import read_file
from gridkit.base.home import home_folder
from gridkit.state import reserve
from gridkit.state.layout import Layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# What the command has done that its words do not show, such as the jobs that it has erased.
effects: list[str] = []

_CHANGE_ONLY_WITH = {"authorized-keys": "--install", "reopen": "--confirm"}
# Their values are free text, which may hold a password.
_FREE_TEXT = ("--preamble", "--launcher", "--attribute", "--sbatch", "--qsub", "--bsub", "--submit")
_HIDDEN = "(hidden)"


def is_change(argv: list[str]) -> bool:
    """Whether these arguments ask for a change to the site."""
    options = {word.partition("=")[0] for word in argv}
    if argv[0] in _CHANGE_ONLY_WITH:
        return _CHANGE_ONLY_WITH[argv[0]] in options
    is_listing = argv[1:2] == ["list"] and argv[0] not in ("grant", "revoke", "backup")
    return argv[0] != "check" and not is_listing and "--dry-run" not in options


def recorded(argv: list[str], run: Callable[[], int]) -> int:
    """Run a subject, and log it if it has changed something, even if it failed later."""
    effects.clear()
    status = None
    try:
        status = run()
    finally:
        if effects or (status == EXIT_OK and is_change(argv)):
            _write(argv, status)
    return status


def _write(argv: list[str], status: int | None) -> None:
    import shlex

    from gridkit.flow.site import local_user

    layout = Layout(home_folder())
    if not os.path.exists(layout.store):
        return
    entry = {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "nick": None,
        "admin": os.environ.get("SUDO_USER") or _login_name() or local_user(),
        "from": os.environ.get("SSH_CONNECTION", "").partition(" ")[0] or None,
        "request": shlex.join(["gk-admin", *map(_without_secrets, argv, ["", *argv])]),
        "exit": status,
        **({"effects": effects} if effects else {}),
    }

    def append() -> None:
        descriptor = os.open(layout.audit, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with open(descriptor, "wb", buffering=len(line)) as file:
            file.write(line)
            file.flush()
            os.fsync(descriptor)

    line = f"{json.dumps(entry)}\n".encode()
    reserve.with_room(layout, append)


def _login_name() -> str:
    """The user who logged in, whom the kernel remembers across su. Empty under cron or systemd."""
    import pwd

    try:
        return pwd.getpwuid(int(read_file("/proc/self/loginuid"))).pw_name
    except (KeyError, ValueError, OSError):
        return ""


def _without_secrets(word: str, before: str) -> str:
    option, _, value = word.partition("=")
    if option in _FREE_TEXT and value:
        return f"{option}={_without_secrets(value, option)}"
    if before == "--attribute":
        return f"{option}={_HIDDEN}" if value else word
    if before in _FREE_TEXT and word not in ("none", "sudo"):
        return _HIDDEN
    return re.sub(r"(?<=://)[^/]*(?=@)", _HIDDEN, word)  # a URL's user and password
