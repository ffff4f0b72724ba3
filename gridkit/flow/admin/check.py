"""Finding and repairing differences between the spool, the store and the jobs' folders."""

from __future__ import annotations

import os
import time

from gridkit.base.files import list_folder, remove_drafts, remove_tree
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.bundle.folder import BundleFolder
from gridkit.flow.admin import control
from gridkit.flow.ces.elements import Elements
from gridkit.flow.collect import retry_policy
from gridkit.flow.collect.collector import Collector
from gridkit.flow.collect.results import are_whole
from gridkit.state.tables import bundles, jobs, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

    # Its kind, which is one of the three below, and its message.
    Finding = tuple[str, str]

REPAIRED = "repaired"
WARNING = "warning"
FAULT = "fault"

_LONGEST_WRITE = 3600  # seconds
_WITH_USERS_FILES = {"bundles", "files", "inputs", "partial"}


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
    for path in _remove_old_drafts(layout.home):
        yield REPAIRED, f"{path} was left by a process that was killed as it wrote"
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


def _remove_old_drafts(home: str) -> Iterator[str]:
    for folder, inside, _ in os.walk(home):
        is_top = folder == home  # elsewhere, "jobs" is a back end's ledger
        inside[:] = set(inside) - _WITH_USERS_FILES - ({"jobs"} if is_top else set())
        yield from remove_drafts(folder, before=time.time() - _LONGEST_WRITE)


def _stray_bundles(site: Site) -> Iterator[Finding]:
    known = {str(bundle.shared or bundle.number) for bundle in bundles.out(site.store)}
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
    if not _counters_are_right(site, job):
        with store:
            job = jobs.by_key(store, job.key) or job
            repaired = not _counters_are_right(site, job)
            if repaired:
                jobs.change(store, job, **workunits.recount(store, job))
                retry_policy.put_back(store, job, _sent_in_no_bundle(site, job))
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


def _counters_are_right(site: Site, job: JobRow) -> bool:
    counted = workunits.recount(site.store, job)
    return counted.items() <= vars(job).items() and not _sent_in_no_bundle(site, job)


def _sent_in_no_bundle(site: Site, job: JobRow) -> list[int]:
    """The indexes of the workunits that count as sent, though no bundle has them."""
    store = site.store
    out = {index for each in bundles.out(store, job.key) for index in bundles.pending(store, each)}
    return [at for at in workunits.indexes_in_state(store, job, workunits.SENT) if at not in out]
