"""A place: the host on which a batch system's commands run and its shared folder is mounted.

Calls are coarse, and take and return plain data or streams, so a place can be far away. Paths are
that host's, and callers never open them. Any call may block; a fault raises OSError.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import Run
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.bundle.records import Manifest, Report

_COMMAND_SECONDS = 60


class SharedPaths:
    """A site's part of a shared folder."""

    def __init__(self, shared: str, site: str) -> None:
        self.shared = shared
        self.root = f"{shared}/gridkit-{site}"
        self.bundles = f"{self.root}/bundles"
        self.logs = f"{self.root}/logs"
        self.inputs = f"{self.root}/inputs"
        self.runners = f"{self.root}/runners"
        self.drafts = f"{self.root}/drafts"
        self.trash = f"{self.root}/trash"


class Orders(Record):
    """What to do to a bundle in the shared folder before looking at it."""

    path: str
    recall: bool
    cancel: bool
    withdraw: bool  # claim it, unless a runner has


class Sighting(Record):
    """A bundle as the shared folder shows it."""

    exists: bool
    claimant: str
    is_recalled: bool
    is_finished: bool
    started: int
    current: int | None
    reports: Sequence[str]  # their names, read last


class Place(ABC):
    @abstractmethod
    def find_command(self, name: str) -> str:
        """The absolute path of a program that is named or in the PATH; empty if there is none."""

    @abstractmethod
    def variables(self, names: Sequence[str]) -> dict[str, str]:
        """Those of them that are set there."""

    @abstractmethod
    def user(self) -> str:
        """The name of the account there."""

    @abstractmethod
    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        seconds: float,
        stdin: str = "",
        harmless: Sequence[int] = (),
    ) -> str:
        """Its output, or ProgramFailed. It inherits no environment, so batch jobs get none."""

    @abstractmethod
    def prepare(self, paths: SharedPaths, *, create: bool = False) -> str:
        """Make the site's folders. Returns why nothing can be staged now; empty if it can.

        The shared folder itself is made only with `create`: it may just not be mounted.
        """

    @abstractmethod
    def listing(self, folder: str) -> list[str]:
        """The names in it; none if it does not exist."""

    @abstractmethod
    def put(self, paths: SharedPaths, target: str, tree: Iterable[Piece]) -> None:
        """Make a stream's one file or folder appear whole and synced, unless `target` exists."""

    @abstractmethod
    def create_bundle(self, paths: SharedPaths, path: str, manifest: Manifest) -> None:
        """Make it appear whole, unless it exists."""

    @abstractmethod
    def visit(self, orders: Sequence[Orders]) -> Iterator[Sighting]:
        """Carry out each bundle's orders, and say how it stands."""

    @abstractmethod
    def report(self, path: str) -> Report: ...

    @abstractmethod
    def extents(self, paths: Sequence[str]) -> Iterator[list[int]]:
        """See bundle.folder.extent_of."""

    @abstractmethod
    def get(self, folder: str, names: Sequence[str]) -> Iterator[Piece]:
        """A stream of those that exist, which a job has made."""

    @abstractmethod
    def end_of(self, path: str, most_bytes: int) -> str:
        """The last of a log; nothing if it cannot be read."""

    @abstractmethod
    def discard(self, paths: SharedPaths, path: str) -> None:
        """Move it to the trash, if it exists."""

    @abstractmethod
    def tidy(self, paths: SharedPaths) -> None:
        """Remove the trash, the logs of bundles that are gone, and a killed agent's drafts."""


def commands_at(place: Place, options: Mapping[str, Any]) -> Run:
    """How a scheduler runs the commands of the cluster that a CE's options name."""

    def run(
        name: str,
        *words: str,
        stdin: str = "",
        harmless: Sequence[int] = (),
        variables: Mapping[str, str] = {},
    ) -> str:
        command = [f"{options['commands']}/{name}", *words]
        variables = {**options["variables"], **variables}
        return place.run(command, variables, _COMMAND_SECONDS, stdin, harmless)

    return run
