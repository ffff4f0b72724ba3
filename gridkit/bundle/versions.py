"""Telling one version of an installed program from another, on the site or on a node."""

from __future__ import annotations

from gridkit.base.files import change_stamp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

CHANGED = "the app is not the version that the job began with"

_LARGEST_READ = 32 << 20

_known: dict[str, tuple[Sequence[int], str]] = {}  # the stamp and the version, by path


def version_of(path: str) -> str:
    """A digest of a file, or the size and date of a large one. Empty if it cannot be read."""
    stamp = change_stamp(path)
    if not stamp:
        return ""
    if path not in _known or _known[path][0] != stamp:
        _, size, modified, _ = stamp
        version = f"{size} bytes of {modified // 10**9}"
        if size <= _LARGEST_READ:
            import hashlib
            from contextlib import suppress

            with suppress(OSError), open(path, "rb") as file:  # a program need not be readable
                version = hashlib.sha256(file.read()).hexdigest()[:16]
        _known[path] = stamp, version
    return _known[path][1]


def describe(path: str) -> list[Any]:
    """For a manifest: the version, and the stamp that spares a runner from reading the file."""
    return [version_of(path), *_known[path][0]]


class Versions:
    """A runner's check of the apps that its manifest describes."""

    def __init__(self, described: Mapping[str, Sequence[Any]]) -> None:
        self._wanted = {path: each[0] for path, each in described.items()}
        _known.update({path: (tuple(each[1:]), each[0]) for path, each in described.items()})

    def differs(self, path: str) -> bool:
        return path in self._wanted and version_of(path) != self._wanted[path]

    def changed_under(self, path: str, started: float) -> bool:
        """Whether a run may have used another version. A new file in its place harms none."""
        before = _known[path][0] if path in self._wanted else None
        if not before or not self.differs(path) or not (now := change_stamp(path)):
            return False
        return now[0] == before[0] or now[3] < (started + 1) * 1e9
