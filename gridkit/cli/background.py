"""Running a command's work where Ctrl-Z cannot suspend it while it holds the site's locks."""

from __future__ import annotations

import fcntl
import os
import signal

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def continue_in_child() -> None:
    """Go on in a child with a session of its own. Call it before the store is opened.

    The parent stays as the command that the shell knows. It passes signals on and ends as the child
    does, and if it is killed the child dies too.
    """
    lifeline, held = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    parent = os.getpid()
    if child := os.fork():
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: os.kill(child, number))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(status if status >= 0 else 128 - status)
    os.close(held)
    os.setsid()
    # The pipe's end raises SIGIO, which is fatal.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() != parent:
        os._exit(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def is_suspended() -> bool:
    """Whether the command has been suspended, so that its child should draw nothing."""
    with open(f"/proc/{os.getppid()}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"T")
