"""Looking after a site: check, backup and purge."""

from __future__ import annotations

import os
import shutil
import time

from gridkit.base.copying import copy_tree
from gridkit.base.errors import BadInput
from gridkit.base.files import list_folder, remove_file, remove_tree, sync, sync_all
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.bundle.folder import BundleFolder
from gridkit.flow.admin import control
from gridkit.flow.ces.elements import Elements
from gridkit.flow.collect import retry_policy
from gridkit.flow.collect.collector import Collector
from gridkit.flow.collect.results import are_whole
from gridkit.state.layout import Layout
from gridkit.state.spool import Spool
from gridkit.state.store import Store
from gridkit.state.tables import bundles, jobs, registry, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

    # One of the three below, and what it is about.
    Finding = tuple[str, str]

REPAIRED = "repaired"
WARNING = "warning"
FAULT = "fault"


def check(site: Site) -> Iterator[Finding]:
    """Compare spool, store and folders. Nothing that may be somebody's result is removed."""
    store, spool, layout = site.store, site.spool, site.layout
    faults = store.faults()
    if faults:
        yield from (
            (FAULT, f"{layout.store}: {fault}; restore it from a backup") for fault in faults
        )
        return
    for path in spool.sweep():
        yield REPAIRED, f"{path} was left by a submission that did not finish"
    for job_id in spool.admitted_ids():
        if not jobs.by_id(store, job_id) and spool.path_of(job_id):
            spool.mark_new(job_id)
            yield REPAIRED, f"{job_id} was in the spool and unknown to the store"
    site.admit()
    with Lock(layout.dispatch_lock):
        Collector(site, Elements(site)).collect()
        found = list(_stray_bundles(site))
    yield from found
    for job in list(jobs.every(store)):
        if job.stop == jobs.ERASED:
            control.finish_erasing(site, job)
            yield REPAIRED, f"{job.id} was half erased"
            continue
        with Lock(layout.removal_lock):
            now = jobs.by_key(store, job.key)
            found = list(_check_job(site, now)) if now and now.stop != jobs.ERASED else []
        yield from found
    for name in list_folder(layout.jobs):
        if not jobs.by_id(store, name) and os.path.exists(path := f"{layout.jobs}/{name}"):
            if set(list_folder(path)) <= {"unpacked"}:
                remove_tree(path)
            yield FAULT if os.path.exists(path) else REPAIRED, f"{path} belongs to no job"
    site.running_alone()
    site.wake_all()


def _stray_bundles(site: Site) -> Iterator[Finding]:
    known = {str(bundle.number) for bundle in bundles.out(site.store)}
    for name in set(list_folder(site.layout.bundles)) - known:
        folder = BundleFolder(f"{site.layout.bundles}/{name}")
        if is_locked(folder.lock):
            folder.cancel()
            yield FAULT, f"{folder.path} has a runner that the store does not know; check again"
        else:
            remove_tree(folder.path)
            yield REPAIRED, f"{folder.path} belonged to no bundle"


def _check_job(site: Site, job: JobRow) -> Iterator[Finding]:
    store, folder = site.store, site.layout.job(job.id)
    if not site.spool.path_of(job.id):
        yield FAULT, f"{job.id} has lost its archive in the spool"
        return
    if not _books_are_right(site, job):
        with store:
            job = jobs.by_key(store, job.key) or job
            repaired = not _books_are_right(site, job)
            if repaired:
                jobs.change(store, job, **workunits.recount(store, job))
                retry_policy.put_back(store, job, _forgotten(site, job))
                jobs.update_state(store, job)
        if repaired:
            yield REPAIRED, f"{job.id}: its counters and its workunits disagreed"
    if job.unpacked and not job.ended and not os.path.isdir(folder.files):
        site.unpack(job.id)
        yield REPAIRED, f"{job.id} had lost its unpacked inputs"
    missing = [
        unit
        for unit in workunits.every(store, job)
        if unit.state == workunits.DONE and not are_whole(unit, folder)
    ]
    if missing:
        control.collect_now(site)
        missing = [unit for unit in missing if not are_whole(unit, folder)]
    if missing:
        yield (
            FAULT,
            f"{job.id} has lost results of {len(missing)} workunits, from {missing[0].idx} on",
        )


def _books_are_right(site: Site, job: JobRow) -> bool:
    counted = workunits.recount(site.store, job)
    return counted.items() <= vars(job).items() and not _forgotten(site, job)


def _forgotten(site: Site, job: JobRow) -> list[int]:
    """Workunits that count as sent, and are in no bundle."""
    store = site.store
    out = {index for each in bundles.out(store, job.key) for index in bundles.pending(store, each)}
    return [at for at in workunits.indexes_in_state(store, job, workunits.SENT) if at not in out]


def backup(site: Site, target: str) -> None:
    """Make `target` a home of its own, as the site was at one moment. The site runs on."""
    layout = site.layout
    target = os.path.abspath(target)
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise BadInput(f"{target} exists and is not an empty folder")
    if f"{os.path.realpath(target)}/".startswith(f"{os.path.realpath(layout.home)}/"):
        raise BadInput(f"{target} is inside the home that it would back up")
    copy = Layout(f"{target}.{os.urandom(4).hex()}.partial")
    written: list[str] = []
    removals = Lock(layout.removal_lock)
    try:
        removals.acquire()  # what the copy of the store speaks of must stay until it is copied
        os.makedirs(copy.home, 0o700)
        copy.make_folders()
        with Lock(layout.dispatch_lock):
            Collector(site, Elements(site)).collect()
            site.store.copy_to(copy.store)
            known = [job.id for job in jobs.every(site.store)]
            # Results stay as they are once in place, but a checkpoint goes when the next comes.
            for job_id in known:
                _copy_part(layout.job(job_id).waves, copy.job(job_id).waves, written)
        _set_apart(copy)
        for job_id in known:
            for part in set(list_folder(layout.job(job_id).path)) - {"waves"}:
                _copy_part(
                    f"{layout.jobs}/{job_id}/{part}", f"{copy.jobs}/{job_id}/{part}", written
                )
        written += site.spool.copy_into(Spool(copy.spool))
        # Settings, the audit log, the information, and whatever they name here.
        for entry in os.scandir(layout.home):
            if entry.is_file() and not entry.path.startswith((layout.store, layout.host)):
                written.append(shutil.copy2(entry.path, copy.home))
        sync_all([*written, copy.store, copy.jobs, copy.home])
        os.rename(copy.home, target)
        sync(os.path.dirname(target))
    finally:
        removals.release()
        remove_tree(copy.home)


def _set_apart(copy: Layout) -> None:
    """With an id of its own and no work out, a copy touches nothing that the site has sent."""
    store = Store(copy.home)
    with store:
        registry.set_site_value(store, "id", os.urandom(4).hex())
        out = bundles.out(store)
        for bundle in out:
            if job := jobs.by_key(store, bundle.job):
                retry_policy.put_back(store, job, bundles.pending(store, bundle))
                jobs.update_state(store, job)
        bundles.delete(store, out)
    store.close()
    remove_file(copy.host)


def _copy_part(source: str, target: str, written: list[str]) -> None:
    """Copy one entry of a job's folder, if it exists, and add what must be synced to `written`."""
    if os.path.lexists(source):
        os.makedirs(folder := os.path.dirname(target), exist_ok=True)
        written += [folder, *copy_tree(source, target, keep_symlinks=True)]


def purge(site: Site, seconds: float, *, dry_run: bool) -> Iterator[str]:
    """Erase the jobs that ended longer ago than this. Yields their ids."""
    for job in site.every_job():
        if job.ended and job.ended < time.time() - seconds:
            if not dry_run:
                control.erase(site, job.id)
            yield job.id
