"""Finding how much of a guessed time or memory a batch system will grant.

An account's limits are in no listing of queues. Dry runs find them, where those check limits.
Otherwise a guess goes down by one step each time that the system's words name it.
"""

from __future__ import annotations

import re

from gridkit.backends.batch.agent.job_request import bare_request
from gridkit.backends.batch.scheduler import JobRefused, JobRequest
from gridkit.backends.batch.sizing import MEGABYTES, SECONDS, STEPS
from gridkit.base.unix.programs import ProgramFailed, TimedOut

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.batch.agent_folder import BatchSubmission, ClusterAgentFolder
    from gridkit.backends.batch.scheduler import Scheduler

_NAMED = {
    SECONDS: r"(?i)wall|(time|run) ?limit|[hs]_rt|minutes|minsper",
    MEGABYTES: r"(?i)mem(?!ber)|h_rss",
}


def lower_guesses(
    folder: ClusterAgentFolder, system: Scheduler, asked: BatchSubmission, said: str
) -> bool:
    """Record lower ceilings for the CE. Returns False if no guess is what the system objects to."""
    lower = {}  # for each guess, the steps below it, highest first
    for field, least in asked.least.items():
        if least <= folder.ceiling(asked.shape, field) < getattr(asked, field):
            return True  # it was sent before that was known
        if steps := [each for each in STEPS[field] if least <= each < getattr(asked, field)]:
            lower[field] = steps[::-1]
        elif folder.ceiling(asked.shape, field) == getattr(asked, field):
            folder.set_ceiling(asked.shape, field, 0)  # the least is no better, so that was not it
    if not lower:
        return False

    def is_granted(figures: dict[str, int]) -> bool:
        try:
            system.rehearse(JobRequest(**{**vars(bare_request(asked)), **figures}))
        except TimedOut:
            raise
        except (ProgramFailed, JobRefused):
            return False
        return True

    ceilings, lowest = {}, {field: steps[-1] for field, steps in lower.items()}
    if is_granted({}):
        ceilings = {field: lower[field][0] for field in lower if re.search(_NAMED[field], said)}
    elif is_granted(lowest):
        for field, steps in lower.items():
            tried = (getattr(asked, field), *steps[:-1])
            most = next((each for each in tried if is_granted({**lowest, field: each})), steps[-1])
            lowest[field] = most
            if most < getattr(asked, field):
                ceilings[field] = most
    for field, most in ceilings.items():
        folder.set_ceiling(asked.shape, field, most)
    return bool(ceilings)
