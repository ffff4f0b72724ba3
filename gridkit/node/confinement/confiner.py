"""Confining a program as it starts, with Landlock and mounts of its own."""

from __future__ import annotations

import os
from contextlib import contextmanager

from gridkit.base.unix import landlock, libc
from gridkit.node.confinement import mounts
from gridkit.node.confinement.paths import SHARED_MEMORY, Paths, folder_to_cover, is_within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

    from gridkit.bundle.records import Grants


class Confiner:
    """Confines the programs of one job. Without `links`, they can make no symbolic link."""

    def __init__(self, private: Iterable[str], *, links: bool = True) -> None:
        self._paths = Paths(private)
        self._rules: dict[str, dict[str, int]] = {}  # by program
        self._covered: dict[str, str] = {}  # by program, the folder that it must be able to list
        self._write = landlock.WRITE & ~(0 if links else landlock.MAKE_LINKS)

    @contextmanager
    def restriction(
        self,
        program: str,
        grants: Grants,
        variables: Mapping[str, str],
        *,
        reads: Sequence[str] = (),
        writes: Sequence[str] = (),
        streams: Sequence[int] = (),
    ) -> Iterator[Callable[[], None]]:
        """Gives the function for the program's process to call between fork and exec.

        `reads` and `writes` are its own files and folders. Raises OSError.
        """
        paths, write = self._paths, self._write
        if program not in self._rules:
            self._rules[program] = {
                **paths.for_program(program, variables),
                **dict(paths.around(grants.get("readable", ()), landlock.READ)),
                **dict(paths.around(grants.get("writable", ()), write)),
            }
            modules = paths.unlisted_modules(program)
            self._covered[program] = folder_to_cover(modules, self._rules[program])
        rules, covered = self._rules[program], self._covered[program]
        # A cover would hide the job's own files there, and without one the site's would be open.
        own = [program, *reads, *writes, *(path for each in grants.values() for path in each)]
        is_private = not _any_in_memory(own) and mounts.can_mount()
        has_memory = is_private or not _any_in_memory(paths.of_site)
        granted = [path for path, rights in rules.items() if rights & ~landlock.READ]
        read_only = paths.unchangeable([*granted, *_real(writes)]) if mounts.can_mount() else []
        used = [*rules, *_real(reads), *_real(writes)] if covered else []
        kept = [path for path in used if is_within(path, covered)]
        links = paths.links_towards(covered, kept) if covered else []
        ruleset = landlock.Ruleset()

        def enter() -> None:
            if mounts.can_mount():
                libc.enter_mount_namespace()
                for path in read_only:
                    mounts.make_read_only(path)
                if covered:
                    # The right to list is inherited, so the closed paths must be out of sight.
                    mounts.show_only(covered, kept, links)
                    ruleset.allow(covered, landlock.LIST)
                if mounts.mount_terminals():
                    ruleset.allow(mounts.TERMINALS, write)
                    ruleset.allow("/dev/ptmx", write)
            if is_private:
                libc.mount_tmpfs(SHARED_MEMORY)
            if has_memory:
                ruleset.allow(SHARED_MEMORY, write if is_private else write & ~landlock.LIST)
            ruleset.enter()

        try:
            for path, rights in rules.items():
                ruleset.allow(path, rights)
            for some, rights in ((reads, landlock.READ), (writes, write)):
                for path in filter(None, some):
                    ruleset.allow(path, rights)
            for descriptor in streams:  # for /dev/stdout, which opens the file anew
                ruleset.allow_open(descriptor, write)
            yield enter
        finally:
            ruleset.close()


def _real(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if path]


def _any_in_memory(paths: Iterable[str]) -> bool:
    return any(each.startswith(SHARED_MEMORY) for each in paths)
