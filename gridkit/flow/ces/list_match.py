"""The site's answer to: where could this job run?"""

from __future__ import annotations

from random import Random

from gridkit.broker.match import Matcher
from gridkit.broker.request import refuse_unlistable
from gridkit.flow.ces.site_resources import is_runnable, site_resources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.base.answers import Match, Matches
    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.classad import ClassAd
    from gridkit.state.site_state import SiteState


def list_matches(
    ad: ClassAd, *, explain: bool, ce: str | None, site: SiteState | None = None
) -> Matches:
    refuse_unlistable(ad)
    resources, elements = site_resources(site)
    matcher = Matcher(resources, _catalogue)
    matches: list[Match] = [{"ce": ce, "rank": rank} for ce, rank in matcher.ranked(ad)]
    vo = ad.evaluate("VirtualOrganisation")
    for match in matches:
        if not is_runnable(elements, match["ce"], vo):
            match["runnable"] = False
    explanation: Any = None
    if explain:
        explanation = matcher.explain(ad).of_all() if ce is None else matcher.explain(ad).of_ce(ce)
    return {
        "matches": matches,
        "chosen": matcher.choose(ad, Random()),
        "why_not": "" if matches else matcher.why_not(ad),
        "explanation": explanation,
    }


def _catalogue() -> Catalogue:
    from gridkit.flow.ces.replicas import site_catalogue

    return site_catalogue()
