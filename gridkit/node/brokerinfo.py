"""Answering a job's questions from its .BrokerInfo. See gridkit-brokerinfo(5)."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput, GridError, did_you_mean, printable
from gridkit.base.text import display_name, read_text
from gridkit.classad import MAX_AD_SIZE, ClassAd, parse_ad

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.values import Value

_VARIABLES = ("GLITE_WMS_RB_BROKERINFO", "EDG_WL_RB_BROKERINFO")
_IN_THE_FOLDER = ".BrokerInfo"


def find_broker_info() -> str:
    path = next(filter(None, map(os.environ.get, _VARIABLES)), _IN_THE_FOLDER)
    if path == _IN_THE_FOLDER and not os.path.lexists(path):
        raise BadInput(f"there is no {path} here; only a job whose CE the broker chose has one")
    return path


class BrokerInfo:
    """Answers questions with lists of values. One without an answer raises GridError."""

    def __init__(self, path: str) -> None:
        self._ad = parse_ad(read_text(path, MAX_AD_SIZE), display_name(path))
        ce = self._ad.evaluate("ComputingElement")
        if type(ce) is not ClassAd:
            raise BadInput(
                f"{display_name(path)}: this is no BrokerInfo: it has no ComputingElement"
            )
        self._ce = ce

    def ce(self) -> list[Value]:
        return _values(self._ce, "name")

    def vo(self) -> list[Value]:
        return _values(self._ad, "VirtualOrganisation")

    def access_protocols(self) -> list[Value]:
        return _values(self._ad, "DataAccessProtocol")

    def inputs(self) -> list[Value]:
        return list(_by_name(self._ad, "InputFNs"))

    def ses(self) -> list[Value]:
        return list(_by_name(self._ad, "StorageElements"))

    def close_ses(self) -> list[Value]:
        return list(_by_name(self._ce, "CloseStorageElements"))

    def mount_point(self, se: str) -> list[Value]:
        return _published(self._close_se(se), "mount", f"a mount point for {se}")

    def free_space(self, se: str) -> list[Value]:
        return _published(self._close_se(se), "freespace", f"the free space of {se}")

    def replicas(self, name: str) -> list[Value]:
        name = f"lfn:{name}" if name.startswith("/") else name
        found = _named(self._ad, "InputFNs", name, "the job's inputs")
        return _published(found, "SFNs", f"a replica of {name}")

    def protocols(self, se: str) -> list[Value]:
        return list(_by_name(self._holder(se), "protocols"))

    def port(self, se: str, protocol: str) -> list[Value]:
        found = _named(self._holder(se), "protocols", protocol, f"the protocols of {se}")
        return _published(found, "port", f"a port for {protocol} on {se}")

    def _close_se(self, se: str) -> ClassAd:
        return _named(self._ce, "CloseStorageElements", se, "the close SEs")

    def _holder(self, se: str) -> ClassAd:
        return _named(self._ad, "StorageElements", se, "the SEs that hold the job's inputs")


def _values(ad: ClassAd, name: str) -> list[Value]:
    value = ad.evaluate(name)
    values = value if type(value) is list else [value]
    return [each for each in values if type(each) in (str, int, float) and each != ""]


def _published(ad: ClassAd, name: str, what: str) -> list[Value]:
    values = _values(ad, name)
    if not values:
        raise GridError(f"the broker did not know {printable(what)}")
    return values


def _by_name(ad: ClassAd, attribute: str) -> dict[str, ClassAd]:
    listed = ad.evaluate(attribute)
    ads = [each for each in listed if type(each) is ClassAd] if type(listed) is list else []
    return {str(name): each for each in ads for name in _values(each, "name")}


def _named(ad: ClassAd, attribute: str, name: str, what: str) -> ClassAd:
    """The exact name, or else the same one in another case."""
    ads = _by_name(ad, attribute)
    for known in (name, *ads):
        if known in ads and known.lower() == name.lower():
            return ads[known]
    raise GridError(printable(f"{name} is not among {what}{did_you_mean(name, list(ads))}"))
