"""A site's queues, from the GLUE 2 that it gives about itself."""

from __future__ import annotations

import json

from gridkit.backends.batch.scheduler import OPEN, BatchQueue
from gridkit.base.files import read_file, write_atomically
from gridkit.broker.placeholders import real_figure
from gridkit.classad import parse_ad, unparse
from gridkit.classad.tree import Literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.classad import ClassAd

# The name is gridkit's. Whom the site admits follows from the credential, not from a job's VO.
_NOT_TAKEN = ("GlueCEUniqueID", "CEid", "GlueCEAccessControlBaseRule", "GlueCEInfoTotalCPUs")
_UNSIZED = 100  # cores of a queue that does not say


def read_queues(document: dict[str, Any], folder: str) -> dict[str, BatchQueue]:
    """It also leaves their ads in the agent's folder, for `description`."""
    from gridkit.broker.glue import read_ldif
    from gridkit.broker.glue.rendering import ldif_of

    ads, _ = read_ldif(ldif_of(document), "the site's information")
    by_name = {name: ad for ad in ads if isinstance(name := ad.evaluate("GlueCEName"), str)}
    text = json.dumps({name: unparse(ad) for name, ad in by_name.items()}).encode()
    if by_name and text != read_file(path := ads_path(folder)):  # none just after a restart
        write_atomically(path, text, durable=False)
    return {name: _queue(ad, is_default=len(by_name) == 1) for name, ad in by_name.items()}


def ads_path(folder: str) -> str:
    return f"{folder}/queues.json"


def description(folder: str, queue: str) -> dict[str, object]:
    """A queue's attributes; none until the site has been asked."""
    try:
        ad = parse_ad(json.loads(read_file(ads_path(folder)))[queue])
    except (ValueError, KeyError):
        return {}
    return {
        name: value.value if type(value) is Literal else value
        for name, value in ad.entries.values()
        if name not in _NOT_TAKEN
    }


def _queue(ad: ClassAd, *, is_default: bool) -> BatchQueue:
    def figure(name: str) -> int:
        return real_figure(ad.evaluate(name))

    idle = figure("GlueCEStateFreeJobSlots")
    usable = figure("GlueCEInfoTotalCPUs") or figure("GlueCEPolicyMaxRunningJobs") or _UNSIZED
    state, waiting = ad.evaluate("GlueCEStateStatus"), figure("GlueCEStateWaitingJobs")
    # The figures for a node are too often wrong to refuse a job by, so there are no shapes.
    return BatchQueue(
        is_default=is_default,
        state=state if isinstance(state, str) else OPEN,
        seconds=60 * figure("GlueCEPolicyMaxWallClockTime"),
        usable=max(usable, idle),
        idle=idle,
        running=figure("GlueCEStateRunningJobs"),
        waiting=waiting,
        waited=waiting * figure("GlueCEStateEstimatedResponseTime"),
    )
