"""What the batch back end asks of a batch system. Each file in systems/ answers for one.

A scheduler holds no state, and reaches its system only through `run`. A method that gets no
verdict raises ProgramFailed, after which a submitted job may or may not exist.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from gridkit.base.errors import GridError
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, Protocol

    from gridkit.backends.interface import Option

    class Run(Protocol):
        def __call__(
            self,
            name: str,
            *words: str,
            stdin: str = "",
            harmless: Sequence[int] = (),
            variables: Mapping[str, str] = {},
        ) -> str:
            """The output of one of the system's commands. Raises ProgramFailed with its words.

            An exit status in `harmless` counts as success.
            """


# A job's states.
WAITING = "waiting"
HELD = "held"  # it waits until somebody acts
UNFIT = "unfit"  # it waits, and will never get what it asks for
ACTIVE = "active"  # also any state that the scheduler does not know
ENDED = "ended"

# A queue's states, in GLUE's words.
OPEN = "Production"
QUEUEING = "Queueing"  # it takes jobs, but starts none
DRAINING = "Draining"
CLOSED = "Closed"

# The kinds of refusal.
TOO_LARGE = "too large"  # a smaller array may be taken
TOO_MANY = "too many"  # the account has reached a limit on submitted jobs
NOT_NOW = "not now"  # the queue takes no jobs at present
INVALID = "invalid"


class JobRefused(GridError):
    """The system has certainly not taken the job."""

    def __init__(self, kind: str, said: str) -> None:
        super().__init__(said)
        self.kind = kind


class ClusterLimits(Record):
    """They are kept among the CE's options."""

    array_size: int  # the most elements in an array; 0 if there are no arrays
    job_count: int  # of all users together
    controller: str  # its host name
    whole_nodes: bool = False  # in every queue


class BatchQueue(Record):
    is_default: bool = False
    state: str = CLOSED
    seconds: int = 0  # its time limit; 0 for none
    shapes: Sequence[Sequence[int]] = ()  # the cores, MiB and GPUs of each kind of node
    whole_nodes: bool = False  # a job gets all of its node, whatever it asks for
    idle: int = 0  # cores
    usable: int = 0
    gpus: int = 0  # of all its nodes, if that is known
    running: int = 0  # jobs of all users
    waiting: int = 0
    waited: float = 0  # seconds, by all that wait


class JobRequest(Record):
    """One batch job or array, with each element on one node."""

    options: Mapping[str, Any]  # the CE's
    ce: str = ""  # tells it from the site's other CEs
    cpus: int = 1
    megabytes: int = 0  # 0 leaves it to the system
    memory_is_guess: bool = False  # neither the job nor the CE's options have stated it
    gpus: int = 0
    seconds: int = 0  # 0 for no limit
    name: str = ""
    scientist: str = ""  # for the cluster's accounting; text that the job's owner did not choose
    subproject: str = ""
    indexes: range = range(0)  # two or more, from FIRST_INDEX; none for a job that is no array
    log: str = ""  # an element prints to this path with its index added; 0 if it has none
    # For a system that carries the files to the node itself.
    bundles: Sequence[str] = ()  # the folder of each element's bundle
    script: str = ""  # the text of a /bin/sh script, which takes no arguments


class ListedJob(Record):
    """One of the account's jobs, or several elements of an array that are in the same state."""

    id: str  # the array's
    indexes: Sequence[range]  # none for a job that is no array
    name: str
    state: str
    status: str  # the system's own word, for `why_ended`
    reason: str  # why it waits or has ended; may be empty
    node: str
    cores: int
    keeps_reason: bool = False  # the system was not asked for it this time
    lingers: bool = False  # it has ENDED, but stays in the system until it is cancelled


class Scheduler(ABC):
    NAME: str  # for messages
    COMMANDS: Sequence[str]  # the first is looked for in the PATH, and the rest beside it
    VARIABLES: Sequence[str] = ()  # those that lead its commands to the cluster
    OPTIONS: Sequence[Option]  # beside those of every batch CE
    QUEUE: str  # its word for a queue, and the option that names one
    AGENT = "gridkit.backends.batch.agent.main"  # the module that is run as its agent
    CANCELS_UNSTARTED = False  # whether it has `cancel_unstarted`
    FIRST_INDEX = 0  # of an array
    LOG_INFIX = ""  # what the system itself puts between an array's log path and an index
    # Shell that sets, where they are known: `index`, which is empty or 0 outside an array; `start`,
    # the job's starting time; and `cores`, the number that it was given.
    SCRIPT_VARIABLES: str

    def __init__(self, run: Run, user: Callable[[], str]) -> None:
        self.run = run
        self.user = user  # the name of the account that runs the commands

    @abstractmethod
    def limits(self) -> ClusterLimits: ...

    @abstractmethod
    def queues(self) -> dict[str, BatchQueue]: ...

    @abstractmethod
    def jobs(self) -> list[ListedJob]:
        """The account's jobs. One that is left out may have ended, or may be alive."""

    def crowd(self, prefix: str) -> dict[str, tuple[int, int, float]] | None:
        """Each queue's `running`, `waiting` and `waited`, if they are too dear for `queues`.

        It is asked rarely. Jobs whose names start with `prefix` are left out.
        """
        return None

    @classmethod
    def asks_for_whole_nodes(cls, options: Mapping[str, Any]) -> bool:
        """Whether a CE's own options make each job take a node."""
        return False

    @classmethod
    def carries_files(cls, options: Mapping[str, Any]) -> bool:
        """Whether it takes a CE's bundles to the nodes itself; see bundle/travel.py."""
        return False

    def history(self, ids: Sequence[str]) -> list[ListedJob]:
        """What is on record about jobs and elements that `jobs` has left out."""
        return []

    @abstractmethod
    def rehearse(self, request: JobRequest) -> None:
        """Raise ProgramFailed if such a job would be refused. It has no name, log or script."""

    @abstractmethod
    def submit(self, request: JobRequest) -> str:
        """Returns the id of the job or array. Raises JobRefused where the kind is known.

        After ProgramFailed, a listing decides whether the job exists or was refused.
        """

    @abstractmethod
    def element_id(self, array: str, index: int) -> str: ...

    @abstractmethod
    def cancel(self, ids: Sequence[str]) -> None:
        """Some of them may have ended already."""

    def cancel_unstarted(self, ids: Sequence[str]) -> None:
        """Cancel those that have never started, with no gap in which one could."""
        raise NotImplementedError

    @abstractmethod
    def why_ended(self, status: str, log: str) -> str:
        """The cause that a job's last status and the end of its log show; empty for none."""

    def advice(self, detail: str, shared: str) -> str:
        """What to check when a job has ended with this detail and an empty log."""
        return ""
