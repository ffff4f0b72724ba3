"""Where an InputSandbox entry is kept in a job's folder.

The place follows from the entry alone, so a job needs no table of its files.
"""

from __future__ import annotations

import os
import re

from gridkit.base.wildcards import escape_wildcards, has_wildcards, matched_heads, matching_paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

FROM_NODE = "node:"  # node:NAME/FILE is an output of another node of the DAG

DESTINATIONS = ("OutputSandboxDestURI", "OutputSandboxBaseDestURI", "OutputData")

_NUMBER = r"0*([0-9]+)"


def stored_path(path: str) -> str:
    """An entry's path inside the job's folder. Made-up parts start with a dot."""
    normal = os.path.normpath(path)
    if normal.startswith("/"):
        return f".root/{normal.lstrip('/')}"
    if normal.startswith(".."):
        return "/".join(".up" if part == ".." else part for part in normal.split("/"))
    return normal


def node_pattern(entry: str) -> tuple[str, str]:
    """The node, in lower case, and the path of a FROM_NODE entry. The path is "" if unsound."""
    node, _, path = entry.removeprefix(FROM_NODE).partition("/")
    is_sound = {"", ".", ".."}.isdisjoint(path.split("/"))
    return node.replace(".", "_").lower(), path if is_sound else ""


def node_output(entry: str) -> tuple[str, str]:
    """Likewise, for an entry that must name one file at the top of the node's results."""
    node, name = node_pattern(entry)
    return node, "" if "/" in name or "*" in name else name


def natural_order(path: str) -> str:
    """A key by which chunk2 comes before chunk10, in any locale."""
    # A name's end sorts first, then a number, by its length, and then any other character.
    return re.sub(_NUMBER, _sortable_number, path).replace("/", "\0") + "\0\0" + path


def _sortable_number(found: re.Match[str]) -> str:
    return f"\1{len(found[1]):03}{found[1]}"


def is_on_storage(entry: str) -> bool:
    """Whether an entry is a URL or a logical file name."""
    return ":" in entry and bool(re.match(r"(?i)(?!file:)[a-z][\w+.-]*://|lfn:|guid:", entry))


def landing_name(entry: str) -> str:
    """The name that an input has in the workunit's folder."""
    if not is_on_storage(entry):
        return os.path.basename(os.path.normpath(entry))
    if "://" not in entry:
        return entry.partition(":")[2].strip().rpartition("/")[2]
    from urllib.parse import unquote

    return unquote(entry.partition("?")[0].partition("://")[2].partition("/")[2]).rpartition("/")[2]


def as_path(path: str) -> str:
    """An entry for this path that cannot be taken for another node's output, or a logical name."""
    return f"./{path}" if path.startswith(FROM_NODE) or is_on_storage(path) else path


def find(folder: str, path: str, pattern: str) -> list[str]:
    """`path` if it is there, and else what `pattern` matches; relative to the folder, as given."""
    if os.path.exists(os.path.join(folder, path) if folder else path):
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
