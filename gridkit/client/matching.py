"""Remote brokers in the place of the matcher. Each job costs one request to each."""

from __future__ import annotations

from gridkit.client.combining import combined_matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.base.answers import Explanation, Matches
    from gridkit.classad import ClassAd


class RemoteMatcher:
    """The methods of the local Matcher, over `ask`, which gives list-match answers by address."""

    def __init__(self, ask: Callable[[ClassAd], dict[str, Matches]]) -> None:
        self._ask = ask
        self._job: ClassAd | None = None
        self._answers: dict[str, Matches] = {}

    def ranked(self, job: ClassAd, vo: str | None) -> list[tuple[str, float]]:
        return [(each["ce"], each["rank"]) for each in self._about(job, vo)["matches"]]

    def answer(self, job: ClassAd, vo: str | None) -> Matches:
        return self._about(job, vo)

    def choose(self, job: ClassAd, _: object, vo: str | None) -> tuple[str, float] | None:
        return self._about(job, vo)["chosen"]

    def why_not(self, job: ClassAd, vo: str | None) -> str:
        return self._about(job, vo)["why_not"]

    def explanations(self, job: ClassAd, vo: str | None) -> dict[str, Explanation]:
        self._about(job, vo)
        return {at: why for at, each in self._answers.items() if (why := each["explanation"])}

    def _about(self, job: ClassAd, vo: str | None) -> Matches:
        if job is not self._job:
            asked = job.copy()
            if vo is not None:
                asked["VirtualOrganisation"] = vo
            self._job, self._answers = job, self._ask(asked)
        return combined_matches(self._answers)
