"""A place: the host on which a batch system's commands run and its shared folder is mounted.

Calls are coarse, and take and return plain data or streams, so a place can be far away. Paths are
that host's, and callers never open them. Any call may block; a fault raises OSError.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any, Protocol

    from gridkit.backends.batch.scheduler import Run
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.bundle.records import Manifest, Report

    class Progress(Protocol):
        def __call__(self, transfer: str = "") -> None:
            """Part of a long call is done; `transfer` may say how much. It may raise."""


_COMMAND_SECONDS = 60


def no_progress(transfer: str = "") -> None:
    pass


class LinkDown(ConnectionError):
    """A far place cannot be reached, so what was asked of it may or may not have been done."""

    def __init__(self, said: str) -> None:
        super().__init__(said)
        self.strerror = said


class LinkCut(LinkDown):
    """The connection was working until now, and the next call makes a new one."""


class SharedPaths:
    """A site's part of a shared folder."""

    def __init__(self, shared: str, site: str) -> None:
        self.shared = shared
        self.site = site
        self.root = f"{shared}/gridkit-{site}"
        self.bundles = f"{self.root}/bundles"
        self.logs = f"{self.root}/logs"
        self.inputs = f"{self.root}/inputs"
        self.runners = f"{self.root}/runners"
        self.drafts = f"{self.root}/drafts"
        self.trash = f"{self.root}/trash"
        self.store = f"{self.root}/store"  # only at a far place


def bundle_of_log(name: str) -> str:
    """The number of the bundle whose log is named `first+index`; empty for any other name."""
    first, _, index = name.partition("+")
    index = index.removeprefix("-")  # Torque's
    return str(int(first) + int(index)) if first.isdecimal() and index.isdecimal() else ""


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
    pulse: int  # it changes every few seconds while its runner lives
    reports: Sequence[str]  # their names, read last


class Place(ABC):
    prefix = ""  # before its paths, in a message
    travel = 0.0  # the seconds that the last visit spent on its way there and back

    def begin(self) -> None:  # noqa: B027
        """An agent has taken the lock."""

    def end(self) -> None:  # noqa: B027
        """It has no more work, and is about to release the lock."""

    def logins(self) -> int:
        """How often it has been connected to."""
        return 0

    def enrol(self, paths: SharedPaths, ce: str, *, is_workstation: bool) -> None:  # noqa: B027
        """Record at a far place that a CE uses its folders, so that the last can remove them."""

    @abstractmethod
    def home(self) -> str:
        """The account's home folder."""

    @abstractmethod
    def python(self) -> str:
        """The path of the Python that runs there."""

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
    def put(self, paths: SharedPaths, copies: Mapping[str, str], progress: Progress) -> None:
        """Make each target that does not exist appear whole and synced. None may lie in another.

        `copies` has the source of each: a file or folder on the site's own disk. A target that
        is a file is replaced if it differs. Where both end in a slash, the target is a folder that
        gets only its source's mode and time; other targets may lie in it, and come before it.
        """

    @abstractmethod
    def create_bundles(
        self, paths: SharedPaths, manifests: Mapping[str, Manifest], progress: Progress
    ) -> None:
        """Make a bundle appear whole at each path, unless it exists."""

    @abstractmethod
    def pack_bundle(self, path: str, runner: str) -> None:
        """Pack a staged bundle to travel as its batch job's files."""

    @abstractmethod
    def visit(self, orders: Sequence[Orders], progress: Progress) -> list[Sighting]:
        """Carry out each bundle's orders, and say how it stands."""

    @abstractmethod
    def pass_questions(self, bundle: str, names: Sequence[str]) -> dict[str, bytes]:
        """Put gk-tail's questions to a bundle's runner; see Questions.exchange."""

    @abstractmethod
    def report(
        self, bundle: str, serial: str, progress: Progress
    ) -> tuple[Report, dict[int, list[int]]]:
        """A report, and the extent that each of its results has now; see extent_of."""

    @abstractmethod
    def get(
        self, folder: str, names: Sequence[str], partial: str, progress: Progress
    ) -> Iterator[Piece]:
        """A stream of those that exist, which a job has made.

        It may make the folder `partial` on the site's disk, from which a later try resumes.
        """

    @abstractmethod
    def end_of(self, path: str, most_bytes: int) -> str:
        """The last of a log; nothing if it cannot be read."""

    @abstractmethod
    def discard(self, paths: SharedPaths, doomed: Sequence[str], progress: Progress) -> None:
        """Move those that exist to the trash."""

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
