"""The time, memory and cores to ask of a batch system for a bundle.

What a job does not state is guessed. A guess grows when a workunit has been cut short by it, and
is lowered when the batch system will not grant it. gridkit-cluster(7) gives the rules.
"""

from __future__ import annotations

import math

from gridkit.backends.batch import settings
from gridkit.base.record import Record
from gridkit.bundle import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.agent_folder import BatchSubmission, ClusterAgentFolder, JobUse
    from gridkit.backends.batch.scheduler import BatchQueue
    from gridkit.backends.interface import Needs
    from gridkit.bundle.records import Manifest, Outcome

SECONDS = "seconds"  # the two fields of a request that can be guesses
MEGABYTES = "megabytes"
SECONDS_TO_START = 30  # of a batch job's time, for its prolog and the runner

# Guesses are round, so that bundles share arrays, and so are the limits that administrators set.
_HOURS = (1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 36, 48, 72, 96, 120, 168, 240, 336, 504, 720)
STEPS = {
    SECONDS: [60 * each for each in (1, 2, 3, 5, 10, 15, 20, 30, 45)]
    + [int(3600 * each) for each in _HOURS],
    MEGABYTES: [base << power for power in range(17) for base in (125, 187)],
}

_FIRST_SECONDS = 3600
_LEAST_SECONDS = 600
_FIRST_MEGABYTES = 2000  # for each core
_LEAST_MEGABYTES = 1000  # likewise, once a peak is known
_NO_MEMORY = 64  # MiB; a node that claims less has not been configured with its memory
_GROWTH = 4
_HEADROOM = 1.5
_WARNED = 0.7  # of its time, after which a program may have ended itself at the runner's warning


class Size(Record):
    """What a bundle's batch job asks for, but for time."""

    lanes: int = 1  # workunits at once
    each: int = 0  # MiB for one workunit; 0 leaves it to the system
    megabytes: int = 0  # for the batch job
    least_megabytes: int = 0  # to which a guess may be lowered; 0 if it is no guess
    may_grow: bool = False


class Sizing:
    """For one CE, as its queue is now."""

    def __init__(
        self,
        folder: ClusterAgentFolder,
        ce: str,
        options: Mapping[str, Any],
        queue: BatchQueue,
        *,
        whole_nodes: bool,
        guesses: bool,
    ) -> None:
        self._folder, self._ce = folder, ce
        self._options, self._queue = options, queue
        self._whole_nodes, self._guesses = whole_nodes, guesses

    def nodes_for(self, needs: Needs) -> list[Sequence[int]]:
        """The kinds of node that have what the job itself asks for."""
        wanted = (needs.cpus, needs.memory, needs.gpus)
        shapes = self._queue.shapes
        return [each for each in shapes if all(a >= b for a, b in zip([*each, 0], wanted))]

    def shape(self, needs: Needs) -> str:
        """An account's limits may depend on a job's cores and GPUs."""
        return f"{self._ce}-{needs.cpus}-{needs.gpus}"

    def longest(self, needs: Needs) -> float:
        """The seconds that the queue, and the account's own limits as far as known, allow."""
        known = (self._queue.seconds, self._folder.ceiling(self.shape(needs), SECONDS))
        return min(filter(None, known), default=math.inf)

    def size(self, needs: Needs) -> Size:
        nodes, each, most = self.nodes_for(needs), needs.memory, 0
        ceiling = self._folder.ceiling(self.shape(needs), MEGABYTES)
        if not each:
            most = max((node[1] for node in nodes), default=0)
            if most < _NO_MEMORY or not self._guesses:
                most = each = int(self._options.get("memory", 0)) * needs.cpus
            else:
                most = min(most, ceiling or most)
                each = min(self._guess_memory(needs, nodes), most)
        size = Size(each=each, megabytes=each, may_grow=each < most)
        if self._whole_nodes and nodes:
            large_enough = [node for node in nodes if node[1] >= each] or nodes
            cores, memory, gpus, *_ = min([*node, 0] for node in large_enough)
            if not needs.memory:
                memory = min(memory, ceiling or memory) if 0 < each <= memory else 0
                size.megabytes = memory
            pairs = ((cores, needs.cpus), (memory, memory and each), (gpus, needs.gpus))
            size.lanes = min(has // wanted for has, wanted in pairs if wanted)
            size.megabytes = max(size.megabytes, each * size.lanes)
        if most and not needs.memory:
            size.least_megabytes = STEPS[MEGABYTES][0]
        return size

    def _guess_memory(self, needs: Needs, nodes: list[Sequence[int]]) -> int:
        use = self._folder.use_of(needs.job_id)
        if use.short_megabytes and use.peak_megabytes <= use.short_megabytes:
            return _round_up(MEGABYTES, _GROWTH * use.short_megabytes)
        shares = (memory // cores for cores, memory, *_ in nodes if memory >= _NO_MEMORY)
        most = _LEAST_MEGABYTES if use.peak_megabytes else _FIRST_MEGABYTES
        first = int(self._options.get("memory") or max(1, min(most, *shares))) * needs.cpus
        wanted = _HEADROOM * use.peak_megabytes
        # One that ran within a core's share of its node leaves the other cores usable.
        if use.peak_megabytes <= 0.9 * first and not use.short_megabytes:
            return first
        return max(first, _round_up(MEGABYTES, wanted))

    def seconds(self, needs: Needs, manifest: Manifest, lanes: int) -> tuple[int, float]:
        """What to ask for, and the most that would be of use and be granted."""
        most = min(
            self.longest(needs), settings.longest_job(self._options, self._queue) or math.inf
        )
        each = [task.get("deadline", manifest.shared.get("deadline")) for task in manifest.tasks]
        guess = max(_FIRST_SECONDS, 2 * manifest.patience if len(each) > lanes else 0)
        least = self._folder.use_of(needs.job_id).least_seconds
        if all(each):
            bound = min(sum(each), manifest.patience + max(each)) + 2 * SECONDS_TO_START
            most = min(most, bound)
            if max(each) != self._options.get("wall_limit"):  # the job's own Deadline
                guess, least = bound, least and bound
        if not self._guesses or manifest.is_in_place:  # which cannot start again with more
            return 60 * math.ceil(most / 60) if most < math.inf else 0, most
        if needs.seconds:
            before_last = min(2 * needs.seconds * ((len(each) - 1) // lanes), manifest.patience)
            guess = max(_LEAST_SECONDS, before_last + 2 * needs.seconds + 2 * SECONDS_TO_START)
        guess = _round_up(SECONDS, max(guess, least))
        if most == math.inf and guess > STEPS[SECONDS][-1]:
            return 0, most  # or a limit that no listing shows would earn free retries for ever
        return 60 * math.ceil(min(guess, most) / 60), most


def learn(use: JobUse, asked: BatchSubmission, outcomes: Sequence[Outcome]) -> dict[int, str]:
    """Add a bundle's outcomes to `use`. Returns what each that a guess cut short had lacked."""
    lacked = {}
    for outcome in outcomes:
        if outcome.verdict == records.DONE:
            use.peak_megabytes = max(use.peak_megabytes, outcome.peak_memory >> 20)
        elif outcome.verdict in (records.CANCELLED, records.DEEP) and not _is_a_kill(outcome):
            continue  # such as one that met its own Deadline
        elif outcome.cause.endswith(records.OUT_OF_MEMORY):
            if MEGABYTES in asked.may_grow:
                use.short_megabytes = max(use.short_megabytes, asked.each_megabytes)
                lacked[outcome.index] = "memory"
        elif SECONDS in asked.may_grow:
            had_most = outcome.seconds > _WARNED * (asked.seconds - SECONDS_TO_START)
            if had_most or outcome.cause.endswith(records.OUT_OF_TIME):
                growth = _GROWTH if had_most or outcome.exhausted else 2
                use.least_seconds = max(use.least_seconds, growth * asked.seconds)
                lacked[outcome.index] = "time"
    return lacked


def _is_a_kill(outcome: Outcome) -> bool:
    return outcome.cause.endswith((records.OUT_OF_MEMORY, records.OUT_OF_TIME))


def _round_up(field: str, figure: float) -> int:
    return next((step for step in STEPS[field] if step >= figure), math.ceil(figure))
