"""Asking the broker about the site's own CEs."""

from __future__ import annotations

import random

from gridkit.broker.chooser import Chooser
from gridkit.broker.match import Matcher
from gridkit.broker.request import MatchRequest
from gridkit.broker.table.resources import Resources
from gridkit.classad import ClassAd
from gridkit.flow.ces.replicas import WatchedCatalogue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Hashable
    from typing import Any, TypeVar

    from gridkit.flow.ces.elements import Element, Elements

    Answer = TypeVar("Answer")

_REMEMBERED = 500
_ANY_JOB = ClassAd()


class Brokering:
    """Call `refresh` first, and again whenever the CEs have been refreshed."""

    _idle: Matcher
    _chooser: Chooser

    def __init__(self, elements: Elements) -> None:
        self._elements = elements
        self._random = random.Random()
        self._catalogue = WatchedCatalogue()
        self._states: dict[bool, str] = {}
        self._answers: dict[Hashable, tuple[ClassAd, Any]] = {}

    def refresh(self) -> None:
        if self._catalogue.refresh():
            self._answers.clear()
        if snapshot := self._new_snapshot(idle=True):
            self._idle = Matcher(snapshot, self._catalogue)
            self._answers.clear()
        if snapshot := self._new_snapshot(idle=False):
            backlogs = {each.name: each.backlog for each in self._elements.all}
            self._chooser = Chooser(snapshot, backlogs, self._catalogue)

    def fits(self, ad: ClassAd, among: frozenset[str] | None = None) -> list[tuple[str, float]]:
        """The CEs that would take the job once the site's other work has left them, with ranks."""
        return self._remembered(ad, among, lambda: self._idle.ranked(ad, among=among))

    def why_not(self, ad: ClassAd) -> str:
        return self._idle.why_not(ad) if self._elements.all else "the site has no CE"

    def broker_info(self, ad: ClassAd, element: Element) -> str:
        from gridkit.broker.data.brokerinfo import broker_info

        request = MatchRequest(ad, None)
        # Most jobs get the text that all of their VO get.
        about = ad if request.data or request.submit_to else _ANY_JOB
        question = element.name, request.vo, request.fqan
        return self._remembered(about, question, lambda: broker_info(self._idle, ad, element.name))

    def choose(self, ad: ClassAd, among: Collection[Element]) -> Element | None:
        """The broker's choice, with all that the CEs have been sent counted in."""
        by_name = {element.name: element for element in among}
        chosen = by_name and self._chooser.choose(ad, self._random, by_name)
        return by_name[chosen[0]] if chosen else None

    def count(self, element: Element, cpus: int, workunits: int, mean_seconds: float) -> None:
        self._chooser.count(element.name, cpus, workunits, mean_seconds)

    def soonest(self, among: Collection[Element]) -> list[Element]:
        """Those that would start one more bundle first."""
        times = [self._chooser.response_time(each.name) for each in among]
        least = min(times, default=0)
        return [each for each, time in zip(among, times) if time == least]

    def _remembered(self, ad: ClassAd, question: Hashable, ask: Callable[[], Answer]) -> Answer:
        key = (id(ad), question)
        if key not in self._answers:
            if len(self._answers) > _REMEMBERED:
                self._answers.clear()
            self._answers[key] = ad, ask()  # the ad is kept so that its id stays its own
        answer: Answer = self._answers[key][1]
        return answer

    def _new_snapshot(self, *, idle: bool) -> Resources | None:
        """The CEs before this site's work is counted, unless they are as they were last time."""
        elements = self._elements
        state = repr((elements.settings, [each.attributes(idle=idle) for each in elements.all]))
        if state == self._states.get(idle):
            return None
        own = Resources.from_ads([each.snapshot(idle=idle) for each in elements.all])
        self._states[idle] = state
        published = elements.information.published
        if published is None:
            return own
        return Resources(
            own.size, own.view_rows, own.names, own.attribute, lambda: published.storage
        )
