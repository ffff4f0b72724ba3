"""Calling an administrator's program under limits: a workunit script, a verifier or a hook."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import time

from gridkit.base.errors import GridError
from gridkit.base.unix.processes import describe_exit, signal_group

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from gridkit.state.layout import Layout
    from gridkit.state.tables.jobs import JobRow

MAX_OUTPUT = 64 << 20

_TAIL_BYTES = 1000
_POLL = 0.05
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ")


class ProgramFailed(GridError):
    def __init__(self, cause: str, errors: str = "", *, too_much: bool = False) -> None:
        super().__init__(f"{cause}\n{errors}".rstrip())
        self.cause = cause
        self.errors = errors
        self.too_much = too_much  # a smaller request might have succeeded


class NotStarted(ProgramFailed):
    pass


def job_variables(layout: Layout, job: JobRow) -> dict[str, str]:
    """What the programs are told about the job."""
    return {
        "GRIDKIT_HOME": layout.home,
        "GRIDKIT_JOB_ID": job.id,
        "GRIDKIT_JOB_NAME": job.name,
        "GRIDKIT_JOB_FILES": layout.job(job.id).files,
        "GRIDKIT_OWNER": job.owner,
        "GRIDKIT_SUBPROJECT": job.subproject,
        "GRIDKIT_WORKUNITS": str(job.total),
    }


def call(
    command: list[str],
    folder: str,
    variables: Mapping[str, str],
    timeout: float,
    abandoned: Callable[[], bool] = lambda: False,
) -> tuple[bytes, str]:
    """A program's output, and the end of its errors. Raises ProgramFailed."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={"PATH": os.defpath, **environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise NotStarted(f"cannot start {command[0]}: {error.strerror}") from None
    output, errors = bytearray(), bytearray()
    with process:
        try:
            excess = _read(process, output, errors, timeout, abandoned)
        finally:
            signal_group(process.pid, signal.SIGKILL)
    tail = errors.decode(errors="replace").rstrip()
    if excess or process.returncode:
        raise ProgramFailed(
            excess or describe_exit(process.returncode), tail, too_much=bool(excess)
        )
    return bytes(output), tail


def _read(
    process: subprocess.Popen[bytes],
    output: bytearray,
    errors: bytearray,
    timeout: float,
    abandoned: Callable[[], bool],
) -> str:
    """Read until the program has ended. Returns the limit that it broke, if any."""
    deadline = time.monotonic() + timeout
    with selectors.DefaultSelector() as selector:
        for pipe, kept in ((process.stdout, output), (process.stderr, errors)):
            selector.register(pipe or 0, selectors.EVENT_READ, kept)
        while time.monotonic() < deadline and not abandoned():
            ended = process.poll() is not None
            if not selector.get_map():
                if ended:
                    return ""
                time.sleep(0.0002)
                continue
            events = selector.select(_POLL)
            if ended and not events:
                return ""  # what still holds the pipes is something that it left behind
            for key, _ in events:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fd)
            del errors[:-_TAIL_BYTES]
            if len(output) > MAX_OUTPUT:
                return f"it printed more than {MAX_OUTPUT:,} bytes"
    return f"it did not finish in {timeout:g} s"
