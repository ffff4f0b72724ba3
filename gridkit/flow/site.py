"""A site: its spool, its store, and the step of a job from the one to the other."""

from __future__ import annotations

import os
import time
from functools import lru_cache

from gridkit.base.errors import BadInput
from gridkit.base.files import list_folder, remove_file, sync_all
from gridkit.base.unix.locks import is_locked
from gridkit.jobs.job import Job, is_job_id
from gridkit.state.site_state import SiteState
from gridkit.state.store import log
from gridkit.state.tables import jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.jobs.labels import Labels
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow

_ADMITTED_AT_ONCE = 500


class Site(SiteState):
    def __init__(self) -> None:
        super().__init__()
        self._plan = lru_cache(maxsize=64)(self._make_plan)
        self._small_plan = lru_cache(maxsize=1000)(self._make_plan)
        self._labels = lru_cache(maxsize=64)(self._make_labels)

    def record(self, job_id: str) -> Job:
        from gridkit.state import archive

        try:
            file = self.spool.open(job_id)
        except FileNotFoundError:
            raise archive.Damaged("it is gone") from None
        with file:
            return archive.read_record(file)

    def plan(self, job_id: str) -> Plan:
        """The job's plan, with what gk-retry --set has changed by now."""
        key, requests, is_small = jobs.plan_basis(self.store, job_id)
        return (self._small_plan if is_small else self._plan)(job_id, key, requests)

    def _make_plan(self, job_id: str, _key: int, requests: str) -> Plan:
        """The key is for the caches: after an erasure, a token gives a new job the same id."""
        from gridkit.jobs.plan import Plan

        record = self.record(job_id)
        if requests:
            from gridkit.classad import parse_ad
            from gridkit.jobs.reading.requests import changed_job

            record = changed_job(record, parse_ad(requests, job_id))
        return Plan(record)

    def labels(self, job: JobRow) -> Labels:
        """Where it can, this spares reading the job's ad."""
        return self._labels(job.id, job.key) or self.plan(job.id)

    def _make_labels(self, job_id: str, _key: int) -> Labels | None:
        from gridkit.jobs.labels import Labels

        record = self.record(job_id)
        return None if record.nodes or record.has_output_name else Labels(record)

    def unpack(self, job_id: str, flush: Callable[[list[str]], None] = sync_all) -> None:
        """`flush` gets the paths to sync."""
        from gridkit.state import archive

        with self.spool.open(job_id) as file:
            flush(archive.unpack(file, self.layout.job(job_id).unpacked, self.spool.clones))

    def admit(self, job_ids: list[str] | None = None) -> bool:
        """Give each new job in the spool, or just these, its row in the store."""
        job_ids = self.spool.new_ids() if job_ids is None else job_ids
        for first in range(0, len(job_ids), _ADMITTED_AT_ONCE):
            some = job_ids[first : first + _ADMITTED_AT_ONCE]
            with self.store:
                for job_id in some:
                    if not jobs.by_id(self.store, job_id) and (row := self._spooled(job_id)):
                        key = jobs.add(self.store, row)
                        log(self.store, key, "admitted", row.reason)
            for job_id in some:
                self.spool.mark_admitted(job_id)
        return bool(job_ids)

    def look_up(self, job_id: str) -> JobRow:
        """A job as it stands. One that is still in the spool alone has the key 0."""
        row = None
        if is_job_id(job_id):
            row = jobs.by_id(self.store, job_id) or self._spooled(job_id)
        if row is None or row.stop == jobs.ERASED:
            from gridkit.jobs.naming import UnknownJob

            raise UnknownJob(job_id)
        return row

    def admitted(self, job_id: str) -> JobRow:
        """A job's row in the store, for those who mean to change it."""
        if not self.look_up(job_id).key:
            self.admit([job_id])
        return self.look_up(job_id)

    def spooled_only(self) -> list[JobRow]:
        new_ids = [job_id for job_id in self.spool.new_ids() if not jobs.by_id(self.store, job_id)]
        return [row for row in map(self._spooled, new_ids) if row]

    def every_job(self, owner: str | None = None) -> list[JobRow]:
        # The spool first: a job that leaves it meanwhile is in the store by then.
        rows = {row.id: row for row in self.spooled_only() if owner in (None, row.owner)}
        rows.update((row.id, row) for row in jobs.every(self.store, owner))
        kept = (row for row in rows.values() if row.stop != jobs.ERASED)
        return sorted(kept, key=lambda row: row.submitted)

    def running_alone(self) -> set[int]:
        """The keys of the jobs that some gk-run is running. Nobody else feeds or sends them."""
        keys = set()
        for job_id in list_folder(self.layout.alone):
            row = jobs.by_id(self.store, job_id)
            if row and is_locked(f"{self.layout.alone}/{job_id}"):
                keys.add(row.key)
            elif row:
                remove_file(f"{self.layout.alone}/{job_id}")
        return keys

    def wake_all(self) -> None:
        """Wake the feeders and dispatchers."""
        from gridkit.base.unix.wakeup import wake_all

        wake_all(self.layout.wakeup_folder)

    def _spooled(self, job_id: str) -> JobRow | None:
        if not self.spool.path_of(job_id):
            return None
        try:
            row = self._first_row(self.record(job_id))
        except BadInput as error:
            if not self.spool.path_of(job_id):
                return None
            unknown = Job(id=job_id, name="?", subproject="?", owner="?", submitted=time.time())
            row = jobs.row_for(unknown)
            row.state = row.stop = jobs.HELD
            row.reason = str(error)
        row.id = job_id
        return row

    def _first_row(self, job: Job) -> JobRow:
        """A new job's row. It is held if its owner has lost their nick or grant meanwhile."""
        from gridkit.state.tables import nicks

        row = jobs.row_for(job)
        if job.remote or job.owner != local_user():
            row.owner = nicks.holder_at(self.store, job.owner, job.submitted)
            if row.owner != job.owner:
                row.reason = jobs.OWNER_REMOVED
            elif job.remote and job.subproject not in registry.granted(self.store, job.owner):
                row.reason = jobs.GRANT_REVOKED
            if row.reason:
                row.state, row.stop, row.imposed = jobs.HELD, jobs.HELD, 1
        return row


def local_user() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid{os.getuid()}"
