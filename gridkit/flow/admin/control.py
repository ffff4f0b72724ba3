"""What users do to a job: cancel, hold, release, retry, reorder and erase it."""

from __future__ import annotations

import time
from contextlib import suppress

from gridkit.base.errors import BadInput, GridError, NotAllowed, TryLater
from gridkit.base.files import read_file, remove_tree
from gridkit.base.unix.locks import Lock, say_waiting
from gridkit.state import reserve
from gridkit.state.store import log
from gridkit.state.tables import bundles, history, jobs, registry, usage, workunits
from gridkit.state.tables.workunits import BLOCKED, CANCELLED, DUE, FAILED, PARKED, READY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.classad import ClassAd
    from gridkit.flow.ces.elements import Elements
    from gridkit.flow.collect.collector import Collector
    from gridkit.flow.hooks.verifier import Verifier
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

_STOP_SECONDS = 30
_MOMENT = 0.4  # seconds


class Refused(GridError):
    """The job is not in a state in which this can be done."""


def cancel(site: Site, job_id: str) -> str:
    """Its runners are told at the next collection; `wait_for_runners` does that, and waits."""
    reserve.with_room(site.layout, lambda: site.admitted(job_id))
    with suppress(reserve.NoRoom, OSError):  # what has finished counts, if there is room
        reserve.with_room(site.layout, lambda: collect_now(site), frees_space=False)
    reserve.with_room(site.layout, lambda: end_job(site, job_id, jobs.CANCELLED, ""))
    state = site.look_up(job_id).state
    return "" if state == "cancelled" else f"{job_id} had ended already: it is {state}"


def end_job(site: Site, job_id: str, why: str, reason: str) -> None:
    store = site.store
    with store:
        job = site.look_up(job_id)
        if job.ended and why != jobs.ERASED:
            return
        usage.count_made(store, job.owner, -job.ready - job.parked, time.time())
        for state in (READY, DUE, BLOCKED, PARKED):
            workunits.move_all(store, job, state, CANCELLED)
        jobs.stop(store, job, why, reason)


def collect_now(site: Site) -> None:
    """Bring the store and the jobs' folders up to date with the runners."""
    if bundles.out(site.store):
        elements, collector = _new_collector(site)
        with Lock(site.layout.dispatch_lock):
            collector.collect()
        elements.close()


def wait_for_runners(site: Site, stopped: Sequence[JobRow]) -> str:
    """Wait until the workunits of some jobs have ended. If their CE hangs, returns what it is.

    Results that wait for the verifier are left to a dispatcher.
    """
    keys, began, has_told = {job.key for job in stopped}, time.monotonic(), False
    elements, collector = _new_collector(site)
    try:
        while True:
            with Lock(site.layout.dispatch_lock):
                reserve.with_room(site.layout, collector.collect)
            waited = time.monotonic() - began
            out = [each for each in bundles.out(site.store) if each.job in keys]
            out = [each for each in out if each.unfinished > 0 or not each.unverified]
            if not out:
                return ""
            elements.refresh()
            ces = [elements.by_key[key] for key in sorted({each.ce for each in out})]
            # What hangs may be another job's, so these get a moment all the same.
            if waited > _MOMENT and all(hangs := [each.backend.hang() for each in ces]):
                return f"{ces[0].name}: {hangs[0]}; the workunits there stop when it answers"
            if waited > _STOP_SECONDS:
                raise TryLater("some workunits have been told to stop, and have not done so yet")
            if waited > 1 and not has_told:
                say_waiting(f"workunits to stop on {', '.join(each.name for each in ces)}")
                has_told = True
            time.sleep(0.02)
    finally:
        elements.close()
        site.wake_all()


def verify_briefly(site: Site, verifier: Verifier, job: JobRow) -> int:
    """Give a stopped job's results a moment with the verifier. Returns how many still wait."""
    if not bundles.out(site.store, job.key):
        return 0
    until = time.monotonic() + _MOMENT
    elements, collector = _new_collector(site)
    try:
        while True:
            with Lock(site.layout.dispatch_lock):
                reserve.with_room(site.layout, collector.collect)
            waiting = [each for each in collector.unverified if each.bundle.job == job.key]
            if not waiting or time.monotonic() > until:
                return sum(len(each.indexes) for each in waiting)
            verifier.step(waiting)
            time.sleep(0.02)
    finally:
        elements.close()


def hold(site: Site, job_id: str, *, imposed: bool) -> None:
    """Workunits that are running finish. No more start."""
    with site.store:
        job = _unfinished(site, job_id)
        if imposed:
            jobs.impose_hold(site.store, job, jobs.BY_ADMINISTRATOR)
        elif job.stop != jobs.HELD:
            jobs.stop(site.store, job, jobs.HELD, "held on request")
    collect_now(site)


def release(site: Site, job_id: str, *, by_scientist: bool = False) -> None:
    _restore_inputs(site, site.admitted(job_id))
    with site.store:
        job = _unless_imposed(site, job_id, by_scientist)
        if job.imposed and (job.ended or job.stop in jobs.FOR_GOOD):
            jobs.change(site.store, job, imposed=0)  # so that its owner may retry it
            log(site.store, job.key, "released")
        elif _unfinished(site, job_id).stop == jobs.HELD:
            log(site.store, job.key, "released")
            _resume(site, job)
    site.wake_all()


def retry(
    site: Site,
    job_id: str,
    *,
    cancelled_too: bool,
    by_scientist: bool = False,
    changes: ClassAd | None = None,
) -> str:
    """Run the failed workunits again, and no others. Returns a note if there is nothing to do.

    From then on, they and those that wait ask for what `changes` has.
    """
    store = site.store
    job, request = site.admitted(job_id), None
    if changes:
        from gridkit.flow.admin.requests import NewRequest

        request = NewRequest(site, job, changes)
    _restore_inputs(site, job)
    with Lock(site.layout.removal_lock), Lock(site.layout.dispatch_lock):
        _collect_under_lock(site)
        job = _unless_imposed(site, job_id, by_scientist)
        failed_by_another = job.after and job.stop == jobs.EXPIRED
        if job.stop in jobs.FOR_GOOD and not (cancelled_too or failed_by_another):
            raise Refused(f"{job_id} has been stopped; --cancelled takes it up where it was")
        if not job.failed and job.stop not in jobs.FOR_GOOD:
            if not request or job.ended:
                return f"{job_id} has no failed workunits"
            with store:
                request.apply(_unless_imposed(site, job_id, by_scientist))
            _collect_under_lock(site)
            site.wake_all()
            return (
                f"{job_id} is changed, and held until gk-release" if job.stop == jobs.HELD else ""
            )
        if not registry.find(store, registry.Subproject, job.subproject):
            raise Refused(f"{job_id} cannot run: its subproject {job.subproject} has been removed")
        if job.ended:
            from gridkit.flow.intake.caps import check_room

            check_room(site, job.owner)
        from gridkit.flow.collect.results import discard

        folder = site.layout.job(job.id)
        freed = 0
        for state in (FAILED, CANCELLED):
            workunits.forget_results(store, job, state)  # first, so that none counts as lost
            for index in workunits.indexes_in_state(store, job, state):
                freed += discard(folder.output(index))
        with store:
            job = _unless_imposed(site, job_id, by_scientist)
            if request:
                request.apply(job)
            plan = site.plan(job.id)
            workunits.reset_retries(store, job, FAILED)
            count = workunits.move_all(store, job, FAILED, DUE)
            count += workunits.move_all(store, job, CANCELLED, BLOCKED if plan.job.nodes else DUE)
            if job.blocked:
                from gridkit.flow.collect.dependencies import Dependencies

                Dependencies(store, job, plan).release(
                    workunits.indexes_in_state(store, job, BLOCKED)
                )
            count += job.total - job.cursor if job.stop in jobs.FOR_GOOD else 0
            history.forget_failures(store, job)
            jobs.free_bytes(store, job, freed)
            if job.expires and job.expires < time.time():
                jobs.change(store, job, expires=None)
            log(store, job.key, "retried", f"{count} workunits")
            _resume(site, job)
        if request:
            _collect_under_lock(site)
    site.wake_all()
    return ""


def clear(site: Site, job_id: str) -> None:
    """Note that its output has been fetched. The results stay."""
    with site.store:
        job = site.admitted(job_id)
        if job.ended:
            jobs.change(site.store, job, cleared=time.time())
            log(site.store, job.key, "cleared")


def set_priority(site: Site, job_id: str, priority: int) -> None:
    with site.store:
        job = _unfinished(site, job_id)
        jobs.change(site.store, job, priority=priority)
        log(site.store, job.key, "priority", str(priority))
    site.wake_all()


def move(site: Site, job_id: str, place: int) -> None:
    """Make it the nth of its owner's jobs in its subproject. It takes its neighbour's priority."""
    store = site.store
    if place < 1:
        raise BadInput("places count from 1")
    site.admit()
    with store:
        job = _unfinished(site, job_id)
        others = [
            each
            for each in jobs.active(store, job.subproject)
            if each.owner == job.owner and each.key != job.key
        ]
        if not others:
            return
        before, after = others[: place - 1][-1:], others[place - 1 : place]
        neighbour = (after or before)[0]
        position = neighbour.position + (-1e-3 if after else 1e-3)
        if before and after and before[0].priority == neighbour.priority:
            position = (before[0].position + neighbour.position) / 2
        jobs.change(store, job, priority=neighbour.priority, position=position)
        log(store, job.key, "moved", f"to place {min(place, len(others) + 1)}")
    site.wake_all()


def erase(site: Site, job_id: str) -> None:
    """The job is invisible from the first step, and `finish_erasing` can take up the rest."""
    job = reserve.with_room(site.layout, lambda: site.admitted(job_id))
    reserve.with_room(site.layout, lambda: end_job(site, job_id, jobs.ERASED, ""))
    finish_erasing(site, job)


def finish_erasing(site: Site, job: JobRow) -> None:
    if bundles.out(site.store, job.key) and (hang := wait_for_runners(site, [job])):
        raise TryLater(f"{hang}, and gk-admin check then removes the job's files")
    job = jobs.by_key(site.store, job.key) or job
    assimilating = site.layout.assimilating(job.subproject)
    if job.unassimilated and read_file(assimilating) == b"%d" % job.key:
        with Lock(assimilating):
            pass  # the call under way has ended, and no more start for this job
    reserve.with_room(site.layout, lambda: _remove(site, job))


def _remove(site: Site, job: JobRow) -> None:
    from gridkit.base.file_pack import remove_pack

    with Lock(site.layout.removal_lock):
        if not jobs.by_key(site.store, job.key):
            return  # another process has done it, and a token may have given its id to a new job
        site.spool.remove(job.id)
        remove_pack(site.layout.job(job.id).files)
        remove_tree(site.layout.job(job.id).path)
        jobs.delete(site.store, job)


def _new_collector(site: Site) -> tuple[Elements, Collector]:
    """Imported here, since an action on a site with no bundle out needs neither."""
    from gridkit.flow.ces.elements import Elements
    from gridkit.flow.collect.collector import Collector

    elements = Elements(site)
    return elements, Collector(site, elements)


def _collect_under_lock(site: Site) -> None:
    if bundles.out(site.store):
        _new_collector(site)[1].collect()


def _unless_imposed(site: Site, job_id: str, by_scientist: bool) -> JobRow:
    """A job's row, unless a scientist asks and the administrator holds the job."""
    job = site.look_up(job_id)
    if by_scientist and job.imposed:
        raise NotAllowed(f"{job_id} is {jobs.BY_ADMINISTRATOR}")
    return job


def _unfinished(site: Site, job_id: str) -> JobRow:
    job = site.admitted(job_id)
    if job.ended or job.stop in jobs.FOR_GOOD:
        raise Refused(f"{job_id} has ended: it is {job.state}")
    return job


def _restore_inputs(site: Site, job: JobRow) -> None:
    """Unpack again what a workunit or someone else has changed."""
    if (
        job.cursor
        and not job.unpacked
        and job.state != "done"
        and site.plan(job.id).job.needs_unpacking
    ):
        site.unpack(job.id)
        jobs.change(site.store, job, unpacked=1)


def _resume(site: Site, job: JobRow) -> None:
    from gridkit.flow.versions import accept_changes

    accept_changes(site.store, job)
    jobs.change(
        site.store,
        job,
        cleared=None,
        fetched=None,
        imposed=0,
        script_faults=0,
        hook_faults=0,
        recent_good=0,
        recent_bad=0,
        checked=0,
    )
    jobs.stop(site.store, job, None)
