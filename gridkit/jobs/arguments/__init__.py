"""A job's Arguments, as a plain list of words or as a bash script."""

from __future__ import annotations

from gridkit.jobs.arguments.command_line import CommandLine, needs_bash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.jobs.arguments.bash_script import BashScript
    from gridkit.jobs.placeholders import Placeholders


def read_arguments(
    text: str, placeholders: Placeholders, *, may_use_shell: bool
) -> CommandLine | BashScript:
    """Parse Arguments. Raises ValueError for a quote or bracket that is not closed."""
    if may_use_shell and needs_bash(placeholders.fill(text, "x" * len(placeholders.tokens))):
        from gridkit.jobs.arguments.bash_script import BashScript

        return BashScript(text, placeholders)
    return CommandLine(text, placeholders, may_use_shell=False)
