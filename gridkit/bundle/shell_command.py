"""How a task's command says that it is a bash script, and what that needs of the node.

It is `/bin/sh -c SCRIPT MARK NEEDS VALUE...`. Without the mark, /bin/sh itself is meant.
"""

from __future__ import annotations

import json

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

SH = "/bin/sh"
# For these, exit status 1 is an answer: nothing was found, or the files differ.
ANSWER_WITH_1 = ("grep", "egrep", "fgrep", "zgrep", "rg", "diff", "cmp")

_MARK = "gridkit-bash"


class ShellNeeds(Record):
    variables: Sequence[str] = ()  # that must be set
    bash_for: str = ""  # a piece of the script that sh would misread
    fault: str = ""  # why it must not be started


def shell_command(script: str, needs: ShellNeeds, values: Sequence[str]) -> list[str]:
    return [SH, "-c", script, _MARK, json.dumps(vars(needs)), *values]


def read_shell_command(command: Sequence[str]) -> tuple[str, ShellNeeds, Sequence[str]] | None:
    """The script, its needs and its values, or None for any other command."""
    if len(command) < 5 or (command[0], command[1], command[3]) != (SH, "-c", _MARK):
        return None
    try:
        return command[2], ShellNeeds(**json.loads(command[4])), command[5:]
    except (ValueError, TypeError):
        return None  # a job's own arguments for /bin/sh
