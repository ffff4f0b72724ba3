"""Following one workunit's output, for gk-tail.

While it runs the bytes come from its runner (bundle/questions.py), and afterwards from its results.
One offset for each stream covers both, so no byte is lost or doubled in between.
"""

from __future__ import annotations

import binascii
import os
import time
from contextlib import suppress

from gridkit.base.errors import BadInput, printable
from gridkit.base.files import is_plain_file
from gridkit.base.unix.locks import Lock
from gridkit.bundle import records
from gridkit.bundle.questions import THE_END, Question, parse_answer, read_chunk
from gridkit.flow.reports import status
from gridkit.flow.reports.reasons import Backends, Reasons
from gridkit.state.tables import bundles, history, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    from gridkit.base.answers import TailRecord
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.history import AttemptRow
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_OVER = (workunits.DONE, workunits.FAILED, workunits.CANCELLED)
_LAST_LINES = 10
_PAUSE = 0.05
_IDLE_SECONDS = 1.0


def choose_workunit(site: Site, job: JobRow) -> int:
    """The first that runs, or else the next to run, the first that failed, or the last."""
    store = site.store
    if running := status.started_workunits(store, job):
        return min(running)
    for state in (workunits.SENT, workunits.READY, workunits.DUE):
        if found := workunits.indexes_in_state(store, job, state, 1):
            return found[0]
    if job.cursor < job.total and not job.ended:
        return job.cursor
    for state in (workunits.PARKED, workunits.FAILED, workunits.CANCELLED):
        if found := workunits.indexes_in_state(store, job, state, 1):
            return found[0]
    return max(0, job.cursor - 1)


class Follower:
    """`find_job` reads the job anew. `lines` is how much to show of what is there at first."""

    def __init__(
        self,
        site: Site,
        find_job: Callable[[], JobRow],
        index: int | None,
        lines: int | None,
        *,
        from_start: bool,
    ) -> None:
        self._site, self._find_job, self._lines = site, find_job, lines
        self._job = job = find_job()
        if index is not None and index >= job.total:
            raise BadInput(f"{job.id} has no workunit {index}; its last is {job.total - 1}")
        self._was_chosen = index is None and job.total > 1
        self._index = choose_workunit(site, job) if index is None else index
        self._offsets = [0, 0] if from_start else [THE_END, THE_END]
        self._attempt = 0  # when the one that the offsets are about began; see Question
        self._unit: Workunit | None = None
        self._bundle: BundleRow | None = None
        self._question = ""
        self._was_over = False  # at the first look
        self._said: set[str] = set()

    def follow(self) -> Generator[TailRecord, None, None]:
        try:
            yield from self._follow()
        finally:
            self._withdraw()

    def _follow(self) -> Iterator[TailRecord]:
        bundle = self._look()
        seen = self._unit.attempts if self._unit else 0
        if self._was_chosen:
            yield _note(f"following {self._label()}; give an index for another")
        if self._is_over():
            seen, self._was_over = max(0, seen - 1), True
            if self._unit and self._unit.entries and not self._unit.attempts:  # a reused result
                yield from self._show_rest(self._site.layout.job(self._job.id).output(self._index))
        elif not self._is_running(bundle):
            self._offsets = [0, 0]
        next_idle = time.monotonic() + _IDLE_SECONDS
        while True:
            if self._unit and self._unit.attempts > seen:
                yield from self._take_answer()
                self._withdraw()
                for attempt in history.attempts(self._site.store, self._job, *[self._index] * 2):
                    if seen < attempt.number <= self._unit.attempts:
                        yield from self._finish(self._unit, attempt)
                seen = self._unit.attempts
            if self._is_over() or (self._job.state in ("held", "waiting") and not bundle):
                yield from self._conclude()
                return
            yield from self._take_answer()
            self._ask(bundle)
            if time.monotonic() > next_idle:
                next_idle = time.monotonic() + _IDLE_SECONDS
                yield from self._while_idle(bundle)
            time.sleep(_PAUSE if bundle else 4 * _PAUSE)
            bundle = self._look()

    def _look(self) -> BundleRow | None:
        """Read how the workunit stands. Returns the bundle that it is in."""

        def read() -> BundleRow | None:
            self._job = self._find_job()
            self._unit = workunits.by_index(store, self._job, [self._index]).get(self._index)
            if not self._unit or self._unit.state != workunits.SENT:
                return None
            last = self._bundle.number if self._bundle else None
            out = sorted(bundles.out(store, self._job.key), key=lambda each: each.number != last)
            return next((each for each in out if self._index in bundles.pending(store, each)), None)

        store = self._site.store
        return store.at_one_moment(read)

    def _is_over(self) -> bool:
        return self._unit.state in _OVER if self._unit else bool(self._job.ended)

    def _is_running(self, bundle: BundleRow | None) -> bool:
        return bundle is not None and self._index in bundles.running(self._site.store, bundle)

    def _label(self) -> str:
        name = self._unit and self._site.plan(self._job.id).name(self._index, self._unit.line)
        return f"workunit {self._index}" + (f" ({printable(name[:200])})" if name else "")

    def _ask(self, bundle: BundleRow | None) -> None:
        if not bundle or not self._bundle or bundle.number != self._bundle.number:
            self._withdraw()
        self._bundle = bundle
        if bundle and not self._question and bundle.folder.questions.make_room():
            asker = int.from_bytes(os.urandom(6), "big")
            index = bundle.folder.task_index(self._index)
            name = Question(index, self._attempt, self._offsets, asker).name
            with suppress(OSError):  # The bundle is not there yet, or no longer.
                bundle.folder.questions.ask(name)
                self._question = name

    def _withdraw(self) -> None:
        if self._bundle and self._question:
            self._bundle.folder.questions.withdraw(self._question)
        self._question = ""

    def _take_answer(self) -> Iterator[TailRecord]:
        data = (
            self._bundle
            and self._question
            and self._bundle.folder.questions.answer_to(self._question)
        )
        if not data:
            return
        self._withdraw()
        if not self._is_runner_ahead() and (answer := parse_answer(data)):
            if self._attempt not in (0, answer.attempt):
                yield self._start_again()
            self._attempt = answer.attempt
            for at in range(len(records.STREAMS)):
                yield from self._show(at, answer.offsets[at], answer.chunks[at])

    def _is_runner_ahead(self) -> bool:
        """Whether an answer may be about a later wave than the store has. That one's turn comes.

        A folder that is being removed no longer tells.
        """
        bundle = self._bundle
        return bool(
            bundle and bundle.has_followers and bundle.folder.started() != bundle.attempted + 1
        )

    def _start_again(self) -> TailRecord:
        self._offsets = [0, 0]
        return _note(f"workunit {self._index} has started again")

    def _show(self, at: int, start: int, chunk: bytes) -> Iterator[TailRecord]:
        stream, asked = records.STREAMS[at], self._offsets[at]
        self._offsets[at] = start + len(chunk)
        if asked == THE_END:
            lines = _LAST_LINES if self._lines is None and self._was_over else self._lines
            chunk = _last_lines(chunk, lines, is_whole=not start)
            is_as_asked = self._lines is not None and len(chunk.splitlines()) == self._lines
            if len(chunk) < self._offsets[at] and not is_as_asked:
                yield _note(f"the start of its {stream} is left out; --all shows it")
        elif start < asked:
            yield _note(f"its {stream} was cut short, and is shown from its start")
        if chunk:
            text = binascii.b2a_base64(chunk, newline=False).decode()
            yield {"kind": "stderr" if at else "stdout", "text": text}

    def _finish(self, unit: Workunit, attempt: AttemptRow) -> Iterator[TailRecord]:
        """The rest of an attempt that has ended, and what comes after it."""
        is_last = unit.state in _OVER and attempt.number == unit.attempts
        is_wave = attempt.verdict == records.DONE and attempt.wave < unit.wave
        if self._attempt and attempt.seconds and abs(attempt.started * 1000 - self._attempt) > 2:
            yield self._start_again()
        folder = self._site.layout.job(self._job.id)
        if is_wave:
            yield from self._show_rest(folder.checkpoint(attempt.wave, self._index))
        elif is_last and unit.entries:
            yield from self._show_rest(folder.output(self._index))
        if is_last:
            return
        if is_wave:
            yield _note(f"wave {attempt.wave} is done, and wave {attempt.wave + 1} follows")
        else:
            detail = "".join(f"\n  | {line}" for line in attempt.detail.splitlines()[-_LAST_LINES:])
            ended = f"attempt {attempt.number} has ended ({attempt.cause or attempt.verdict})"
            yield _note(f"{ended}, and workunit {self._index} starts again{detail}")
        self._offsets, self._attempt = [0, 0], 0

    def _show_rest(self, folder: str) -> Iterator[TailRecord]:
        _await_moves(self._site)
        for at, stream in enumerate(records.STREAMS):
            path = f"{folder}/{stream}"
            if not is_plain_file(path):
                continue
            with open(path, "rb") as file:
                while (found := read_chunk(file.fileno(), self._offsets[at]))[1]:
                    yield from self._show(at, *found)

    def _while_idle(self, bundle: BundleRow | None) -> Iterator[TailRecord]:
        """Say once what it waits for. The idle record lets a caller notice a closed pipe."""
        job, store = self._job, self._site.store
        if self._bundle and self._question:
            try:
                self._bundle.folder.questions.renew(self._question)
            except OSError:
                self._withdraw()
        running = status.running_counts(store, job)[job.key]
        why = Reasons(self._site).of(job, running)
        if bundle and self._is_running(bundle):
            limit = Backends(self._site).of(bundle.ce).limit_on_following()
            text = f"{bundle.ce_name} {limit}" if limit else why
        else:
            text = f"workunit {self._index} has not started{f': {why}' if why else ''}"
        if text and text not in self._said:
            self._said.add(text)
            yield _note(text)
        yield {"kind": "idle", "text": ""}

    def _conclude(self) -> Iterator[TailRecord]:
        job, unit = self._job, self._unit
        state = workunits.STATE_NAMES[unit.state] if unit and self._is_over() else job.state
        if state == "failed" and (last := history.last_attempt(self._site.store, job, self._index)):
            yield _note(f"{self._label()} has failed: {last.cause}")
        elif not self._is_over():
            yield _note(f"{self._label()} cannot start, as its job is {state}: {job.reason}")
        elif state != "done":
            yield _note(
                f"{self._label()} {'was cancelled' if unit and unit.attempts else 'never ran'}"
            )
        yield {"kind": "end", "text": state}


def _note(text: str) -> TailRecord:
    return {"kind": "note", "text": text}


def _last_lines(chunk: bytes, count: int | None, *, is_whole: bool) -> bytes:
    """Its last lines, or all for None. Unless it `is_whole`, its first may be part of a line."""
    lines = chunk.splitlines(keepends=True)
    lines = lines if is_whole else lines[1:] or lines
    return b"".join(lines if count is None else lines[max(0, len(lines) - count) :])


def _await_moves(site: Site) -> None:
    """Results are moved into place just after the commit that tells of them."""
    lock = site.layout.dispatch_lock
    if os.path.exists(lock) and os.path.getsize(lock):
        from gridkit.flow.ces.elements import Elements
        from gridkit.flow.collect.collector import Collector

        with Lock(lock):
            Collector(site, Elements(site)).finish_moves()
