"""The near end of an ssh connection: logging in, backing off, and calls from many threads.

Calls go in lanes. The far end answers those of one lane in order, and lanes side by side, so a
caller may send many before it waits for the first.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time

from gridkit.backends.batch.place import LinkCut, LinkDown
from gridkit.backends.ssh import login, start
from gridkit.backends.ssh.traffic import Traffic
from gridkit.backends.ssh.wire import FAILURE, PROGRESS, RESULT, Channel
from gridkit.base.errors import printable
from gridkit.base.files import read_end, read_file, write_atomically
from gridkit.base.unix import programs
from gridkit.base.unix.processes import is_marked, signal_group
from gridkit.base.unix.ssh import ssh_command
from gridkit.base.unix.waiting import readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SILENCE = 45.0  # seconds after which either end gives up on the other

_LOGIN_SECONDS, _PROMPTED_LOGIN_SECONDS = 90.0, 600.0
_STEADY_SECONDS = 20.0  # a connection that lasts so long ends the back-off
_MOST_CHATTER = 4 << 20
_SAID_BYTES = 400
_MARK = "GRIDKIT_LOGIN"  # in ssh's environment, since a process id may be used again
_EXIT_SECONDS = 2.0
_OPTIONS = ("ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "RemoteCommand=none")
_PROGRAM_FAULTS = {
    each.__name__: each
    for each in (
        programs.ProgramFailed,
        programs.NotStarted,
        programs.TimedOut,
        programs.TooMuchOutput,
    )
}


class Link:
    """Logs in when a call needs it. Only with `may_prompt` may ssh ask for anything."""

    def __init__(
        self, to: login.Login, *, may_prompt: bool = False, is_agents: bool = False
    ) -> None:
        """An agent's link ends the ssh that a killed agent has left, before it starts its own."""
        self.login = to
        self._is_agents = is_agents
        self.logins = 0  # that have succeeded
        self.traffic = Traffic()
        self._may_prompt = may_prompt
        self._lock = threading.Lock()
        self._connection: _Connection | None = None

    def lane(self, progress: Callable[[], None] = lambda: None) -> Lane:
        """`progress` is called whenever the far end shows some, and may raise."""
        with self._lock:
            if not self._connection or self._connection.fault:
                self._connection = self._connect()
            return Lane(self._connection, progress)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _connect(self) -> _Connection:
        seconds, kind, said = self.login.pause()
        if seconds and kind != login.CUT:
            raise LinkDown(said)
        time.sleep(seconds)
        connection = _Connection(self.login, self._may_prompt, self._is_agents)
        self.logins += 1
        return connection


class Lane:
    """A context for one thread's calls. After one has failed, the far end skips the rest."""

    def __init__(self, connection: _Connection, progress: Callable[[], None]) -> None:
        self.unanswered = 0
        self._connection, self._progress = connection, progress
        self._answers: queue.SimpleQueue[tuple[Any, Any, bytes]] = queue.SimpleQueue()
        self._number = connection.open(self)
        self._asked = self._received = 0

    def __enter__(self) -> Lane:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.end(self._number)

    def ask(self, name: str, *arguments: object, data: bytes = b"") -> None:
        self.unanswered += 1
        self._asked += 1
        self._connection.channel.send([self._number, name, arguments], data)

    def answer(self) -> tuple[Any, bytes]:
        """To the oldest call that has none yet. Nothing in it has been checked."""
        while (answer := self._answers.get())[0] == PROGRESS:
            self._progress()
        kind, value, data = answer
        self.unanswered -= 1
        if kind != RESULT:
            raise self._failure(value) if kind else value
        self._progress()
        return value, data

    def call(self, name: str, *arguments: object, data: bytes = b"") -> tuple[Any, bytes]:
        """The answer to this call, after those to all earlier ones."""
        self.ask(name, *arguments, data=data)
        while self.unanswered > 1:
            self.answer()
        return self.answer()

    def deliver(self, kind: str, value: object, data: bytes) -> None:
        """For the connection's reader. It keeps no more than was asked for."""
        self._received += kind in (RESULT, FAILURE)
        if kind and self._received > self._asked:
            raise ValueError("an answer to no question")
        if kind != PROGRESS or self._answers.empty():
            self._answers.put((kind, value, data))

    def garbled(self) -> LinkDown:
        return LinkDown(f"ssh {self._connection.destination}: the answer is garbled")

    def _failure(self, value: Any) -> Exception:
        if not isinstance(value, list) or list(map(type, value)) != [str, int, str, str]:
            return self.garbled()
        kind, number, said, name = value
        said, name = printable(said[:2000]), printable(name[:2000])
        if kind in _PROGRAM_FAULTS:
            return _PROGRAM_FAULTS[kind](said)
        number = number if number in errno.errorcode else errno.EIO
        return OSError(number, said, f"{self._connection.destination}:{name}".rstrip(":"))


class _Connection:
    """One run of ssh. The constructor returns when the far Python has been sent its code."""

    def __init__(self, to: login.Login, may_prompt: bool, is_agents: bool) -> None:
        if is_agents:
            _end_last_ssh(to)
        self.destination = to.destination
        self.fault: LinkDown | None = None
        self._login = to
        self._lanes: dict[int, Lane] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._is_closing = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        its_input, writing = os.pipe()
        self._reading, its_output = os.pipe()
        try:
            try:
                self._ssh = self._start(may_prompt, its_input, its_output)
            finally:
                os.close(its_input)
                os.close(its_output)
            with contextlib.suppress(OSError):  # jobs can be cancelled on a full disk too
                if is_agents:
                    write_atomically(to.ssh_pid, b"%d" % self._ssh.pid, durable=False)
            code = start.server_code(SILENCE)  # while ssh logs in
            self._await_marker(_PROMPTED_LOGIN_SECONDS if may_prompt else _LOGIN_SECONDS)
        except BaseException:
            os.close(writing)
            os.close(self._reading)
            self._errors.close()
            raise
        self._began = time.monotonic()
        self.channel = Channel(self._reading, writing, SILENCE, code)
        self._reader = threading.Thread(target=self._read_all, daemon=True)
        self._reader.start()

    def _start(self, may_prompt: bool, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        environment = {**self._login.environment(), _MARK: self._login.path}
        # A daemon uses the user's master connection, and never becomes one that others rely on.
        options = [*_OPTIONS, *([] if may_prompt else ["ControlMaster=no"])]
        if not may_prompt:  # BatchMode does not reach the ssh to a jump host
            environment = {**environment, "SSH_ASKPASS_REQUIRE": "never", "DISPLAY": ""}
        try:
            command = ssh_command(self.destination, environment, *options, may_prompt=may_prompt)
            return subprocess.Popen(
                [
                    *command,
                    start.remote_command(
                        self._login.preamble, self._login.options.get("python", "")
                    ),
                ],
                stdin=stdin,
                stdout=stdout,
                stderr=self._errors,
                env=environment,
                start_new_session=not may_prompt,
            )
        except OSError as error:
            raise LinkDown(f"cannot run {error.filename or 'ssh'}: {error.strerror}") from None
        except ValueError as error:
            raise LinkDown(f"GRIDKIT_SSH cannot be read: {error}") from None

    def _await_marker(self, seconds: float) -> None:
        deadline, last, count = time.monotonic() + seconds, b"", 0
        kind, said = "", ""
        while start.READY not in last:
            if start.NO_PYTHON in last:
                kind, said = (
                    login.REFUSED,
                    (
                        "it has no Python 3.9 or newer in its PATH; name one with --python, "
                        "or say how to get one, as in --preamble 'module load python'"
                    ),
                )
            elif count > _MOST_CHATTER:
                kind, said = login.REFUSED, "its login prints without end"
            elif not readable([self._reading], max(0, deadline - time.monotonic())):
                said = f"the login did not finish in {seconds:.0f} s"
            elif chunk := os.read(self._reading, 1 << 16):
                last, count = last[-_SAID_BYTES:] + chunk, count + len(chunk)
                continue
            self._reap(0 if said else _EXIT_SECONDS)
            chatter = " ".join(last[-_SAID_BYTES:].decode(errors="replace").split())
            said = said or self._last_words() or printable(chatter) or "the connection was closed"
            kind, said = kind or login.kind_of_failure(said), f"ssh {self.destination}: {said}"
            self._login.note_failure(kind, said)
            raise LinkDown(said)

    def _reap(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(seconds)
        self._ssh.kill()
        self._ssh.wait()

    def _last_words(self) -> str:
        """ssh's own come after any banner."""
        lines = read_end(self._errors.fileno(), _SAID_BYTES).strip().splitlines()
        return printable(" ".join(" ".join(lines[-2:]).split()).removeprefix("ssh: "))

    def open(self, lane: Lane) -> int:
        with self._lock:
            if self.fault:
                raise self.fault
            number = next(self._numbers)
            self._lanes[number] = lane
        return number

    def end(self, number: int) -> None:
        with self._lock:
            del self._lanes[number]
        self.channel.send([number, "", []])

    def close(self) -> None:
        """The far end leaves when its input ends."""
        self._is_closing = True
        self.channel.end_output()
        self._reader.join(_EXIT_SECONDS)
        self._ssh.kill()

    def _read_all(self) -> None:
        kind = login.CUT
        try:
            while True:
                (number, answer, value), data = self.channel.receive()
                if answer not in (PROGRESS, RESULT, FAILURE):
                    raise ValueError(answer)
                if lane := self._lanes.get(number):
                    lane.deliver(answer, value, data)
        except (ValueError, TypeError):
            kind, said = login.UNREACHABLE, "the answer is garbled"
        except TimeoutError as error:
            # Or the CE would count as sound again, for as long as the next login hangs.
            kind, said = login.UNREACHABLE, str(error)
        except (EOFError, OSError):
            said = ""
        self.channel.end_output()
        self._reap(0 if said else _EXIT_SECONDS)
        if not said and "Traceback" in read_end(self._errors.fileno(), 1 << 14):
            kind, said = login.UNREACHABLE, f"gridkit has failed there: {self._last_words()}"
        said = f"ssh {self.destination}: {said or 'the connection was cut'}"
        if self._is_closing or time.monotonic() > self._began + _STEADY_SECONDS:
            self._login.forget_failures()
        if not self._is_closing:
            self._login.note_failure(kind, said)
        os.close(self._reading)
        self._errors.close()
        with self._lock:
            self.fault = LinkCut(said) if kind == login.CUT else LinkDown(said)
            for lane in self._lanes.values():
                lane.deliver("", self.fault, b"")


def _end_last_ssh(to: login.Login) -> None:
    """With its ssh to a jump host. A master connection has left the group, and is spared."""
    if (pid := int(read_file(to.ssh_pid) or 0)) and is_marked(pid, _MARK, to.path):
        signal_group(pid, signal.SIGKILL)
