"""The site's storage elements and credentials, and what it refuses at submission."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput, NotAllowed, did_you_mean
from gridkit.base.home import home_folder
from gridkit.bundle.transfers import CREDENTIALS
from gridkit.flow.ces.replicas import NONE_CONFIGURED, catalogue_path
from gridkit.flow.configuration import read_configuration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.jobs.job import Job
    from gridkit.jobs.storage.attributes import StorageUse
    from gridkit.storage.urls import Url


class StorageSettings:
    def __init__(self) -> None:
        settings = read_configuration()
        self.data = data = settings.get("data", {})
        # The folder for OutputData on each storage element.
        self.folders: dict[str, Url] = {url.host: url for url in data.get("store", ())}
        self.hosts = [*data.get("hosts", ()), *(url.server for url in self.folders.values())]
        self.credentials = {
            key: os.path.join(home_folder(), os.path.expanduser(data[key]))
            for key in CREDENTIALS
            if key in data
        }

    def check_host(self, job: Job, url: Url) -> None:
        if job.remote and not url.is_on(self.hosts):
            listed = ", ".join(dict.fromkeys(self.hosts)) or "none"
            raise NotAllowed(f"{url} is on a host that the site does not list; it lists {listed}")

    def folder_on(self, element: str) -> Url:
        """With no name, that of the site's first storage element."""
        host = element.rpartition(":")[0] if element.rpartition(":")[2].isdigit() else element
        if folder := self.folders.get(host or element or next(iter(self.folders), "")):
            return folder
        hint = did_you_mean(host, list(self.folders)) or (
            "; give a URL as the StorageElement, or have one set as store in gridkit.conf"
        )
        raise BadInput(f"OutputData: the site has no folder on {element or 'any host'}{hint}")


def admit(job: Job, use: StorageUse) -> list[str]:
    """Refuse what the site does not allow, and note a local job's credentials. Returns warnings."""
    settings = StorageSettings()
    for url in use.servers.values():
        settings.check_host(job, url)
    for element in use.elements:
        settings.folder_on(element)
    if not job.remote:
        given = {key: os.environ.get(name) for key, name in CREDENTIALS.items()}
        job.credentials = {key: os.path.abspath(path) for key, path in given.items() if path}
    if use.has_logical_inputs and not use.elements and catalogue_path() is None:
        return [f"its logical names may not be found: {NONE_CONFIGURED}"]
    return []
