"""Making the next workunits of jobs, away from the store, and then committing them."""

from __future__ import annotations

import os
import re
import threading
import time
from itertools import filterfalse

from gridkit.base.errors import NO_ROOM, BadInput, GridError, TryLater
from gridkit.base.files import has_less_room, remove_tree, sync_all, sync_whole_disk
from gridkit.bundle.versions import version_of
from gridkit.flow import versions
from gridkit.flow.faults import reason_to_hold
from gridkit.flow.feed.rows import read_rows
from gridkit.jobs import job as records
from gridkit.state.store import log
from gridkit.state.tables import jobs, registry, usage, workunits
from gridkit.state.tables.workunits import Wanted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.registry import Subproject

MARK = "GRIDKIT_FEEDER"  # in the environment of scripts, so that a dead feeder's can be found
SCRIPT_TRIES = 3

_FULL_BELOW = 1 << 20
_ANY = Wanted()


class Batch:
    """Up to `count` workunits of one job: first those that are due, then new ones.

    `wanted` picks among those that are due.
    """

    def __init__(
        self, site: Site, subproject: Subproject, job: JobRow, count: int, wanted: Wanted = _ANY
    ) -> None:
        self.job = job
        self.error: Exception | None = None
        self.unpacked: list[str] = []  # the paths, for its Round to sync
        self._site = site
        self._timeout = subproject.timeout
        self._folder = site.layout.job(job.id)
        # Of a stream of small jobs, the plans would be forgotten before they are needed.
        is_single = job.total == 1 and not job.waves
        self._record = site.record(job.id) if is_single else site.plan(job.id).job
        self._wanted = wanted
        due = wanted.among(site.store, job, workunits.DUE, count) if job.due else []
        self._due = len(due)
        count = self._due if wanted.retries_only else count
        self._new = min(count - self._due, job.total - job.cursor, job.batch_limit or count)
        if self._record.script:
            self._new = min(self._new, _within_disk_cap(site, job))
        self._nodes = None
        if self._record.source == records.NODES:
            from gridkit.flow.feed.nodes import NodeBatch

            self._nodes = NodeBatch(site, job, due)
            self._new = min(self._new, self._nodes.most_new)
        self._lines: list[str] = []
        self._bytes = 0  # of the files that its script has made
        self._came_easily = False  # the script stayed far within its limits
        self.count = self._due + self._new
        self.calls_script = bool(self._new and self._record.script)
        self.is_slow = self.calls_script or (self._record.needs_unpacking and not job.unpacked)
        self.is_slow |= bool(self._nodes and self._nodes.is_slow)
        if self.calls_script:
            from gridkit.flow.hooks.scripts import ScriptCall

            self._call, self._plan = ScriptCall(site, job), site.plan(job.id)
            self._apps = registry.programs(site.store, registry.APP, job.subproject)
            name = self._record.script
            self._script = versions.programs_of(site.store, job, registry.SCRIPT).get(name, "")
            self._version = self._script and versions.insist(
                site.store, job, registry.SCRIPT, name, self._script
            )

    def make(self, mark: str, abandoned: Callable[[], bool]) -> None:
        """Unpack the job and get the lines. It does not touch the store, so a thread may run it."""
        record = self._record
        try:
            if record.needs_unpacking and not self.job.unpacked:
                if record.script and not self.job.cursor:  # an earlier try synced nothing
                    from gridkit.jobs.scripts.files import remove_record

                    remove_record(self._folder.files)
                self._site.unpack(self.job.id, self.unpacked.extend)
            if self.calls_script:
                self._lines = self._from_script(mark, abandoned)
            elif self._nodes:
                self._lines = self._nodes.make(self._new, abandoned)
            elif self._new and record.source == records.ROWS:
                self._lines = read_rows(self._folder.rows, self.job.offset, self._new)
            else:
                self._lines = [""] * self._new
        except Exception as error:  # for the feeder's own thread to deal with
            self.error = error

    def commit(self, room: int) -> int:
        """In a transaction, make no more than `room` ready. Returns how many."""
        store = self._site.store
        job = jobs.by_key(store, self.job.key)
        if job is None or job.stop == jobs.ERASED:
            remove_tree(self._folder.path)
            return 0
        if self.unpacked:
            jobs.change(store, job, unpacked=1)
        if job.stop or job.cursor != self.job.cursor:
            return 0
        if self.error:
            self._note_failure(job, self.error)
            return 0
        if self._nodes:
            self._nodes.start_nodes(job)
            self._due = self.count - len(self._lines)
        found = self._wanted.among(store, job, workunits.DUE, min(room, self._due))
        due = [unit.idx for unit in found if not self._nodes or self._nodes.may_go(unit)]
        workunits.move(store, job, due, workunits.DUE, workunits.READY)
        lines = self._lines[: room - len(due)]
        workunits.add(store, job, lines)
        if self._nodes:
            self._nodes.note_made(job, lines)
        if self._bytes:
            jobs.change(store, job, bytes=job.bytes + self._bytes)
        if self._record.source == records.ROWS:
            jobs.change(store, job, offset=job.offset + sum(map(len, lines)) + len(lines))
        if job.script_faults or (job.reason and not job.parked):
            jobs.change(store, job, script_faults=0, reason="")
        if self._came_easily and job.batch_limit:
            jobs.change(store, job, batch_limit=max(job.batch_limit, 2 * self._new))
        reused = 0
        if self._record.reused:
            from gridkit.flow.feed.reuse import Reuser

            made = range(job.cursor - len(lines), job.cursor)
            reused = Reuser(self._site, job).take_over([*due, *made])
        usage.count_made(store, job.owner, len(due) + len(lines) - reused, time.time())
        jobs.update_state(store, job)
        return len(due) + len(lines)

    def _from_script(self, mark: str, abandoned: Callable[[], bool]) -> list[str]:
        from gridkit.base.file_pack import spread
        from gridkit.flow.hooks import programs
        from gridkit.jobs.scripts.files import as_sent, forget_changed, note_sent
        from gridkit.jobs.scripts.lines import check_output

        job, folder = self.job, self._folder.files
        if not self._script:
            raise programs.ProgramFailed("it is no longer installed")
        command = [self._script, str(job.cursor), str(self._new)]
        variables = {**programs.job_variables(self._site.layout, job), MARK: mark}
        spread(folder)
        note_sent(folder, is_first=not job.cursor)
        began = time.monotonic()
        output, errors = self._call.run(command, variables, self._timeout, abandoned)
        if version_of(self._script) != self._version:
            return []  # the next batch holds the job
        used = max((time.monotonic() - began) / self._timeout, len(output) / programs.MAX_OUTPUT)
        self._came_easily = used < 0.25
        output = _with_one_name(folder, output)
        try:
            lines, named = check_output(output, self._new, self._apps, folder)
        except BadInput as error:
            raise programs.ProgramFailed(str(error), errors) from None
        since = time.time() - (time.monotonic() - began) - 1  # an earlier call's are counted
        forget_changed(folder)
        new = filterfalse(as_sent(folder), named.union(self._plan.sent_inputs(folder)))
        made = list(filter(os.path.exists, (f"{folder}/{name}" for name in new)))
        self._bytes = sum(each.st_size for each in map(os.stat, made) if each.st_mtime > since)
        if os.fsencode(folder) in output or any(map(os.path.isdir, made)):
            sync_whole_disk(folder)  # the workunits may read any file there
        else:
            sync_all([*made, *set(map(os.path.dirname, made))])
        return lines

    def _note_failure(self, job: JobRow, error: Exception) -> None:
        from gridkit.flow.hooks.programs import ProgramFailed
        from gridkit.flow.hooks.scripts import CannotConfine

        store = self._site.store
        if isinstance(error, CannotConfine):
            jobs.change(store, job, checked=1)  # so that the dispatcher matches it again
            jobs.stop(store, job, jobs.UNMATCHED, str(error))
            return
        no_room = any(os.strerror(number) in str(error) for number in NO_ROOM)
        # A script may have met some other full disk, and that must not stop the site.
        if no_room and (
            not isinstance(error, ProgramFailed)
            or has_less_room(self._site.layout.jobs, _FULL_BELOW)
        ):
            raise TryLater(f"{self._folder.path}: the disk is full")
        if not isinstance(error, ProgramFailed):
            jobs.change(store, job, unpacked=0)
            cause = BadInput(error) if isinstance(error, (GridError, OSError)) else error
            jobs.stop(store, job, jobs.HELD, reason_to_hold(cause))
            return
        reason = f"the script {self._record.script} {job.cursor} {self._new} failed: {error}"
        jobs.change(store, job, script_faults=job.script_faults + 1, reason=reason)
        if error.too_much:
            jobs.change(store, job, batch_limit=max(1, self._new // 10))
        log(store, job.key, "script failed", reason)
        if job.script_faults >= SCRIPT_TRIES:
            jobs.stop(store, job, jobs.HELD, reason)


def _with_one_name(folder: str, output: bytes) -> bytes:
    """Where a link leads to the site's home, a script's $PWD is another path to its folder."""
    own, real = os.fsencode(folder), os.fsencode(os.path.realpath(folder))
    if own == real:
        return output
    return re.sub(re.escape(own) + b"|" + re.escape(real), lambda _: own, output)


def _within_disk_cap(site: Site, job: JobRow) -> int:
    """The workunits to ask of a script, which may write an input file for each."""
    owner = registry.find(site.store, registry.Scientist, job.owner)
    if not owner or owner.max_disk is None:
        return job.total
    left = owner.max_disk - jobs.totals_of(site.store, job.owner)[1]
    each = job.bytes // max(1, job.cursor)
    return max(1, min(10 * job.cursor, left // (2 * each + 1)))


class Round(threading.Thread):
    """Batches being made in the background, so that a slow one holds up nothing else."""

    def __init__(
        self, batches: list[Batch], limit: int, mark: str, wake: Callable[[], None]
    ) -> None:
        super().__init__(daemon=True)
        self.limit = limit  # of unsent workunits, once these are committed
        self.batches = batches
        self.began = time.monotonic()
        self.abandoned = False
        self.made = False
        self._mark = mark
        self._wake = wake

    def run(self) -> None:
        for batch in self.batches:
            batch.make(self._mark, lambda: self.abandoned)
        _sync_unpacked([each for each in self.batches if each.unpacked])
        self.made = True
        self._wake()


def _sync_unpacked(batches: list[Batch]) -> None:
    try:
        sync_all(list({path: None for each in batches for path in each.unpacked}))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and len(batches) > 1:  # one job has been erased
            for batch in batches:
                _sync_unpacked([batch])
        else:  # not tried again: a second sync would succeed with the data lost
            for batch in batches:
                batch.error, batch.unpacked = error, []
