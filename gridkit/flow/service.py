"""The local site's answers about jobs, in the shapes of `base.answers`.

A failure that concerns one id of several becomes an ErrorRecord among the answers.
"""

from __future__ import annotations

import time
from contextlib import suppress
from functools import cache, partial
from itertools import count, islice

from gridkit.base.command import command
from gridkit.base.errors import (
    BadInput,
    GridError,
    TryLater,
    did_you_mean,
    error_record,
    is_error,
    printable,
)
from gridkit.base.files import list_folder
from gridkit.flow.site import Site, local_user
from gridkit.jobs.job import has_stopped
from gridkit.jobs.naming import Candidate, UnknownJob, id_for, is_word
from gridkit.state.tables import history, jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
    from typing import TypeVar

    from gridkit.base.answers import (
        ActionNote,
        ErrorRecord,
        Event,
        FetchedJob,
        Figures,
        JobStatus,
        Matches,
        Queue,
        RowPage,
        StatusOrError,
        TailRecord,
        WorkunitStatus,
    )
    from gridkit.base.tarstream import Sink
    from gridkit.classad import ClassAd
    from gridkit.jobs.delivery import Result
    from gridkit.state.tables.jobs import JobRow

    T = TypeVar("T")

_MOST_NODES = 1000
_LONGEST_POLL = 0.5


class Service:
    """The local `client.service.JobService`. With `owner`, it shows only that scientist's jobs."""

    def __init__(self, site: Site, owner: str | None = None) -> None:
        self.site = site
        self._store = site.store
        self._owner = owner
        self.receipts: dict[str, str] = {}  # by id, for the jobs that `fetch` gave and had ended
        self._refused: dict[str, BadInput] = {}  # by word

    def candidates(self) -> list[Candidate]:
        """The jobs that a word in the place of an id may mean."""
        from gridkit.jobs.results.run_notes import with_notes

        caller = self._owner or local_user()
        listed = [
            Candidate(
                id=job.id,
                name=job.name,
                owner=job.owner,
                state=job.state,
                submitted=job.submitted,
                is_own=job.owner == caller,
            )
            for job in self._visible_jobs()
        ]
        return listed if self._owner else with_notes(listed)

    def resolve(self, words: Sequence[str], *, destroys: bool = False) -> list[str]:
        """The ids that the words mean. Any other word stays, and is answered with its error."""
        candidates, ids = cache(self.candidates), []
        for word in words:
            try:
                ids.append(id_for(word, candidates(), destroys=destroys) if is_word(word) else word)
            except BadInput as error:
                self._refused[word] = error
                ids.append(word)
        return list(dict.fromkeys(ids))

    def job(self, job_id: str) -> JobRow:
        job = self._whole(job_id)
        if job.id != job_id:
            raise BadInput(f"this takes the id of the whole job, {job.id}, not of one wave")
        return job

    def _whole(self, job_id: str) -> JobRow:
        if job_id in self._refused:
            raise self._refused[job_id]
        try:
            job = self.site.look_up(job_id.partition(".")[0])
        except UnknownJob:
            raise UnknownJob(job_id) from None
        if not self._is_visible(job):
            raise UnknownJob(job_id)
        return job

    def status(
        self, ids: Sequence[str] | None, *, waves: bool = False, nodes: bool = False
    ) -> Iterator[StatusOrError]:
        """The jobs' statuses, or all for None. With `nodes`, each lists its first workunits."""
        return iter(self._store.at_one_moment(lambda: list(self._status(ids, waves, nodes))))

    def _status(
        self, ids: Sequence[str] | None, waves: bool, nodes: bool
    ) -> Iterator[StatusOrError]:
        from gridkit.flow.reports import status
        from gridkit.flow.reports.reasons import Reasons

        store = self._store
        running, reasons = (
            status.running_counts(store),
            Reasons(self.site, for_scientist=bool(self._owner)),
        )

        def of_job(job: JobRow, *, has_causes: bool = True) -> Iterator[JobStatus]:
            record = status.job_status(store, job, running[job.key], reasons, has_causes=has_causes)
            status.add_row_values(self.site, job, record)
            if ids is not None:
                status.add_advice(self.site, job, record)
                status.add_owed(store, job, record)
            if nodes:
                record["nodes"] = list(
                    islice(status.workunit_statuses(self.site, job), _MOST_NODES)
                )
            yield record
            if waves and job.waves:
                yield from status.wave_statuses(store, job, running[job.key])

        def of_id(job_id: str) -> Iterable[JobStatus]:
            job = self._whole(job_id)
            if job.id == job_id:
                return of_job(job)
            found = status.wave_statuses(store, job, running[job.key]) if job.waves else ()
            for record in found:
                if record["id"] == job_id:
                    return [record]
            raise UnknownJob(job_id)

        if ids is not None:
            return _each(ids, of_id)
        visible, troubled = self._visible_jobs(), history.jobs_with_causes(store)
        return (each for job in visible for each in of_job(job, has_causes=job.key in troubled))

    def _visible_jobs(self) -> list[JobRow]:
        holds = cache(self._holds)
        return [job for job in self.site.every_job(self._owner) if holds(job.subproject)]

    def workunits(self, ids: Sequence[str]) -> Iterator[WorkunitStatus | ErrorRecord]:
        from gridkit.flow.reports import status

        return _each(ids, lambda job_id: status.workunit_statuses(self.site, self.job(job_id)))

    def rows(self, ids: Sequence[str]) -> Iterator[RowPage | ErrorRecord]:
        """Each workunit's values, state and cost, a page at a time."""
        from gridkit.flow.reports.rows import pages

        return _each(ids, lambda job_id: pages(self.site, self.job(job_id)))

    def log(
        self, ids: Sequence[str], *, attempts: bool = True, index: int | None = None
    ) -> Iterator[Event | ErrorRecord]:
        from gridkit.flow.reports.listings import log

        return _each(
            ids, lambda each: log(self.site, self.job(each), attempts=attempts, index=index)
        )

    def tail(
        self, job_id: str, index: int | None, lines: int | None, *, from_start: bool
    ) -> Generator[TailRecord, None, None]:
        """One workunit's output as it comes, until it has ended. Close it if it is left."""
        from gridkit.flow.reports.following import Follower

        find_job = partial(self.job, self.job(job_id).id)
        return Follower(self.site, find_job, index, lines, from_start=from_start).follow()

    def queue(self, names: Sequence[str]) -> Iterator[Queue]:
        """One record for each subproject. A name is a subproject's, or else means a job."""
        from gridkit.flow.reports.listings import queue

        store = self._store
        held = [
            each.name
            for each in registry.every(store, registry.Subproject)
            if self._holds(each.name)
        ]
        whole = set(names).intersection(held)
        ids = self.resolve([name for name in names if name not in whole])
        for name in ids:
            if isinstance(self._refused.get(name), UnknownJob):
                raise BadInput(
                    f"there is no subproject or job {printable(name)}{did_you_mean(name, held)}"
                )
        wanted = whole | {self.job(job_id).subproject for job_id in ids}
        for name in held:
            if name in wanted or not names:
                subproject = registry.get(store, registry.Subproject, name)
                record = store.at_one_moment(partial(queue, self.site, subproject))
                listed = [job for job in record["jobs"] if self._owner in (None, job["owner"])]
                if record["next"] not in {job["id"] for job in listed}:
                    record["next"] = None
                everything = name in whole or not names
                yield {**record, "jobs": [job for job in listed if everything or job["id"] in ids]}

    def figures(self, period: int, *, brief: bool, dates: tuple[str, str] | None) -> Figures:
        from gridkit.flow.reports.statistics import gather

        return gather(self.site, self._owner, period, brief=brief, dates=dates)

    def seen_by(self, nick: str) -> Service:
        return Service(self.site, registry.get(self._store, registry.Scientist, nick).nick)

    def list_matches(self, ad: ClassAd, *, explain: bool = False, ce: str | None = None) -> Matches:
        from gridkit.flow.ces.list_match import list_matches

        return list_matches(ad, explain=explain, ce=ce, site=self.site)

    def fetch(
        self,
        ids: Sequence[str],
        staging: str | Sink,
        *,
        only_new: bool = False,
        only_file: str | None = None,
        node: str | None = None,
        start: int = 0,
    ) -> Iterator[FetchedJob | ErrorRecord | Result]:
        """Each job's status, then its results. Given a sink, their standard output goes there.

        `only_new` leaves out what a resumed job has reused. `only_file` names the one file of each
        result that will be read. After that, or a fetch of one `node`, a purge spares the job.
        The caller has the results before `start` already.
        """
        from gridkit.flow.reports.output import named_streams, results

        whole: list[str] = []

        def of_id(job_id: str) -> Iterator[FetchedJob | ErrorRecord | Result]:
            job = self.job(job_id)
            place = None if node is None else self.site.plan(job.id).dag.place_of(node)
            if _has_all_results(job) and not job.fetched and node is None:
                self.receipts[job.id] = _receipt(job)
            for record in self.status([job_id]):
                if is_error(record):
                    yield record
                else:
                    yield {**record, "named_streams": named_streams(self.site, job)}
            for result in results(
                self.site, self.site.look_up(job.id), start, only_new=only_new, node=place
            ):
                if isinstance(staging, str):
                    yield result
                elif file := result.open_stdout():
                    from shutil import copyfileobj

                    with file:
                        copyfileobj(file, staging)
            if job.id in self.receipts:
                whole.append(self.receipts[job.id])

        if not (only_file or self._owner):  # they count as fetched only if their delivery succeeds
            only_stdout = not isinstance(staging, str)
            command.after_success.append(lambda: self.note_fetched(whole, only_stdout=only_stdout))
        return _each(ids, of_id)

    def note_fetched(self, receipts: Sequence[str], *, only_stdout: bool) -> None:
        """Record that the results with these receipts have arrived, so a purge may erase them."""
        arrived = []
        for receipt in receipts:
            with suppress(UnknownJob):  # erased meanwhile
                job = self._whole(receipt.partition(":")[0])
                is_current = _has_all_results(job) and receipt == _receipt(job)
                if is_current and not (only_stdout and self._has_files(job)):
                    arrived.append(job)
        if arrived:
            with suppress(TryLater):  # the disk is full, and a purge will spare them
                jobs.note_fetched(self._store, arrived)

    def note_printed(self, job_id: str) -> None:
        """Record that gk-run has passed on all that an ended job's results hold."""
        self.note_fetched([_receipt(self.job(job_id))], only_stdout=False)

    def _has_files(self, job: JobRow) -> bool:
        """Whether its results are more than standard output and standard error."""
        from gridkit.bundle.records import STREAMS
        from gridkit.flow.reports.output import results

        folders = (result.folder for result in results(self.site, job) if result.folder)
        return any(set(list_folder(folder)).difference(STREAMS) for folder in folders)

    def wait(self, ids: Sequence[str], seconds: float | None) -> Iterator[list[StatusOrError]]:
        """Their statuses from time to time, until each has ended or cannot go on, or time is up."""
        deadline = None if seconds is None else time.monotonic() + seconds
        records = dict(zip(ids, self.status(ids)))
        pause = 0.01
        while True:
            yield list(records.values())
            going = [job_id for job_id, record in records.items() if not has_stopped(record)]
            if not going or (deadline is not None and time.monotonic() > deadline):
                return
            time.sleep(pause + len(going) * 1e-3)
            pause = min(_LONGEST_POLL, pause * 1.1)
            records.update(zip(going, self.status(going)))

    def act(
        self, action: str, ids: Sequence[str], number: int = 0, changes: ClassAd | None = None
    ) -> Iterator[ActionNote | ErrorRecord]:
        """Change jobs. `number` is the new priority or place, and `changes` are for a retry."""
        from gridkit.flow.admin import control

        site, by_scientist = self.site, bool(self._owner)
        retry = partial(control.retry, site, by_scientist=by_scientist, changes=changes)
        stopped = []
        places = count(number)
        actions: dict[str, Callable[[str], str | None]] = {
            "cancel": lambda each: control.cancel(site, each),
            "erase": lambda each: control.erase(site, each),
            "hold": self._hold,
            "clear": lambda each: control.clear(site, each),
            "release": lambda each: control.release(site, each, by_scientist=by_scientist),
            "retry": lambda each: retry(each, cancelled_too=False),
            "resume": lambda each: retry(each, cancelled_too=True),
            "priority": lambda each: control.set_priority(site, each, number),
            "move": lambda each: control.move(site, each, next(places)),
        }

        def do(job_id: str) -> Iterator[ActionNote]:
            self.job(job_id)
            note = actions[action](job_id)
            if action == "cancel":
                stopped.append(site.look_up(job_id))
            yield {"id": job_id, "note": note or ""}

        yield from _each(ids, do)
        if stopped and (hang := control.wait_for_runners(site, stopped)):
            yield {"id": stopped[0].id, "note": hang}

    def _hold(self, job_id: str) -> None:
        from gridkit.flow.admin.control import hold

        imposed = not self._owner and self.job(job_id).owner != local_user()
        hold(self.site, job_id, imposed=imposed)

    def _is_visible(self, job: JobRow) -> bool:
        return self._owner is None or (job.owner == self._owner and self._holds(job.subproject))

    def _holds(self, subproject: str) -> bool:
        return self._owner is None or subproject in registry.granted(self._store, self._owner)


def _has_all_results(job: JobRow) -> bool:
    return bool(job.ended and not job.sent and not job.unassimilated)


def _receipt(job: JobRow) -> str:
    """A name for an ended job's results. A retry gives the job another end, and so voids it."""
    return f"{job.id}:{job.ended!r}"


def _each(ids: Sequence[str], answer: Callable[[str], Iterable[T]]) -> Iterator[T | ErrorRecord]:
    for job_id in ids:
        try:
            yield from answer(job_id)
        except GridError as error:
            yield error_record(job_id, error)
