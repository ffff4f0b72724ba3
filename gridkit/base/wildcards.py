"""Sandbox patterns: `*`, `?` and `[...]` as in a shell, and `**` for any depth of folders."""

from __future__ import annotations

import os

_WILDCARDS = frozenset("*?[")


def has_wildcards(entry: str) -> bool:
    return not _WILDCARDS.isdisjoint(entry)


def escape_wildcards(text: str) -> str:
    if _WILDCARDS.isdisjoint(text):
        return text
    return "".join(f"[{char}]" if char in _WILDCARDS else char for char in text)


def matching_paths(pattern: str) -> list[str]:
    """The sorted paths that a pattern matches.

    As in bash, `**` enters neither hidden folders nor links, which may form a circle. At the end
    of a pattern it is `*`, since a folder that matches is taken whole.
    """
    import glob

    parts = pattern.rstrip("/").split("/")
    if "**" not in parts[:-1]:
        return sorted(glob.glob(pattern))
    at = parts.index("**")
    head = "".join(f"{part}/" for part in parts[:at])
    rest = pattern[len(head) + len("**/") :].lstrip("/")
    folders = glob.glob(head) if head else [""]
    for folder in folders:
        with os.scandir(folder or ".") as entries:
            folders += [
                f"{folder}{each.name}/"
                for each in entries
                if each.is_dir(follow_symlinks=False) and not each.name.startswith(".")
            ]
    return sorted({path for each in folders for path in matching_paths(glob.escape(each) + rest)})


def matched_heads(pattern: list[str], path: list[str]) -> set[int]:
    """The numbers of leading parts of a path that `matching_paths` would find for a pattern."""
    from fnmatch import fnmatchcase

    reached = {0}
    for number, wanted in enumerate(pattern, 1):
        if wanted == "**" and number < len(pattern):
            for at in range(len(path)):
                if at in reached and not path[at].startswith("."):
                    reached.add(at + 1)
        else:
            reached = {
                at + 1
                for at in reached
                if at < len(path)
                and fnmatchcase(path[at], wanted)
                and (wanted.startswith(".") or not path[at].startswith("."))
            }
    return reached
