"""A batch back end's link to its agent: starting it, asking it to look, and reading what it saw."""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from functools import cache

from gridkit.backends.activity import longest_hang, transfer
from gridkit.backends.batch.agent_folder import ClusterAgentFolder, MirrorFolder, is_due, touch
from gridkit.backends.batch.scheduler import BatchQueue
from gridkit.backends.ssh.login import CUT, Login, destination
from gridkit.base.errors import BadInput
from gridkit.base.files import read_file, remove_file, write_atomically
from gridkit.base.unix.locks import is_locked
from gridkit.base.unix.wakeup import wake_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.activity import Hang
    from gridkit.backends.batch.scheduler import Scheduler
    from gridkit.backends.interface import BackendPaths

_FAR_AGENT = "gridkit.backends.ssh.agent"
_HANG_DEADLINE = 20.0  # seconds after which a hang is the CE's trouble
_BEHIND_A_COPY = 5.0  # seconds for which a call may wait its turn on a slow link
_FIRST_LOOK_SECONDS = 2.0
_SET_UP_SECONDS = 150.0


@cache
def _end_of_first_look() -> float:
    """All CEs of a process share one short wait."""
    return time.monotonic() + _FIRST_LOOK_SECONDS


def folder_of(paths: BackendPaths, options: Mapping[str, Any]) -> ClusterAgentFolder:
    """CEs share an agent if the same commands, on the same host, lead to their cluster."""
    far = [destination(options["ssh"])] if "ssh" in options else []
    cluster = json.dumps([options["commands"], options["variables"], *far])
    return ClusterAgentFolder(f"{paths.common}/{zlib.crc32(cluster.encode()):08x}")


class AgentLink:
    def __init__(
        self, paths: BackendPaths, system: type[Scheduler], options: Mapping[str, Any]
    ) -> None:
        self._paths, self._system, self._options = paths, system, options
        self.login = Login(paths, options) if "ssh" in options else None
        self.folder = folder_of(paths, options)
        self.mirror = MirrorFolder(self.folder.path, options["shared"])
        self.trouble = ""  # that keeps the CE from taking bundles
        self._agent: subprocess.Popen[bytes] | None = None
        self._has_looked = False
        self._version: object = self
        self._read_state()

    def ask_and_wait(self, request: str, text: str, activity: str) -> None:
        """Leave a file for the agent, which removes it when it has done what the file asks."""
        write_atomically(request, os.fsencode(text), durable=False)
        self.wake()
        until = time.monotonic() + _SET_UP_SECONDS
        while os.path.exists(request):
            hang = longest_hang(activity)
            is_hung = hang and hang.seconds > _HANG_DEADLINE
            if is_hung or self._has_agent_failed() or time.monotonic() > until:
                remove_file(request)
                raise BadInput(str(hang) if hang else self._agent_failure())
            time.sleep(0.01)
            self.start()
        self._read_state()

    def _read_state(self) -> None:
        if (version := self.folder.version()) != self._version:
            self._version, self.state = version, self.folder.state()
            name = self._options.get(self._system.QUEUE, "")
            self.queue = BatchQueue(**self.state.queues.get(name, {}))

    def observe(self) -> str:
        self._read_state()
        poll, mirror = self._options["poll"], self.mirror
        interval = self.state.interval(poll)
        requests = [self.folder.look_now] if is_due(self.state.looked, interval) else []
        if is_due(mirror.checked(), poll if read_file(mirror.trouble) else interval):
            requests.append(mirror.check_now)
        with contextlib.suppress(OSError):  # On a full disk, the last look has to do.
            self._ask(requests)
        # A command that makes one pass has nothing else to go by than this look.
        while not self._has_looked and any(map(os.path.exists, requests)):
            if self.hang() or time.monotonic() > _end_of_first_look():
                break
            time.sleep(0.01)
        self._has_looked = True
        return self.find_trouble() or (self._agent_failure() if self._has_agent_failed() else "")

    def _ask(self, requests: list[str]) -> None:
        if new := [each for each in requests if not os.path.exists(each)]:
            self.mirror.make()
            for request in new:
                touch(request)
            self.wake()
        elif requests:
            self.start()

    def _longest_hang(self) -> Hang | None:
        hangs = filter(None, map(longest_hang, (self.mirror.activity, self.folder.activity)))
        return max(hangs, key=lambda each: each.seconds, default=None)

    def hang(self) -> str:
        """A login that has failed counts too, until it is tried again."""
        seconds, failure, said = self.login.pause() if self.login else (0, "", "")
        hang = self._longest_hang()
        if hang and hang.seconds < _BEHIND_A_COPY and self.transfer():
            return ""
        return str(hang or (said if seconds and failure != CUT else ""))

    def transfer(self) -> str:
        """How far the oldest long copy has come, if there is one."""
        return transfer(self.mirror.activity)

    def find_trouble(self) -> str:
        self._read_state()
        hang = self._longest_hang()
        if hang and hang.seconds > _HANG_DEADLINE:
            # The text stays the same, so that a dispatcher says it once.
            self.trouble = f"{hang.what} has not answered for over {_HANG_DEADLINE:.0f} s"
        else:
            self.trouble = self.state.fault or os.fsdecode(read_file(self.mirror.trouble))
        return self.trouble

    def wake(self) -> None:
        wake_all(self.folder.wakeup_folder)
        self.start()

    def start(self) -> None:
        """Unless one is at work."""
        if is_locked(self.folder.lock):
            return
        names = self._options.keys() & ("commands", "variables", "keep_inputs", "is_scientists")
        cluster, site = {name: self._options[name] for name in names}, vars(self._paths)
        settings = json.dumps([self.folder.path, site, self._system.__module__, cluster])
        with contextlib.suppress(OSError):  # The disk is full, and the next pass tries again.
            self.folder.make()
            if not (login := self.login):
                self._start_process(self._system.AGENT, settings, self.folder.log)
                return
            # One process has the connection, and runs the agents of all clusters behind it.
            login.make()
            request = f"{login.requests}/{zlib.crc32(os.fsencode(self.folder.path)):08x}"
            if not read_file(request):
                write_atomically(request, settings.encode(), durable=False)
                wake_all(login.wakeup_folder)
            if not is_locked(login.lock):
                self._start_process(_FAR_AGENT, json.dumps([site, login.options]), login.log)

    def _start_process(self, module: str, settings: str, log: str) -> None:
        if not self._agent or self._agent.poll() is not None:
            from gridkit.base.unix.daemons import start_daemon

            self._agent = start_daemon(module, settings, log=log)

    def _has_agent_failed(self) -> bool:
        return bool(self._agent and (self._agent.poll() or 0) > 0)

    def _agent_failure(self) -> str:
        return f"gridkit cannot talk to {self._system.NAME}; see {(self.login or self.folder).log}"
