"""The --resources option that gk-match and gk-info share."""

from __future__ import annotations

import sys

from gridkit.base.errors import NoBroker
from gridkit.base.text import display_name
from gridkit.broker.table.snapshot import load_resources
from gridkit.cli.entry import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.broker.table.resources import Resources

_MOST_PROBLEMS = 20


def open_resources(path: str | None) -> Resources:
    """The CEs in a file, or else the site's, under the VOs' site lists."""
    if path is None:
        return open_site()[0]
    resources = load_resources(path)
    warn_of_problems(resources, path)
    try:
        from gridkit.flow.ces.information import site_lists
    except ModuleNotFoundError:
        return resources
    return site_lists().applied_to(resources)


def open_site() -> tuple[Resources, Callable[[str, object], bool]]:
    """The site's CEs, and a test of whether one can be sent a VO's work."""
    try:
        from gridkit.flow.ces.site_resources import is_runnable, site_resources
    except ModuleNotFoundError:  # only the client's package is installed
        raise NoBroker from None
    resources, elements = site_resources()
    return resources, lambda ce, vo: is_runnable(elements, ce, vo)


def problem_lines(resources: Resources, path: str) -> list[str]:
    return [f"{display_name(path)}:{line}: {cause}\n" for line, cause in resources.problems]


def warn_of_problems(resources: Resources, path: str) -> None:
    lines = problem_lines(resources, path)
    sys.stderr.writelines(lines[:_MOST_PROBLEMS])
    if len(lines) > _MOST_PROBLEMS:
        say(f"and {len(lines) - _MOST_PROBLEMS:,} more problems; gk-info --status lists them all")
