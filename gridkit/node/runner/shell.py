"""Choosing the shell for a command whose arguments hold shell syntax."""

from __future__ import annotations

from gridkit.bundle.shell_command import SH, read_shell_command
from gridkit.bundle.variables import BadVariable, unset

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_BASH_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin")
# With -p it also ignores BASH_ENV, SHELLOPTS and exported functions.
_NO_START_UP_FILES = ("--noprofile", "--norc", "-p")


class NoShell(Exception):
    """This node has no shell that reads the command rightly. The message is the fault's cause."""


def startable(command: Sequence[str], variables: Mapping[str, str]) -> Sequence[str]:
    """The argument list to start on this node. Raises NoShell or BadVariable."""
    found = read_shell_command(command)
    if not found:
        return command
    script, needs, values = found
    if needs.fault:
        raise BadVariable(needs.fault)
    for name in needs.variables:
        if name not in variables:
            raise unset(name)
    shell = script_shell(variables)
    if shell != SH:
        return [shell, *_NO_START_UP_FILES, "-c", script, "bash", *values]
    if needs.bash_for:
        raise NoShell(f"the node has no bash, and sh would misread {needs.bash_for}")
    return [SH, "-c", script, "sh", *values]


def script_shell(variables: Mapping[str, str]) -> str:
    """The path of bash, or of sh on a node without it."""
    from gridkit.base.unix.programs import find_program

    # A relative folder would be the workunit's own, where an input could be named bash.
    folders = [each for each in variables.get("PATH", "").split(":") if each.startswith("/")]
    return find_program("bash", ":".join((*_BASH_FOLDERS, *folders))) or SH
