"""Collecting: sync the results, commit the attempts, and only then move the files into place.

The commit is the one point at which a workunit is done. Every step after it can be repeated.
"""

from __future__ import annotations

import os
import time

from gridkit.backends.interface import GONE, QUEUED
from gridkit.base.errors import BadInput
from gridkit.base.files import remove_file, remove_tree, sync_all
from gridkit.bundle import records
from gridkit.bundle.folder import read_report
from gridkit.bundle.records import Outcome
from gridkit.flow import hooks, results, verdicts
from gridkit.state import bundles, history, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.flow.elements import Element, Elements
    from gridkit.flow.site import Site
    from gridkit.state.bundles import BundleRow
    from gridkit.state.jobs import JobRow


class _News:
    """What one bundle has to tell that the store does not know yet."""

    def __init__(self, bundle: BundleRow, element: Element, *, gone: bool) -> None:
        self.bundle = bundle
        self.element = element
        self.gone = gone
        self.reports = bundle.folder.report_paths()
        self.outcomes: list[Outcome] = []
        self.reported: list[int] = []  # with those that a collector which died has committed
        self.returned: list[int] = []
        self.pending: list[int] = []
        self.sizes: dict[int, int] = {}


class Collector:
    """Call it with the dispatch lock held."""

    def __init__(self, site: Site, elements: Elements) -> None:
        self._site = site
        self._store = site.store
        self._elements = elements
        # The lock file is not empty from just before a commit until its files are in place.
        self._moving = site.layout.dispatch_lock

    def finish_moves(self) -> None:
        """Put in place what a collector that died had committed."""
        if os.path.getsize(self._moving):
            self.collect()

    def collect(self, *, withdraw: bool = False) -> bool:
        """With `withdraw`, queued bundles are taken back. Returns whether there was any news."""
        out = bundles.out(self._store)
        if not out:
            return False
        self._elements.refresh()
        news = [each for each in self._poll(out, withdraw) if each.gone or each.reports]
        if not news:
            return False
        to_sync: list[str] = []
        for each in news:
            self._read(each)
            self._examine(each, to_sync)
        sync_all(to_sync)
        os.truncate(self._moving, 1)
        with self._store:
            for each in news:
                self._apply(each)
        for each in news:
            self._clear(each)
        os.truncate(self._moving, 0)
        closed = [each.bundle for each in news if each.gone]
        if closed:
            bundles.delete(self._store, closed)
        return True

    def _poll(self, out: list[BundleRow], withdraw: bool) -> list[_News]:
        news = []
        for key, element in self._elements.by_key.items():
            own = [bundle for bundle in out if bundle.ce == key]
            if not own:
                continue
            backend, folders = element.backend, [bundle.folder for bundle in own]
            for bundle in own:
                if bundle.stop in (jobs.CANCELLED, jobs.ERASED):
                    bundle.folder.cancel()
                elif bundle.stop:
                    bundle.folder.recall()
            states = backend.poll(folders)
            unwanted = [
                bundle.folder
                for bundle, state in zip(own, states)
                if state == QUEUED and (withdraw or bundle.stop or not element.is_open)
            ]
            if unwanted:
                for folder in unwanted:
                    folder.recall()
                backend.withdraw(unwanted)
                states = backend.poll(folders)
            # The state is read before the reports, so that none can come after "gone".
            news += [_News(each, element, gone=state == GONE) for each, state in zip(own, states)]
        return news

    def _read(self, news: _News) -> None:
        bundle = news.bundle
        pending = dict.fromkeys(bundles.pending(self._store, bundle), True)
        for report in map(read_report, news.reports):
            news.reported += [each.index for each in report.outcomes]
            news.outcomes += [each for each in report.outcomes if pending.pop(each.index, False)]
            news.returned += [index for index in report.returned if pending.pop(index, False)]
        news.pending = list(pending)
        if news.gone and pending:
            if bundle.folder.started():
                news.element.backend.clean_up(bundle.folder)
            self._account_for_loss(news)
            news.returned += news.pending
            news.pending = []

    def _account_for_loss(self, news: _News) -> None:
        """The workunit that was running pays with a retry. The others cost nothing."""
        folder = news.bundle.folder
        unreported = folder.started() - news.bundle.attempted - len(news.outcomes)
        if unreported > 0:
            index = news.pending.pop(min(unreported, len(news.pending)) - 1)
            verdict, cause = records.LOST, "the runner was lost"
        elif not folder.started() and not folder.is_recalled():
            index = news.pending.pop(0)
            verdict, cause = records.SHALLOW, "the runner never started"
        else:
            return
        remove_tree(f"{folder.results}/{index}")
        lost = Outcome(index=index, started=time.time(), seconds=0, status=None)
        lost.verdict, lost.cause = verdict, cause
        news.outcomes.append(lost)

    def _examine(self, news: _News, to_sync: list[str]) -> None:
        if not news.outcomes:
            return
        store, bundle = self._store, news.bundle
        folder = bundle.folder
        subproject = registry.find(store, registry.Subproject, bundle.subproject)
        job = jobs.by_key(store, bundle.job)
        with_files = set(results.indexes_with_files(bundle))
        before = len(to_sync)
        for outcome in news.outcomes:
            path = f"{folder.results}/{outcome.index}"
            listed = len(to_sync)
            if outcome.index in with_files:
                news.sizes[outcome.index] = results.vet(path, to_sync)
            if job and subproject and subproject.verifier and outcome.verdict == records.DONE:
                hooks.verify(self._site, subproject, job, outcome, path)
                # It may have added or removed files.
                del to_sync[listed:]
                news.sizes[outcome.index] = results.vet(path, to_sync)
        if len(to_sync) > before:
            to_sync += [folder.results, folder.path, self._site.layout.bundles]

    def _apply(self, news: _News) -> None:
        store, bundle = self._store, news.bundle
        job = jobs.by_key(store, bundle.job)
        if job is None or not (news.outcomes or news.returned):
            return
        if news.outcomes:
            try:
                plan = self._site.plan(job.id)
            except BadInput as error:
                jobs.stop(store, job, job.stop or jobs.HELD, str(error))
                news.returned += [each.index for each in news.outcomes]
            else:
                subproject = registry.find(store, registry.Subproject, job.subproject)
                judge = verdicts.Judge(store, job, plan, bundle, news.element.row)
                assimilate = bool(subproject and subproject.assimilator)
                judge.apply(news.outcomes, news.sizes, assimilate=assimilate)
        verdicts.put_back(store, job, news.returned)
        bundles.advance(store, bundle, len(news.outcomes), news.pending)
        jobs.settle(store, job)

    def _clear(self, news: _News) -> None:
        store, bundle = self._store, news.bundle
        job = jobs.by_key(store, bundle.job)
        if job:
            results.place(store, job, self._site.layout.job(job.id), bundle)
            if job.waves:
                self._drop_old_checkpoints(job, news.reported)
            if job.stop:
                bundle.folder.recall()
        if news.gone:
            remove_tree(bundle.folder.path)
        else:
            for path in news.reports:
                remove_file(path)

    def _drop_old_checkpoints(self, job: JobRow, indexes: list[int]) -> None:
        store, folder = self._store, self._site.layout.job(job.id)
        freed = 0
        for index in indexes:
            last = history.last_attempt(store, job, index)
            if last and last.verdict == records.DONE:
                freed += results.drop_checkpoint(folder, last.wave - 1, index)
        if freed:
            jobs.free_bytes(store, job, freed)
