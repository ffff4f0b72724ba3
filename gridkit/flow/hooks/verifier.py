"""Running a subproject's verifier on reported results, before they count.

Its verdicts on a report go in a file beside that report, where any collector finds them.
"""

from __future__ import annotations

import json
import os
from collections import Counter

from gridkit.base.files import read_file, remove_file, sync_all, write_atomically
from gridkit.base.record import Record
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.flow.collect.results import vet
from gridkit.flow.hooks.calls import BackgroundCall, abandon, claim, unclaim
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.base.unix.locks import Lock
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.registry import Subproject

_AT_ONCE = 8  # for each subproject


class Unverified(Record):
    """A report with successes that the verifier has yet to judge."""

    bundle: BundleRow
    subproject: Subproject
    report: str
    indexes: list[int]
    outcomes: int  # in all


class Verdicts(Record):
    rejected: dict[str, list[str]]  # the cause and the detail, by index
    broken: str = ""  # why the verifier could not be started

    def apply_to(self, outcomes: Iterable[records.Outcome]) -> None:
        """A rejected result counts as a fault, and so is tried again."""
        for outcome in outcomes:
            if str(outcome.index) in self.rejected:
                outcome.verdict = records.DEEP
                outcome.cause, outcome.detail = self.rejected[str(outcome.index)]


def read_verdicts(report: str) -> Verdicts | None:
    text = read_file(_beside(report, "verdicts"))
    return Verdicts(**json.loads(text)) if text else None


def remove_verdicts(report: str) -> None:
    remove_file(_beside(report, "verdicts"))
    remove_file(_beside(report, "verifying"))


def _beside(report: str, name: str) -> str:
    return f"{os.path.dirname(report)}/{name}.{report.rpartition('.')[2]}"


class Verifier:
    def __init__(self, site: Site, wake: Callable[[], None]) -> None:
        self._site = site
        self._wake = wake
        self._calls: dict[str, _Verification] = {}  # by report

    def is_busy(self) -> bool:
        return bool(self._calls)

    def step(self, waiting: Iterable[Unverified]) -> bool:
        """Start on the reports that there is room for. Returns whether some have been judged."""
        ended = [self._calls.pop(path) for path, call in list(self._calls.items()) if call.ended]
        for call in ended:
            unclaim(call.lock)
        for call in ended:
            if call.error and os.path.exists(call.unverified.report):
                raise call.error
        busy = Counter(call.unverified.subproject.name for call in self._calls.values())
        for each in waiting:
            if each.report not in self._calls and busy[each.subproject.name] < _AT_ONCE:
                busy[each.subproject.name] += self._start(each)
        return bool(ended)

    def _start(self, unverified: Unverified) -> bool:
        from gridkit.flow.hooks.programs import job_variables

        report = unverified.report
        job = jobs.by_key(self._site.store, unverified.bundle.job)
        if not job or not (lock := claim(_beside(report, "verifying"))):
            return False
        if read_verdicts(report) or not os.path.exists(report):  # another dispatcher was first
            unclaim(lock)
            return False
        call = self._calls[report] = _Verification(lock, self._wake, unverified)
        call.variables.update(job_variables(self._site.layout, job))
        call.start()
        return True

    def close(self) -> None:
        """What is cut short is judged again."""
        abandon(self._calls.values())
        for call in self._calls.values():
            unclaim(call.lock)


class _Verification(BackgroundCall):
    def __init__(self, lock: Lock, wake: Callable[[], None], unverified: Unverified) -> None:
        super().__init__(lock, wake)
        self.unverified = unverified

    def work(self) -> None:
        from gridkit.flow.hooks.programs import NotStarted, ProgramFailed, call_hook

        subproject, report = self.unverified.subproject, self.unverified.report
        verdicts, results = Verdicts(rejected={}), self.unverified.bundle.folder.results
        paths = [results]

        def is_unwanted() -> bool:
            return self.abandoned or not os.path.exists(report)

        for index in self.unverified.indexes:
            if is_unwanted():
                return
            if os.path.lexists(folder := f"{results}/{index}"):
                vet(folder, [])
            try:
                hook, seconds = subproject.verifier, subproject.timeout
                call_hook(hook, index, folder, self.variables, seconds, is_unwanted)
            except NotStarted as failure:
                verdicts.broken = f"the verifier is broken: {failure}"
                break
            except ProgramFailed as failure:
                cause = f"rejected by the verifier: {failure.cause}"
                verdicts.rejected[str(index)] = [cause, as_detail(failure.errors)]
            vet(folder, paths)  # it may have added or removed files
        if not is_unwanted():
            sync_all(paths)
            write_atomically(_beside(report, "verdicts"), json.dumps(vars(verdicts)).encode())
