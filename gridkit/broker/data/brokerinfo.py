"""Writing the .BrokerInfo that tells a job where it runs and where its data is."""

from __future__ import annotations

from gridkit.broker.request import MatchRequest, of_ce
from gridkit.broker.table.rowview import RowView
from gridkit.classad import ClassAd, evaluate, unparse
from gridkit.classad.tree import Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.match import Matcher
    from gridkit.classad.values import Value

_CLOSE_SES = Select(of_ce("storage"), "CloseSEs")


def broker_info(matcher: Matcher, job: ClassAd, ce: str) -> str:
    """The text of gridkit-brokerinfo(5). It is empty for a job that names its own CE."""
    request = MatchRequest(job, None)
    if request.submit_to:
        return ""
    info: dict[str, Value] = {
        "ComputingElement": {"name": ce, "CloseStorageElements": _close_ses(matcher, request, ce)},
        "InputFNs": [],
        "StorageElements": [],
        "DataAccessProtocol": request.data.protocols if request.data else [],
        "VirtualOrganisation": request.vo,
    }
    if locality := matcher.locality(request):
        info["InputFNs"] = [
            {"name": name, "SFNs": urls} for name, urls in locality.replicas.items()
        ]
        for se in locality.holders:
            offered = matcher.storage.protocols(se).values()
            protocols = [_only(ad, "name", "port") for ad in offered]
            info["StorageElements"].append({"name": se, "protocols": protocols})
    lines = [f"  {name} = {unparse(value)};\n" for name, value in info.items()]
    return f"[\n{''.join(lines)}]\n"


def _close_ses(matcher: Matcher, request: MatchRequest, ce: str) -> list[dict[str, Value]]:
    resources = matcher.resources
    if "storage" not in resources.names:
        return []
    from gridkit.broker.table.close_storage import named_ads

    row = (resources.rows_of([ce]) & matcher.rows_seen_by(request)).bit_length() - 1
    asker = ClassAd({"VirtualOrganisation": request.vo})
    close = named_ads(evaluate(_CLOSE_SES, asker, RowView(resources, row).ad()))
    return [_only(ad, "name", "mount", "freespace") for ad in close.values()]


def _only(ad: ClassAd, *names: str) -> dict[str, Value]:
    values = {name: ad.evaluate(name) for name in names}
    return {name: value for name, value in values.items() if type(value) in (str, int, float)}
