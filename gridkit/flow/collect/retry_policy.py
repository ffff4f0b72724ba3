"""What an attempt's outcome means for its workunit, its job and its CE."""

from __future__ import annotations

import json
import math
import time

from gridkit.backends.registry import is_cluster
from gridkit.base.errors import BadInput
from gridkit.bundle import records
from gridkit.bundle.records import Outcome
from gridkit.bundle.versions import CHANGED
from gridkit.bundle.waves import goes_on
from gridkit.flow import versions
from gridkit.flow.collect.run_counts import tally_runs
from gridkit.state.store import log
from gridkit.state.tables import history, jobs, registry, usage, workunits
from gridkit.state.tables.workunits import CANCELLED, DONE, DUE, FAILED, READY, SENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gridkit.jobs.plan import Plan
    from gridkit.state.store import Store
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

    # Of an attempt's results: the bytes, the entries at the top, and the files of a checkpoint.
    Left = tuple[int, int, int]

BRAKE_FAILURES = 50
FULL_DISKS = 5  # that one workunit meets before its job is held
FREE_SITES = 5  # published CEs that may each lose a workunit once, at no cost to it
STRIKES = 10
QUICK_SECONDS = 10
REST_SECONDS = 300

_NOT_AGAIN = "not run again, since it may have left files; --retries or RetryCount allows that"

_MEMORY = 1000  # results; older ones fade from the mean and from the brake's count


def put_back(store: Store, job: JobRow, indexes: Sequence[int]) -> None:
    """Workunits that left a bundle without an attempt."""
    workunits.move(store, job, indexes, SENT, _again(job))


def send_follower(store: Store, job: JobRow, index: int) -> None:
    """A runner has gone on to this node or wave, though its job may have been cancelled since."""
    if not any(workunits.move(store, job, [index], state, SENT) for state in (DUE, CANCELLED)):
        raise BadInput(f"a runner has gone on to workunit {index}, which was not due")
    usage.count_made(store, job.owner, 1, time.time())


def _again(job: JobRow) -> int:
    return CANCELLED if job.stop in jobs.FOR_GOOD else READY


def excuse(outcomes: Sequence[Outcome], lacked: Mapping[int, str]) -> None:
    """An attempt that a back end's own guess has cut short costs its workunit nothing."""
    for outcome in outcomes if lacked else ():
        if what := lacked.get(outcome.index):
            outcome.verdict, outcome.status, outcome.exhausted = records.CANCELLED, None, False
            outcome.cause, outcome.detail = f"gridkit had asked for too little {what}", ""


def _is_clusters_doing(outcome: Outcome) -> bool:
    return outcome.verdict != records.CANCELLED and (
        outcome.verdict in (records.LOST, records.SHALLOW)
        or outcome.was_ended_from_outside
        or outcome.cause.endswith(records.OUT_OF_MEMORY)
    )


class Judge:
    """Applies one bundle's outcomes, inside the collector's transaction."""

    def __init__(
        self, store: Store, job: JobRow, plan: Plan, bundle: BundleRow, ce: registry.CE
    ) -> None:
        self._store = store
        self._job = job
        self._plan = plan
        self._bundle = bundle
        self._ce = ce
        self._is_published = "published" in json.loads(ce.options)

    def apply(self, outcomes: list[Outcome], left: Mapping[str, Left], *, assimilate: bool) -> None:
        store, job = self._store, self._job
        by_index = workunits.by_index(store, job, [each.index for each in outcomes])
        pairs = [(by_index[each.index], each) for each in outcomes]
        if job.waves:
            self._refuse_waves_past_the_cap(pairs)
        for outcome in outcomes if self._plan.job.directories else ():
            if not outcome.seconds:  # its times are lost, and a resume asks which files it made
                outcome.started = min(outcome.started, self._bundle.created)
        history.add_attempts(store, job, self._ce.name, pairs)
        tally_runs(store, job, self._plan, self._bundle, pairs)
        size = job.bytes
        for unit, outcome in pairs:
            unit.attempts += 1
            if outcome.verdict == records.DONE:
                self._succeed(unit, outcome)
                unit.assimilated = assimilate and unit.state == DONE
            else:
                self._fail(unit, outcome)
            if unit.state != READY:
                more, unit.entries, files = left.get(outcome.results_name, (0, 0, 0))
                if outcome.verdict == records.DONE:
                    unit.checkpoint = files
                unit.bundle, size = self._bundle.number, size + more
        jobs.change(store, job, bytes=size)
        workunits.record_attempts(store, job, list(by_index.values()))
        done = [outcome for unit, outcome in pairs if unit.state == DONE]
        failed = [outcome for unit, outcome in pairs if unit.state == FAILED]
        history.count_causes(store, job, failed, failure=True)
        warned = [each for each in outcomes if each.verdict == records.DONE and each.cause]
        history.count_causes(store, job, warned, failure=False)
        history.count_causes(store, job, self._retried_faults(pairs), failure=False)
        if assimilate and done:
            queued = history.queue_for_assimilation(store, job, [each.index for each in done])
            jobs.change(store, job, unassimilated=job.unassimilated + queued)
        if job.blocked:
            from gridkit.flow.collect.dependencies import Dependencies

            dependencies = Dependencies(store, job, self._plan)
            nodes = {unit.idx: self._plan.node_of(unit.idx, unit.line) for unit, _ in pairs}
            dependencies.after_success(nodes[each.index] for each in done)
            for node in sorted({nodes[each.index] for each in failed}):
                dependencies.after_failure(node)
        self._measure(outcomes)
        self._count_strikes(outcomes)
        bad = [each for each in failed if each.verdict != records.CANCELLED]
        self._brake(sum(each.verdict == records.DONE for each in outcomes), bad)

    def _retried_faults(self, pairs: list[tuple[Workunit, Outcome]]) -> list[Outcome]:
        """Warnings of what a cluster did, and of reruns in place: one for a workunit and cause."""

        def is_first(unit: Workunit, cause: str) -> bool:
            earlier = history.attempts(self._store, self._job, unit.idx, unit.idx)
            return not any(each.cause == cause and each.number < unit.attempts for each in earlier)

        on_cluster = is_cluster(self._ce.backend)
        return [
            Outcome(index=unit.idx, cause=f"{outcome.cause}; tried again", detail=outcome.detail)
            for unit, outcome in pairs
            if unit.state == READY
            if (on_cluster and _is_clusters_doing(outcome)) or self._was_cut_off(unit, outcome)
            if is_first(unit, outcome.cause)
        ]

    def _was_cut_off(self, unit: Workunit, outcome: Outcome) -> bool:
        """Whether a fault has ended it in place, where no sandbox takes its files away."""
        plan = self._plan
        if not plan.job.directories or outcome.verdict in (records.SHALLOW, records.SPOILED):
            return False
        if outcome.cause == "cancelled" or outcome.cause.startswith(records.NO_CLIENT):
            return False
        is_own_failure = outcome.verdict == records.FAILED and not (
            outcome.exhausted or outcome.was_ended_from_outside
        )
        node = plan.node_of(unit.idx, unit.line) if plan.job.nodes else 0
        return not is_own_failure and bool(plan.working_directory(node))

    def _refuse_waves_past_the_cap(self, pairs: list[tuple[Workunit, Outcome]]) -> None:
        cap = self._plan.job.max_waves
        for unit, outcome in pairs:
            if (
                outcome.verdict == records.DONE
                and unit.wave >= cap
                and self._goes_on(unit, outcome)
            ):
                outcome.verdict, outcome.detail = records.FAILED, ""
                outcome.cause = f"not finished at the cap of {cap} waves"
                unit.deep = 1 << 30

    def _goes_on(self, unit: Workunit, outcome: Outcome) -> bool:
        return goes_on(outcome.wave_request, unit.wave, self._job.waves)

    def _succeed(self, unit: Workunit, outcome: Outcome) -> None:
        store, job = self._store, self._job
        unit.state = DONE
        if job.waves:
            history.count_in_wave(store, job, unit.wave, "done")
            if self._goes_on(unit, outcome):
                unit.state = CANCELLED if job.stop in jobs.FOR_GOOD else DUE
                unit.wave, unit.deep, unit.shallow = unit.wave + 1, 0, 0
                history.count_in_wave(store, job, unit.wave, "total")

    def _fail(self, unit: Workunit, outcome: Outcome) -> None:
        store, job = self._store, self._job
        unit.state = _again(job)
        if (outcome.verdict, outcome.cause) == (records.SPOILED, CHANGED) and not job.stop:
            versions.note_hold(store, job)
            jobs.stop(store, job, jobs.HELD, f"{CHANGED}; {versions.GO_ON}")
        elif outcome.verdict == records.SPOILED and not job.stop:
            jobs.change(store, job, unpacked=0)
            jobs.stop(store, job, jobs.HELD, f"{outcome.cause}; gk-release unpacks it again")
        if unit.state == READY and self._must_not_rerun(unit, outcome):
            outcome.cause += f"; {_NOT_AGAIN}"
        elif (outcome.verdict, outcome.cause) == (records.LOST, records.DISK_FULL):
            self._hold_if_it_keeps_filling_the_disk(unit)
            return
        elif outcome.verdict in (records.SPOILED, records.CANCELLED) or self._spend_retry(
            unit, outcome
        ):
            return
        unit.state = FAILED
        if job.waves:
            history.count_in_wave(store, job, unit.wave, "failed")

    def _must_not_rerun(self, unit: Workunit, outcome: Outcome) -> bool:
        """Only its author knows whether a program can start over on what it has left."""
        if outcome.exhausted or not self._was_cut_off(unit, outcome):
            return False
        template = self._plan.template(unit.idx, unit.line)
        return not (template.asks_for_retries and template.retries)

    def _hold_if_it_keeps_filling_the_disk(self, unit: Workunit) -> None:
        """A full disk spends no retry. But a workunit that cannot fit must not run for ever."""
        store, job = self._store, self._job
        earlier = history.attempts(store, job, unit.idx, unit.idx)
        if (
            not job.stop
            and not sum(each.cause == records.DISK_FULL for each in earlier) % FULL_DISKS
        ):
            reason = (
                f"{records.DISK_FULL} for workunit {unit.idx} again; make room, and gk-release it"
            )
            jobs.stop(store, job, jobs.HELD, reason)

    def _spend_retry(self, unit: Workunit, outcome: Outcome) -> bool:
        if self._is_sites_fault(outcome) and self._is_new_site(unit):
            return True
        template = self._plan.template(unit.idx, unit.line)
        if outcome.exhausted and not template.asks_for_retries:
            has_more = self._has_more_time_elsewhere(unit, outcome, template.deadline)
            return has_more and not self._was_cut_off(unit, outcome)
        # SIGKILL comes from outside.
        is_killed = outcome.exhausted or outcome.status == records.KILLED
        own_failure = outcome.verdict == records.FAILED and not is_killed
        if own_failure and not template.retry_on_failure:
            return False
        if outcome.verdict == records.SHALLOW and template.shallow_retries >= 0:
            if unit.shallow < template.shallow_retries:
                unit.shallow += 1
                return True
            outcome.cause += f"; hit job shallow retry count ({template.shallow_retries})"
            return False
        allowed = template.lost_retries if outcome.verdict == records.LOST else template.retries
        if unit.deep < allowed:
            unit.deep, unit.shallow = unit.deep + 1, 0
            return True
        outcome.cause += f"; hit job retry count ({allowed})"
        return False

    def _is_sites_fault(self, outcome: Outcome) -> bool:
        """Whether a published CE has lost a workunit, or could not start it."""
        is_lost = outcome.verdict in (records.LOST, records.SHALLOW)
        return self._is_published and is_lost and not outcome.exhausted

    def _is_new_site(self, unit: Workunit) -> bool:
        """Whether it has failed here for the first time, and at few other CEs."""
        earlier = history.attempts(self._store, self._job, unit.idx, unit.idx)
        ces = [each.ce for each in earlier if each.wave == unit.wave]
        return ces.count(self._ce.name) == 1 and len(set(ces)) <= FREE_SITES

    def _has_more_time_elsewhere(self, unit: Workunit, outcome: Outcome, deadline: int) -> bool:
        """Whether it met this CE's wall limit for the first time, and another's is higher."""

        def limit_of(ce: registry.CE) -> float:
            options = json.loads(ce.options)
            limit = min(options.get("wall_limit") or math.inf, deadline or math.inf)
            return 0 if options.get("closed") else limit

        here = limit_of(self._ce)
        earlier = history.attempts(self._store, self._job, unit.idx, unit.idx)
        return (
            0 < here <= outcome.seconds
            and sum((each.ce, each.wave) == (self._ce.name, unit.wave) for each in earlier) == 1
            and any(limit_of(each) > here for each in registry.every(self._store, registry.CE))
        )

    def _measure(self, outcomes: list[Outcome]) -> None:
        store, job, now = self._store, self._job, time.time()
        if not job.started:
            jobs.change(store, job, started=min(now, *(each.started for each in outcomes)))
        ran = [each for each in outcomes if each.verdict in (records.DONE, records.FAILED)]
        if not ran:
            return
        samples = min(job.samples, _MEMORY)
        seconds = job.mean_seconds * samples + sum(each.seconds for each in ran)
        samples += len(ran)
        jobs.change(store, job, mean_seconds=max(1e-5, seconds / samples), samples=samples)
        window = job.rate_window
        ages = (max(0, now - each.started - each.seconds) for each in ran)
        rate = job.rate * math.exp(-max(0, now - job.rate_at) / window)
        jobs.change(
            store, job, rate=rate + sum(math.exp(-age / window) for age in ages), rate_at=now
        )

    def _count_strikes(self, outcomes: list[Outcome]) -> None:
        ce, strikes, until = self._ce, self._ce.strikes, self._ce.rested_until
        for outcome in outcomes:
            if outcome.verdict == records.DONE:
                strikes, until = 0, 0
            elif self._is_sites_fault(outcome) or (
                outcome.verdict != records.CANCELLED and outcome.seconds < QUICK_SECONDS
            ):
                strikes += 1
        if strikes >= STRIKES and strikes != ce.strikes:
            if until < time.time():
                log(self._store, self._job.key, "CE rested", f"{ce.name} failed {strikes} in a row")
            until = time.time() + REST_SECONDS
        if (strikes, until) != (ce.strikes, ce.rested_until):
            ce.strikes, ce.rested_until = strikes, until
            registry.change(self._store, registry.CE, ce.name, strikes=strikes, rested_until=until)

    def _brake(self, good: int, failed: list[Outcome]) -> None:
        store, job = self._store, self._job
        fade = min(1, _MEMORY / (job.recent_good + job.recent_bad or 1))
        recent_good, recent_bad = job.recent_good * fade + good, job.recent_bad * fade + len(failed)
        jobs.change(store, job, recent_good=recent_good, recent_bad=recent_bad)
        percent = 100 * recent_bad / (recent_good + recent_bad or 1)
        if (
            failed
            and not job.stop
            and recent_bad >= BRAKE_FAILURES
            and percent > self._plan.job.max_failure_percent
            and job.unfinished > job.sent
        ):
            jobs.stop(store, job, jobs.HELD, f"{percent:.0f} % of its recent workunits failed")
