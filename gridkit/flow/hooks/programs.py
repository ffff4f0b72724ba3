"""Calling an administrator's program under limits: a workunit script, a verifier or a hook."""

from __future__ import annotations

import os

from gridkit.base.file_pack import spread
from gridkit.base.unix.processes import describe_exit
from gridkit.base.unix.programs import NotStarted as NotStarted
from gridkit.base.unix.programs import ProgramFailed as ProgramFailed
from gridkit.base.unix.programs import TimedOut, run
from gridkit.bundle.records import STREAMS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from gridkit.state.layout import Layout
    from gridkit.state.tables.jobs import JobRow

MAX_OUTPUT = 64 << 20

TAIL_LENGTH = 1000
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ")


class Abandoned(Exception):
    """A hook was ended at its caller's wish, which says nothing about the result."""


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
    confine: Callable[[], None] | None = None,
) -> tuple[bytes, str]:
    """A program's output, and the end of its errors. Raises ProgramFailed."""
    if files := variables.get("GRIDKIT_JOB_FILES"):
        spread(files)
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment = {"PATH": os.defpath, **environment, **variables}
    try:
        finished = run(
            command,
            environment,
            timeout,
            folder=folder,
            before=confine,
            abandoned=abandoned,
            most_bytes=MAX_OUTPUT,
        )
    except ProgramFailed as error:
        raise type(error)(error.cause, error.errors[-TAIL_LENGTH:]) from None
    errors = finished.errors[-TAIL_LENGTH:]
    if finished.status:
        raise ProgramFailed(describe_exit(finished.status), errors)
    return finished.output, errors


def call_hook(
    hook: str | None,
    index: int,
    folder: str,
    variables: Mapping[str, str],
    timeout: float,
    abandoned: Callable[[], bool],
) -> None:
    """Call a verifier or an assimilator in the folder of a workunit's results."""
    if hook:
        # Empty streams are not stored, but a hook should not have to know that.
        os.makedirs(folder, exist_ok=True)
        for stream in STREAMS:
            os.close(os.open(f"{folder}/{stream}", os.O_CREAT | os.O_RDONLY, 0o666))
        command = [hook, variables["GRIDKIT_JOB_ID"], str(index)]
        try:
            call(command, folder, variables, timeout, abandoned)
        except TimedOut:
            if abandoned():
                raise Abandoned from None
            raise
