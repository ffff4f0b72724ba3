"""Copying a running site to a new folder that can serve as its home."""

from __future__ import annotations

import os
import shutil

from gridkit.base.copying import copy_tree
from gridkit.base.errors import BadInput
from gridkit.base.files import list_folder, remove_file, remove_tree, sync, sync_all
from gridkit.base.unix.locks import Lock
from gridkit.flow.admin.copies import record_copy
from gridkit.flow.ces.elements import Elements
from gridkit.flow.collect import retry_policy
from gridkit.flow.collect.collector import Collector
from gridkit.state.layout import Layout
from gridkit.state.schema import CLOSE_TO_SCIENTISTS
from gridkit.state.spool import Spool
from gridkit.state.store import Store
from gridkit.state.tables import bundles, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.site import Site


def backup(site: Site, target: str) -> None:
    """Copy the site, as it is at one moment, to the folder `target`. The site keeps running."""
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
        removals.acquire()  # no job's files may go before they are copied
        os.makedirs(copy.home, 0o700)
        record_copy(layout, target, copy.home)  # remote jobs are kept from a half-made copy too
        copy.make_folders()
        with Lock(layout.dispatch_lock):
            Collector(site, Elements(site)).collect()
            site.store.copy_to(copy.store)
            known = [job.id for job in jobs.every(site.store)]
            # Results stay as they are once in place, but a checkpoint goes when the next comes.
            for job_id in known:
                _copy_part(layout.job(job_id).waves, copy.job(job_id).waves, written)
        _detach(copy)
        for job_id in known:
            for part in set(list_folder(layout.job(job_id).path)) - {"waves"}:
                _copy_part(
                    f"{layout.jobs}/{job_id}/{part}", f"{copy.jobs}/{job_id}/{part}", written
                )
        written += site.spool.copy_into(Spool(copy.spool))
        # The settings, the audit log, the published CEs, and any other file at the top.
        for entry in os.scandir(layout.home):
            if entry.is_file() and not entry.path.startswith((layout.store, layout.host)):
                written.append(shutil.copy2(entry.path, copy.home))
        record_copy(copy, layout.home)
        sync_all([*written, copy.store, copy.jobs, copy.home])
        os.rename(copy.home, target)
        sync(os.path.dirname(target))
    finally:
        removals.release()
        remove_tree(copy.home)


def _detach(copy: Layout) -> None:
    """Give the copy a new site id, requeue its sent workunits, and close it to scientists.

    It then cannot touch the original's batch jobs, or admit somebody who is removed later.
    """
    store = Store(copy.home)
    with store:
        registry.set_site_value(store, "id", os.urandom(4).hex())
        store.execute(CLOSE_TO_SCIENTISTS)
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
