"""Where an InputSandbox entry is kept in a job's folder.

The place follows from the entry alone, so a job needs no table of its files.
"""

from __future__ import annotations

import os

from gridkit.base.wildcards import escape_wildcards, has_wildcards, matched_heads, matching_paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

FROM_NODE = "node:"  # node:NAME/FILE is an output of another node of the DAG


def stored_path(path: str) -> str:
    """An entry's path inside the job's folder. Made-up parts start with a dot."""
    normal = os.path.normpath(path)
    if normal.startswith("/"):
        return f".root/{normal.lstrip('/')}"
    if normal.startswith(".."):
        return "/".join(".up" if part == ".." else part for part in normal.split("/"))
    return normal


def node_output(entry: str) -> tuple[str, str]:
    """The node, in lower case, and the file of a FROM_NODE entry. The file is "" if unsound."""
    node, _, name = entry.removeprefix(FROM_NODE).partition("/")
    is_sound = name not in (".", "..") and "/" not in name and "*" not in name
    return node.replace(".", "_").lower(), name if is_sound else ""


def as_path(path: str) -> str:
    """An entry for this path that cannot be taken for another node's output."""
    return f"./{path}" if path.startswith(FROM_NODE) else path


def find(folder: str, path: str, pattern: str) -> list[str]:
    """`path` if it is there, and else what `pattern` matches; relative to the folder, as given."""
    if os.path.exists(os.path.join(folder, path)):
        return [path]
    if not has_wildcards(pattern):
        return []
    skip = 0 if os.path.isabs(pattern) else len(os.path.join(folder, ""))
    return [each[skip:] for each in matching_paths(os.path.join(escape_wildcards(folder), pattern))]


def would_match(pattern: str, sorted_paths: Sequence[str]) -> set[str]:
    """What a pattern finds in a job's folder that holds these stored paths."""
    from bisect import bisect_left

    stored = stored_path(pattern)
    start = escape_wildcards(stored).partition("[")[0]  # all before the first wildcard
    wanted, found = stored.split("/"), set[str]()
    for at in range(bisect_left(sorted_paths, start), len(sorted_paths)):
        if not sorted_paths[at].startswith(start):
            break
        parts = sorted_paths[at].split("/")
        found.update("/".join(parts[:count]) for count in matched_heads(wanted, parts))
    return found
