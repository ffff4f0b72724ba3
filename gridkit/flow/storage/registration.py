"""Entering a workunit's uploaded files in the replica catalogue, once it is committed as done."""

from __future__ import annotations

from gridkit.base.files import read_plain_file
from gridkit.bundle.outputs import uploads_file
from gridkit.bundle.transfers import Transfers
from gridkit.flow.ces.replicas import WatchedCatalogue
from gridkit.state.store import log
from gridkit.state.tables import workunits
from gridkit.storage.listing import MOST_BYTES, guid_for, parse_listing
from gridkit.storage.urls import Url, is_usable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_watched = WatchedCatalogue()


def known_replicas() -> Catalogue:
    _watched.refresh()
    return _watched()


def is_taken(name: str, url: str) -> bool:
    """Whether the name is another file's, of which this one must not pass for a replica."""
    urls = known_replicas().urls(name)
    return bool(urls) and url not in urls


def uploads_in(results: str, job_id: str) -> list[list[str]]:
    """The file, logical name and URL of each upload that a workunit's results claim."""
    try:
        return parse_listing(read_plain_file(f"{results}/{uploads_file(job_id)}", MOST_BYTES))
    except OSError:
        return []


def register(store: Store, job: JobRow, bundle: BundleRow, indexes: list[int]) -> None:
    """Call it before the results are moved, so that a collector's death leaves it to the next."""
    claims = {
        index: uploads_in(f"{bundle.folder.results}/{index}", job.id)
        for index, unit in workunits.by_index(store, job, indexes).items()
        if unit.bundle == bundle.number and unit.state == workunits.DONE
    }
    if not any(claims.values()):
        return
    try:
        manifest = bundle.folder.manifest()
    except (FileNotFoundError, ValueError):
        log(store, job.key, "not catalogued", f"bundle {bundle.number} has lost its manifest")
        return
    catalogue = known_replicas()
    entries: dict[str, str] = {}
    for task in manifest.tasks:
        planned = Transfers(**{**manifest.shared, **task}.get("transfers", {}))
        for _, name, url in claims.get(task["index"], ()):
            if not _is_planned(planned, name, url) or url in catalogue.urls(name):
                continue
            if catalogue.urls(name) or entries.setdefault(name, url) != url:
                log(store, job.key, "not catalogued", f"{name} is another file; see {url}")
    if entries:
        _watched.add(entries)


def _is_planned(planned: Transfers, name: str, url: str) -> bool:
    """Results are untrusted, so a workunit can enter only what it was sent to upload."""
    if any((each["name"], each["url"]) == (name, url) for each in planned.data):
        return bool(name)
    is_inside = any(
        url == each or url.startswith(f"{each.rstrip('/')}/") for each in planned.targets
    )
    return is_inside and is_usable(url) and Url(url).plain == url and name == guid_for(url)
