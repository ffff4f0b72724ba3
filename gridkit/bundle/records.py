"""The records in a bundle: the manifest of its tasks, and the outcome of each."""

from __future__ import annotations

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    Grants = Mapping[str, Sequence[str]]  # the "readable" and "writable" paths of a program

DONE = "done"
FAILED = "failed"  # the program itself said no
SHALLOW = "shallow"  # a fault before the program started
DEEP = "deep"  # a fault after it started
LOST = "lost"  # a fault of the machine, which says nothing about the workunit
SPOILED = "spoiled"  # the stored copy of an input is gone or damaged
CANCELLED = "cancelled"
VERDICTS = (DONE, FAILED, SHALLOW, DEEP, LOST, SPOILED, CANCELLED)

# What a workunit of a job in waves may ask for, by creating a file named with a dot before it.
FINISHED = "finished"
CONTINUE = "continue"
WAVE_REQUESTS = (CONTINUE, FINISHED)  # of a workunit that has made both, the last counts

ROLES = ("command", "prologue", "epilogue")  # the fields of a task that name a program
STREAMS = ("stdout", "stderr")
NO_CLIENT = "its node has no "  # and the program's name, which a storage element needs
DISK_FULL = "the disk was full"  # the cause of an attempt that was lost to it

# Each keeps a program to some of a machine's GPUs.
GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR",
)  # fmt: skip

# These name a confined program's temporary folder, since it cannot write in the home folder.
OWN_FOLDERS = ("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")

TOLD_TO_STOP = "the runner was told to stop"
RUNNER_LOST = "the runner was lost"
GAVE_WAY = "it was ended to leave its node's memory to other workunits"
OUT_OF_MEMORY = "it ran out of memory"
OUT_OF_TIME = "its batch job's time ran out"
PAST_DEADLINE = "ran past its deadline"
PAST_CPU_LIMIT = "used up its CPU limit"
KILLED = -9
CHILD_KILLED = 137  # as a shell passes it on


class Task(Record):
    """All that it takes to run one workunit."""

    index: int
    command: Sequence[str]
    app: str = ""  # the subproject's app that the command starts, if it is one
    prologue: Sequence[str] = ()
    epilogue: Sequence[str] = ()
    variables: Mapping[str, str] = {}  # set as they are
    environment: Sequence[str] = ()  # NAME=value, with $NAME expanded, in order
    threads: int = 0  # the default of OMP_NUM_THREADS and its kin; 0 for none
    # The folder to run in, with no sandbox, as same_folder.py describes it; and a "umask".
    working_directory: Mapping[str, Any] = {}
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""
    inputs: Sequence[str] = ()  # paths in the manifest's input folder
    # Earlier results and what a script has written, by absolute path. They replace inputs.
    carried: Sequence[str] = ()
    outputs: Sequence[str] = ()  # patterns, with $NAME expanded
    named_outputs: Sequence[int] = ()  # the places of those that are one name, and no pattern
    requires_outputs: bool = False  # one of those that is missing fails it
    keeps_changes: bool = False  # every new or changed file is an output
    deadline: float = 0  # seconds from its start; 0 for none
    cpu_limit: float = 0  # seconds, summed over its processes; 0 for none
    proxy: Mapping[str, Any] | None = None  # a renewal request; empty if the site renews none
    in_waves: bool = False
    from_script: int = 0  # in waves, how many of `carried` come first and are no checkpoint
    wave: Mapping[str, Any] = {}  # the fields of a bundle.waves.Wave
    fault: str = ""  # why it fails without being started
    fault_detail: str = ""
    transfers: Mapping[str, Any] = {}  # the fields of a bundle.transfers.Transfers
    storage_rules: Mapping[str, Any] = {}  # and of its StorageRules
    grants: Grants | None = None  # if set, its programs run only confined, or through a launcher


class Manifest(Record):
    """Workunits, to be started in order."""

    shared: Mapping[str, Any] = {}  # the fields that all tasks have in common
    tasks: Sequence[Mapping[str, Any]]  # each one's own fields
    # For one task, what may follow it in turn: the fields of a node, with the names that it takes
    # `from_previous`, or none for a next wave.
    followers: Sequence[Mapping[str, Any]] = ()
    # If several jobs share the bundle, the `variables` and `input_folder` of each. Each has one
    # task, whose index is its place here.
    members: Sequence[Mapping[str, Any]] = ()
    variables: Mapping[str, str]
    input_folder: str
    made: int = 0  # how many workunits the job's script had made when this was packed
    lanes: int = 1  # the most workunits that a batch job runs at once; 0 for as many as fit
    memory: int = 0  # the MiB that each workunit is expected to need; 0 if unknown
    cache: str = ""  # the node's folder for copies of the job's inputs that outlive one runner
    patience: float  # seconds after which the workunits not yet started are handed back
    expected_seconds: float = 0  # that one workunit takes; 0 if none has been measured
    expires: float | None = None  # the time after which none may start
    versions: Mapping[str, Sequence[Any]] = {}  # of its apps, by path; see versions.py
    most_bytes: int = 0  # of results, after which the other workunits are handed back; 0 for any
    disk_cap: int = 0  # its owner's, which no one result may pass; 0 for none
    broker_info: str = ""
    scratch_root: str = ""
    bells: str = ""  # the wake-up folder, whose listeners are woken at each report
    job_folder: str = ""
    awaited: Sequence[str] = ()  # staged files, which a node may not see at once
    spares: Mapping[str, str] = {}  # a copy of each app, by its path, for a node that lacks it
    site_input_folder: str = ""  # if arguments name it; likewise replaced by `input_folder`
    private: Sequence[str] = ()  # the site's paths, which no confined program may open
    launcher: Sequence[str] = ()  # starts gk-runner under the owner's own account
    node_launcher: Sequence[str] = ()  # likewise, for a cluster's node if it has no Landlock
    workspace: str = ""  # that runner's folder
    batch_job: Mapping[str, Any] = {}  # for that runner, the fields of the job's Allocation

    @property
    def is_in_place(self) -> bool:
        """Whether one of its tasks has a working directory, and no sandbox."""
        return any("working_directory" in each for each in (self.shared, *self.tasks))

    def listed(self, field: str) -> list[str]:
        """The items of a field that is a list, from all of its tasks."""
        return [item for each in (self.shared, *self.tasks) for item in each.get(field, ())]


class Outcome(Record):
    """How one attempt ended."""

    index: int
    started: float = -1  # a report that lacks it is damaged
    seconds: float = 0
    verdict: str = DONE
    status: int | None = 0  # the program's exit status; negative for a signal
    cause: str = ""  # few distinct texts, so that failures group; on success, a warning
    detail: str = ""
    wave_request: str = ""
    score: float = 0  # the HS06 of one of the node's cores; 0 if unknown
    exhausted: bool = False  # it ran out of memory or time, and would do so again
    extent: Sequence[int] = ()  # of its files, if they may become visible after the report
    peak_memory: int = 0  # bytes, of all its processes; 0 if too small and brief to measure
    cpu_seconds: float = 0  # of all its processes
    node: str = ""  # the host's name
    # These are set only in a bundle with followers.
    step: int = 0  # how many attempts the bundle has had before it
    is_followed: bool = False  # the next follower will be run or handed back
    ended_wave: int = 0  # its wave, if there is another

    @property
    def results_name(self) -> str:
        """The name of its folder among the bundle's results."""
        return f"{self.index}.{self.ended_wave}" if self.ended_wave else str(self.index)

    @property
    def was_ended_from_outside(self) -> bool:
        """If so, the CE may know why."""
        return self.cause.startswith(TOLD_TO_STOP) or self.status in (KILLED, CHILD_KILLED)


class Report(Record):
    outcomes: list[Outcome]
    returned: list[int]  # indexes that this bundle will not run
