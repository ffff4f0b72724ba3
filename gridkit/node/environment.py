"""A workunit's environment variables, and the expansion of $NAME."""

from __future__ import annotations

import os
import re

from gridkit.node.system import SYSTEM_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.bundle.records import Manifest, Task

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME")
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


class BadVariable(Exception):
    """A variable cannot be expanded. The workunit fails, with this message as its cause."""


def bundle_variables(manifest: Manifest, *, is_batch_job: bool) -> dict[str, str]:
    """The variables that all of a bundle's workunits start with."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {"PATH": SYSTEM_PATH, **inherited, **manifest.variables}


def apply_environment(task: Task, variables: dict[str, str]) -> None:
    """Set the job's Environment in `variables`, in order."""
    for assignment in task.environment:
        name, _, value = assignment.partition("=")
        variables[name] = expand(value, variables)


def expand(text: str, variables: Mapping[str, str]) -> str:
    if "$" not in text:
        return text
    return _VARIABLE.sub(lambda found: found[1] or variables.get(found[2] or found[3], ""), text)
