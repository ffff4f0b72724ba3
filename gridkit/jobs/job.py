"""The job record: what JobReader makes of a submission, whatever its dialect."""

from __future__ import annotations

import os
import time

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

# Where a job's workunits come from.
RANGE = "range"
ROWS = "rows"
SCRIPT = "script"
NODES = "nodes"

JOB_FILE = "job.jdl"  # its name in an archive, whatever its dialect

RULES = 2
MAX_WORKUNITS = 10**12
MAX_REMOTE_JOB_FILE = 2 << 20

_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"


class Job(Record):
    id: str
    name: str = ""
    subproject: str = ""
    owner: str = ""
    priority: int = 0
    submitted: float
    expires: float | None = None
    after: Sequence[str] = ()  # the ids of the jobs that must be done first
    remote: bool = False  # sent through the minishell
    is_one_line: bool = False  # given as a command and options, with no file
    own_executables: bool = True
    variables: Mapping[str, str] = {}  # from the submitter's environment
    # The values for GetEnv. JobReader is given all of the submitter's, and keeps only those.
    passed_on: Mapping[str, str] = {}
    has_whole_environment: bool = False  # `variables` has all of them, and must stay on this site
    # Each WorkingDirectory as same_folder.py describes it, with the submitter's umask.
    directories: Sequence[Mapping[str, Any]] = ()
    bytes: int = 0
    rules: int = 1  # the edition of jdl(5) that it was submitted under, and still runs by
    requires_outputs: bool = False  # a named output that is missing fails its workunit

    ad: str = ""  # the JDL that describes each workunit, placeholders included
    has_files: bool = False
    packs_inputs: bool = False  # its workunits' own small ones; see base/file_pack.py
    files: Sequence[str] = ()  # sent with the job, for every workunit
    uses_storage: bool = False  # it names files on storage elements
    credentials: Mapping[str, str] = {}  # for those, the paths that the submitter's variables gave
    apps: Sequence[str] = ()  # the executables that are the subproject's apps

    source: str = RANGE
    total: int = 1
    start: int = 0
    step: int = 1
    placeholders: Sequence[str] = ()
    path_placeholders: Sequence[str] = ()  # those used of {}, {.}, {#} and their kin
    grid: Sequence[Sequence[str]] = ()  # each placeholder's values, for a range of combinations
    columns: Sequence[str] = ()  # of its table or grid; a row's line ends with their values
    has_output_name: bool = False  # which was checked at submission
    parametric: bool = False
    for_each: bool = False  # a row has a file's name, and then where the file is
    script: str = ""
    # Each has name, ad, the indexes it comes after, and perhaps a place in `directories`.
    # One with many workunits has a `sweep` of the fields above. `each` is the parent and the
    # pattern of a ForEach, and `gathers` has such a pair for each input that comes from a sweep.
    nodes: Sequence[Mapping[str, Any]] = ()
    has_sweeps: bool = False  # among its nodes

    reused: Sequence[Sequence[Any]] = ()  # from earlier jobs; see results/reuse.py

    waves: int = 0
    max_waves: int = 0
    max_running: int = 0
    max_failure_percent: int = 60
    notify: Sequence[str] = ()  # names of the site's notifications

    @property
    def needs_own_account(self) -> bool:
        return self.remote and self.own_executables

    @property
    def needs_unpacking(self) -> bool:
        return self.has_files or self.has_sweeps or self.source in (ROWS, SCRIPT)


def new_job(**chosen: object) -> Job:
    """A job record from before its file is read. Choices that are None are left out."""
    # 22 characters, as in a gLite id: the date, and 65 random bits.
    now = time.time()
    job_id = _date(now) + _letters(os.urandom(13))
    job = Job(id=job_id, submitted=now, rules=RULES, requires_outputs=True)
    vars(job).update({name: value for name, value in chosen.items() if value is not None})
    return job


def job_id_for(owner: str, token: str) -> str:
    """The same id for the same token, so that a repeated submission is known."""
    import hashlib

    letters = _letters(hashlib.sha256(os.fsencode(f"{owner}\0{token}")).digest())
    return f"{letters[:8]}-{letters[8:21]}"


def has_random_id(job_id: str, submitted: float) -> bool:
    """If not, it comes from a token, and another job may have it once this one is erased."""
    return job_id.startswith(_date(submitted))


def is_job_id(text: str) -> bool:
    return len(text) == 22 and text[8] == "-" and not (text[:8] + text[9:]).strip(_ID_LETTERS)


def has_stopped(status: Mapping[str, Any]) -> bool:
    """Whether a job's status record shows that it has ended or cannot go on."""
    return "error" in status or (
        status["state"] not in ("queued", "running") and not status["counts"]["running"]
    )


def _date(when: float) -> str:
    return time.strftime("%Y%m%d-", time.gmtime(when))


def _letters(data: bytes) -> str:
    return "".join(_ID_LETTERS[byte % 32] for byte in data)
