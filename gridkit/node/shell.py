"""Choosing the shell for a command whose arguments hold shell syntax."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


class NoShell(Exception):
    """This node has no shell that reads the command rightly. The message is the fault's cause."""


def startable(command: Sequence[str], variables: Mapping[str, str]) -> Sequence[str]:
    """The argument list to start on this node. Raises NoShell or BadVariable."""
    return command
