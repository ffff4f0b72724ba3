"""Waiting for the calls of the site's programs that a job which has ended is still owed."""

from __future__ import annotations

import time

from gridkit.base.unix.locks import say_waiting
from gridkit.cli.resume.settling import status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.base.answers import JobStatus
    from gridkit.cli.brokers import Brokers
    from gridkit.flow.site import Site

_PATIENCE = 90.0  # seconds without a call's end; a broker's dispatcher may run once a minute
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


def await_hooks(brokers: Brokers, job: JobStatus) -> JobStatus | None:
    """Its status once no call is due, or nobody seems to make them. None if it has been erased."""
    job_id, pause = job["id"], _FIRST_PAUSE
    now: JobStatus | None = job
    last, give_up_at = None, 0.0
    while now and (owed := now.get("owed")) and owed["due"]:
        if owed != last:
            last, give_up_at = owed, time.monotonic() + _PATIENCE
        elif time.monotonic() > give_up_at:
            break
        if "@" not in job_id:
            _call_hooks(brokers.site(), job_id, lambda: True)
        time.sleep(pause)
        if pause < _LONGEST_PAUSE <= 2 * pause:
            say_waiting(f"the assimilator or a notification of {job_id}")
        pause = min(2 * pause, _LONGEST_PAUSE)
        now = status_of(brokers, job_id)
    return now


def verify_rest(site: Site, job_id: str) -> None:
    """Judge the results that a cancelled job has left, since there may be no other dispatcher."""
    from gridkit.state.tables import bundles

    key = site.admitted(job_id).key

    def some_wait() -> bool:
        return any(each.unverified for each in bundles.out(site.store, key))

    if some_wait():
        say_waiting(f"the verifier of {job_id}")
        _call_hooks(site, job_id, some_wait)


def _call_hooks(site: Site, job_id: str, goes_on: Callable[[], bool]) -> None:
    from gridkit.flow.dispatch.dispatcher import Dispatcher
    from gridkit.flow.scope import OneJob

    dispatcher = Dispatcher(site, OneJob(site, site.admitted(job_id)))
    try:
        with dispatcher:
            dispatcher.drain(goes_on)
    finally:
        dispatcher.hooks.finish(say_waiting, lambda: False)
