"""Which CEs may run a workunit that has a WorkingDirectory, or its submitter's whole environment.

Each runner checks the folder itself. A CE whose nodes have failed that check is passed over.
"""

from __future__ import annotations

import time

from gridkit.backends.registry import is_cluster
from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.ces.elements import Element
    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow

_MISSES = 2  # so that one node with a lost mount does not bar its cluster
_FEW = 500
_BAR_SECONDS = 600  # after which the folder may have been mounted


class InPlace:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By job and CE: the job's misses when it was last worked out, and the end of the bar.
        self._bars: dict[tuple[int, str], tuple[int, float]] = {}

    def refusal(self, job: JobRow, plan: Plan, index: int, element: Element) -> str:
        """Why the CE cannot run it, to follow "NAME matches, but"; empty if it can."""
        folder = plan.working_directory(index)
        if not folder:
            return ""
        kind = element.row.backend
        if kind != "local" and not is_cluster(kind):
            return f"it runs jobs only in a sandbox, not in {printable(folder['path'])}"
        if plan.job.has_whole_environment and element.options.get("ssh"):
            return (
                "it is another site, and the submitter's whole environment stays on this one; "
                "name files with --send and --fetch, or give --clean-env if it shares the folder"
            )
        if time.time() < self._barred_until(job, element.name):
            return f"its nodes do not see this site's folder {printable(folder['path'])}"
        return ""

    def _barred_until(self, job: JobRow, ce: str) -> float:
        from gridkit.bundle.in_place import NOT_ITS_FOLDER
        from gridkit.bundle.records import DONE
        from gridkit.state.tables import history

        causes = history.causes(self._store, job)
        misses = sum(each.count for each in causes if each.cause.startswith(NOT_ITS_FOLDER))
        if not misses:
            return 0
        # A workunit counts there only once, so look anew for as long as that is cheap.
        if job.done < _FEW or self._bars.get((job.key, ce), (0, 0))[0] != misses:
            sql = """SELECT total(instr(cause, ?) = 1), total(verdict = ?), max(started)
                     FROM attempts WHERE job = ? AND ce = ?"""
            ((here, done, last),) = self._store.execute(sql, NOT_ITS_FOLDER, DONE, job.key, ce)
            is_barred = here >= _MISSES and not done
            self._bars[job.key, ce] = misses, last + _BAR_SECONDS if is_barred else 0
        return self._bars[job.key, ce][1]
