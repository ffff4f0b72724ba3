"""Submitting staged bundles to the batch system as arrays, and dealing with its refusals."""

from __future__ import annotations

import json

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.agent import listing
from gridkit.backends.batch.agent.job_request import request_for
from gridkit.backends.batch.agent.lowering import lower_guesses
from gridkit.backends.batch.agent_folder import REFUSED, SUBMITTED
from gridkit.backends.batch.scheduler import JobRefused
from gridkit.base.unix.programs import ProgramFailed, TimedOut

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Protocol

    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import ClusterAgentFolder, ClusterState
    from gridkit.backends.batch.scheduler import Scheduler

    class Tracker(Protocol):
        state: ClusterState

        def recognise(self, bundles: list[Followed], ours: listing.Listing) -> None: ...
        def enter(self, bundle: Followed, array: str, index: int | None) -> None: ...
        def end(self, bundle: Followed, status: str, detail: str) -> None: ...
        def save(self) -> None: ...


_SHARE_OF_JOB_COUNT = 0.9  # at the limit nobody can submit
_SUBMITS = 2  # that fail while the system answers, before that counts as a refusal


class Submitter:
    """It runs in the tracker's thread, and enters each new job there."""

    def __init__(
        self, tracker: Tracker, folder: ClusterAgentFolder, system: Scheduler, prefix: str
    ) -> None:
        self._tracker = tracker
        self._folder = folder
        self._system = system
        self._prefix = prefix

    def submit(self, bundles: list[Followed]) -> bool:
        """Submit those that are staged and have no job. Returns whether there were any."""
        alike: dict[str, list[Followed]] = {}
        for bundle in sorted(bundles, key=lambda each: int(each.number)):
            asked = bundle.submission
            if bundle.is_staged and not bundle.job and asked.ce not in self._tracker.state.full:
                same = (asked.ce, asked.job_id, asked.options, asked.runner)
                size = (asked.cpus, asked.megabytes, asked.gpus, asked.seconds)
                alike.setdefault(json.dumps([same, size]), []).append(bundle)
        for group in alike.values():
            for array in _arrays(group):
                self._submit_array(array)
        return bool(alike)

    def _submit_array(self, array: list[Followed]) -> None:
        state, asked = self._tracker.state, array[0].submission
        allowed = max(0, int(asked.options["job_count"] * _SHARE_OF_JOB_COUNT) - state.jobs)
        if asked.ce in state.full:
            return
        if len(array) > allowed:
            if allowed:
                self._submit_array(array[:allowed])
            self._stop_for_now(asked.ce)
            return
        for bundle in array:
            # The claim fails if the back end has taken the bundle back.
            bundle.is_submitted = bundle.is_staged = bundle.folder.claim(SUBMITTED)
        if claimed := [each for each in array if each.is_staged]:
            for part in _arrays(claimed):
                self._submit_claimed(part)

    def _submit_claimed(self, array: list[Followed]) -> None:
        request = request_for(array, self._system, self._prefix)
        try:
            job_id = self._system.submit(request)
        except JobRefused as refusal:
            self._after_refusal(array, refusal)
            return
        except ProgramFailed as error:
            self._after_failure(array, error)
            return
        for at, bundle in enumerate(array):
            self._tracker.enter(bundle, job_id, request.indexes[at] if request.indexes else None)
        self._tracker.state.jobs += len(array)
        self._tracker.save()

    def _after_failure(self, array: list[Followed], error: ProgramFailed) -> None:
        """A listing tells whether the job exists. A system that gives one is not down.

        Submitting again is safe, since only one runner can claim a bundle.
        """
        self._tracker.recognise(array, listing.by_bundle(self._system.jobs(), self._prefix))
        if any(each.job for each in array):
            self._tracker.save()
        elif isinstance(error, TimedOut):
            raise error
        elif array[0].failed_submits + 1 < _SUBMITS:
            array[0].failed_submits += 1
            self._submit_claimed(array)
        else:
            self._after_refusal(array, JobRefused(scheduler.INVALID, str(error)))

    def _after_refusal(self, array: list[Followed], refusal: JobRefused) -> None:
        """An account's limit on submitted jobs is found by halving, since no listing shows it."""
        kind = refusal.kind
        if kind == scheduler.TOO_MANY or (kind == scheduler.TOO_LARGE and len(array) > 1):
            for bundle in array:
                bundle.is_submitted = False
                bundle.folder.release()
            if len(array) == 1:
                self._stop_for_now(array[0].submission.ce)
            else:
                self._submit_array(array[: len(array) // 2])
                self._submit_array(array[len(array) // 2 :])
            return
        is_free = kind == scheduler.NOT_NOW or lower_guesses(
            self._folder, self._system, array[0].submission, str(refusal)
        )
        for bundle in array:
            if is_free:
                bundle.folder.recall()  # so that it costs no retry
            self._tracker.end(bundle, REFUSED, str(refusal))
        self._tracker.save()

    def _stop_for_now(self, ce: str) -> None:
        """Only this CE stops: another may have another account, with room left."""
        if ce not in self._tracker.state.full:
            self._tracker.state.full = [*self._tracker.state.full, ce]
            self._tracker.save()


def _arrays(group: list[Followed]) -> Iterator[list[Followed]]:
    """Runs of bundles with consecutive numbers, since most systems take no list of indexes."""
    array, size = group[:1], group[0].submission.options["array_size"]
    for bundle in group[1:]:
        if len(array) >= size or int(bundle.number) != int(array[-1].number) + 1:
            yield array
            array = []
        array.append(bundle)
    yield array
