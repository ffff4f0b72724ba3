"""Entering a workunit's uploaded files in the replica catalogue, once it is committed as done."""

from __future__ import annotations

from itertools import chain

from gridkit.base.files import read_plain_file
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.bundle.outputs import uploads_file
from gridkit.bundle.transfers import Transfers
from gridkit.flow.ces.replicas import WatchedCatalogue
from gridkit.state.store import log
from gridkit.state.tables import workunits
from gridkit.storage import faults
from gridkit.storage.listing import MOST_BYTES, guid_for, parse_listing
from gridkit.storage.urls import Url, is_usable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.bundle.records import Outcome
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


def refuse_taken_names(
    job: JobRow, bundle: BundleRow, outcomes: list[Outcome], claimed: dict[str, str]
) -> None:
    """Fail those whose logical name has become another file's since they were sent.

    `claimed` has the URL for each name that the same commit will enter, and gains these.
    """
    done = {each.index: each for each in outcomes if each.verdict == records.DONE}
    for index, uploads in (_uploads(job, bundle, done) or {}).items():
        for name, url in uploads:
            if name.startswith("lfn:") and (claimed.get(name, url) != url or is_taken(name, url)):
                outcome = done[index]
                outcome.verdict, outcome.status = records.FAILED, None
                outcome.cause = f"an output {faults.EXISTS}"
                outcome.detail = as_detail(f"the catalogue has {name} already; yours is at {url}")
                break
        else:
            claimed.update(uploads)


def register(store: Store, job: JobRow, bundle: BundleRow, indexes: list[int]) -> None:
    """Call it before the results are moved, so that a collector's death leaves it to the next."""
    units = workunits.by_index(store, job, indexes).values()
    done = [e.idx for e in units if e.bundle == bundle.number and e.state == workunits.DONE]
    if (uploads := _uploads(job, bundle, done)) is None:
        log(store, job.key, "not catalogued", f"bundle {bundle.number} has lost its manifest")
    if not uploads:
        return
    catalogue = known_replicas()
    entries: dict[str, str] = {}
    for name, url in chain.from_iterable(uploads.values()):
        if url in catalogue.urls(name):
            continue
        if catalogue.urls(name) or entries.setdefault(name, url) != url:
            log(store, job.key, "not catalogued", f"{name} is another file; see {url}")
    if entries:
        _watched.add(entries)


def _uploads(
    job: JobRow, bundle: BundleRow, indexes: Iterable[int]
) -> dict[int, list[tuple[str, str]]] | None:
    """The name and URL of each file that a workunit has uploaded. None without the manifest."""
    claims = {index: uploads_in(f"{bundle.folder.results}/{index}", job.id) for index in indexes}
    if not any(claims.values()):
        return {}
    try:
        manifest = bundle.folder.manifest()
    except (FileNotFoundError, ValueError):
        return None
    found = {}
    for task in manifest.tasks:
        if rows := claims.get(task["index"]):
            planned = Transfers(**{**manifest.shared, **task}.get("transfers", {}))
            found[task["index"]] = [(n, url) for _, n, url in rows if _is_planned(planned, n, url)]
    return found


def _is_planned(planned: Transfers, name: str, url: str) -> bool:
    """Results are untrusted, so a workunit can enter only what it was sent to upload."""
    if any((each["name"], each["url"]) == (name, url) for each in planned.data):
        return bool(name)
    is_inside = any(
        url == each or url.startswith(f"{each.rstrip('/')}/") for each in planned.targets
    )
    return is_inside and is_usable(url) and Url(url).plain == url and name == guid_for(url)
