"""What a word such as `last` must know of gk-run's doings, and no broker's list of jobs shows.

A user cannot know when a detached run erases its job, or whether a resume will make a new one.
"""

from __future__ import annotations

import os
from contextlib import suppress

from gridkit.base.files import list_folder, make_folder, read_file, write_atomically
from gridkit.base.home import home_folder
from gridkit.jobs.naming import ERASED, Candidate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import JobStatus

_NOTE = "erased.json"
_MOMENT = 1e-6


def kept_runs() -> str:
    """Where a detached run has its folder, if its job is remote or is to be erased."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{state}/gridkit/detached"


def _note_of(job_id: str) -> str:
    return f"{kept_runs()}/{job_id.partition('@')[0]}/{_NOTE}"


def note_erased(job: JobStatus) -> None:
    """Call it before the job goes, once all of it is done and delivered."""
    import json

    broker = job["id"].partition("@")[2] or os.path.realpath(home_folder())
    fields = [broker, job["id"], job["name"], job["owner"], job["submitted"]]
    write_atomically(_note_of(job["id"]), json.dumps(fields).encode())


def was_erased(job_id: str) -> bool:
    return os.path.exists(_note_of(job_id))


def _repeat_note() -> str:
    return f"{home_folder()}/runs/last.json"


def note_repeated(job_id: str, visible: list[Candidate]) -> None:
    """Make a job the user's newest, for a resume that has given it again."""
    import json

    newest = max((job for job in visible if job.is_own), key=lambda j: j.submitted, default=None)
    if newest and newest.id != job_id:
        fields = [job_id, newest.submitted + _MOMENT]
        with suppress(OSError):  # a user needs no state folder
            for folder in (home_folder(), os.path.dirname(_repeat_note())):
                make_folder(folder, 0o700)
            write_atomically(_repeat_note(), json.dumps(fields).encode())


def with_notes(listed: list[Candidate], address: str = "") -> list[Candidate]:
    """A broker's jobs, as the notes amend them. No address means the local site."""
    import json

    here, found = address or os.path.realpath(home_folder()), {job.id: job for job in listed}
    with suppress(OSError):  # a user needs no state folder
        for each in list_folder(kept_runs()):
            with suppress(OSError, ValueError):  # most have no note
                broker, job_id, name, owner, when = json.loads(read_file(_note_of(each)))
                if broker == here and job_id not in found:
                    found[job_id] = Candidate(
                        id=job_id, name=name, owner=owner, state=ERASED, submitted=when, is_own=True
                    )
    with suppress(OSError, ValueError, KeyError):
        job_id, when = json.loads(read_file(_repeat_note()))
        found[job_id].submitted = when
    return list(found.values())
