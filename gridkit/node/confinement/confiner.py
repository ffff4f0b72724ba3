"""Confining a program as it starts, with Landlock and a /dev/shm of its own."""

from __future__ import annotations

from contextlib import contextmanager
from functools import cache

from gridkit.base.unix import landlock
from gridkit.base.unix.libc import mount_private_tmpfs
from gridkit.node.confinement.paths import SHARED_MEMORY, Paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

    from gridkit.bundle.records import Grants


class Confiner:
    """Confines the programs of one job. Without `links`, they can make no symbolic link."""

    def __init__(self, private: Iterable[str], *, links: bool = True) -> None:
        self._paths = Paths(private)
        self._rules: dict[str, dict[str, int]] = {}  # by program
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
        rules = self._rules[program]
        # A cover would hide the job's own files there, and without one the site's would be open.
        own = [program, *reads, *writes, *(path for each in grants.values() for path in each)]
        is_private = not _any_in_memory(own) and _can_mount()
        has_memory = is_private or not _any_in_memory(paths.of_site)
        ruleset = landlock.Ruleset()

        def enter() -> None:
            if is_private:
                mount_private_tmpfs(SHARED_MEMORY)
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


def _any_in_memory(paths: Iterable[str]) -> bool:
    return any(each.startswith(SHARED_MEMORY) for each in paths)


@cache
def _can_mount() -> bool:
    """Whether this account may have a mount namespace. A child tries: there is no way back."""
    import subprocess

    try:
        subprocess.run(
            "/bin/true", preexec_fn=lambda: mount_private_tmpfs(SHARED_MEMORY), check=True
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
