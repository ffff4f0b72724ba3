"""One gk-run's record, from reading the last one to noting its own results."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial

from gridkit.base.errors import EXIT_TRY_LATER, BadInput, GridError, TryLater
from gridkit.base.files import make_folder, read_file, remove_file, remove_tree, write_atomically
from gridkit.base.home import home_folder
from gridkit.base.unix.locks import Lock
from gridkit.cli.background import start_helper
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers
from gridkit.cli.resume.changes import Changes, is_among
from gridkit.cli.resume.content import Contents, digest
from gridkit.cli.resume.named_files import GROUP, Marker
from gridkit.cli.resume.pruning import FOLDER_NOTE, runs_folder
from gridkit.cli.resume.record import (
    KEY,
    NAME,
    PATHS,
    RECORD_FOLDER,
    RESULT,
    Header,
    read_entries,
    read_header,
    record_in,
    write_record,
)
from gridkit.cli.resume.settling import Settlement, status_of
from gridkit.cli.run.early import EarlyDelivery
from gridkit.cli.run.folder import (
    aside_of,
    check_folder,
    default_folder,
    deliver_with_index,
    earlier_results,
    rearrange,
    refuse_in_the_way,
)
from gridkit.cli.run.hooks import await_hooks, verify_rest
from gridkit.cli.run.index import add_indexes
from gridkit.jobs.job import has_stopped
from gridkit.jobs.results.names import MOST_ROWS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterable, Mapping, Sequence

    from gridkit.base.answers import JobStatus
    from gridkit.cli.brokers import Brokers
    from gridkit.cli.resume.choice import Choice
    from gridkit.cli.resume.record import Entry
    from gridkit.jobs.reading.reader import Submission

_FEWEST_FOR_A_HELPER = 2000  # workunits, whose hashes take longer than a fork


class Run:
    """Call `prepare` and `reserve`, and then in a `with` block `begin` and `finish`.

    A run into a folder keeps its record there. A command that `prints` keeps it in the user's
    state folder, under a hash of the current folder and its words.
    """

    def __init__(self, brokers: Brokers, options: Namespace, *, prints: bool) -> None:
        self.folder: str = options.output or ""
        self.is_detached: bool = options.detach
        self._brokers = brokers
        self._options = options
        self._prints = prints
        what = options.command or os.path.abspath(options.jdl)
        self._private = f"{runs_folder()}/{digest(os.getcwd(), what)}"
        if options.resume and not (self.folder or prints):
            last = os.fsdecode(read_file(self._private + FOLDER_NOTE))
            self.folder = os.path.relpath(last) if os.path.isdir(last) else ""
        self._to_erase: Sequence[str] = ()  # of the runs that it resumes
        self._lock: Lock | None = None
        self._header: Header | None = None
        self._entries: Iterable[Entry] = ()
        self._choice: Choice | None = None
        self._write_rest: Callable[[], None] | None = None  # of the record
        self._helper = 0  # the process that is doing so
        self._has_plain_results = False  # in the order of their indexes, and with no uploads
        self.early: EarlyDelivery | None = None
        self._made_folder = False
        self._may_run = False
        self.unerased = ""  # its job's id, from its acceptance until it is erased

    @property
    def _path(self) -> str:
        return record_in(self.folder) if self.folder else self._private

    def prepare(self, submission: Submission, installed: Mapping[str, str] | None) -> list[str]:
        """Decide what to run. Returns the job's ReusedResults."""
        job, options = submission.job, self._options
        self._has_plain_results = not (job.nodes or job.uses_storage)
        if not (self._prints and job.directories):
            check_folder(self.folder or "output-", force=options.force or options.resume)
        if job.total > MOST_ROWS:
            if options.resume:
                raise BadInput(f"--resume takes a job of at most {MOST_ROWS:,} workunits")
            if self.folder:
                names = (name for name in _listing(self.folder) if name.isdecimal())
                names = (name for name in names if int(name) < job.total)
                refuse_in_the_way(self.folder, names, earlier_results(self.folder))
            return []
        contents = Contents(submission, installed, self._remote_versions)
        header = self._header = Header(job=job.id, total=job.total, waves=job.waves)
        header.is_dag, header.in_place = bool(job.nodes), bool(job.directories or contents.outside)
        header.discards = options.force
        self._entries = ([*identity, None] for identity in contents.identities())
        if options.resume or header.in_place or _listing(self.folder):
            self._entries = entries = list(self._entries)
            header.logs = sorted(contents.logs)
            header.commands = contents.commands() if job.directories else ()
            if options.resume:
                self._choice = self._choose(submission, entries)
                earlier = self._choice.own
            else:
                earlier = earlier_results(self.folder) if self.folder else []
                header.moves = [[name, ""] for name in earlier]
            if self.folder and not (self._choice and self._choice.finished_job):
                names = (entry[NAME] or str(at) for at, entry in enumerate(entries))
                refuse_in_the_way(self.folder, names, earlier)
        return self._choice.reused_results() if self._choice else []

    def _remote_versions(self) -> list[tuple[str, str]]:
        from gridkit.base.answers import Profile

        versions: list[tuple[str, str]] = []
        for address in self._brokers.addresses:
            with suppress(GridError):  # the submission reports it
                profile = self._brokers.remote(address).ask_one(Profile, "profile")
                versions += profile.get("versions", {}).items()
        return versions

    def finished_job(self) -> JobStatus | None:
        """The last run's job, if that is all that this one would be."""
        job = self._choice.finished_job if self._choice else None
        if job and self._choice:
            say(self._choice.summary())
        return job

    def to_erase(self, job_id: str) -> list[str]:
        """With --erase, its job, and those of the runs with --erase that it resumes."""
        return list(dict.fromkeys([*self._to_erase, job_id])) if self._options.erase else []

    def tell_if_unerased(self) -> None:
        """Call it however the run ends. It speaks once."""
        job_id, self.unerased = self.unerased, ""
        if job_id and self._options.erase:
            with suppress(OSError):  # the closed pipe may be standard error too
                say(f"{job_id} is not erased, since not all of it is done and delivered")

    def _choose(self, submission: Submission, entries: list[Entry]) -> Choice:
        from gridkit.cli.resume.choice import Choice

        assert self._header
        if self.folder or self._prints:
            self._take_lock(wait=True)
        last = read_header(self._path) if self._lock else None
        old: list[Entry] = []
        changes = None
        if last:
            self._to_erase = last.to_erase
            self._settle_last(last, entries)
            old = list(read_entries(self._path, last))
            if last.in_place:
                changes = Changes(last, old, self._marker(), {}, is_late=True, coming=entries)
                changes.apply()
        job, commands = submission.job, self._header.commands
        choice = Choice(self._brokers, self.folder, job, entries, commands, last, old, changes)
        choice.fill(self._header, earlier_results(self.folder, _names(old)) if self.folder else [])
        return choice

    def _settle_last(self, last: Header, entries: list[Entry]) -> None:
        """End the last run's job, and do what its gk-run did not live to do."""
        brokers, last.discards = self._brokers, False
        for name in () if last.is_settled else _listing(self.folder):
            if re.fullmatch(r"\.(gridkit-|index\.csv\.)[0-9a-f]{8}", name):  # its drafts
                remove_tree(f"{self.folder}/{name}")
        job = status_of(brokers, last.job)
        if job and not has_stopped(job) and "@" in last.job:
            keys = [entry[KEY] for entry in read_entries(self._path, last)]
            is_same = keys == [entry[KEY] for entry in entries]
            if is_same and job["counts"]["running"]:
                say(f"waiting for {last.job}, which is still running; gk-cancel would end it")
                for _ in brokers.wait([last.job], None):
                    pass
        if job and not (job["ended"] and has_stopped(job)):
            answers = Answers(brokers.about([last.job], lambda to, ids: to.act("cancel", ids)))
            if list(answers) and "@" not in last.job:
                verify_rest(brokers.site(), last.job)
            job = status_of(brokers, last.job)
            if job and not (job["ended"] and has_stopped(job)):
                raise TryLater(f"{last.job} has been told to stop, and has not done so yet")
        if job and "owed" in job and job["owed"]["assimilator"]:
            job = await_hooks(brokers, job)
        if job and not (last.is_settled and last.ended == job["ended"]):
            settlement = Settlement(brokers, self._path, last, self.folder)
            waiting = settlement.unassimilated(job)
            if self.folder and settlement.deliver(waiting)[1] == EXIT_TRY_LATER:
                raise TryLater(f"the results of {last.job} must be fetched first")
            settlement.note(job, self._marker(), is_late=True)
        elif self.folder and not last.is_settled:
            rearrange(self.folder, last.job, last.moves)

    def _take_lock(self, *, wait: bool) -> None:
        if self.folder:
            self._made_folder = not os.path.lexists(self.folder)
            make_folder(os.path.dirname(self._path))
        else:
            _make_private(os.path.dirname(self._path))
        lock = Lock(f"{self._path}.lock")
        if not lock.acquire(wait=False):
            if not wait and self.folder:
                raise BadInput(f"another gk-run is running into {self.folder}")
            if not wait:
                return  # the same command may run twice at once, and one record will do
            say("waiting for the earlier gk-run to end; gk-cancel would end its job")
            lock.acquire()
        self._lock = lock
        if not os.fstat(lock.fileno()).st_nlink:  # its record has just been pruned
            lock.release()
            self._lock = None
            self._take_lock(wait=wait)

    def reserve(self) -> None:
        """Before the job is submitted, refuse a folder that another gk-run has."""
        if self.folder and not self._lock:
            self._take_lock(wait=False)

    def begin(self, job_id: str) -> None:
        """Write the record, and move away what this job does not reuse."""
        header, self._may_run = self._header, True
        if not (self.folder or self._prints):
            self.folder = default_folder(job_id)
            self.reserve()
        # A user with no state folder can run jobs, but must name a folder to resume them.
        with nullcontext() if self._options.resume else suppress(OSError):
            if not self._options.output and self.folder:
                _make_private(os.path.dirname(self._private))
                folder = os.fsencode(os.path.abspath(self.folder))
                write_atomically(self._private + FOLDER_NOTE, folder, durable=False)
            elif not self._lock:
                self._take_lock(wait=False)
        if not (header and self._lock):
            self._header = None
            return
        header.job, header.to_erase = job_id, self.to_erase(job_id) or self._to_erase
        if self._choice:
            say(self._choice.summary())
            self._set_outputs_aside(self._choice.stale_outputs, job_id)
            if count := self._choice.cut_off:
                say(
                    f"{count:,} of them had been cut off, and may have changed files "
                    "that gridkit cannot put back, such as one that they append to"
                )
        if header.in_place:
            header.marks = self._marks(header)
        is_local = self._brokers.is_local
        is_unhashed = isinstance(self._entries, Iterator)
        if is_local and is_unhashed and header.total >= _FEWEST_FOR_A_HELPER:
            whole = Header(**vars(header))
            self._write_rest = partial(write_record, self._path, whole, self._entries)
            header.total, self._entries = 0, ()  # so far, a resume only learns which job to end
        write_record(self._path, header, self._entries)
        if self._choice and self.folder:
            rearrange(self.folder, job_id, header.moves)
            if (count := sum(not new for _, new in header.moves)) and not header.discards:
                say(f"earlier results that no longer count: {count:,}, moved to {self._aside}")
        is_clear = self._choice or not header.moves  # or earlier results stay until the end
        if is_local and self.folder and is_clear and self._has_plain_results:
            self.early = EarlyDelivery(self.folder, self._choice.done() if self._choice else ())
        self._entries, self._choice, header.marks = (), None, {}

    def complete_record(self) -> None:
        """Once a large local job is accepted, hash its workunits while they start."""
        if self._write_rest:
            self._helper, self._write_rest = start_helper(self._write_rest), None

    def _await_record(self) -> None:
        helper, self._helper = self._helper, 0
        if helper and os.waitpid(helper, 0)[1]:
            say(f"{self._path} could not be written, so --resume would run everything again")

    @property
    def _aside(self) -> str:
        assert self._header
        return aside_of(self.folder, self._header.job)

    def _marks(self, header: Header) -> dict[str, list[object]]:
        """Those that a resume has just checked are kept, so that no change falls in between."""
        marker, known = self._marker(), header.marks
        paths = {path: None for entry in self._entries for path in entry[PATHS]}
        found = ((path, known.get(path) or marker.mark(path, hashed=True)) for path in paths)
        return {path: mark for path, mark in found if mark}

    def _set_outputs_aside(self, paths: list[str], job_id: str) -> None:
        """In place, a stale output must not pass for the result of a rerun that fails."""
        assert self._header
        aside, count = aside_of(".", job_id), 0
        self._header.marks = marks = dict(self._header.marks)
        for path in paths:
            relative = os.path.relpath(path.removesuffix(GROUP))
            if os.path.exists(relative) and not relative.startswith("../"):
                os.makedirs(os.path.dirname(f"{aside}/{relative}"), exist_ok=True)
                with suppress(OSError):  # on another file system, where the rerun replaces it
                    os.rename(relative, f"{aside}/{relative}~")
                    count += 1
        if count:
            # What has gone with its folder must count as made, too, when it is there again.
            moved = {os.path.normpath(path.removesuffix(GROUP)) for path in paths}
            for path in [each for each in marks if is_among(each.removesuffix(GROUP), moved)]:
                if GROUP not in (plain := path.removesuffix(GROUP)) and not os.path.exists(plain):
                    del marks[path]
            say(f"earlier outputs that no longer count: {count:,}, moved to {aside}")

    def finish(self, job: JobStatus) -> tuple[bool, int]:
        """Deliver and note the results. Returns whether they were there, and the exit status."""
        had = self.early.finish() if self.early else set()
        self._await_record()
        header = self._header and read_header(self._path)
        if not header:
            if not self.folder:
                return True, 0
            remove_file(self._path)
            moves = [[name, ""] for name in earlier_results(self.folder)]
            rearrange(self.folder, job["id"], moves)
            was_there, status = deliver_with_index(self._brokers, job["id"], self.folder)
            if not status:
                remove_tree(aside_of(self.folder, job["id"]))
            return was_there, status
        settlement = Settlement(self._brokers, self._path, header, self.folder)
        waiting = settlement.unassimilated(job)
        was_there, status = settlement.deliver(had | waiting) if self.folder else (True, 0)
        if waiting:  # the record stays unsettled, so that a resume delivers those
            if was_there and self.folder:
                add_indexes(self._brokers, {job["id"]: self.folder})
            if was_there:
                say(f"{len(waiting):,} of its results wait for the assimilator; use --resume")
        elif was_there and not status and (self.folder or header.in_place):
            settlement.note(job, self._marker(), is_late=False)
        return was_there, status

    def note_no_start(self) -> None:
        """The job has ended before any workunit began."""
        self._may_run = False

    def __enter__(self) -> None:
        pass

    def unlock(self) -> None:
        """Let go of a record that will not be written again."""
        if self._lock:
            self._lock.release()

    def __exit__(self, *_: object) -> None:
        """Leave no folder behind for a job that never ran."""
        self.tell_if_unerased()
        if self.early:
            self.early.finish()
        self._await_record()
        if self._made_folder and not self._may_run and _listing(self.folder) == [RECORD_FOLDER]:
            remove_tree(self.folder)

    def _marker(self) -> Marker:
        return Marker([home_folder(), *filter(None, [self.folder])])


def _names(entries: list[Entry]) -> list[str]:
    return [each[NAME] or str(at) for at, each in enumerate(entries) if each[NAME] or each[RESULT]]


def _listing(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _make_private(folder: str) -> None:
    make_folder(os.path.dirname(folder), 0o700)
    make_folder(folder, 0o700)
