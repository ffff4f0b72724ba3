"""Screening a remote job's arguments and attributes, unless its owner may run their own programs.

It may not pick the program, its environment or a path outside the workunit's folder. JobReader
checks this, and so does the dispatcher for each workunit, since an expression can change its value.
"""

from __future__ import annotations

import os
import re

from gridkit.base.errors import NotAllowed, printable
from gridkit.jobs.template import PROGRAMS, leaves_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence

    from gridkit.jobs.placeholders import Placeholders
    from gridkit.jobs.template import Template

# An absolute path or a step upwards, also inside a word, as in --in=/etc/x or -vi../x.
_OUTSIDE = r"(?:^(?:-\w+)?|[^\w./)\]-])(?:/|~|\.\.(?:/|$))|/\.\.(?:/|$)"


class NeedsGrant(NotAllowed):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{printable(what)}; only a scientist with that grant runs their own programs"
        )


def check(
    template: Template,
    placeholders: Placeholders,
    values: Sequence[str],
    apps: Collection[str],
    *,
    split_values: bool,
) -> None:
    for role in template.programs.keys() - {"command"}:
        raise NeedsGrant(f"the job has a {PROGRAMS[role][0]}")
    if template.passed_on:
        raise NeedsGrant(f"the job passes on the variable {template.passed_on[0][:100]}")
    if template.environment:
        raise NeedsGrant("the job sets its Environment")
    written, command_line = template.programs["command"]
    program = placeholders.fill(written, values)
    if program not in apps:
        raise NeedsGrant(
            f"{program[:200]} is not an app of the subproject, which has "
            f"{', '.join(apps) or 'none'}"
        )
    check_arguments(command_line.command("", values, split_values=split_values))
    for written in (*template.streams.values(), *template.outputs):
        path = os.path.normpath(placeholders.fill(written, values))
        if written and written != os.devnull and (leaves_folder(path) or "$" in written):
            raise NeedsGrant(f"{path} leads outside the workunit's folder")


def check_arguments(words: Iterable[str]) -> None:
    for word in words:
        if ("/" in word or "~" in word or ".." in word) and re.search(_OUTSIDE, word):
            raise NeedsGrant(f"the argument {word[:100]} leads outside the workunit's folder")
