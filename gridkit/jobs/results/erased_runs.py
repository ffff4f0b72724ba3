"""The jobs that a gk-run --detach --erase has erased, as the user's state folder remembers them.

Their user cannot know when that happens, so a word such as `last` must not pass to an older job.
"""

from __future__ import annotations

import os
from contextlib import suppress

from gridkit.base.files import list_folder, read_file, write_atomically
from gridkit.base.home import home_folder
from gridkit.jobs.naming import ERASED, Candidate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import JobStatus

_NOTE = "erased.json"


def kept_runs() -> str:
    """Where a detached run has its folder, if its job is remote or is to be erased."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{state}/gridkit/detached"


def _note_of(job_id: str) -> str:
    return f"{kept_runs()}/{job_id.partition('@')[0]}/{_NOTE}"


def note(job: JobStatus) -> None:
    """Call it before the job goes, once all of it is done and delivered."""
    import json

    broker = job["id"].partition("@")[2] or os.path.realpath(home_folder())
    fields = [broker, job["id"], job["name"], job["owner"], job["submitted"]]
    write_atomically(_note_of(job["id"]), json.dumps(fields).encode())


def is_noted(job_id: str) -> bool:
    return os.path.exists(_note_of(job_id))


def with_erased(listed: list[Candidate], address: str = "") -> list[Candidate]:
    """A broker's jobs, and those that are noted for it. No address means the local site."""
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
    return list(found.values())
