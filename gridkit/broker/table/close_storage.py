"""The attributes in which a CE names the storage elements that are close to it."""

from __future__ import annotations

from gridkit.classad import ClassAd, to_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.values import Value

CLOSE = "CloseStorageElements"
_BOUND = "GlueCESEBindGroupSEUniqueID"


def named_ads(value: Value) -> dict[str, ClassAd]:
    """The ads in a list by their `name`. A string stands for an ad that has nothing else."""
    items = value if type(value) is list else [value]
    ads = [ClassAd({"name": item}) if type(item) is str else item for item in items]
    named = [(ad.evaluate("name"), ad) for ad in ads if type(ad) is ClassAd]
    return {name: ad for name, ad in named if type(name) is str}


def complete_storage(ce: ClassAd) -> None:
    """Fill in the three attributes that list close SEs, from whichever one the CE has."""
    if CLOSE in ce or _BOUND in ce:
        close = named_ads(ce.evaluate(CLOSE if CLOSE in ce else _BOUND))
        ads = list(close.values())
        for name, value in ((CLOSE, ads), (_BOUND, list(close)), ("storage", {"CloseSEs": ads})):
            ce.setdefault(name, to_expression(value))
