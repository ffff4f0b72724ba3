"""One dispatcher's verifiers, assimilators and notifications, and how they are stopped."""

from __future__ import annotations

import time

from gridkit.flow.hooks.assimilator import Assimilator
from gridkit.flow.hooks.notifier import Notifier
from gridkit.flow.hooks.verifier import Verifier

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.hooks.calls import BackgroundCall
    from gridkit.flow.scope import WholeSite
    from gridkit.flow.site import Site

_SILENT_SECONDS = 0.5
_POLL = 0.05
_DYING_SECONDS = 1


class Hooks:
    def __init__(self, site: Site, scope: WholeSite, wake: Callable[[], None]) -> None:
        self._site = site
        self.verifier = Verifier(site, wake)
        self.assimilator = Assimilator(site, scope, wake)
        self.notifier = Notifier(site, scope, wake)

    def calls(self) -> list[BackgroundCall]:
        """Those under way, or ended and not yet recorded."""
        verifier, assimilator, notifier = self.verifier, self.assimilator, self.notifier
        return [*verifier.calls.values(), *assimilator.calls.values(), *notifier.calls.values()]

    def start_no_more(self) -> None:
        for call in self.calls():
            call.stopping = True

    def finish(self, tell: Callable[[str], None], gives_up: Callable[[], bool]) -> None:
        """Let the calls in hand end, and record them. `tell` gets their names if that takes long.

        After that, once `gives_up` is true, they are killed and stay owed.
        """
        if not self.calls():
            return
        self.start_no_more()
        silent_until, has_told = time.monotonic() + _SILENT_SECONDS, False
        try:
            while (calls := self.calls()) and not (has_told and gives_up()):
                if not has_told and time.monotonic() > silent_until:
                    tell(", ".join(sorted({call.name for call in calls})))
                    has_told = True
                calls[0].join(_POLL)
                self._record_ended()
        except Exception:
            # Such as a full disk. That is no reason to leave another's work half done.
            while any(call.is_alive() for call in self.calls()) and not gives_up():
                time.sleep(_POLL)
            raise
        finally:
            for call in self.calls():
                call.abandoned = True
            for call in self.calls():
                call.join(_DYING_SECONDS)
        self._record_ended()

    def _record_ended(self) -> None:
        parts = (self.assimilator, self.notifier, self.verifier)
        if sum(part.record_ended() for part in parts):
            self._site.wake_all()  # another dispatcher may go on from here
