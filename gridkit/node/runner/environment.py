"""A workunit's environment variables: those that it inherits, and those that its job sets."""

from __future__ import annotations

import os
import re

from gridkit.base.unix.programs import SYSTEM_PATH
from gridkit.bundle.records import GPU_VARIABLES
from gridkit.bundle.variables import BadVariable, assign, expand

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.records import Manifest, Task

# The variables by which a batch system describes its job. In a batch job, the submitter's own
# would describe another one.
_BATCH_VARIABLE = (
    r"SLURM_(?!CONF$)|SLURMD_|PBS_|LSB_|SGE_(?!ROOT$|CELL$)|_CONDOR_|PMIX?_"
    r"|(HOST|HOSTNAME|JOB_ID|JOB_NAME|NSLOTS|NHOSTS|PE_HOSTFILE|QUEUE|XDG_RUNTIME_DIR)$"
)

__all__ = ["BadVariable", "apply_environment", "bundle_variables", "expand"]

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", *GPU_VARIABLES)
# These describe the shell that started the runner, not its batch job.
_NOT_INHERITED = ("_", "OLDPWD", "PWD", "SHLVL")
_PYTHONS_OWN_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
_THREAD_COUNTS = (
    "CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS",
)  # fmt: skip


def bundle_variables(manifest: Manifest, *, is_batch_job: bool) -> dict[str, str]:
    """The variables that all of a bundle's workunits start with.

    A batch job is submitted with none of the dispatcher's variables, so all that its runner has
    are from the batch system or the site. A local runner has the dispatcher's, and passes on few.
    """
    given = dict(manifest.variables)
    if is_batch_job:
        inherited = {name: os.environ[name] for name in os.environ if name not in _NOT_INHERITED}
        if inherited.get("LC_CTYPE") in _PYTHONS_OWN_LOCALES:
            del inherited["LC_CTYPE"]  # Python sets it at start, and it would override LANG
        if not inherited.keys() >= {"HOME", "USER", "LOGNAME"}:  # HTCondor sets none of them
            inherited = {**_account_variables(), **inherited}
        for name in (*GPU_VARIABLES, *filter(re.compile(_BATCH_VARIABLE).match, given)):
            given.pop(name, None)  # those are the submitting machine's
    else:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {"PATH": SYSTEM_PATH, **inherited, **given}


def _account_variables() -> dict[str, str]:
    import pwd

    try:
        account = pwd.getpwuid(os.geteuid())
    except KeyError:
        return {}
    return {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


def apply_environment(task: Task, variables: dict[str, str]) -> None:
    """Set the thread counts and then the job's Environment in `variables`. Raises BadVariable."""
    if task.threads:
        given = variables if task.working_directory else task.variables  # as in their own shell
        defaults = dict.fromkeys((n for n in _THREAD_COUNTS if n not in given), str(task.threads))
        if "OMP_NUM_THREADS" in given:
            defaults.pop("OMP_THREAD_LIMIT", None)
        variables.update(defaults)
    if task.environment:
        assign(task.environment, variables)
        chosen = {assignment.partition("=")[0] for assignment in task.environment}
        if task.threads and "OMP_NUM_THREADS" in chosen and "OMP_THREAD_LIMIT" not in chosen:
            variables.pop("OMP_THREAD_LIMIT", None)  # it would overrule the job's choice
    for name in task.outputs:
        expand(name, variables)  # to fail before the work is done, not after
