"""Checking this node against a VO's list of needs. See gridkit-needs(5)."""

from __future__ import annotations

import os
import re
import sys

from gridkit.base.errors import BadInput
from gridkit.base.settings import read_settings, words
from gridkit.base.units import parse_size
from gridkit.base.unix.programs import SYSTEM_PATH, ProgramFailed, find_program, output_of
from gridkit.node import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

_LOAD_SECONDS = 30
_LOAD = """import ctypes, sys
try: ctypes.CDLL(sys.argv[1])
except OSError as error: sys.exit(str(error))"""
_BETWEEN_PATHS = r"""["']?\s+["']?(?=[/$])"""
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def _items(text: str) -> list[str]:
    return [item.strip().strip("\"'") for item in re.split(r"[,;]", text) if item.strip()]


def _names(text: str) -> list[str]:
    """Split a list of names. A path may hold spaces, and ends where the next path begins."""
    return [
        name
        for item in _items(text)
        for name in (re.split(_BETWEEN_PATHS, item) if item.startswith(("/", "$")) else words(item))
    ]


def _spaces(text: str) -> list[tuple[int, str]]:
    """Parse needs for free space, such as `10G, 2G in /cvmfs`."""
    if re.search(r"(^|[,;])\s*\d+,\d", text):
        raise ValueError("write a fraction with a point, as in 1.5G")
    spaces = []
    for item in _items(text):
        size, *place = re.split(r"(?i)\s+in\s+[\"']?", item, maxsplit=1)
        if size[-1:].isdigit():  # a bare number would be bytes, which is surely a mistake
            raise ValueError(f"{size!r} needs a unit, as in {size}M or {size}G")
        spaces.append((parse_size(size), "".join(place)))
    return spaces


_NEEDS: dict[str, Callable[[str], Any]] = {
    "programs": _names,
    "libraries": _names,
    "files": _items,
    "os": _items,
    "architecture": _names,
    "free_space": _spaces,
}


def missing_by_tag(path: str) -> dict[str, list[str]]:
    """What this node lacks for each tag in the list. A tag that lacks nothing is earned."""
    if not os.path.exists(path):
        raise BadInput(f"{path}: No such file or directory")
    sections = read_settings(path, {"": _NEEDS, "tag *": _NEEDS})
    common = list(_missing(sections.pop("", {})))
    if not sections:
        raise BadInput(f"{path} names no tag; add a heading such as [tag VO-lab-app-1.0]")
    tags = {heading.removeprefix("tag "): needs for heading, needs in sections.items()}
    for tag in tags:
        if not re.fullmatch(r"\w[\w.:/@+-]*", tag, re.ASCII):
            raise BadInput(f"{path}: the tag {tag!r} has a space or a special character")
    return {tag: list(dict.fromkeys([*common, *_missing(needs)])) for tag, needs in tags.items()}


def _missing(needs: Mapping[str, Any]) -> Iterator[str]:
    for name in needs.get("programs", ()):
        if not find_program(os.path.expandvars(name), os.environ.get("PATH", SYSTEM_PATH)):
            yield f"program {name}"
    for name in needs.get("libraries", ()):
        try:
            # Loading it shows that it suits this processor, and that what it needs is here too.
            command = [sys.executable, "-ISc", _LOAD, os.path.expandvars(name)]
            output_of(command, os.environ, _LOAD_SECONDS)
        except ProgramFailed as error:
            yield f"library {name} ({str(error).partition(': ')[2] or error})"
    for name in needs.get("files", ()):
        if not os.access(os.path.expandvars(name), os.R_OK):
            yield f"file {name}"
    if needs.get("os"):
        text = system.text_of("/etc/os-release") or system.text_of("/usr/lib/os-release")
        release = {key: value.strip("\"'") for key, value in system.pairs(text).items()}
        if not any(is_system(each, release) for each in needs["os"]):
            own = f"{release.get('ID', 'unknown')} {release.get('VERSION_ID', '')}".strip()
            yield f"operating system {' or '.join(needs['os'])} (this is {own})"
    wanted = [
        _ARCHITECTURES.get(each.lower(), each.lower()) for each in needs.get("architecture", ())
    ]
    if wanted and os.uname().machine not in wanted:
        yield f"architecture {' or '.join(wanted)} (this is {os.uname().machine})"
    for size, place in needs.get("free_space", ()):
        place = os.path.expandvars(place) or os.environ.get("TMPDIR") or os.getcwd()
        free = system.disk_space(place)[0] if os.path.exists(place) else 0
        if free < size:
            yield f"{size >> 20:,} MiB free in {place} (it has {free >> 20:,})"


def is_system(wanted: str, release: Mapping[str, str]) -> bool:
    """Whether this OS fits a need. `rhel 9` is met by 9.4 of rhel, or of a system like it."""
    name, _, version = " ".join(wanted.lower().split()).partition(" ")
    names = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".lower().split()
    return name in names and f"{release.get('VERSION_ID', '')}.".startswith(
        version and f"{version}."
    )
