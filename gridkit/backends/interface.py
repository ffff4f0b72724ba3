"""What the dispatcher asks of a back end. tests/backends/ holds every kind to it.

A back end is given bundles, and answers through their folders: result files, then reports, in any
order of workunits, and a count of those started. Any process may open one and die at any point,
so what it must remember goes in files. Only `set_up` and `observe` are called without the dispatch
lock. `refusal`, `describe`, `pace` and `room` are called inside a transaction, and never wait.
"""

# Steps that few back ends need do nothing by default.
# ruff: noqa: B027

from __future__ import annotations

from abc import ABC, abstractmethod

from gridkit.base.files import remove_tree
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest, Outcome

QUEUED = "queued"
RUNNING = "running"
UNKNOWN = "unknown"  # the CE cannot be asked just now; reports are collected all the same
ENDING = "ending"  # it has stopped, and counts as gone once all of its workunits are reported
GONE = "gone"  # no more reports will appear


class Option(Record):
    """An option of `gk-admin ce add` and `set`. The word none takes it back."""

    name: str  # --wall-limit is wall_limit, here and among the CE's options
    metavar: str
    help: str
    convert: Callable[[str], object]  # to something that JSON can hold; raises ValueError
    repeated: bool = False  # its value is a list, of one item each time that it is given


class BackendPaths(Record):
    """Where a back end stands in its site."""

    name: str  # the CE's
    site: str  # eight hex digits that tell this site from others which use the same CE
    folder: str  # for this CE's own files; it may not exist yet
    common: str  # for those of all CEs of its kind; likewise
    bundles: str  # the site's folder for bundles
    wakeup_folder: str  # for waking the dispatchers


class Needs(Record):
    """What a workunit asks of a back end, beyond its Requirements."""

    job_id: str  # its JobRow.staging_id, as everywhere in a back end
    subproject: str
    scientist: str = ""  # the job's owner
    apps: Mapping[str, str] = {}  # the path of each of the subproject's apps, by name
    app: str = ""  # the one that its Executable names; empty for an executable of its own
    scripted: bool = False  # a script's line may name another of the apps
    account: str = ""  # the Unix account that it must run as, if not the site's
    confined_app: str = ""  # its app, if that must be kept from the site's files
    spare_account: str = ""  # the Unix account for that app where there is no Landlock
    obstacle: str = ""  # why it must wait, whatever the CE
    prologue: bool = False
    epilogue: bool = False
    environment: bool = False
    uses_storage: bool = False  # its node moves files to or from URLs, and so needs a credential
    cpus: int = 1
    memory: int = 0  # MiB; 0 if it does not say
    gpus: int = 0
    reuses_inputs: bool = False  # other workunits or waves of its job may use the same files
    seconds: float = 0  # that its job's workunits have taken; 0 until one has ended
    task: Mapping[str, Any] = {}  # see READS_TASKS; empty if the question is about a whole job
    input_folder: str = ""  # that the task's inputs are in


class Pace(Record):
    """How a CE likes its work. The defaults suit one that starts a bundle in no time."""

    serial: bool = True  # if not, a bundle's workunits run side by side, and it is `largest`
    largest: int = 2000  # workunits in a bundle
    seconds: float = 1.0  # of work in a bundle
    least_seconds: float = 0.03  # likewise, as bundles shrink towards the end of a job
    ahead_seconds: float = 0  # of work for each slot, queued even while a dispatcher stays
    spare_below: float = 0  # while bundles take fewer seconds, one is queued for each slot
    queues: bool = True  # if not, it would start at once what is sent beyond its room
    deepest: int = 100  # bundles out for each slot
    replans: bool = True  # a new dispatcher takes back what is queued, which costs nothing
    node_cores: int = 0  # that any bundle holds, where whole nodes are handed out


class Whereabouts(Record):
    """Where a bundle is in a cluster."""

    batch_job: str = ""  # its id, once it has one
    node: str = ""
    reason: str = ""  # why it waits, in the batch system's words
    is_stuck: bool = False  # it has waited for longer than a start takes


class Launch(Record):
    """A bundle that the store has recorded, and whose folder has yet to be created."""

    folder: BundleFolder  # named by the bundle's number, which the site never uses again
    manifest: Manifest  # its paths are this machine's
    needs: Needs
    urgent: bool = False  # someone is waiting for it
    members: Sequence[Manifest] = ()  # if jobs share it, that of each, from the first


class Backend(ABC):
    OPTIONS: Sequence[Option] = ()  # beside those of every CE, such as slots and wall_limit
    RETIRES_LOCAL = False  # adding one removes the automatic local CE
    READS_TASKS = False  # `refusal` is asked about each workunit, with the fields of its Task

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        self.paths = paths
        self.options = options

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        """Check a new or changed CE, or raise BadInput. What it adds to `options` is kept.

        A new CE has no `paths.folder` yet.
        """

    @property
    @abstractmethod
    def slots(self) -> int:
        """The cores that the site may use; at least 1."""

    def room(self) -> int:
        """It is sent more while the cores of its unfinished bundles are fewer than this."""
        return self.slots

    def has_free_cores(self, held: int, cpus: int) -> bool:
        """Whether a bundle would start at once, beside those that hold these cores."""
        return not held or held + cpus <= self.room()

    def lanes(self, needs: Needs) -> int:
        """How many of a bundle's workunits one runner would run at once."""
        return 1

    def has_own_runner(self, needs: Needs) -> bool:
        """Whether the site's account runs it on this host, and so can take followers or members."""
        return False

    def memory_left(self) -> float:
        """The MiB that its running and queued bundles have not asked for, if it counts them."""
        return float("inf")

    def gpus_left(self) -> float:
        """Likewise the GPUs."""
        return float("inf")

    def intake(self, subproject: str, least: int, most: int) -> int | None:
        """For a CE with a queue of its own, which it keeps between these bounds: how many more
        of a subproject's workunits it takes, before this pass's bundles. It never waits.
        """
        return None

    def pace(self) -> Pace:
        return Pace()

    @abstractmethod
    def refusal(self, needs: Needs) -> str:
        """Why it cannot run such a workunit, to follow "NAME matches, but"; empty if it can."""

    def observe(self) -> str:
        """Look at the CE if that is due, waiting a moment at most. Returns any trouble with it."""
        return ""

    def last_trouble(self) -> str:
        """What kept the CE from taking bundles at the last `poll`. It never waits."""
        return ""

    def hang(self) -> str:
        """What the CE has been waiting for too long, if anything; see activity.Hang.

        Any command may ask. It reads only the site's own disk, and never waits.
        """
        return ""

    def transfer(self) -> str:
        """How far its oldest long copy has come, if there is one. It never waits."""
        return ""

    @abstractmethod
    def describe(self, *, idle: bool = False) -> dict[str, object]:
        """GLUE attributes, without this CE's own bundles. If `idle`, without their effects too."""

    @abstractmethod
    def submit(self, launches: Sequence[Launch]) -> None:
        """Create the folders of one job's bundles, and have them run. If it raises, `withdraw`."""

    @abstractmethod
    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        """The state of each of the CE's bundles. One that was never submitted is GONE.

        A bundle that `is_recalled` starts no more workunits, and hands them back.
        """

    def whereabouts(self, bundle: BundleFolder) -> Whereabouts:
        """Any command may ask. It reads only the site's own disk, and never waits."""
        return Whereabouts()

    def limit_on_following(self) -> str:
        """What gk-tail cannot show here, to follow the CE's name; empty if it shows all."""
        return "shows a workunit's output only once it has ended"

    def learn_from(self, bundle: BundleFolder, outcomes: Sequence[Outcome]) -> Mapping[int, str]:
        """Note what workunits have used. This may be repeated.

        Returns "time" or "memory" by the index of each that lacked it only by the back end's own
        guess, and will get more.
        """
        return {}

    def why_ended(self, bundle: BundleFolder) -> tuple[str, str]:
        """The cause and the detail, if something ended a bundle before its time."""
        return "", ""

    @abstractmethod
    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        """See that those which have not started never do."""

    def cancel(self, bundles: Sequence[BundleFolder]) -> None:
        """End what they are running. Called at each pass until they are gone."""
        for bundle in bundles:
            bundle.cancel()

    def clean_up(self, bundle: BundleFolder) -> None:
        """End and remove whatever a runner that died has left on the machine."""

    def discard(self, bundle: BundleFolder) -> None:
        """Forget a bundle that is gone and collected. This may be repeated."""
        remove_tree(bundle.path)

    def staged_jobs(self) -> list[str]:
        """The ids of the jobs of which it keeps inputs."""
        return []

    def unstage(self, job_id: str) -> None:
        """Remove the inputs of a job that has stopped, and has no bundle out."""

    def close(self) -> None:
        """This process has no more to submit. What was submitted goes on."""
