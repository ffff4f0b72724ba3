"""Running a command's work where Ctrl-Z cannot suspend it while it holds the site's locks."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

_to_parent = -1  # a pipe for the exit status of a child that stays on


def continue_in_child() -> None:
    """Go on in a child with a session of its own. Call it before the store is opened.

    The parent stays as the command that the shell knows. It passes signals on and ends as the child
    does, and if it is killed the child dies too.
    """
    global _to_parent
    lifeline, held = os.pipe()
    from_child, _to_parent = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_PASSED_ON, signal.SIGUSR1))
    parent = os.getpid()
    if child := os.fork():
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: os.kill(child, number))
        os.set_blocking(from_child, False)
        signal.signal(signal.SIGUSR1, lambda *_: _exit_if_told(from_child))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(status if status >= 0 else 128 - status)
    os.close(held)
    os.close(from_child)
    os.setsid()
    # The pipe's end raises SIGIO, which is fatal.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() != parent:
        os._exit(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _exit_if_told(from_child: int) -> None:
    with suppress(BlockingIOError):
        os._exit(os.read(from_child, 1)[0])


def detach(status: int) -> None:
    """End the command that the shell knows with this status, and go on in silence."""
    if signal.getsignal(signal.SIGIO) == signal.SIG_IGN:  # it has ended already
        return
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    _fall_silent()
    parent = os.getppid()  # while its death is still fatal, so that this is no other process
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    os.write(_to_parent, bytes([status]))
    os.kill(parent, signal.SIGUSR1)


def start_helper(work: Callable[[], None]) -> int:
    """Do some work on another core, in a silent child that must not touch the store."""
    if pid := os.fork():
        return pid
    try:
        _fall_silent()
        work()
        os._exit(0)
    finally:
        os._exit(1)


def _fall_silent() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)


def is_suspended() -> bool:
    """Whether the command has been suspended, so that its child should draw nothing."""
    with open(f"/proc/{os.getppid()}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"T")
