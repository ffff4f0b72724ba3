"""The work of gk-dispatch's child process: one pass, a drain, or the daemon."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from gridkit import __version__
from gridkit.base.errors import EXIT_OK, EXIT_TRY_LATER, printable
from gridkit.cli.background import is_suspended
from gridkit.cli.entry import say
from gridkit.cli.interruption import Interruption
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.heartbeat import DISPATCHER, FEEDER, attend, note_pass
from gridkit.flow.site import Site
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class _SiteDispatcher(Dispatcher):
    def step(self, *, refill: bool) -> bool:
        progress = super().step(refill=refill)
        note_pass(self._site.layout)
        return progress


def dispatch(*, once: bool, drain: bool, horizon: float) -> int:
    """Returns the exit status."""
    site = Site()
    for role in (DISPATCHER,) if once else (DISPATCHER, FEEDER):
        attend(site.layout, role, once=once, horizon=horizon)
    warn = say if once or drain else _log
    dispatcher = _SiteDispatcher(site, horizon=horizon if once else 0, once=once, warn=warn)
    is_daemon, cause = not (once or drain), "a fault"
    with Interruption(dispatcher.wake) as interruption:
        try:
            with dispatcher:
                if drain:
                    return _drain(site, dispatcher, interruption)
                if once:
                    dispatcher.once(lambda: not interruption.number)
                    status = EXIT_TRY_LATER if dispatcher.troubles else EXIT_OK
                    return interruption.exit_status or status
                home = site.layout.home
                _log(f"started: version {__version__}, process {os.getppid()}, site {home}")
                dispatcher.serve(_log, lambda: not interruption.number)
                cause = signal.Signals(interruption.number).name
        finally:
            try:
                _finish_hooks(dispatcher, interruption, warn)
            finally:
                if is_daemon:
                    _log(f"stopped by {cause}; running workunits go on")
    return EXIT_OK


def _finish_hooks(
    dispatcher: Dispatcher, interruption: Interruption, warn: Callable[[str], None]
) -> None:
    """Only a signal after the notice cuts them short, since one stop often brings two signals."""
    signals = interruption.count

    def tell(names: str) -> None:
        nonlocal signals
        signals = interruption.count
        with suppress(OSError):  # its terminal may have gone
            warn(f"waiting for {names} to end; another signal cuts that short")

    dispatcher.hooks.finish(tell, lambda: interruption.count > signals)


def _log(message: str) -> None:
    """One line of the daemon's log. A log that cannot be written must not stop the site."""
    with suppress(OSError):
        say(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {printable(message)}")


def _drain(site: Site, dispatcher: Dispatcher, interruption: Interruption) -> int:
    from gridkit.cli.job_commands import report_outcomes
    from gridkit.flow.service import Service
    from gridkit.render.progress import ProgressLine

    store, service = site.store, Service(site)
    newest = jobs.last_key(store)
    at_start = jobs.active_keys(store)

    def ids() -> list[str]:
        """The ids of the jobs that were active at the start, or have come since."""
        rows = [*(jobs.by_key(store, key) for key in at_start), *jobs.newer_than(store, newest)]
        elsewhere = site.running_alone()
        return [
            row.id for row in rows if row and row.state != "cancelled" and row.key not in elsewhere
        ]

    def goes_on() -> bool:
        if line.is_due() and not is_suspended():
            line.show_jobs(list(service.status(ids())))
        return not interruption.number

    with ProgressLine() as line:
        dispatcher.drain(goes_on)
        line.show_jobs(records := list(service.status(ids())))
    return interruption.exit_status or report_outcomes(records)
