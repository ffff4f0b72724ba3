"""Choosing among several brokers one that can run a job."""

from __future__ import annotations

from gridkit.base.answers import Identity
from gridkit.base.errors import GridError, NotAllowed, TryLater, is_error, printable
from gridkit.classad import unparse, walk
from gridkit.classad.tree import Reference, Select
from gridkit.client.connection import Unreachable, Unsettled
from gridkit.jobs.job import job_id_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import TypeVar

    from gridkit.classad import ClassAd
    from gridkit.client.remote import Remote

    T = TypeVar("T")

_MOST_QUESTIONS = 20
_MATCHED_BY = (
    "requirements rank virtualorganisation voms_fqan cpunumber nodenumber smpgranularity "
    "inputdata datarequirements dataaccessprotocol outputse requestmemory executable prologue "
    "epilogue"
)
# A back end asks only whether a job has these, and they often differ in every node.
_REFUSED_BY = ("environment", "getenv")


def send_to_one(
    brokers: Sequence[Remote],
    ads: Iterable[ClassAd],
    send: Callable[[Remote], T],
    complain: Callable[[str], None],
) -> T:
    """Call `send` for each broker that has a CE for all the ads, until one takes the job.

    If all answer and none has one, the job is sent anyway, and waits as on a single broker.
    """
    questions = _distinct(ads) if len(brokers) > 1 else []
    # A broker that lost one connection gets a second chance after the others.
    untried = [(remote, True) for remote in brokers]
    unable: list[str] = []
    failures: list[GridError] = []
    for remote, first_time in untried:
        try:
            if not (why := _why_not(remote, questions)):
                return send(remote)
            unable.append(f"{remote.address}: {printable(why)}")
        except Unsettled:
            raise
        except GridError as error:
            if len(brokers) > 1 and not str(error).startswith(f"{remote.address}: "):
                error.args = (f"{remote.address}: {error}",)
            if first_time and isinstance(error, Unreachable):
                untried.append((remote, False))
                complain(f"{error}; it will be tried again")
            else:
                failures.append(error)
                if len(brokers) > 1:
                    complain(str(error))
    if not failures:
        complain(f"warning: no broker can run the job now, so it will wait ({'; '.join(unable)})")
        return send_to_one(brokers, [], send, complain)
    # The one that failed may be the only one that can run it, so the others do not get it.
    failure = max(failures, key=lambda error: isinstance(error, TryLater))
    if len(brokers) > 1:
        failure.args = ("; ".join(["no broker has taken the job", *unable]),)
    raise failure


def holder_of(token: str, brokers: Sequence[Remote]) -> Remote | None:
    """The broker that has the job of a user's own token. Raises if a silent one may have it."""
    doubt = None
    for remote in brokers:
        try:
            job_id = job_id_for(remote.ask_one(Identity, "debug")["nick"], token)
            if not all(map(is_error, remote.status([job_id]))):
                return remote
        except NotAllowed:
            continue
        except TryLater as error:
            doubt = TryLater(f"{error}; it may have this token's job, so nothing was sent")
    if doubt:
        raise doubt
    return None


def _why_not(remote: Remote, ads: list[ClassAd]) -> str:
    for ad in ads:
        answer = remote.list_matches(ad)
        if not answer["matches"]:
            return answer["why_not"] or "no CE matches"
        if not answer.get("runnable", True):
            return answer["why_not"] or "the CEs that match are published there, not configured"
    return ""


def _distinct(ads: Iterable[ClassAd]) -> list[ClassAd]:
    """One of each group of ads that match alike. A broker checks SubmitTo at submission."""
    distinct: dict[object, ClassAd] = {}
    for ad in ads:
        names = _MATCHED_BY.split()
        for name in names:
            nodes = walk(ad[name]) if name in ad else ()
            used = (node.key for node in nodes if isinstance(node, (Reference, Select)))
            names += sorted(set(used).difference(names))
        if "SubmitTo" not in ad:
            values = tuple((each, unparse(ad[each])) for each in names if each in ad)
            distinct.setdefault((values, *(each in ad for each in _REFUSED_BY)), ad)
        if len(distinct) == _MOST_QUESTIONS:
            break
    return list(distinct.values())
