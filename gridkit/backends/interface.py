"""What the dispatcher asks of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest

QUEUED = "queued"
RUNNING = "running"
GONE = "gone"


class Needs(Record):
    """What a job asks of a back end, beyond its Requirements."""

    account: str = ""  # the Unix account that it must run as, if not the site's


class Backend(ABC):
    slots: int

    @abstractmethod
    def refusal(self, needs: Needs) -> str:
        """Why it cannot run such a job; empty if it can."""

    @abstractmethod
    def adapt(self, manifest: Manifest, needs: Needs) -> None:
        """Make a manifest fit this kind of CE, before it is written."""

    @abstractmethod
    def describe(self, *, idle: bool = False) -> dict[str, object]:
        """The machine's GLUE attributes; if `idle`, as they would be with nothing running."""

    @abstractmethod
    def submit(self, bundle: BundleFolder, cpus: int, *, urgent: bool) -> None:
        """Have a runner started on the bundle when there is room. Someone awaits an urgent one."""

    @abstractmethod
    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        """Each bundle's state. GONE promises that no runner will write to it again."""

    @abstractmethod
    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        """See that those which have not started never do."""

    @abstractmethod
    def clean_up(self, bundle: BundleFolder) -> None:
        """End and remove whatever a runner that died has left on the machine."""

    @abstractmethod
    def close(self) -> None:
        """This process has no more to submit. Runners go on."""
