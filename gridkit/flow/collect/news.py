"""Reading what one bundle has to tell: its reports, and what its runner's death has cost."""

from __future__ import annotations

import os
import time

from gridkit.backends.interface import ENDING, GONE
from gridkit.backends.registry import is_cluster
from gridkit.base.errors import BadInput
from gridkit.base.files import remove_tree
from gridkit.bundle import records
from gridkit.bundle.folder import MemberFolder, as_detail, read_report
from gridkit.bundle.records import Outcome, Report
from gridkit.flow.collect.results import keep_captures
from gridkit.flow.hooks.verifier import Unverified, read_verdicts
from gridkit.state.tables import bundles, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterator, Mapping

    from gridkit.bundle.folder import BundleFolder
    from gridkit.flow.ces.elements import Element
    from gridkit.flow.collect.retry_policy import Left
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

ENDS_ITS_WORK = (jobs.CANCELLED, jobs.ERASED)

_MAY_HAVE_RUN = "its runner was lost before it had said whether it ran"


def _has_one_lane(folder: BundleFolder) -> bool:
    try:
        return folder.manifest().lanes == 1
    except (OSError, ValueError):
        return False


class News:
    """What the store does not know yet about a bundle that is in this state.

    `own_part` is what the reports of a shared bundle say about this job.
    """

    def __init__(
        self, bundle: BundleRow, element: Element, state: str, own_part: Report | None = None
    ) -> None:
        self.bundle = bundle
        self.element = element
        self.job: JobRow | None = None  # as the collector's transaction has left it
        self.stopped = state in (ENDING, GONE)
        self.gone = state == GONE
        # The other jobs in its folder. None if the folder is not this one's to free.
        self.sharers: list[News] | None = []
        self.reports = [] if bundle.shared else bundle.folder.report_paths()
        self._own_part = own_part
        self.outcomes: list[Outcome] = []
        self.reported: list[Outcome] = []  # with those that a collector which died has committed
        self.returned: list[int] = []
        self.pending: list[int] = []
        self.joined: list[int] = []  # for each outcome in turn, the follower that it lets start
        self.left: dict[str, Left] = {}  # by the name of its results
        self.counts = False  # its outcomes have been applied
        self.has_verifier = False
        self.unverified: list[Unverified] = []
        self.unverifiable: Exception | None = None
        self._first: int | None = None  # the workunit that had all of the bundle's time

    @property
    def unverified_count(self) -> int:
        return sum(len(each.reported) for each in self.unverified)

    @property
    def frees_folder(self) -> bool:
        """Whether it is the last to need the bundle's folder."""
        return self.gone and self.sharers is not None and all(each.gone for each in self.sharers)

    def is_new(self) -> bool:
        is_recounted = self.unverified_count != self.bundle.unverified
        return bool(self.gone or self.reports or self.outcomes or self.returned or is_recounted)

    def read(
        self, store: Store, known: Mapping[str, Unverified], is_in_place: Callable[[int], bool]
    ) -> None:
        """`known` has the reports that waited for the verifier last time, by their paths.

        `is_in_place` is given a job's key.
        """
        bundle = self.bundle
        pending = dict.fromkeys(bundles.pending(store, bundle), True)
        self._first = None if bundle.attempted else next(iter(pending), None)
        subproject = registry.find(store, registry.Subproject, bundle.subproject)
        reports: Iterator[Report] = map(read_report, self.reports)
        if self._own_part:
            reports = iter([self._own_part])
        elif bundle.has_followers and self.stopped:
            reports = self._with_logged_steps(list(reports))
        if subproject and subproject.verifier and bundle.stop != jobs.ERASED:
            self.has_verifier, paths = True, iter(list(self.reports))
            if bundle.has_followers or bundle.shared:  # sent before there was a verifier
                bundle.folder.recall()
                paths, self.reports = self._one_by_one(list(reports) if self.stopped else []), []
            reports = self._verified(paths, subproject, pending, known)
        followers = bundles.followers(store, bundle) if bundle.has_followers else []
        for report in reports:
            self.reported += [each for each in report.outcomes if 0 <= each.index < 2**62]
            self.outcomes += self._new_outcomes(report, pending, followers)
            self.returned += [index for index in report.returned if pending.pop(index, False)]
        for outcome in self.outcomes:
            if outcome.was_ended_from_outside:
                self._explain(outcome)
        self.pending = list(pending)
        waiting = {index for each in self.unverified for index in each.reported}
        if self.gone and pending.keys() - waiting:
            if bundle.folder.started():
                self.element.backend.clean_up(bundle.folder)
            self.pending = [index for index in pending if index not in waiting]
            if not self._is_from_before_boot() or not is_in_place(bundle.job):
                self._account_for_loss()
            if (doubtful := self._may_have_run()) and is_in_place(bundle.job):
                self._account_for_doubt(doubtful)
            self.returned += self.pending
            self.pending = [index for index in pending if index in waiting]
        self.gone = (self.gone and not self.unverified) or (self.stopped and not pending)

    def _with_logged_steps(self, published: list[Report]) -> Iterator[Report]:
        """Also those steps after which a collector that died may not have cleared up."""
        first = min((each.step for report in published for each in report.outcomes), default=0)
        yield from self.bundle.folder.logged_steps(max(0, min(first, self.bundle.attempted)))
        yield from published

    def _new_outcomes(
        self, report: Report, pending: dict[int, bool], followers: list[int]
    ) -> Iterator[Outcome]:
        """Those that the bundle owes. They leave `pending`, and their followers join it."""
        for outcome in report.outcomes:
            step = self.bundle.attempted + len(self.joined)
            if not followers:
                vars(outcome).pop("ended_wave", None)
            if (not followers or outcome.step == step) and pending.pop(outcome.index, False):
                yield outcome
                if outcome.is_followed and outcome.verdict == records.DONE and followers[step:]:
                    self.joined.append(followers[step])
                    pending[followers[step]] = True

    def _one_by_one(self, reports: list[Report]) -> Iterator[str]:
        """The path of a report for each new outcome, as far as the verifier has got.

        Waves run again, as does a node that has read results which the verifier may yet change.
        """
        bundle, folder = self.bundle, self.bundle.folder
        if self._own_part:
            yield folder.report_apart(bundle.place, self._own_part)
            return
        steps = {each.step: each for report in reports for each in report.outcomes}
        followers, step = folder.manifest().followers if steps else (), bundle.attempted
        while step in steps and not self.unverified:
            outcome = steps[step]
            part = Report(outcomes=[outcome], returned=[])
            if outcome.ended_wave:
                part, steps = Report(outcomes=[], returned=[outcome.index]), {}
            elif outcome.is_followed and followers[step]["from_previous"]:
                outcome.is_followed, steps = False, {}
            yield folder.report_apart(step, part)
            step += 1

    def _verified(
        self,
        paths: Iterator[str],
        subproject: registry.Subproject,
        pending: Container[int],
        known: Mapping[str, Unverified],
    ) -> Iterator[Report]:
        """The reports as the verifier has judged them. One that waits for it only hands back."""
        for path in paths:
            verdicts, waiting = read_verdicts(path), known.get(path)
            if not waiting or waiting.fault or verdicts.keys() >= set(waiting.indexes):
                report = read_report(path)
                done = [each for each in report.outcomes if each.verdict == records.DONE]
                indexes = [e.index for e in done if e.index in pending and e.index not in verdicts]
                if indexes and waiting and waiting.fault:
                    self.unverifiable, indexes = BadInput(waiting.fault), []
                if not indexes:
                    for each in done:
                        if verdicts.get(each.index):  # a fault, and so tried again
                            each.verdict = records.DEEP
                            each.cause, each.detail = verdicts[each.index]
                    yield report
                    continue
                yield Report(outcomes=[], returned=report.returned)
                waiting = Unverified(
                    bundle=self.bundle,
                    subproject=subproject,
                    report=path,
                    indexes=indexes,
                    reported=[each.index for each in report.outcomes],
                    unsaved={},
                )
            waiting.subproject = subproject
            self.unverified.append(waiting)
            if path in self.reports:
                self.reports.remove(path)

    def _why_ended(self) -> tuple[str, str]:
        cause, detail = self.element.backend.why_ended(self.bundle.folder)
        return as_detail(cause), as_detail(detail)

    def _explain(self, outcome: Outcome) -> None:
        cause, detail = self._why_ended()
        if self.bundle.stop in ENDS_ITS_WORK:
            outcome.verdict, outcome.cause = records.CANCELLED, "cancelled"
        elif cause:
            outcome.cause, outcome.detail = cause, detail
            outcome.exhausted = cause.endswith(records.OUT_OF_MEMORY) or (
                cause.endswith(records.OUT_OF_TIME) and outcome.index == self._first
            )
            if outcome.status == records.CHILD_KILLED:
                outcome.status = records.KILLED

    def _count_unreported(self) -> int:
        """The workunits that the runner is known to have started, and that have no outcome."""
        known = self.bundle.attempted + len(self.outcomes) + self.unverified_count
        return self.bundle.folder.started() - known

    def _is_from_before_boot(self) -> bool:
        """If so, a power cut may have taken the count of a runner on this host."""
        from gridkit.node.system import boot_time

        return not is_cluster(self.element.row.backend) and self.bundle.created < boot_time()

    def _may_have_run(self) -> list[int]:
        """Of those that are pending. A count from a cluster lags behind."""
        lags = is_cluster(self.element.row.backend) and self.bundle.folder.started()
        is_unsure = lags or self._is_from_before_boot()
        return self.pending[: None if is_unsure else max(0, self._count_unreported())]

    def _account_for_doubt(self, indexes: list[int]) -> None:
        """In place, these cannot simply be handed back. Their attempts cost no retry."""
        cause = "cancelled" if self.bundle.stop in ENDS_ITS_WORK else _MAY_HAVE_RUN
        # From this, a resume knows that the boot has ended them.
        node = os.uname().nodename if self._is_from_before_boot() else ""
        for index in indexes:
            remove_tree(self.bundle.folder.result_path(index))
            doubt = Outcome(index=index, started=time.time(), seconds=0, status=None)
            doubt.verdict, doubt.cause, doubt.node = records.CANCELLED, cause, node
            self.outcomes.append(doubt)
        self.pending = self.pending[len(indexes) :]

    def _account_for_loss(self) -> None:
        """Add a lost attempt for the workunit that was running. The others pay no retry."""
        folder = self.bundle.folder
        if isinstance(folder, MemberFolder) and not folder.is_in_hand():
            return
        current, is_certain = folder.current(), self.bundle.size == 1
        unreported = self._count_unreported()
        if unreported <= 0 and folder.started() and self._why_ended()[0]:
            unreported = 1  # a count from afar lags behind
        verdict, cause = records.LOST, records.RUNNER_LOST
        if current is not None and current in self.pending:
            index, is_certain = current, True
        elif unreported > 0:
            index = self.pending[min(unreported, len(self.pending)) - 1]
        elif not folder.started() and not folder.is_recalled():
            index = self.pending[0]
            verdict, cause = records.SHALLOW, "the runner never started"
        else:
            return
        self.pending.remove(index)
        lost = Outcome(index=index, started=time.time(), seconds=0, status=None)
        lost.verdict, lost.cause = verdict, cause
        remove_tree(folder.result_path(index))
        if is_certain:
            keep_captures(folder, index)
        self._explain(lost)
        if lost.exhausted:  # of several that ran at once, the current one is only the likeliest
            lost.exhausted = is_certain and (unreported <= 1 or _has_one_lane(folder))
        self.outcomes.append(lost)


def news_of_members(members: list[BundleRow], element: Element, state: str) -> list[News]:
    """Of the jobs that share a bundle. For each, the bundle is gone once that job is reported.

    The reports stay until the folder is removed.
    """
    parts: dict[int, Report] = {}
    for report in map(read_report, members[0].folder.report_paths()):
        for outcome in report.outcomes:
            parts.setdefault(outcome.index, Report(outcomes=[outcome], returned=[]))
            outcome.index = 0
        for place in report.returned:
            parts.setdefault(place, Report(outcomes=[], returned=[0]))
    news = [
        News(each, element, GONE, parts.get(each.place))
        for each in members
        if state == GONE or each.place in parts
    ]
    for each in news:
        each.sharers = news[:-1] if len(news) == len(members) and each is news[-1] else None
    return news
