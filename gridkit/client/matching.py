"""A remote broker in the place of the matcher. Each job costs one request."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.base.answers import Explanation, Matches
    from gridkit.classad import ClassAd


class RemoteMatcher:
    """The methods of the local Matcher, over `ask`, which sends a list-match request."""

    def __init__(self, ask: Callable[[ClassAd], Matches]) -> None:
        self._ask = ask
        self._job: ClassAd | None = None
        self._answer: Matches | None = None

    def ranked(self, job: ClassAd, vo: str | None) -> list[tuple[str, float]]:
        return [(each["ce"], each["rank"]) for each in self._about(job, vo)["matches"]]

    def choose(self, job: ClassAd, _: object, vo: str | None) -> tuple[str, float] | None:
        return self._about(job, vo)["chosen"]

    def why_not(self, job: ClassAd, vo: str | None) -> str:
        return self._about(job, vo)["why_not"]

    def explanation(self, job: ClassAd, vo: str | None) -> Explanation:
        explanation = self._about(job, vo)["explanation"]
        assert explanation  # `ask` has requested it, and Remote has checked
        return explanation

    def _about(self, job: ClassAd, vo: str | None) -> Matches:
        if job is not self._job or self._answer is None:
            asked = job.copy()
            if vo is not None:
                asked["VirtualOrganisation"] = vo
            self._job, self._answer = job, self._ask(asked)
        return self._answer
