"""Being a good user of a cluster: what is asked for, what waiting shows, and what is not lost."""

import random
import time
from pathlib import Path

import pytest

from gridkit.backends.batch import sizing
from gridkit.backends.batch.agent_folder import BatchSubmission, JobUse
from gridkit.backends.batch.systems import slurm
from gridkit.backends.interface import QUEUED, RUNNING
from gridkit.bundle.records import FAILED, OUT_OF_MEMORY, OUT_OF_TIME, Outcome
from gridkit.bundle.shared import RUNNER
from gridkit.flow.reports.reasons import Reasons
from gridkit.flow.reports.status import workunit_statuses
from gridkit.render.jobs import workunit_lines
from gridkit.state.tables import bundles

slow = pytest.mark.slow
EXCLUSIVE = "grid*|up|1:00:00|0/16/0/16|8|16000|EXCLUSIVE|2|(null)\n"


def send(bed, more="", **measured):
    job = bed.job(more, **measured)
    bed.dispatch()
    bed.agent()
    return job


def newest(bed):
    return max(bed.slurm.jobs().items(), key=lambda each: int(each[0].partition("_")[0]))


def kill_newest(bed, state):
    bundle = bed.shared_copies()[-1]
    bundle.claim(RUNNER)
    bundle.count_start(1)
    bundle.close_count()
    bed.slurm.end(newest(bed)[0], state)
    bed.agent(look=True)
    bed.dispatch()
    bed.agent()


def reason(bed, job):
    reasons = Reasons(bed.site)
    reasons._has_dispatcher = True
    return reasons.of(bed.site.look_up(job), 0)


@pytest.mark.parametrize(
    ("state", "option", "figures", "cause"),
    [
        ("OUT_OF_MEMORY", "mem", ["1000M", "4000M"], OUT_OF_MEMORY),
        pytest.param("TIMEOUT", "time", ["60", "240", "960", "2880"], OUT_OF_TIME, marks=slow),
    ],
)
def test_a_short_guess_grows_for_free_up_to_the_limit(stepped, state, option, figures, cause):
    bed = stepped("--shared-delay", 0)
    job = send(bed)
    for figure in figures:
        record = bed.record(job)
        assert (newest(bed)[1][option], record["failures"], record["warnings"]) == (figure, [], [])
        kill_newest(bed, state)
    assert [each["cause"] for each in bed.record(job)["failures"]] == [f"Slurm: {cause}"]


@slow
def test_a_workunit_that_is_killed_again_and_again_is_one_workunit(stepped):
    bed = stepped("--shared-delay", 0)
    job = send(bed, "RequestMemory = 100; RetryCount = 5;")
    for _ in range(2):
        kill_newest(bed, "OUT_OF_MEMORY")
    assert [each["count"] for each in bed.record(job)["warnings"]] == [1]
    assert newest(bed)[1]["mem"] == "100M"


@slow
def test_the_likeliest_cause_of_a_memory_kill_runs_alone(stepped):
    bed = stepped("--shared-delay", 0, "--slots", 1)
    job = send(bed, "Parameters = 5; RequestMemory = 100;", mean_seconds=0.1)
    assert [len(each.manifest().tasks) for each in bed.out()] == [5]
    kill_newest(bed, "OUT_OF_MEMORY")
    assert [task["index"] for task in bed.out()[0].manifest().tasks] == [0]
    kill_newest(bed, "OUT_OF_MEMORY")
    assert [each["workunits"] for each in bed.record(job)["failures"]] == [[0]]


@slow
def test_a_guess_that_is_refused_is_lowered_at_no_cost(stepped):
    said = "sbatch: error: QOSMaxWallDurationPerJobLimit"
    bed = stepped()
    bed.slurm.set(refusals={"--time=60": said, "--time=45": said})
    job = send(bed, "ShallowRetryCount = 0;")
    bed.dispatch()
    bed.agent()
    assert newest(bed)[1]["time"] == "30" and bed.record(job)["warnings"] == []


@slow
def test_a_guess_that_will_never_start_is_lowered(stepped):
    bed = stepped(waits="QOSMaxWallDurationPerJobLimit")
    job = send(bed, "ShallowRetryCount = 0;")
    bed.agent(look=True)
    bed.dispatch()
    bed.agent()
    asked = [(each["time"], each["state"]) for each in bed.slurm.jobs().values()]
    assert asked == [("60", "cancelled"), ("45", "waiting")] and bed.record(job)["warnings"] == []


def test_whole_nodes_are_filled_and_counted(stepped):
    bed = stepped(sinfo=EXCLUSIVE)
    send(bed, "Parameters = 100;", mean_seconds=1000)
    assert [(each.manifest().lanes, len(each.manifest().tasks)) for each in bed.out()] == [
        (0, 8)
    ] * 2
    assert {"--cpus-per-task=8", "--mem=16000M", "--time=45"} <= set(bed.sent()[0])


@slow
@pytest.mark.parametrize(
    ("more", "lanes"), [("MaxRunning = 11;", [8, 3]), ('RequestMemory = "5G";', [3, 3])]
)
def test_a_whole_node_keeps_to_caps_and_memory(stepped, more, lanes):
    bed = stepped(sinfo=EXCLUSIVE)
    bed.job(f"Parameters = 100; {more}", mean_seconds=1000)
    bed.dispatch()
    bed.dispatch()
    assert [each.lanes for each in bundles.out(bed.site.store)] == lanes


@slow
def test_whole_nodes_whose_memory_is_not_configured_are_filled(stepped):
    bed = stepped("--memory", 100, sinfo=EXCLUSIVE.replace("16000", "1"))
    send(bed, "Parameters = 8;")
    assert {"--cpus-per-task=8", "--mem=800M"} <= set(bed.sent()[0])


@slow
def test_short_workunits_are_not_queued_in_scraps_while_the_pool_is_near_max(stepped):
    bed = stepped()
    bed.job("Parameters = 30000;", mean_seconds=0.001)
    bed.dispatch()
    before = bed.out()
    before[0].count_start(5)  # which makes room for five more
    before[0].close_count()
    bed.dispatch()
    assert len(bed.out()) == len(before)


@slow
def test_gpus_and_names_reach_slurm_and_each_job_has_one_array(stepped):
    bed = stepped(sinfo="grid*|up|1:00:00|0/8/0/8|4|4000|NO|2|gpu:a100:2(S:0-1),tmp:5\n")
    ad = bed.backend().describe()
    assert (ad["GPUs"], ad["TotalGPUs"]) == (2, 4)
    greedy = bed.job("RequestGPUs = 3;")
    bed.job("Parameters = 2; RequestGPUs = 2;")
    send(bed, "Parameters = 2;")
    assert bed.record(greedy)["reason"].endswith("the largest GPUs is 2")
    jobs = bed.slurm.jobs().values()
    assert sorted(each.get("gres", "") for each in jobs) == ["", "", "gpu:2", "gpu:2"]
    assert all(each["comment"].endswith(" subproject=default") for each in jobs)
    assert len(bed.sent()) == 2


def test_bundles_for_two_ces_make_one_array_each(stepped):
    bed = stepped()
    bed.add("long")
    send(bed, "Parameters = 8;")
    assert [word for words in bed.sent() for word in words if "array" in word] == [
        "--array=0-3"
    ] * 2


@slow
def test_a_sites_own_words_in_a_refusal_are_no_outage(stepped):
    bed = stepped(refusals={"--cpus-per-task=2": "sbatch: error: must name an interconnect"})
    wide = bed.job("CpuNumber = 2; ShallowRetryCount = 0;")
    send(bed)
    assert bed.dispatch() == [] and len(bed.slurm.jobs()) == 1
    assert "must name an interconnect" in bed.record(wide)["failures"][0]["detail"]


@slow
def test_status_has_the_reason_and_then_the_batch_job_and_node(stepped):
    bed = stepped(waits="InvalidAccount")
    job = send(bed)
    bed.agent(look=True)
    assert bed.dispatch() == [] and bed.states() == [QUEUED]
    assert reason(bed, job) == "it waits in the queue of ce (Slurm: InvalidAccount)"
    (bundle,) = bed.shared_copies()
    bundle.claim(RUNNER)
    bundle.count_start(1)
    bundle.close_count()
    bed.slurm.change("2", state="running")
    bed.agent(look=True)
    assert (
        "ce (job 2 on wn1)"
        in [*workunit_lines(workunit_statuses(bed.site, bed.site.look_up(job)))][1]
    )


@slow
@pytest.mark.parametrize(("still_hidden", "state"), [([], "cancelled"), (["2_1"], "waiting")])
def test_a_job_that_is_left_out_is_not_lost_and_costs_nothing_if_it_never_started(
    stepped, still_hidden, state
):
    bed = stepped("--shared-delay", 0)
    job = send(bed, "Parameters = 2; ShallowRetryCount = 0;")
    bed.shared_copies()[0].claim(RUNNER)
    bed.slurm.set(hidden=["2_0", "2_1"])
    for _ in range(2):
        bed.agent(look=True)
        assert bed.states() == [RUNNING, QUEUED]
    bed.slurm.set(hidden=["2_1"])
    bed.agent(look=True)
    bed.dispatch()
    bed.slurm.set(hidden=still_hidden)  # an id that is not listed may be another's by now
    bed.agent()
    assert bed.states() == [RUNNING, QUEUED] and len(bed.sent()) == 2
    record = bed.record(job)
    assert (record["failures"], record["warnings"]) == ([], [])
    assert bed.slurm.jobs()["2_1"]["state"] == state


@slow
@pytest.mark.parametrize("horizon", [0, 120])
def test_a_waiting_bundle_moves_to_an_idle_ce_once(stepped, monkeypatch, horizon):
    bed = stepped()
    bed.add("long")
    bed.job('Rank = other.GlueCEName == "grid" ? 1 : 0;')
    visited, now = [], time.time
    for minutes in range(6):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: now() + 60 * minutes)
        bed.dispatch(horizon)
        bed.agent(look=True)
        visited += [each.ce_name for each in bundles.out(bed.site.store)]
    assert visited[0] == "ce" and visited[-1] == "long" and visited == sorted(visited)
    assert [each["state"] for each in bed.slurm.jobs().values()] == ["cancelled", "waiting"]


@pytest.mark.parametrize(
    ("state", "reasons"),
    [
        ("waiting", "Priority InvalidAccount QOSGrpCpuLimit AssocGrpCPURunMinutesLimit Novel"),
        ("held", "JobHeldUser AssocGrpCPUMinutesLimit QOSGrpBillingMinutes InvalidQOS"),
        ("unfit", "QOSMinCpuNotSatisfied QOSNotAllowed AccountNotAllowed PartitionTimeLimit"),
    ],
)
def test_slurms_reasons(state, reasons):
    assert {slurm._state("PENDING", each) for each in reasons.split()} == {state}


def test_what_is_learnt_exceeds_every_guess_that_was_short_however_often_it_is_told():
    chance, use = random.Random(1), JobUse()
    for _ in range(200):
        figure = chance.randrange(60, 10**5)
        asked = BatchSubmission(ce="", options={}, seconds=figure, each_megabytes=figure)
        asked.may_grow = chance.choice([[], [sizing.SECONDS, sizing.MEGABYTES]])
        cause, lack = chance.choice([(OUT_OF_TIME, "time"), (OUT_OF_MEMORY, "memory")])
        outcomes = [Outcome(index=7, verdict=FAILED, cause=cause)]
        assert sizing.learn(use, asked, outcomes) == ({7: lack} if asked.may_grow else {})
        once = dict(vars(use))
        sizing.learn(use, asked, outcomes)
        assert vars(use) == once
        if asked.may_grow:
            assert use.least_seconds > figure if lack == "time" else use.short_megabytes >= figure


@slow
def test_free_retries_for_time_end_in_a_queue_with_no_limit(stepped, monkeypatch):
    monkeypatch.setattr(sizing, "_FIRST_SECONDS", 240 * 3600)
    bed = stepped("--shared-delay", 0, sinfo="grid*|up|infinite|0/4/0/4|4|4000|NO|1|(null)\n")
    job = send(bed)
    for minutes in ("14400", "0"):
        assert newest(bed)[1]["time"] == minutes
        kill_newest(bed, "TIMEOUT")
    assert [each["cause"] for each in bed.record(job)["failures"]] == [f"Slurm: {OUT_OF_TIME}"]


@slow
def test_a_long_workunit_among_short_ones_gets_its_whole_deadline_next(stepped):
    bed = stepped("--shared-delay", 0)
    send(bed, 'Deadline = "20h";', mean_seconds=5)
    assert newest(bed)[1]["time"] == "10"
    kill_newest(bed, "TIMEOUT")
    assert newest(bed)[1]["time"] == "1201"


def test_a_bundle_that_cannot_be_taken_back_claims_no_idle_ce(stepped, monkeypatch):
    bed, now = stepped(), time.time
    bed.job("")
    bed.dispatch()
    bed.agent()
    for minutes in range(3):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: now() + 60 * minutes)
        bed.agent(look=True)
    backend, (bundle,) = bed.backend(), bed.out()
    backend.poll([bundle])
    assert backend.whereabouts(bundle).is_stuck
    Path(backend._mirror.trouble).write_text("ssh far: no route to host")
    backend.poll([bundle])
    assert not backend.whereabouts(bundle).is_stuck


@slow
def test_in_place_no_time_is_guessed_and_a_lost_bundle_is_not_run_again(stepped, tmp_path):
    bed = stepped("--shared-delay", 0)
    job = send(
        bed, f'Parameters = 200; MaxRunning = 1; WorkingDirectory = "{tmp_path}";', mean_seconds=1
    )
    size = len(bed.out()[-1].manifest().tasks)
    assert size > 1 and {each["time"] for each in bed.slurm.jobs().values()} == {"2880"}
    kill_newest(bed, "NODE_FAIL")
    record = bed.record(job)
    assert record["counts"]["failed"] == size
    assert all("not run again" in each["cause"] for each in record["failures"])


@slow
@pytest.mark.parametrize("how", ["NODE_FAIL", "CANCELLED", "recalled"])
def test_in_place_a_batch_job_that_never_started_fails_nothing(stepped, tmp_path, how):
    bed = stepped("--shared-delay", 0)
    job = send(
        bed, f'Parameters = 200; MaxRunning = 1; WorkingDirectory = "{tmp_path}";', mean_seconds=1
    )
    (first,) = bed.out()
    if how == "recalled":
        first.recall()
    else:
        bed.slurm.end(newest(bed)[0], how)
    for _ in range(3):
        bed.agent(look=True)
        bed.dispatch()
    assert first.path not in [each.path for each in bed.out()]
    assert bed.record(job)["counts"]["failed"] == 0
