"""What the batch back end and its agent tell each other, all of it on the site's own disk.

The back end creates a bundle's folder and then its submission. The agent writes the bundle's state
into that folder, and removes the submission once the back end has discarded the folder.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib

from gridkit.base.files import change_stamp, list_folder, read_file, remove_file, write_atomically
from gridkit.base.record import Record
from gridkit.bundle.shared import WITHDRAWN, SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

REFUSED = "refused"  # two more statuses of a batch job, beside its system's
FORGOTTEN = "forgotten"
SUBMITTED = "submitted"  # the agent's claim on a SiteBundle

_BARRED_SECONDS = 600
_CEILING_SECONDS = 24 * 3600
_COUNTED = "counted"


class BatchSubmission(Record):
    """How a bundle is to be staged and submitted. One that is only adopted has no runner."""

    ce: str
    options: Mapping[str, Any]  # the CE's
    runner: str = ""  # the site's copy of it
    job_id: str = ""
    work: str = ""  # names the workunits that ask the same of this CE
    apps: Sequence[str] = ()  # the paths of the subproject's
    reuses_inputs: bool = False
    scientist: str = ""
    subproject: str = ""
    cpus: int = 1  # these four are for the whole batch job
    megabytes: int = 0
    gpus: int = 0
    seconds: int = 0
    shape: str = ""  # names the requests that share ceilings
    each_megabytes: int = 0  # for one workunit
    least: Mapping[str, int] = {}  # to which each guessed field may be lowered
    may_grow: Sequence[str] = ()  # the guessed fields that are below their limits


class JobUse(Record):
    """What a job's workunits have shown of their needs."""

    least_seconds: int = 0  # for its batch jobs, since less has cut one short
    short_megabytes: int = 0  # the most that has been too little for one
    peak_megabytes: int = 0  # of those that succeeded


class BatchJob(Record):
    """The batch job of one bundle. The released version's ledger has entries of this form."""

    ce: str
    state: str = ""  # the batch system's last status
    id: str = ""
    log: str = ""
    ended: float = 0  # when that was first seen
    detail: str = ""
    is_cancelled: bool = False
    is_unfound: bool = False  # no listing had it then, so the system is yet to be told
    is_recalled: bool = False  # the system was told to cancel it unless it had started
    misses: int = 0  # listings in a row that have left it out
    waits_since: float = 0  # 0 unless it was waiting at the last look
    reason: str = ""  # why it waits
    node: str = ""


class ClusterState(Record):
    """What the agent knows of the batch system. If it is lost, one look restores it."""

    queues: Mapping[str, Mapping[str, Any]] = {}
    batch_jobs: Mapping[str, Mapping[str, Any]] = {}  # by bundle number
    own: Mapping[str, Sequence[int]] = {}  # each CE's running jobs, waiting jobs and cores in use
    held: Mapping[str, str] = {}  # why a CE's jobs will not start as things are
    looked: float = 0  # when the system was last asked, with or without an answer
    jobs: int = 0  # of all users
    crowd: Mapping[str, Sequence[Any]] | None = None  # see Scheduler.crowd
    stalled: Sequence[str] = ()  # the CEs whose jobs have waited beside idle cores
    fault: str = ""
    full: Sequence[str] = ()  # the CEs that have reached a limit on submitted jobs

    def interval(self, poll: float) -> float:
        """Seconds between looks. An idle site asks less often."""
        return poll if self.batch_jobs or self.fault or self.full else 4 * poll


class SiteBundle(SharedFolder):
    """A bundle's folder in the site. Its claim decides between submitting it and taking it back."""

    @property
    def number(self) -> str:
        return os.path.basename(self.path)

    def adopt(self) -> None:
        """Complete the folder of a bundle that may be on the cluster already."""
        if self.is_discarded():
            os.makedirs(self.results, exist_ok=True)
            self.claim(SUBMITTED)
            for path in (self.counter, *self.permits, self.manifest_path):
                touch(path)

    def release(self) -> None:
        """Undo the agent's claim, after a refusal."""
        remove_file(f"{self.path}/claim")

    def take_back(self) -> bool:
        """Withdraw it at no cost to its workunits. False if it has been submitted."""
        if self.claimant() != WITHDRAWN and not self.withdraw():
            return False
        self.recall()
        return True

    def is_discarded(self) -> bool:
        return not os.path.exists(self.manifest_path)

    def state(self) -> str:
        return read_file(f"{self.path}/state").decode()

    def set_state(self, state: str) -> None:
        write_atomically(f"{self.path}/state", state.encode(), durable=False)

    def ending(self) -> tuple[str, str]:
        cause, detail = _read(f"{self.path}/ending") or ("", "")
        return cause, detail

    def set_ending(self, cause: str, detail: str) -> None:
        if (cause, detail) != self.ending():
            _write(f"{self.path}/ending", [cause, detail])


class MirrorFolder:
    """The part of an agent's folder that is about one shared folder."""

    def __init__(self, agent_folder: str, shared: str) -> None:
        self.shared, self._agent_folder = shared, agent_folder
        self.path = f"{agent_folder}/mirrors/{zlib.crc32(os.fsencode(shared)):08x}"
        self.activity = f"{self.path}/activity"
        self.trouble = f"{self.path}/trouble"  # written at each check, and empty if all is well
        self.check_now = f"{self.path}/check-now"
        self.set_up_now = f"{self.path}/set-up-now"  # it holds the path of the runner to stage
        self.staged = f"{self.path}/staged"  # a file for each job that may have inputs there
        self.to_unstage = f"{self.path}/to-unstage"

    def make(self) -> None:
        if not read_file(f"{self.path}/path"):
            for folder in (self.staged, self.to_unstage):
                os.makedirs(folder, exist_ok=True)
            write_atomically(f"{self.path}/path", os.fsencode(self.shared), durable=False)

    def note_staged(self, job_id: str) -> None:
        """A job that has been started again keeps its inputs under every agent of the site.

        Another may reach the same folder, and not have been able to remove them yet.
        """
        if not os.path.exists(f"{self.staged}/{job_id}"):
            from glob import escape, glob

            kinds = os.path.dirname(os.path.dirname(self._agent_folder))
            for mirror in glob(f"{escape(kinds)}/*/*/mirrors/*"):
                _keep_staged(mirror, job_id)
            touch(f"{self.staged}/{job_id}")

    def keep_staged(self, job_id: str) -> None:
        _keep_staged(self.path, job_id)

    def checked(self) -> float:
        try:
            return os.path.getmtime(self.trouble)
        except FileNotFoundError:
            return 0


def _keep_staged(mirror: str, job_id: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rename(f"{mirror}/to-unstage/{job_id}", f"{mirror}/staged/{job_id}")


class ClusterAgentFolder:
    """There is one for each cluster."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = f"{path}/lock"
        self.log = f"{path}/log"
        self.wakeup_folder = f"{path}/bells"
        self.activity = f"{path}/activity"
        self.look_now = f"{path}/look-now"
        self.runners = f"{path}/runners"
        self._submissions = f"{path}/submissions"
        self._barred = f"{path}/barred"
        self._ceilings = f"{path}/ceilings"
        self._use = f"{path}/use"
        self._state = f"{path}/cluster.json"

    def make(self) -> None:
        for folder in (self._submissions, self._barred, self.runners):
            os.makedirs(folder, exist_ok=True)

    def shared_folders(self) -> list[str]:
        mirrors = f"{self.path}/mirrors"
        found = (read_file(f"{mirrors}/{name}/path") for name in list_folder(mirrors))
        return [os.fsdecode(each) for each in found if each]

    def version(self) -> object:
        """It changes when the cluster's state does."""
        return change_stamp(self._state)

    def state(self) -> ClusterState:
        return ClusterState(**_read(self._state) or {})

    def save(self, state: ClusterState) -> None:
        _write(self._state, vars(state))

    def released_jobs(self) -> dict[str, dict[str, Any]]:
        """The batch jobs that the released version knew of, each with its `bundle` path."""
        return dict((_read(f"{self.path}/ledger.json") or {}).get("entries", {}))

    def numbers(self) -> set[str]:
        """Those of the bundles that have a submission."""
        return set(filter(str.isdecimal, list_folder(self._submissions)))

    def add(self, number: str, submission: BatchSubmission) -> None:
        _write(f"{self._submissions}/{number}", vars(submission))

    def submission(self, number: str) -> BatchSubmission | None:
        fields = _read(f"{self._submissions}/{number}")
        return BatchSubmission(**fields) if fields else None

    def remove(self, number: str) -> None:
        remove_file(f"{self._submissions}/{number}")

    def bar(self, work: str, why: str) -> None:
        """Have the CE refuse such work for a while, so that it leaves the room to other work."""
        if work:
            write_atomically(f"{self._barred}/{work}", why.encode(), durable=False)

    def pause(self, ce: str, why: str, least: int) -> None:
        """Send a CE nothing for `least` seconds, or twice the last: other nodes may be sound."""
        if not self.why_paused(ce):
            seconds = min(_BARRED_SECONDS, max(least, 2 * self.ceiling(ce, "pause")))
            self.set_ceiling(ce, "pause", seconds)
            self.bar(f"{ce}-paused", why)
            os.utime(f"{self._barred}/{ce}-paused", (time.time() - _BARRED_SECONDS + seconds,) * 2)

    def why_paused(self, ce: str) -> str:
        return self.why_barred(f"{ce}-paused")

    def why_barred(self, work: str) -> str:
        return read_file(f"{self._barred}/{work}").decode()

    def lift_bars(self, older_than: float = _BARRED_SECONDS) -> None:
        """With 0, ceilings are forgotten too, and other users' jobs are counted anew."""
        _remove_old(self._barred, older_than)
        _remove_old(self._ceilings, older_than and _CEILING_SECONDS)

    def take_turn_to_count(self) -> bool:
        """Whether other users' jobs may be counted now. That is then barred, as work is."""
        if is_free := not self.why_barred(_COUNTED):
            self.bar(_COUNTED, "recently")
        return is_free

    def ceiling(self, shape: str, field: str) -> int:
        """The most that the system has been found to grant such jobs; 0 if none is known."""
        return int(_read(f"{self._ceilings}/{shape}-{field}") or 0)

    def set_ceiling(self, shape: str, field: str, most: int) -> None:
        os.makedirs(self._ceilings, exist_ok=True)
        _write(f"{self._ceilings}/{shape}-{field}", most)

    def use_of(self, job_id: str) -> JobUse:
        return JobUse(**_read(f"{self._use}/{job_id}") or {})

    def save_use(self, job_id: str, use: JobUse) -> None:
        os.makedirs(self._use, exist_ok=True)
        _write(f"{self._use}/{job_id}", vars(use))

    def forget_use(self, job_id: str) -> None:
        remove_file(f"{self._use}/{job_id}")


def confining(ce: str, job_id: str) -> str:
    """The work to bar when a node could not confine a job's app."""
    return f"{ce}-{job_id}-confined"


def has_waited(job: BatchJob, looked: float, poll: float) -> bool:
    """Whether it was still waiting at a look by which a job that can start has done so."""
    return bool(job.waits_since) and looked - job.waits_since >= 2 * poll


def is_due(last: float, seconds: float) -> bool:
    return not 0 <= time.time() - last < seconds


def touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _remove_old(folder: str, seconds: float) -> None:
    for path in (f"{folder}/{name}" for name in list_folder(folder)):
        with contextlib.suppress(FileNotFoundError):  # it was being written
            if abs(time.time() - os.path.getmtime(path)) >= seconds:
                os.unlink(path)


def _write(path: str, value: object) -> None:
    write_atomically(path, json.dumps(value).encode(), durable=False)


def _read(path: str) -> Any:
    """None for a file that is missing, or that a power cut has emptied."""
    try:
        return json.loads(read_file(path))
    except ValueError:
        return None
