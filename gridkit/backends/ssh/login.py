"""The site's folder about one ssh login: its agent's files, and its back-off."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
import zlib

from gridkit.backends.batch.settings import ACCOUNT, FAR_SHARED
from gridkit.base.files import list_folder, read_file, remove_file, write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.interface import BackendPaths

OPTIONS = ("ssh", "preamble", "python", "ssh_variables")  # those of a CE that say how to log in
VARIABLES = ("GRIDKIT_SSH", "SSH_AUTH_SOCK")  # recorded at set-up, since cron has neither

# How a login can fail, and the seconds to wait after each failure of that kind in a row.
CUT, UNREACHABLE, REFUSED = "cut", "unreachable", "refused"
_PAUSES = {
    CUT: (0, 0.25, 0.5, 1, 2, 4, 6),
    UNREACHABLE: (2, 4, 8, 15, 30, 30, 60, 60, 120),
    REFUSED: (60, 240, 900, 1800),  # fail2ban's default is a ban at five in ten minutes
}


def destination(pattern: str, account: str = "") -> str:
    """DEST for a scientist's account. The site's own login leaves the user's name to ssh."""
    if account or ACCOUNT not in pattern:
        return pattern.replace(ACCOUNT, account)
    from gridkit.backends.batch.this_host import ThisHost

    user, _, host = pattern.rpartition("@")
    host = host.replace(ACCOUNT, ThisHost().user())
    return f"{user}@{host}" if user and ACCOUNT not in user else host


def options_for(options: Mapping[str, Any], account: str) -> dict[str, Any]:
    """A CE's options for a scientist's own login. The agent finds out where ~ is."""
    return {
        **{name: value for name, value in options.items() if name != "launcher"},
        "ssh": destination(options["ssh"], account),
        "shared": options.get("account_shared", FAR_SHARED).replace(ACCOUNT, account),
        "is_scientists": True,
    }


def accounts_of(paths: BackendPaths) -> list[str]:
    """The scientists' accounts that a CE has logged in to."""
    return list_folder(f"{paths.folder}/accounts")


class Login:
    """CEs of any kind share it if they have the same DEST and preamble."""

    def __init__(self, site: BackendPaths, options: Mapping[str, Any]) -> None:
        self.options = {name: options[name] for name in OPTIONS if name in options}
        self.destination = destination(options["ssh"])
        self.preamble: str = options.get("preamble", "")
        name = zlib.crc32(json.dumps([self.destination, self.preamble]).encode())
        self.path = f"{os.path.dirname(site.common)}/ssh/{name:08x}"
        self.lock = f"{self.path}/lock"
        self.log = f"{self.path}/log"
        self.wakeup_folder = f"{self.path}/bells"
        self.requests = f"{self.path}/requests"  # a file for each cluster that needs its agent
        self.ssh_pid = f"{self.path}/ssh.pid"  # of the agent's last ssh
        self._back_off = f"{self.path}/back-off.json"
        self._unwritten: list[Any] = []

    def make(self) -> None:
        os.makedirs(self.requests, exist_ok=True)

    def environment(self) -> dict[str, str]:
        """ssh's. What was recorded at set-up fills the gaps in this process's."""
        return {**self.options.get("ssh_variables", {}), **os.environ}

    def pause(self) -> tuple[float, str, str]:
        """The seconds until the next login may be tried, and how and why the last one failed."""
        kind, count, when, said = self._failures()
        if not count:
            return 0, "", ""
        pause = _PAUSES[kind][min(count, len(_PAUSES[kind])) - 1]
        passed = time.time() - when
        return pause - passed if 0 <= passed < pause else 0, kind, said

    def note_failure(self, kind: str, said: str) -> None:
        before, count, _, _ = self._failures()
        record = [kind, count + 1 if kind == before else 1, time.time(), said]
        self._unwritten = record
        with contextlib.suppress(OSError):  # jobs can be cancelled on a full disk too
            self.make()
            write_atomically(self._back_off, json.dumps(record).encode(), durable=False)
            self._unwritten = []

    def forget_failures(self) -> None:
        self._unwritten = []
        remove_file(self._back_off)

    def _failures(self) -> tuple[str, int, float, str]:
        try:
            kind, count, when, said = self._unwritten or json.loads(read_file(self._back_off))
        except ValueError:
            return "", 0, 0, ""
        return kind, count, when, said


def kind_of_failure(said: str) -> str:
    """What ssh's last words mean, when it never reached gridkit's code."""
    refusal = r"(?i)permission denied|authentication|host key verification|host identification"
    return REFUSED if re.search(refusal, said) else UNREACHABLE
