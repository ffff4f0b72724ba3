"""Asking the broker about the site's own CEs."""

from __future__ import annotations

import random

from gridkit.broker.match import Matcher
from gridkit.broker.resources import Resources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.classad import ClassAd
    from gridkit.flow.elements import Element, Elements

_REMEMBERED = 500


class Brokering:
    def __init__(self, elements: Elements) -> None:
        self._elements = elements
        self._random = random.Random()
        self._matchers: dict[str, Matcher] = {}
        self._idle: Matcher | None = None
        self._fits: dict[int, tuple[ClassAd, list[tuple[str, float]]]] = {}

    def refresh(self) -> None:
        idle = self._matcher(idle=True)
        if idle is not self._idle:
            self._idle, self._fits = idle, {}

    def fits(self, ad: ClassAd) -> list[tuple[str, float]]:
        """The CEs that would take the job once the site's other work has left them, with ranks."""
        if id(ad) not in self._fits:
            if len(self._fits) > _REMEMBERED:
                self._fits.clear()
            # The ad is kept so that its id stays its own.
            self._fits[id(ad)] = ad, (self._idle or self._matcher(idle=True)).ranked(ad)
        return self._fits[id(ad)][1]

    def why_not(self, ad: ClassAd) -> str:
        if not self._elements.all:
            return "the site has no CE"
        return self._matcher(idle=True).why_not(ad)

    def choose(self, ad: ClassAd, among: Collection[Element]) -> Element | None:
        """The broker's choice, as the CEs are now."""
        by_name = {element.name: element for element in among}
        chosen = by_name and self._matcher(idle=False).choose(ad, self._random, among=by_name)
        return by_name[chosen[0]] if chosen else None

    def _matcher(self, *, idle: bool) -> Matcher:
        elements = self._elements
        state = repr((elements.settings, [each.attributes(idle=idle) for each in elements.all]))
        if state not in self._matchers:
            if len(self._matchers) > 20:
                self._matchers.clear()
            ads = [each.ad(idle=idle) for each in elements.all]
            self._matchers[state] = Matcher(Resources.from_ads(ads))
        return self._matchers[state]
