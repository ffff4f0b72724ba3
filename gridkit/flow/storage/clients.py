"""Passing over a CE whose nodes lack the client that a job's URLs need."""

from __future__ import annotations

import time

from gridkit.bundle.records import NO_CLIENT
from gridkit.state.tables import history

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_BAR_SECONDS = 600  # after which it may have been installed


class MissingClients:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._bars: dict[tuple[int, str], tuple[float, str]] = {}  # until when, and the client

    def refusal(self, job: JobRow, unit: Workunit | None, ce: str) -> str:
        """Why the CE cannot run it, to follow "NAME matches, but"; empty if it can."""
        tried = unit and unit.attempts and history.attempts(self._store, job, unit.idx, unit.idx)
        for each in tried or ():
            if each.cause.startswith(NO_CLIENT):
                bar = each.started + _BAR_SECONDS, each.cause.removeprefix(NO_CLIENT)
                self._bars[job.key, each.ce] = max(bar, self._bars.get((job.key, each.ce), bar))
        until, client = self._bars.get((job.key, ce), (0, ""))
        return f"its nodes have no {client}" if time.time() < until else ""
