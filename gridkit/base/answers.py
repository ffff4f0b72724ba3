"""The shapes of a broker's answers, which are also what --json prints.

Import them under TYPE_CHECKING: `typing` is slow to load. Only the client loads this module, to
check a remote broker's answers. So the annotations must evaluate on Python 3.9, and a key that a
released broker does not send must be optional.
"""

from typing import Annotated, Literal, Optional, TypedDict, Union

# The metadata is for the client's check: the least and most value of a number or length of a list.
Count = Annotated[int, 0, 2**63]
Positive = Annotated[int, 1, 2**63]
Amount = Annotated[float, -1e18, 1e18]
Time = Annotated[float, 0, 1e11]  # Unix time
JobId = Annotated[str, "job id"]  # the client adds the broker's address


class ErrorRecord(TypedDict):
    """A failure about one id, or one broker, among several. `errors.is_error` tells it apart."""

    id: Optional[str]
    error: str
    exit: Annotated[int, 1, 255]


# gk-status


class Counts(TypedDict):
    unsent: int
    running: int
    done: int
    failed: int
    cancelled: int


class WaveCounts(TypedDict):
    planned: int
    extra: int


class Advice(TypedDict):
    why: str
    words: str  # JDL, or options for a job that was given as a command


class Owed(TypedDict):
    """The calls of the site's programs that are still to be made for a job."""

    assimilator: Count
    notifications: Count
    due: Count  # of both, those that a dispatcher would make now


class _OptionalCause(TypedDict, total=False):
    values: list[str]  # of the rows of its first workunits


class CauseGroup(_OptionalCause):
    cause: str
    count: int
    workunits: list[int]
    detail: str


class _OptionalWorkunit(TypedDict, total=False):
    batch_job: str  # these two are of one that is running
    node: str


class WorkunitStatus(_OptionalWorkunit):
    id: JobId
    index: int
    name: Optional[str]
    state: str
    wave: Optional[int]
    attempts: int
    ce: Optional[str]
    status: Optional[int]
    seconds: Optional[Amount]
    cause: str
    detail: str


class _OptionalStatus(TypedDict, total=False):
    continuity: JobId  # of a job that runs in waves
    waves: Optional[WaveCounts]
    wave: int  # of one wave
    nodes: list[WorkunitStatus]  # on request
    apps: list[str]  # on request
    advice: Advice  # for a job that has ended, and is asked about by its id
    owed: Owed  # likewise


class JobStatus(_OptionalStatus):
    id: JobId
    name: str
    state: str
    total: Positive
    counts: Counts
    subproject: str
    owner: str
    priority: int
    reason: str
    submitted: Time
    started: Optional[Time]
    ended: Optional[Time]
    cleared: Optional[Time]
    scheduled: int
    bytes: int
    failures: list[CauseGroup]
    warnings: list[CauseGroup]
    percent: Amount
    rate: Optional[Amount]
    seconds_left: Optional[Amount]


StatusOrError = Union[JobStatus, ErrorRecord]


# gk-wait, gk-output, gk-queue, gk-submit and the commands that change jobs


class WaitProgress(TypedDict):
    jobs: list[StatusOrError]


class FetchedJob(JobStatus):
    named_streams: list[str]


class _OptionalRow(TypedDict, total=False):
    place: Count  # of its node
    # Once it has been made.
    wave: Positive
    has_output: bool
    is_assimilated: bool  # only if true
    # Of its last attempt.
    exit: Optional[int]
    started: Time
    seconds: Amount
    cpu_seconds: Optional[Amount]
    peak_memory: Optional[Count]
    node: str


class Row(_OptionalRow):
    index: Count
    name: str
    folder: str  # empty if its index names that
    values: list[str]
    state: str


class RowPage(TypedDict):
    id: JobId
    columns: list[str]
    rows: list[Row]


class _OptionalResult(TypedDict, total=False):
    name: str  # of its folder


class EarlierAttempts(_OptionalResult):
    earlier: list[tuple[Time, Time]]  # the start and end of each


class QueuedJob(JobStatus):
    place: int


class Queue(TypedDict):
    subproject: str
    min: int
    max: int
    unsent: int
    next: Optional[JobId]
    jobs: list[QueuedJob]


class Receipt(TypedDict):
    id: Optional[JobId]  # None if no job was made
    warnings: list[str]


class ActionNote(TypedDict):
    id: JobId
    note: str  # why nothing was done, if so


# gk-log


class JobEvent(TypedDict):
    id: JobId
    time: Time
    event: str
    detail: str


class _OptionalAttempt(TypedDict, total=False):
    values: str  # of its row, if it did not succeed
    cpu_seconds: Optional[Amount]
    peak_memory: Optional[Count]  # bytes
    node: str


class AttemptEvent(_OptionalAttempt):
    id: JobId
    time: Time
    event: Literal["attempt"]
    index: int
    attempt: int
    wave: Optional[int]
    ce: str
    started: Time
    verdict: str
    status: Optional[int]
    cause: str
    detail: str


Event = Union[JobEvent, AttemptEvent]


# gk-tail


class TailRecord(TypedDict):
    """`text` is base64 for a stream, and the workunit's state at the end."""

    kind: Literal["stdout", "stderr", "note", "idle", "end"]
    text: str


# gk-match


class Edit(TypedDict):
    clause: str
    because: Optional[str]
    instead: Optional[str]


class Change(TypedDict):
    edits: list[Edit]
    matches: int


class ClauseTally(TypedDict):
    clause: str
    alone: int
    left: int
    hints: list[str]


class ClauseVerdict(TypedDict):
    clause: str
    met: bool
    value: Optional[str]
    reads: dict[str, str]
    hints: list[str]


class SiteExplanation(TypedDict):
    ces: int
    matches: int
    clauses: list[ClauseTally]
    unranked: list[str]
    changes: list[Change]


class CeExplanation(TypedDict):
    ce: str
    matches: int
    clauses: list[ClauseVerdict]
    changes: list[Change]


Explanation = Union[SiteExplanation, CeExplanation]


class _OptionalMatch(TypedDict, total=False):
    runnable: bool  # only as False, for a CE that is published and cannot be sent work


class Match(_OptionalMatch):
    ce: str
    rank: float


class _OptionalMatches(TypedDict, total=False):
    runnable: bool  # whether any of them is configured, and not just published


class Matches(_OptionalMatches):
    matches: list[Match]
    chosen: Optional[tuple[str, float]]
    why_not: str
    explanation: Optional[Explanation]


# gk-info


class ResourceAd(TypedDict):
    ad: str  # of a CE or an SE
    configured: bool


# gk-stats and gk-report


class TroubleRow(TypedDict):
    kind: str
    id: Optional[JobId]
    name: str
    reason: str


class StateRow(TypedDict):
    state: str
    jobs: int


class TotalsRow(TypedDict):
    """A job can use several apps and CEs, so their rows have None for its counts."""

    by: str
    name: str
    jobs: Optional[Count]
    workunits: Optional[Count]
    unsent: Optional[Count]
    running: Optional[Count]
    done: Optional[Count]
    failed: Optional[Count]
    cancelled: Optional[Count]
    good_runs: Count
    bad_runs: Count
    core_seconds: Amount


class PoolRow(TypedDict):
    subproject: str
    unsent: Count
    min: Count
    max: Positive


class LevelRow(TypedDict):
    time: Annotated[int, 0, 10**11]
    subproject: str
    low: int
    high: int


class ThroughputRow(TypedDict):
    time: Annotated[int, 0, 10**11]
    good_runs: Count
    bad_runs: Count


class CauseRow(TypedDict):
    cause: str
    workunits: int
    jobs: int
    id: JobId
    name: str
    detail: str


class WaveRow(TypedDict):
    id: JobId
    wave: Positive
    planned: Positive
    workunits: Count
    done: Count
    failed: Count


class JobSummaryRow(Counts):
    id: JobId
    name: str
    subproject: str
    scientist: str
    state: str
    workunits: Count
    percent: Amount
    rate: Optional[Amount]
    seconds_left: Optional[Amount]
    submitted: Time
    ended: Optional[Time]
    reason: str


class UsageRow(TypedDict):
    month: str
    scientist: str
    subproject: str
    ce: str
    attempts: Count
    core_seconds: Amount
    scored_core_seconds: Amount  # the part of them on nodes whose score is known
    hs06_seconds: Amount


class HealthRow(TypedDict):
    last_pass: Optional[Time]
    free_bytes: Count
    oldest_waiting_seconds: Count


class CeStateRow(TypedDict):
    name: str
    open: bool
    up: bool
    reason: str


class _OptionalFigures(TypedDict, total=False):
    usage: list[UsageRow]
    # Both are empty for a scientist.
    health: list[HealthRow]
    ces: list[CeStateRow]


class Figures(_OptionalFigures):
    site: str
    scientist: Optional[str]
    time: Time
    step: Positive
    attention: list[TroubleRow]
    states: list[StateRow]
    totals: Annotated[list[TotalsRow], 1, 2**63]  # the whole site's is first
    pools: list[PoolRow]
    unsent: list[LevelRow]
    throughput: Annotated[list[ThroughputRow], 1, 2**63]
    causes: list[CauseRow]
    waves: list[WaveRow]
    jobs: list[JobSummaryRow]


# icivis_debug and icivis_profile


class Account(TypedDict):
    nick: str
    subprojects: list[str]


class Identity(Account):
    broker: str
    version: str


class _Versions(TypedDict, total=False):
    versions: dict[str, str]  # for each app and script, a text that changes when it does


class Profile(Account, _Versions):
    name: str
    email: str
    institution: str
    apps: list[str]
    scripts: list[str]
    vos: list[str]
    own_executables: bool
    keys: list[str]
    weight: int
    max_jobs: Optional[int]
    max_disk: Optional[int]
    max_daily: Optional[int]
    unfinished_jobs: int
    bytes: int
