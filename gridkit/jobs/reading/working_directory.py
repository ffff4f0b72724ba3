"""Reading WorkingDirectory and `GetEnv = true`, for a job that runs in its submitter's folder."""

from __future__ import annotations

import os

from gridkit.base.errors import NotAllowed, printable
from gridkit.classad.tree import Literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.job import Job
    from gridkit.jobs.plan import Plan
    from gridkit.jobs.reading.input_files import InputFiles

NOT_REMOTE = (
    "a remote broker runs jobs only in a sandbox, with no WorkingDirectory; "
    "for a command, name its files with --send and --fetch, or give --sandbox"
)

_NAME = "WorkingDirectory"
# They describe the submitter's shell, or the workunit that the submitter is.
_NOT_PASSED_ON = frozenset(
    """_ PWD OLDPWD JOBFEATURES MACHINEFEATURES GLITE_WMS_RB_BROKERINFO EDG_WL_RB_BROKERINFO
    GRIDKIT_GPUS GRIDKIT_WAVE GRIDKIT_WAVES GRIDKIT_CONTINUITY_ID""".split()  # noqa: SIM905
)


def read_working_directory(
    job: Job, attributes: Attributes, sandbox: InputFiles, inherited: int | None = None
) -> int | None:
    """Move the attribute to `job.directories`, and return its place there."""
    if _NAME not in attributes and inherited is None:
        return None
    if job.remote:
        raise NotAllowed(NOT_REMOTE)
    for name in ("InputSandbox", "OutputSandbox", "Waves", "Script"):
        if name in attributes and (name in ("Waves", "Script") or attributes.texts(name)):
            raise attributes.error(name, f"a job with a {_NAME} has no sandbox, and so no {name}")
    if sandbox.has_sent_files():
        raise attributes.error(_NAME, f"a job with a {_NAME} has no sandbox to send files to")
    if _NAME not in attributes:
        return inherited
    path = os.path.abspath(sandbox.expanded(attributes.text(_NAME)))
    if not os.path.isdir(path):
        raise attributes.error(_NAME, f"there is no folder {printable(path)}")
    del attributes.ad[_NAME]  # so that nothing in its name is taken for a placeholder
    known = [each["path"] for each in job.directories]
    if path in known:
        return known.index(path)
    from gridkit.base.unix.same_folder import describe_folder

    os.umask(umask := os.umask(0o077))
    job.directories = [*job.directories, {**describe_folder(path), "umask": umask}]
    return len(known)


def keep_whole_environment(job: Job, attributes: Attributes, offered: Mapping[str, str]) -> None:
    """Act on `GetEnv = true` or `false`, and remove it."""
    wanted = attributes.ad.get("GetEnv")
    if type(wanted) is not Literal or type(wanted.value) is not bool:
        return
    if wanted.value:
        if _NAME not in attributes:
            cause = f'GetEnv = true needs a {_NAME}; or name the variables, as in {{"SEED"}}'
            raise attributes.error("GetEnv", cause)
        job.variables = {name: offered[name] for name in offered.keys() - _NOT_PASSED_ON}
        job.has_whole_environment = True
    del attributes.ad["GetEnv"]


def refuse_shared_streams(attributes: Attributes, plan: Plan) -> None:
    """Refuse one file for the output of many workunits in one folder."""
    varying = plan.placeholders.dependents(attributes.ad)
    for name in ("StdOutput", "StdError"):
        if name.lower() not in varying and attributes.text(name) not in ("", os.devnull):
            cause = f"all workunits would write the one {name}; put a placeholder in its name"
            raise attributes.error(name, cause)
