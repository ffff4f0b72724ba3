"""Moving one attempt's files, while the runner goes on looking for orders."""

from __future__ import annotations

import errno
import math
import os
import stat
import threading
import time
from contextlib import suppress
from functools import partial

from gridkit.base.errors import BadInput
from gridkit.base.files import remove_file, stamp_of
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail
from gridkit.bundle.outputs import OUTPUT_MISSING, has_next_wave, uploads_file
from gridkit.bundle.records import Task
from gridkit.bundle.transfers import Fetch, StorageRules, Transfers
from gridkit.bundle.waves import Handover
from gridkit.node.runner.children import TICK
from gridkit.node.runner.supervisor import AttemptEnded
from gridkit.node.storage.credentials import choose_access, has_expired_from_ce, has_own_from_ce
from gridkit.node.storage.outputs import DivertedOutputs
from gridkit.node.storage.session import Session
from gridkit.storage import faults
from gridkit.storage.access import adler32_of
from gridkit.storage.faults import NoClient, TransferFailed
from gridkit.storage.listing import format_listing, guid_for
from gridkit.storage.upload import Upload
from gridkit.storage.urls import Url

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping

    from gridkit.bundle.records import Outcome
    from gridkit.node.runner.state import RunnerState
    from gridkit.storage.access import Protocol
    from gridkit.storage.mover import Mover

_UPLOAD_PATIENCE = 4  # times that of a download, since giving up loses the work
_SET_BACK = 10  # seconds, so that a write within one tick of the clock shows
_DYING_SECONDS = 5
_FREE_SENDINGS = 3  # since a workunit may outlast every credential that it can be given


class Staging:
    """Its methods raise AttemptEnded. The workunit's folder is the current directory."""

    _mover: Mover

    def __init__(self, runner: RunnerState, task: Task, environment: Mapping[str, str]) -> None:
        self._runner = runner
        self._task = task
        self._rules = StorageRules(**task.storage_rules)
        self._transfers = Transfers(**task.transfers)
        names = (assignment.partition("=")[0] for assignment in task.environment)
        self._chosen = {name: environment[name] for name in names if name in environment}
        runner.storage = self._session = runner.storage or Session(
            runner.manifest, runner.space.path
        )
        self._spare = f"{runner.space.path}/transfer"
        self._fetched: dict[str, tuple[tuple[int, ...], int | None]] = {}
        self._outputs: DivertedOutputs | None = None

    def fetch_inputs(self) -> None:
        self._connect(records.SHALLOW)
        try:
            for target in self._transfers.targets:  # to learn it before the work is done
                self._mover.protocol(Url(target))
        except NoClient as lack:
            raise _without_client(lack) from None
        if self._transfers.fetches:
            self._beside(self._fetch_all, "an input", records.SHALLOW)

    def _fetch_all(self) -> None:
        room = self._runner.manifest.disk_cap or math.inf
        handover = Handover(**self._task.wave)
        for fetch in (Fetch(**fields) for fields in self._transfers.fetches):
            if os.path.lexists(fetch.name) and self._task.in_waves:
                continue  # the checkpoint has a newer one
            if fetch.name in handover.deleted:
                continue
            urls, work = list(map(Url, fetch.urls)), partial(self._download, fetch, room)
            adler32 = self._mover.persist(urls, work, self._rules.retry_for)
            room -= os.path.getsize(self._spare)
            mode = 0o755 if fetch.is_program else 0o644
            os.chmod(self._spare, handover.modes.get(fetch.name, mode))
            os.utime(self._spare, (time.time() - _SET_BACK,) * 2)
            os.makedirs(os.path.dirname(fetch.name) or ".", exist_ok=True)
            os.rename(self._spare, fetch.name)
            self._fetched[fetch.name] = stamp_of(os.lstat(fetch.name)), adler32

    def _download(self, fetch: Fetch, room: float, server: Protocol, url: Url) -> int | None:
        cache, stop = self._session.cache, self._mover.abandoned
        try:
            facts = cache.fetch(
                server, url, self._spare, stop, shared=fetch.is_shared, most_bytes=room
            )
        except TransferFailed as error:
            if error.kind == faults.FULL:  # a client's words for the node's own disk
                raise OSError(errno.ENOSPC, error.detail) from None
            raise
        return facts.adler32

    def outputs(
        self, outcome: Outcome, results: str, unfinished: Collection[int]
    ) -> DivertedOutputs:
        """Only a workunit that has succeeded uploads anything, and in waves only the last."""
        is_due = outcome.verdict == records.DONE and not has_next_wave(self._task, outcome)
        transfers = self._transfers if is_due else Transfers()
        unchanged = set(filter(self._is_unchanged, self._fetched))
        self._outputs = DivertedOutputs(
            self._runner.space, results, unfinished, transfers, unchanged
        )
        return self._outputs

    def _is_unchanged(self, name: str) -> bool:
        stamp, adler32 = self._fetched[name]
        try:
            now = stamp_of(os.lstat(name))
            return now == stamp or (now[:3] == stamp[:3] and adler32 == adler32_of(name))
        except OSError:
            return False

    def upload(self, outcome: Outcome) -> None:
        """If that fails, or the workunit has, the files come back with its other results."""
        outputs, task = self._outputs, self._task
        assert outputs
        outputs.name_data_files()
        if outputs.missing and outcome.verdict == records.DONE:
            outcome.cause, outcome.detail = OUTPUT_MISSING, as_detail(", ".join(outputs.missing))
            if task.requires_outputs:
                outcome.verdict, outcome.status = records.FAILED, None
        if outcome.verdict != records.DONE:
            outputs.bring_back()
        elif outputs.outgoing:
            try:
                if outputs.clashes:
                    cause = f"an output {faults.EXISTS}"
                    raise AttemptEnded(records.FAILED, cause, outputs.clashes[0])
                self._connect(records.DEEP)
                self._beside(partial(self._upload_all, outputs), "an output", records.DEEP)
            except AttemptEnded as ended:
                if ended.verdict in (records.FAILED, records.DEEP):
                    outputs.bring_back()
                raise
            listing = outputs.path_for(uploads_file(self._rules.job_id))
            remove_file(listing)
            with open(listing, "x", encoding="utf-8") as file:
                sent = outputs.outgoing.values()
                rows = ((e.result, e.name or guid_for(e.url), e.url) for e in sent)
                executables = (e.result for e in sent if os.stat(e.path).st_mode & stat.S_IXUSR)
                file.write(format_listing(rows, executables))

    def _upload_all(self, outputs: DivertedOutputs) -> None:
        mover, seconds = self._mover, _UPLOAD_PATIENCE * self._rules.retry_for
        owner, sending = f"{self._rules.job_id}/{self._task.index}", self._transfers.sending
        uploads = [
            Upload(os.path.abspath(each.path), Url(each.url), owner, sending, self._spare)
            for each in outputs.outgoing.values()
        ]
        begun = []
        try:
            for upload in uploads:  # none shows until all are there
                begun.append(upload)
                mover.persist([upload.url], upload.stage, seconds)
            for upload in uploads:
                mover.persist([upload.url], upload.publish, seconds)
        except (TransferFailed, faults.Abandoned, OSError):
            self._session.withdraw(mover, begun)
            raise
        if not self._rules.keeps_receipts:
            self._session.note_receipts(self._task.index, mover, [each.receipt for each in uploads])

    def _connect(self, verdict: str) -> None:
        rules, runner, path = self._rules, self._runner, ""
        request = self._task.proxy or (None if has_own_from_ce() else rules.own_proxy)
        if keeper := runner.proxy_for(Task(index=0, command=(), proxy=request)):
            os.makedirs(os.path.dirname(path := keeper.path), 0o700, exist_ok=True)
            if fault := keeper.why_none():
                raise AttemptEnded(verdict, "no proxy could be had", fault)
        access = choose_access(rules, self._chosen, path, is_batch_job=runner.IS_BATCH_JOB)
        self._mover = self._session.mover(access)

    def _beside(self, work: Callable[[], None], what: str, passing: str) -> None:
        """`passing` is the verdict for a fault that another attempt may not meet."""
        try:
            self._await(work)
        except NoClient as lack:
            raise _without_client(lack) from None
        except TransferFailed as error:
            is_free = passing == records.SHALLOW or self._transfers.sending <= _FREE_SENDINGS
            may_be_why = error.kind in (faults.FORBIDDEN, faults.UNTRUSTED, faults.DOWN)
            if is_free and may_be_why and has_expired_from_ce(self._mover.access):
                raise _without_client(NoClient("unexpired credential")) from None
            verdict = passing if error.may_pass else records.FAILED
            raise AttemptEnded(verdict, f"{what} {error.kind}", error.detail) from None
        except BadInput as error:
            raise AttemptEnded(records.FAILED, f"{what} can have no URL", str(error)) from None
        finally:
            with suppress(OSError):
                remove_file(self._spare)

    def _await(self, work: Callable[[], None]) -> None:
        runner, errors = self._runner, []

        def run() -> None:
            try:
                work()
            except Exception as error:  # for the runner's own thread to raise
                errors.append(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        while True:
            thread.join(TICK)
            if not thread.is_alive():
                break
            runner.tick()
            if runner.cancelled or runner.children.told_to_stop:
                self._mover.abandon()
                thread.join(_DYING_SECONDS)
                if runner.cancelled:
                    raise AttemptEnded(records.CANCELLED, "cancelled")
                raise AttemptEnded(records.LOST, records.TOLD_TO_STOP)
        if errors:
            raise errors[0]


def _without_client(lack: NoClient) -> AttemptEnded:
    """It is the CE's fault, and costs the workunit no retry."""
    return AttemptEnded(records.CANCELLED, f"{records.NO_CLIENT}{lack}", os.uname().nodename)
