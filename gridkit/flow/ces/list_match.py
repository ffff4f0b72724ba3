"""The site's answer to: where could this job run?"""

from __future__ import annotations

import random

from gridkit.broker.match import Matcher
from gridkit.broker.request import refuse_unlistable
from gridkit.flow.ces.replicas import site_catalogue
from gridkit.flow.ces.site_resources import site_resources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad import ClassAd
    from gridkit.flow.reports.status import Plain


def list_matches(ad: ClassAd, *, explain: bool, ce: str | None) -> Plain:
    refuse_unlistable(ad)
    matcher = Matcher(site_resources()[0], site_catalogue)
    matches = [{"ce": ce, "rank": rank} for ce, rank in matcher.ranked(ad)]
    explanation = matcher.explain(ad) if explain else None
    return {
        "matches": matches,
        "chosen": matcher.choose(ad, random.Random()),
        "why_not": "" if matches else matcher.why_not(ad),
        "explanation": explanation
        and (explanation.of_all() if ce is None else explanation.of_ce(ce)),
    }
