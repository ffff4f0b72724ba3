"""A remote broker in the place of the matcher. Each job costs one request."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad import ClassAd
    from gridkit.client.remote import Plain


class RemoteMatcher:
    """`ask` gives the broker's answer to list-match."""

    def __init__(self, ask: Callable[[ClassAd], Plain]) -> None:
        self._ask = ask
        self._job: ClassAd | None = None
        self._answer: Plain = {}

    def ranked(self, job: ClassAd, vo: str | None) -> list[tuple[str, float]]:
        return [(each["ce"], each["rank"]) for each in self._about(job, vo)["matches"]]

    def choose(self, job: ClassAd, _: object, vo: str | None) -> tuple[str, float] | None:
        chosen = self._about(job, vo)["chosen"]
        return (chosen[0], chosen[1]) if chosen else None

    def why_not(self, job: ClassAd, vo: str | None) -> str:
        return str(self._about(job, vo)["why_not"])

    def explanation(self, job: ClassAd, vo: str | None) -> Plain:
        return dict(self._about(job, vo)["explanation"])

    def _about(self, job: ClassAd, vo: str | None) -> Plain:
        if job is not self._job:
            asked = job.copy()
            if vo is not None:
                asked["VirtualOrganisation"] = vo
            self._job, self._answer = job, self._ask(asked)
        return self._answer
