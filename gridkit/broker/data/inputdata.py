"""The files on storage elements that a job reads, and the protocols that it reads them with."""

from __future__ import annotations

from gridkit.base.errors import did_you_mean
from gridkit.broker.data.catalogue import file_key
from gridkit.classad import ClassAd, unparse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.values import Value

_REQUIREMENTS = "DataRequirements"
_PARTS = ["InputData", "DataCatalogType", "DataCatalog", "DataAccessProtocol"]
_CATALOGUE_TYPES = ("DLI", "RLS", "SI")


class InputData:
    """A job's InputData and the protocols for it.

    `catalogue_urls` are the catalogues that the job names. The broker consults its own.
    """

    def __init__(self, job: ClassAd) -> None:
        self._job = job
        if "InputData" in job and _REQUIREMENTS in job:
            raise job.error_at("InputData", f"InputData cannot be combined with {_REQUIREMENTS}")
        names: dict[str, str] = {}
        protocols: list[str] = []
        self.catalogue_urls: list[str] = []
        for ad in (job, *self._groups()):
            for name in self._texts(ad, "InputData"):
                key = file_key(name)
                if key is None:
                    cause = f"InputData: {unparse(name)[:200]} must start with lfn: or guid:"
                    raise self._error(ad, "InputData", cause)
                names.setdefault(key, name)
            for kind in self._texts(ad, "DataCatalogType"):
                if kind.upper() not in _CATALOGUE_TYPES:
                    cause = 'DataCatalogType must be "DLI", "RLS" or "SI"'
                    raise self._error(ad, "DataCatalogType", cause)
            protocols += self._texts(ad, "DataAccessProtocol")
            self.catalogue_urls += self._texts(ad, "DataCatalog")
        self.names = list(names.values())
        self.protocols = list(dict.fromkeys(protocols))
        if names and not protocols:
            name = "InputData" if "InputData" in job else _REQUIREMENTS
            raise job.error_at(name, f'{name} needs a DataAccessProtocol, such as {{"gsiftp"}}')

    def _groups(self) -> list[ClassAd]:
        job = self._job
        groups = _listed(job.evaluate(_REQUIREMENTS)) if _REQUIREMENTS in job else []
        for group in groups:
            if type(group) is not ClassAd:
                raise job.error_at(_REQUIREMENTS, f"{_REQUIREMENTS} must be a list of ads")
            for name in group:
                if name.lower() not in map(str.lower, _PARTS) and (
                    hint := did_you_mean(name, _PARTS)
                ):
                    raise job.error_at(_REQUIREMENTS, f"{_REQUIREMENTS} has no {name}{hint}")
            if "InputData" not in group:
                raise job.error_at(_REQUIREMENTS, f"each ad in {_REQUIREMENTS} needs InputData")
        return groups

    def _texts(self, ad: ClassAd, name: str) -> list[str]:
        texts = _listed(ad.evaluate(name)) if name in ad else []
        if not all(type(text) is str and text.strip() for text in texts):
            cause = f"{name} must be one or more strings in double quotes, none of them empty"
            raise self._error(ad, name, cause)
        return texts

    def _error(self, ad: ClassAd, name: str, cause: str) -> Exception:
        return self._job.error_at(name if ad is self._job else _REQUIREMENTS, cause)


def _listed(value: Value) -> list[Value]:
    return value if type(value) is list else [value]
