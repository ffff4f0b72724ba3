"""Asking another program, with a deadline. Importing subprocess would cost a hook 5 ms."""

from __future__ import annotations

import os
import select
import time

from gridkit.base.errors import GridError, printable
from gridkit.base.unix.waiting import readable
from gridkit.node.system import SYSTEM_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_MAX_BYTES = 16 << 20
_MAX_CAUSE = 400
_EXIT_POLL = 0.0005


class CallFailed(GridError):
    """The program is missing, said no, or took too long."""


def find_program(name: str, path: str) -> str | None:
    places = [name] if "/" in name else [f"{each}/{name}" for each in path.split(":") if each]
    return next(
        (each for each in places if os.access(each, os.X_OK) and os.path.isfile(each)), None
    )


def call(
    command: Sequence[str], environment: Mapping[str, str], seconds: float, line: str = ""
) -> str:
    """The program's output. It is looked for in the PATH of `environment`, and reads `line`."""
    name = os.path.basename(command[0])
    program = find_program(command[0], environment.get("PATH", SYSTEM_PATH))
    if not program:
        raise CallFailed(f"{name} is not installed, or not in the PATH")
    (its_input, feed), (output, its_output), (errors, its_errors) = os.pipe(), os.pipe(), os.pipe()
    os.write(feed, line.encode()[: select.PIPE_BUF])
    os.close(feed)
    received = {output: bytearray(), errors: bytearray()}
    try:
        try:
            actions = [
                (os.POSIX_SPAWN_DUP2, its_input, 0),
                (os.POSIX_SPAWN_DUP2, its_output, 1),
                (os.POSIX_SPAWN_DUP2, its_errors, 2),
            ]
            arguments = [program, *command[1:]]
            pid = os.posix_spawn(program, arguments, environment, file_actions=actions, setpgroup=0)
        except OSError as error:
            raise CallFailed(f"{name} cannot be started: {error.strerror}") from None
        finally:
            for each in (its_input, its_output, its_errors):
                os.close(each)
        status = _finish(pid, received, time.monotonic() + seconds)
    finally:
        os.close(output)
        os.close(errors)
    if status is None:
        raise CallFailed(f"{name} gave no answer in {seconds:.3g} s")
    if status:
        from gridkit.base.unix.processes import describe_exit

        said = " ".join((received[errors] or received[output]).decode(errors="replace").split())
        raise CallFailed(f"{name}: {printable(said[-_MAX_CAUSE:]) or describe_exit(status)}")
    return received[output].decode(errors="replace")


def _finish(pid: int, received: dict[int, bytearray], deadline: float) -> int | None:
    """The exit status, or None if the program had to be killed."""
    unfinished, status = list(received), None
    try:
        while status is None and (left := deadline - time.monotonic()) > 0:
            for each in readable(unfinished, left if unfinished else _EXIT_POLL):
                data = os.read(each, 1 << 16)
                received[each] += data
                if not data or len(received[each]) > _MAX_BYTES:
                    unfinished.remove(each)
            if not unfinished and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ended[1])
    finally:
        if status is None:
            import signal

            from gridkit.base.unix.processes import signal_group

            # It is not waited for: one that is stuck on a dead file server would never end.
            signal_group(pid, signal.SIGKILL)
    return status
