"""Which job a word means in the place of an id: `last`, a job's name, or the start of an id.

The client and the minishell both decide it here. gridkit(7) states the rules.
"""

from __future__ import annotations

import time

from gridkit.base.errors import BadInput, printable
from gridkit.base.record import Record
from gridkit.jobs.job import is_job_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

LAST = "last"
ERASED = "erased"  # the state of a candidate that its own detached run has erased
DESTROYING = ("cancel", "erase", "retry", "resume")  # the actions that end work or remove results

_SHORTEST_PREFIX = 4  # for a command that destroys
_MOST_LISTED = 10


class UnknownJob(BadInput):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"there is no job {printable(job_id[:80])}")


class ErasedByItsRun(BadInput):
    def __init__(self, word: str, job_id: str) -> None:
        super().__init__(
            f"{printable(word[:200])} is {job_id}, which its gk-run has delivered and erased"
        )
        self.job_id = job_id


class Candidate(Record):
    """A job that the caller may see."""

    id: str  # with @ADDRESS, if it is on a remote broker
    name: str
    owner: str
    state: str
    submitted: float
    is_own: bool


def is_word(text: str) -> bool:
    """Whether it has to be looked up, as anything but the whole id of a job or a wave."""
    return not is_job_id(text.partition(".")[0])


def id_for(word: str, visible: Sequence[Candidate], *, destroys: bool) -> str:
    """The id of the one job that the word means. Raises BadInput if there is none, or a doubt."""
    named = _still_meant([job for job in visible if word and job.name == word])
    if word == LAST:
        return _id_of(word, _last(visible, named, destroys))
    begun = _still_meant([job for job in visible if word and job.id.startswith(word)])
    found = list(dict.fromkeys(named + begun)) if destroys else named or begun
    if not found:
        stem, _, wave = word.rpartition(".")
        if not (stem and wave.isdecimal() and not stem.rpartition(".")[2].isdecimal()):
            raise UnknownJob(word)
        try:
            bare, at, address = id_for(stem, visible, destroys=destroys).partition("@")
        except UnknownJob:
            raise UnknownJob(word) from None
        return f"{bare}.{wave}{at}{address}"
    if len(found) > 1:
        raise _doubt(word, f"fits {len(found):,} jobs", found)
    is_vague = len(word) < _SHORTEST_PREFIX or word.rstrip("-").isdecimal()  # as a date is
    if destroys and not named and is_vague:
        raise _doubt(word, "is too little of an id for this command", found)
    if destroys and named and not found[0].is_own:
        raise _doubt(word, "is the name of somebody else's job", found)
    return _id_of(word, found[0])


def _still_meant(fitting: list[Candidate]) -> list[Candidate]:
    """An erased job keeps its claim to a word only until a newer job has one."""
    newest = max(fitting, key=lambda job: job.submitted, default=None)
    return [job for job in fitting if job.state != ERASED or job is newest]


def _id_of(word: str, job: Candidate) -> str:
    if job.state == ERASED:
        raise ErasedByItsRun(word, job.id)
    return job.id


def _last(visible: Sequence[Candidate], named: list[Candidate], destroys: bool) -> Candidate:
    own = sorted((job for job in visible if job.is_own), key=lambda job: job.submitted)
    if not own:
        raise BadInput(f"there is no job {LAST}: you have none")
    # Brokers' clocks differ, so it is not sure which of their newest jobs came last.
    newest = {job.id.partition("@")[2]: job for job in _still_meant(own)}
    rivals = list(dict.fromkeys([*newest.values(), *named]))
    if destroys and len(rivals) > 1:
        raise _doubt(LAST, f"fits {len(rivals):,} jobs", rivals)
    return own[-1]


def _doubt(word: str, why: str, found: Sequence[Candidate]) -> BadInput:
    lines = [f"{printable(word[:200])} {why}; give the id:"]
    for job in sorted(found, key=lambda job: -job.submitted)[:_MOST_LISTED]:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(job.submitted))
        owner = "" if job.is_own else f" ({job.owner}'s)"
        lines.append(printable(f"  {job.id}  {when}  {job.state:<9}  {job.name}{owner}"))
    if len(found) > _MOST_LISTED:
        lines.append(f"  and {len(found) - _MOST_LISTED:,} older ones")
    return BadInput("\n".join(lines))
