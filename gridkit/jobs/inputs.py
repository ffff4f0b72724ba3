"""Where an InputSandbox entry is kept in a job's folder.

The place follows from the entry alone, so a job needs no table of its files.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

FROM_NODE = "node:"  # node:NAME/FILE is an output of another node of the DAG

_WILDCARDS = frozenset("*?[")


def stored_path(path: str) -> str:
    """A relative path that cannot lead out. The dots hide the stand-ins from wildcards."""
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


def has_wildcards(entry: str) -> bool:
    return not _WILDCARDS.isdisjoint(entry)


def find(folder: str, path: str, pattern: str) -> list[str]:
    """`path` if it is there, and else what `pattern` matches; relative to the folder, as given."""
    if os.path.exists(os.path.join(folder, path)):
        return [path]
    if not has_wildcards(pattern):
        return []
    import glob

    skip = 0 if os.path.isabs(pattern) else len(os.path.join(folder, ""))
    return sorted(each[skip:] for each in glob.glob(os.path.join(glob.escape(folder), pattern)))


def would_match(pattern: str, stored_paths: Iterable[str]) -> set[str]:
    """What a pattern finds in a job's folder that holds these paths."""
    from fnmatch import fnmatchcase

    wanted = stored_path(pattern).split("/")
    heads = (path.split("/")[: len(wanted)] for path in stored_paths)
    return {
        "/".join(parts)
        for parts in heads
        if len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))
    }


def escape_wildcards(value: str) -> str:
    return "".join(f"[{char}]" if char in _WILDCARDS else char for char in value)
