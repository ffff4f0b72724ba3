"""Collecting: sync the results, commit the attempts, and only then move the files into place.

The commit is the one point at which a workunit is done. Every step after it can be repeated.
"""

from __future__ import annotations

import os
from functools import lru_cache

from gridkit.backends.interface import QUEUED
from gridkit.base.errors import BadInput
from gridkit.base.files import remove_file, sync_all
from gridkit.bundle import records
from gridkit.flow.collect import checkpoints, results, retry_policy
from gridkit.flow.collect.news import ENDS_ITS_WORK, News, news_of_members
from gridkit.flow.collect.run_counts import charge_runs
from gridkit.flow.dispatch.turnover import Turnover
from gridkit.flow.faults import reason_to_hold
from gridkit.flow.hooks.verifier import Unverified, remove_verdicts
from gridkit.state.tables import bundles, history, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.bundle.records import Outcome
    from gridkit.flow.ces.elements import Elements
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_JOBS_KNOWN = 16


class Collector:
    """Call it with the dispatch lock held."""

    def __init__(self, site: Site, elements: Elements) -> None:
        self._site = site
        self._store = site.store
        self._elements = elements
        self.unverified: list[Unverified] = []  # at the last collection
        self.turnover = Turnover()
        self.all_went_on = False  # each of its results had a follower, so there is no hurry
        # By job. In a chain, syncing the same folders at each step would be much of its time.
        self._durable: Callable[[int], set[str]] = lru_cache(_JOBS_KNOWN)(lambda _: set())
        # The lock file is not empty from just before a commit until its files are in place.
        self._moving = site.layout.dispatch_lock

    def finish_moves(self) -> None:
        """Put in place what a collector that died had committed."""
        if os.path.getsize(self._moving):
            self.collect()

    def collect(self, *, withdraw: bool = False) -> bool:
        """With `withdraw`, queued bundles are taken back. Returns whether there was any news."""
        out = bundles.out(self._store)
        known, self.unverified = {each.report: each for each in self.unverified}, []
        self.all_went_on = False
        self.turnover.note_out(out)
        if not out:
            return False
        self._elements.refresh()
        news = [each for each in self._poll(out, withdraw) if each.stopped or each.reports]
        with self._store.settings_fixed():
            for each in news:
                each.read(self._store, known, self._is_in_place)
                self.unverified += each.unverified
        news = [each for each in news if each.is_new()]
        if not news:
            return False
        self.all_went_on = all(each.joined and each.pending for each in news)
        to_sync: list[str] = []
        logical_names: dict[str, str] = {}
        for each in news:
            self._examine(each, to_sync, logical_names)
        sync_all(list(dict.fromkeys(to_sync)))
        os.truncate(self._moving, 1)
        with self._store, self._store.settings_fixed():
            for each in news:
                self._apply(each)
            charge_runs(self._store, ((each.bundle, each.outcomes) for each in news if each.counts))
        self._place(news)
        for each in news:
            self._clear(each)
        os.truncate(self._moving, 0)
        closed = [each.bundle for each in news if each.gone]
        if closed:
            bundles.delete(self._store, closed)
            self.turnover.note_ended(closed)
            self.unstage()
        return True

    def unstage(self) -> None:
        """Have the back ends remove the inputs of the jobs that have stopped."""
        for element in self._elements.all:
            for job_id in element.backend.staged_jobs():
                job = jobs.by_staging_id(self._store, job_id)
                if not job or ((job.ended or job.stop) and not bundles.out(self._store, job.key)):
                    element.backend.unstage(job_id)

    def _is_in_place(self, key: int) -> bool:
        job = jobs.by_key(self._store, key)
        try:
            return bool(job and self._site.record(job.id).directories)
        except (BadInput, OSError):  # its archive is damaged, so it will be held
            return False

    def _poll(self, out: list[BundleRow], withdraw: bool) -> list[News]:
        news = []
        for key, element in self._elements.by_key.items():
            own = [bundle for bundle in out if bundle.ce == key]
            if not own:
                continue
            backend = element.backend
            if cancelled := [bundle.folder for bundle in own if bundle.stop in ENDS_ITS_WORK]:
                backend.cancel(cancelled)
            by_folder: dict[str, list[BundleRow]] = {}
            for bundle in own:
                by_folder.setdefault(bundle.folder.path, []).append(bundle)
                if bundle.stop or bundle.outdated:
                    bundle.folder.recall()
            replan = (withdraw and backend.pace().replans) or not element.is_open
            folders = [rows[0].folder for rows in by_folder.values()]
            states = backend.poll(folders)
            unwanted = [
                rows[0].folder
                for rows, state in zip(by_folder.values(), states)
                if state == QUEUED
                if replan or any(e.stop or e.outdated or self.turnover.has_waited(e) for e in rows)
            ]
            if unwanted:
                for folder in unwanted:
                    folder.recall()
                backend.withdraw(unwanted)
                states = backend.poll(folders)
            # The state is read before the reports, so that none can come after "gone".
            for rows, state in zip(by_folder.values(), states):
                if rows[0].shared:
                    news += news_of_members(rows, element, state)
                else:
                    news.append(News(rows[0], element, state))
        return news

    def _examine(self, news: News, to_sync: list[str], logical_names: dict[str, str]) -> None:
        if not news.outcomes:
            return
        bundle, folder = news.bundle, news.bundle.folder
        with_files = set(folder.result_names())
        job = jobs.by_key(self._store, bundle.job) if with_files or not bundle.shared else None
        in_waves = bool(job and job.waves)
        retry_policy.excuse(news.outcomes, news.element.backend.learn_from(folder, news.outcomes))
        before = len(to_sync)
        for outcome in news.outcomes:
            path = folder.result_path(outcome.results_name)
            has_files = outcome.results_name in with_files
            if has_files or in_waves:
                size = results.vet(path, to_sync) if has_files else 0
                if in_waves and not os.path.isdir(path):
                    os.makedirs(path)  # for what its earlier waves left
                    to_sync.append(path)
                files = checkpoints.count_files(path) if in_waves else 0
                news.left[outcome.results_name] = size, results.count_entries(path), files
        if len(to_sync) > before:
            to_sync += [folder.results, folder.path, self._site.layout.bundles]
            if job and os.path.exists(self._site.layout.job(job.id).sendings):
                from gridkit.flow.storage.registration import refuse_taken_names

                refuse_taken_names(job, bundle, news.outcomes, logical_names)

    def _apply(self, news: News) -> None:
        store, bundle = self._store, news.bundle
        job = news.job = jobs.by_key(store, bundle.job)
        bundles.set_unverified(store, bundle, news.unverified_count)
        if job is None or not (news.outcomes or news.returned):
            return
        if news.outcomes:
            store.mark()
            try:
                if news.unverifiable:
                    raise news.unverifiable
                with jobs.saved_once(store, job):
                    self._judge(news, job)
                news.counts = True
            except Exception as error:
                reason = reason_to_hold(error)
                store.undo_since_mark()
                job = news.job = jobs.by_key(store, bundle.job) or job
                if job.stop in (None, jobs.UNMATCHED):
                    jobs.stop(store, job, jobs.HELD, reason)
                news.returned += [each.index for each in news.outcomes]
                news.pending = [] if news.joined else news.pending
            store.drop_mark()
        retry_policy.put_back(store, job, news.returned)
        bundles.advance(store, bundle, len(news.outcomes), news.pending)
        jobs.update_state(store, job)

    def _judge(self, news: News, job: JobRow) -> None:
        store, plan = self._store, self._site.plan(job.id)
        subproject = registry.find(store, registry.Subproject, job.subproject)
        judge = retry_policy.Judge(store, job, plan, news.bundle, news.element.row)
        assimilate = bool(subproject and subproject.assimilator)
        for outcome, follower in zip(news.outcomes, news.joined):
            judge.apply([outcome], news.left, assimilate=assimilate)
            retry_policy.send_follower(store, job, follower)
        if rest := news.outcomes[len(news.joined) :]:
            judge.apply(rest, news.left, assimilate=assimilate)

    def _place(self, news: list[News]) -> None:
        store, layout = self._store, self._site.layout
        changed = []
        for each in news:
            if job := each.job:
                durable, folder = self._durable(job.key), layout.job(job.id)
                changed.append((durable, results.place(store, job, folder, each.bundle, durable)))
        sync_all(list({path for _, paths in changed for path in paths}))
        for durable, paths in changed:
            durable.update(paths - {layout.jobs})

    def _clear(self, news: News) -> None:
        bundle, job = news.bundle, news.job
        if job and job.waves:
            self._drop_old_checkpoints(job, news.reported)
        if job and job.stop:
            bundle.folder.recall()
        if news.frees_folder:
            news.element.backend.discard(bundle.folder)
        elif not news.gone:
            for path in news.reports:
                remove_file(path)
                if news.has_verifier:
                    remove_verdicts(path)

    def _drop_old_checkpoints(self, job: JobRow, outcomes: list[Outcome]) -> None:
        store, folder = self._store, self._site.layout.job(job.id)
        freed = 0
        for outcome in {each.results_name: each for each in outcomes}.values():
            if last := history.last_attempt(store, job, outcome.index):
                newest = last.wave - (last.verdict != records.DONE)  # the last good wave
                wave = min(outcome.ended_wave or newest, newest)
                freed += results.drop_checkpoint(folder, wave - 1, outcome.index)
        if freed:
            jobs.free_bytes(store, job, freed)
