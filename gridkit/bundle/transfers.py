"""What a task says about its files on storage elements."""

from __future__ import annotations

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

# The variable that names each of a job's credentials.
CREDENTIALS = {
    "proxy": "X509_USER_PROXY",
    "token_file": "BEARER_TOKEN_FILE",
    "trusted_cas": "X509_CERT_DIR",
}


class Fetch(Record):
    name: str  # in the workunit's folder
    urls: Sequence[str]  # replicas, the closest first
    is_shared: bool = False  # other workunits are known to want it
    is_program: bool = False


class DataFile(Record):
    """An ad of OutputData."""

    file: str
    url: str
    name: str = ""  # its logical name


class Transfers(Record):
    fetches: Sequence[Mapping[str, Any]] = ()  # the fields of each Fetch
    # For each entry of OutputSandbox: a URL, a folder's URL with its last slash, or nothing.
    destinations: Sequence[str] = ()
    base: str = ""  # the folder for all that it changes, if it has no OutputSandbox
    data: Sequence[Mapping[str, str]] = ()  # the fields of each DataFile
    sending: int = 0  # how many bundles have had this workunit, this one included

    @property
    def targets(self) -> list[str]:
        named = (*self.destinations, self.base, *(each["url"] for each in self.data))
        return list(filter(None, named))


class StorageRules(Record):
    """What the site allows a job."""

    job_id: str
    is_remote: bool = False  # it is kept to `hosts`
    hosts: Sequence[str] = ()
    submitters: Mapping[str, str] = {}  # paths, by the keys of CREDENTIALS
    sites: Mapping[str, str] = {}  # likewise
    own_proxy: Mapping[str, Any] | None = None  # a remote scientist's, as a renewal request
    retry_for: float = 15  # seconds
    keeps_receipts: bool = False  # since the broker may yet reject a workunit that is done
