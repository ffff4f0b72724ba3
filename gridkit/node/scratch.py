"""Choosing where a job's scratch folder goes. See gk-scratch(1)."""

from __future__ import annotations

import os
import tempfile

from gridkit.base.errors import TryLater
from gridkit.node.system import disk_space

SMALL = 100 << 20

_SHARED = "/tmp"
_LEAST_ROOM = 1 << 20


def make_scratch(need: int | None) -> str:
    """A new private folder in the first place that has room. A need of None is not known."""
    faults = []
    for place in _places(need):
        try:
            free, total = disk_space(place)
            # Some network file systems report no sizes at all.
            if not total or free >= max(need or 0, _LEAST_ROOM):
                return os.path.abspath(tempfile.mkdtemp(prefix="scratch.", dir=place))
            faults.append(f"{place} has only {free >> 20:,} MiB free")
        except OSError as error:
            faults.append(f"{place}: {error.strerror}")
    raise TryLater(f"no place for a scratch folder: {'; '.join(faults)}")


def starting_folder() -> str:
    """The current directory; empty if it has been removed."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def _places(need: int | None) -> list[str]:
    places = dict.fromkeys(filter(None, (os.environ.get("TMPDIR"), starting_folder(), _SHARED)))

    def rank(place: str) -> int:
        if _is_same(place, os.path.expanduser("~")):
            return 2
        # Slurm sets TMPDIR to /tmp for every job, which says nothing of what /tmp is meant for.
        return int(_is_same(place, _SHARED) and need is None)

    is_large = need is not None and need > SMALL
    return sorted((each for each in places if not (is_large and _is_same(each, _SHARED))), key=rank)


def _is_same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
