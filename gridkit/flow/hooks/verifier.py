"""Running a subproject's verifier on reported results, before they count.

Each verdict is added to a file beside the result's report, where any collector finds it, so that a
result which has been judged is never judged again.
"""

from __future__ import annotations

import errno
import json
import os
from collections import Counter
from contextlib import suppress

from gridkit.base.errors import printable
from gridkit.base.files import read_file, remove_file, sync_all
from gridkit.base.record import Record
from gridkit.bundle.folder import as_detail
from gridkit.flow.collect.results import vet
from gridkit.flow.hooks.calls import BackgroundCall, claim, unclaim
from gridkit.state.tables import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.base.unix.locks import Lock
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.registry import Subproject

    # Empty for a result that is accepted, or else the cause and the detail.
    Verdict = list[str]

_AT_ONCE = 8  # for each subproject
_FOLDER_GONE = "it moved or removed the result's folder"


class Unverified(Record):
    """A report with successes that the verifier has yet to judge."""

    bundle: BundleRow
    subproject: Subproject
    report: str
    indexes: list[int]
    reported: list[int]  # with its failures
    unsaved: dict[int, Verdict]  # reached while the disk was full
    fault: str = ""  # why it cannot be judged; the collector holds its job for that


def read_verdicts(report: str) -> dict[int, Verdict]:
    """By workunit. A line that a crash has cut short is no verdict."""
    verdicts = {}
    for line in read_file(_beside(report, "verdicts")).split(b"\n"):
        if line:
            with suppress(ValueError):
                index, *verdict = json.loads(line)
                verdicts[index] = verdict
    return verdicts


def _add_verdict(report: str, index: int, verdict: Verdict) -> None:
    with open(_beside(report, "verdicts"), "a", encoding="ascii") as file:
        file.write(f"\n{json.dumps([index, *verdict])}")  # never on the end of half a line
        file.flush()
        os.fsync(file.fileno())


def remove_verdicts(report: str) -> None:
    remove_file(_beside(report, "verdicts"))
    remove_file(_beside(report, "verifying"))


def _beside(report: str, name: str) -> str:
    return f"{os.path.dirname(report)}/{name}.{report.rpartition('.')[2]}"


class Verifier:
    def __init__(self, site: Site, wake: Callable[[], None]) -> None:
        self._site = site
        self._wake = wake
        self.calls: dict[str, _Verification] = {}  # by report

    def step(self, waiting: Iterable[Unverified]) -> bool:
        """Start on the reports that there is room for. Returns whether a collector has news."""
        progress = self.record_ended()
        busy = Counter(call.unverified.subproject.name for call in self.calls.values())
        for each in waiting:
            name = each.subproject.name
            if each.report not in self.calls and busy[name] < _AT_ONCE and not each.fault:
                try:
                    busy[name] += self._start(each)
                except OSError as error:
                    _note_fault(each, error)
            progress |= bool(each.fault)
        return progress

    def record_ended(self) -> bool:
        ended = [self.calls.pop(path) for path, call in list(self.calls.items()) if call.ended]
        for call in ended:
            unclaim(call.lock)
        for call in ended:
            if call.error:
                _note_fault(call.unverified, call.error)
        return bool(ended)

    def _start(self, unverified: Unverified) -> bool:
        from gridkit.flow.hooks.programs import job_variables

        report = unverified.report
        job = jobs.by_key(self._site.store, unverified.bundle.job)
        if (
            not job
            or not os.path.exists(report)
            or read_verdicts(report).keys() >= set(unverified.indexes)
        ):
            return False
        if not (lock := claim(_beside(report, "verifying"))):
            return False
        call = self.calls[report] = _Verification(lock, self._wake, unverified)
        call.name = f"the verifier of {job.id}"
        call.needs_files = bool(job.waves or job.blocked)
        call.variables.update(job_variables(self._site.layout, job))
        call.start()
        return True


def _note_fault(unverified: Unverified, error: Exception) -> None:
    """A full disk is the site's fault, and passes. Any other is this job's."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise error
    unverified.fault = f"the verifier is broken: {printable(str(error) or repr(error))}"


class _Verification(BackgroundCall):
    needs_files: bool  # whether a later wave or node may start from these results

    def __init__(self, lock: Lock, wake: Callable[[], None], unverified: Unverified) -> None:
        super().__init__(lock, wake)
        self.unverified = unverified

    def work(self) -> None:
        from gridkit.flow.hooks.programs import Abandoned

        report, unsaved = self.unverified.report, self.unverified.unsaved
        bundle = self.unverified.bundle.folder
        judged = read_verdicts(report)  # with the lock held: another may have come first
        for index in self.unverified.indexes:
            if self.stopping or self._is_unwanted():
                return
            if index in judged:
                continue
            folder, paths = bundle.result_path(index), [bundle.results]
            if index not in unsaved:
                try:
                    unsaved[index] = self._judge(index, folder)
                except Abandoned:
                    return
            if os.path.lexists(folder):
                vet(folder, paths)  # it may have added or removed files
            sync_all(paths)
            _add_verdict(report, index, unsaved[index])
            del unsaved[index]

    def _is_unwanted(self) -> bool:
        return self.abandoned or not os.path.exists(self.unverified.report)

    def _judge(self, index: int, folder: str) -> Verdict:
        from gridkit.flow.hooks.programs import NotStarted, ProgramFailed, call_hook

        subproject, causes, detail = self.unverified.subproject, [], ""
        if os.path.lexists(folder):
            vet(folder, [])
        try:
            hook, seconds = subproject.verifier, subproject.timeout
            call_hook(hook, index, folder, self.variables, seconds, self._is_unwanted)
        except NotStarted:
            raise
        except ProgramFailed as failure:
            causes, detail = [failure.cause], as_detail(failure.errors)
        if (causes or self.needs_files) and (os.path.islink(folder) or not os.path.isdir(folder)):
            causes.append(_FOLDER_GONE)
        return [f"rejected by the verifier: {', and '.join(causes)}", detail] if causes else []
