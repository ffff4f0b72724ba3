"""Campaigns: MIN and MAX, scripts, fair share and caps."""

from collections import Counter
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    await_last_bundle,
    campaign,
    drain,
    install,
    lines_in,
    processes_of,
    records,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    tree,
    write,
)
from support import PATIENCE, run_command, wait_until

from gridkit.bundle import folder
from gridkit.flow.collect.retry_policy import STRIKES
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.feed import batches
from gridkit.flow.feed.feeder import Feeder
from gridkit.flow.site import Site


def unsent(*jobs):
    return [each["counts"]["unsent"] for each in records("gk-status", *jobs)]


def scientist(nick, options=""):
    admin(f"scientist add {nick} {options}")
    admin(f"grant {nick} lab")


@pytest.mark.slow
def test_the_feeder_fills_to_max_only_below_min_and_then_takes_the_next_job(gk, tmp_path):
    install(maker=f'echo "$1 $2" >> {tmp_path}/calls; seq "$1" $(($1 + $2 - 1))')
    small, huge = campaign(30), campaign(10**9)
    for _ in range(2):
        gk("gk-feed", "--once", "lab")
        assert (unsent(small, huge), lines_in("calls")) == ([30, 20], ["0 30", "0 20"])
    gk("gk-cancel", small)
    gk("gk-feed", "--once")
    assert unsent(huge) == [20]
    admin("subproject set lab --min 21")
    gk("gk-feed", "--once")
    assert (unsent(huge), lines_in("calls")[2:]) == ([50], ["20 30"])


def test_a_billion_workunits_cost_no_more_than_max(gk, home):
    install(least=100, most=1000)
    job = campaign(1_000_000_000)
    gk("gk-feed", "--once")
    assert (status(job)["total"], unsent(job)) == (10**9, [1000])
    files = (path for path in home.rglob("*") if path.is_file() and path.parent.name != "reserve")
    assert sum(path.stat().st_size for path in files) < 500_000


@pytest.mark.slow
@pytest.mark.parametrize("slots", [1, 2])
def test_a_dispatcher_refills_on_demand_and_never_past_max(gk, home, tmp_path, slots):
    app = script("app.sh", f"echo $1 >> {tmp_path}/started; echo $1")
    # Each call notes how many were made, this batch included, and how many have started.
    maker = f'echo $(($1 + $2)) $(cat {tmp_path}/started | wc -l) >> {tmp_path}/calls; seq "$1" $(($1 + $2 - 1))'
    install(app, maker, least=5, most=20)
    admin("ce set local --slots", slots)
    job = campaign(300)
    drain()
    assert stdout_of(job) == "".join(f"{at}\n" for at in range(300))
    calls = [tuple(map(int, line.split())) for line in lines_in("calls")]
    assert max(made - started for made, started in calls) <= 20 + slots  # some are just starting
    if slots == 1:  # A slot that is idle while another lags is rightly given a smaller batch.
        assert len(calls) <= 300 / 15 + 1
    assert_nothing_left(home)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("maker", "cause"),
    [
        ("seq $2; exit 3", "exit status 3"),
        ("seq $(($2 - 1))", "it printed 19 lines where 20 were asked for"),
        ('seq $(($2 - 1)); echo "it\'s"', "line 20: a quote is not closed"),
    ],
)
def test_a_bad_script_leaves_no_half_batch_and_holds_its_job_alone(gk, maker, cause):
    install()
    admin("script add lab bad", script("bad.sh", f"echo my complaint >&2; {maker}"))
    bad = submit(write("bad.txt", "proyecto=lab\nscript=bad\nnwus=20\n"))
    good = campaign(5)
    for _ in range(3):
        gk("gk-feed", "--once")
    seen = status(bad)
    assert (seen["state"], sum(seen["counts"].values()), unsent(good)) == ("held", 0, [5])
    assert cause in seen["reason"]
    assert "| my complaint" in gk("gk-status", bad).stdout
    script("bad.sh", "seq $2")
    gk("gk-release", bad)
    drain()


def test_a_script_that_hangs_is_ended_and_stalls_nobody(gk, home, monkeypatch):
    monkeypatch.setattr("gridkit.flow.feed.pool._SLOW", 0.1)
    monkeypatch.setattr(batches, "SCRIPT_TRIES", 1)
    install()
    admin("subproject set lab --timeout 600")
    admin("script add lab hang", script("hang.sh", "echo stuck >&2; sleep 600"))
    stuck = submit(write("stuck.txt", "proyecto=lab\nscript=hang\nnwus=20\n"))
    good = campaign(5)
    site = Site()
    feeder = Feeder(site, lambda: None)
    wait_until(lambda: [feeder.step(), site.look_up(good).ready][1])
    assert (site.look_up(stuck).state, feeder.is_making()) == ("queued", True)
    feeder.close()

    admin("subproject set lab --timeout 1")  # only now, so that the good script has no hurry
    feeder = Feeder(site, lambda: None)
    wait_until(lambda: [feeder.step(), site.look_up(stuck).state == "held"][1])
    feeder.close()
    assert site.look_up(stuck).reason.endswith("it did not finish in 1 s\nstuck")
    wait_until(lambda: not processes_of(home))


def test_script_lines_are_words_or_json_and_never_reach_a_shell(gk):
    lines = r"""
        'two words' $HOME; `id` *
        {"args": ["own.txt", "made.txt"], "app": "cat", "inputs": ["data/own.txt", "made.txt"], "name": "second"}
        {"app": "ls"}
    """
    write("lines", lines.rstrip() + "\n")
    write("data/own.txt", "own\n")
    install(
        script("app.sh", 'printf "<%s>" "$@"; echo > result.txt'), "echo made > made.txt; cat lines"
    )
    admin("app add lab cat /bin/cat")
    admin("app add lab ls /bin/ls")
    job = submit(
        write("job.txt", "subproject = lab\nscript = make\nworkunits = 3\n"), "lines", "data"
    )
    drain()
    assert stdout_of(job) == "<two words><$HOME;><`id`><*>own\nmade\ndata\nlines\n"
    assert records("gk-status", "--workunits", job)[1]["name"] == "second"
    gk("gk-output", "--dir", "out", job)
    assert [name for name in tree("out") if "std" not in name] == ["0/result.txt"]


def test_held_and_unmatched_jobs_count_toward_neither_limit(gk):
    install()
    held = campaign(1000)
    gk("gk-feed", "--once")
    gk("gk-hold", held)
    unmatched = campaign(1000, more="Requirements = other.Nowhere")
    good = campaign(120)
    drain(status=1)
    assert [each["state"] for each in records("gk-status", held, unmatched, good)] == [
        "held",
        "waiting",
        "done",
    ]


@pytest.mark.slow
def test_scientists_share_by_weight(gk, tmp_path, monkeypatch):
    # Shares are of time, so each run must count alike, whichever the machine has delayed.
    read = folder._read_outcome
    monkeypatch.setattr(folder, "_read_outcome", lambda fields: read({**fields, "seconds": 0.01}))
    install(script("app.sh", f"echo $GRIDKIT_JOB_ID >> {tmp_path}/order"), least=4, most=8)
    admin("ce set local --slots 1")
    scientist("ana", "--weight 3")
    scientist("ben")
    ana, ben = (
        campaign(10**6, "--owner", "ana"),
        campaign(10**6, "--owner", "ben", "--priority", 99),
    )
    gk("gk-feed", "--once")
    assert unsent(ana, ben) == [6, 2]
    with Dispatcher(Site()) as dispatcher:
        dispatcher.drain(lambda: len(lines_in("order")) < 200)
    gk("gk-cancel", ana, ben)
    runs = Counter(lines_in("order"))
    assert 2 < runs[ana] / runs[ben] < 4.5


@pytest.mark.slow
def test_a_huge_job_does_not_starve_a_newcomer(gk):
    install("/bin/sleep", "yes 0.05 | head -n $2", least=1000, most=10000)
    scientist("ana")
    scientist("ben")
    huge = campaign(10**9, "--owner", "ana")
    with Background("gk-dispatch"):
        wait_until(lambda: status(huge)["counts"]["done"])
        gk("gk-wait", "--timeout", PATIENCE, campaign(4, "--owner", "ben"))
        seen = status(huge)
    gk("gk-cancel", huge)
    assert seen["counts"]["done"] < 1000 < seen["counts"]["unsent"] <= 10000
    assert seen["rate"] > 0
    assert seen["seconds_left"] > 10**6


@pytest.mark.slow
def test_grants_and_caps(gk):
    install()
    job = write("job.txt", "proyecto=lab\nscript=make\nnwus=30\n")
    admin("scientist add ana --max-jobs 1 --max-daily 12")
    assert "not authorised" in gk("gk-submit", "--owner", "ana", job, status=77).stderr
    admin("grant ana lab")
    first = submit("--owner", "ana", job)
    assert "cap" in gk("gk-submit", "--owner", "ana", job, status=75).stderr
    assert "12 workunits a day" in drain(status=1).stderr
    assert status(first)["counts"]["done"] == 12
    admin("scientist set ana --max-jobs none --max-daily none --max-disk 10K")
    Path("big").write_bytes(bytes(20000))
    assert "disk cap" in gk("gk-submit", "--owner", "ana", job, "big", status=77).stderr
    drain()


def test_output_over_the_disk_cap_stops_the_feeding(gk):
    install(script("app.sh", "head -c 1000 /dev/zero"), least=2, most=5)
    scientist("ana", "--max-disk 10K")
    job = campaign(1000, "--owner", "ana")
    assert "disk cap" in drain(status=1).stderr
    assert 10 <= status(job)["counts"]["done"] < 30


def test_the_brake_holds_a_job_when_most_of_it_fails(gk):
    install("/bin/false", least=20, most=40)
    job = campaign(100000)
    assert "100 % of its recent workunits failed" in drain(status=1).stderr
    assert status(job)["state"] == "held"
    assert 50 <= status(job)["counts"]["failed"] < 200


@pytest.mark.slow
def test_a_ce_that_fails_everything_quickly_is_rested_and_retries_avoid_it(gk, tmp_path):
    admin("ce set local --slots 1")
    admin("ce add hole --slots 1")
    # The good CE waits, or it might do all the work before the other has begun.
    body = f"""cd {tmp_path}; touch failed; [ $GRIDKIT_CE != hole ] || {{ echo >> failed; exit 1; }}
        until [ $(wc -l < failed) -ge {STRIKES} ]; do sleep 0.01; done"""
    job = submit(shell_job(body, "Parameters = 60; RetryOnFailure = true; RetryCount = 1;"))
    drain()
    assert [each["state"] for each in records("gk-admin", "ce", "list")] == ["rested", "open"]
    assert "CE rested" in gk("gk-log", "--no-attempts", job).stdout


@pytest.mark.slow
def test_a_verifier_rejects_and_an_assimilator_takes_each_good_result(gk, tmp_path):
    install(
        script(
            "app.sh",
            f"mkdir {tmp_path}/seen$1 2>&- && [ $1 = 1 ] || [ $1 = 2 ] && echo bad || echo $1",
        )
    )
    verifier = script("verify.sh", "! grep bad stdout >&2")
    hook = script(
        "take.sh",
        f"[ -e {tmp_path}/ready ] || {{ echo not yet >&2; exit 1; }}; echo $2 $(cat stdout) >> {tmp_path}/taken",
    )
    admin("subproject set lab --verifier", verifier, "--assimilator", hook)
    job = campaign(4, more="retries=1")
    assert "not yet" in drain(status=1).stderr
    assert status(job)["state"] == "held"
    Path("ready").touch()
    gk("gk-release", job)
    assert "workunit 2: rejected by the verifier" in drain(status=1).stderr
    assert sorted(lines_in("taken")) == ["0 0", "1 1", "3 3"]


@pytest.mark.slow
def test_a_slow_workunit_does_not_keep_the_rest_of_its_bundle(gk, home, tmp_path):
    admin("ce set local --slots 2")
    body = f"[ $1 != 20 ] || while [ ! -e {tmp_path}/go ]; do sleep 0.05; done"
    job = submit(shell_job(body, 'Parameters = 200; Arguments = "_PARAM_";'))
    with Background("gk-dispatch"):
        wait_until(lambda: status(job)["counts"]["done"] == 199)
        Path("go").touch()
        gk("gk-wait", job)
        await_last_bundle(home)
    assert_nothing_left(home)


def test_workunits_that_match_nothing_do_not_stop_the_rest(gk):
    admin("subproject set default --min 1 --max 2")
    text = 'Executable = "/bin/true"; Parameters = 9; Requirements = _PARAM_ % 2 == 1;'
    job = submit(write("job.jdl", text))
    drain(status=1)
    assert status(job)["counts"]["done"] == 4
    assert status(job)["reason"] == "workunit 0: no CE meets 0 % 2 == 1"


@pytest.mark.slow
def test_caps_count_retries_spare_what_never_ran_and_decide_who_is_next(gk):
    for words in ("ana --max-jobs 1 --max-daily 5", "bob"):
        admin(f"scientist add {words}")
        admin(f"grant {words[:3]} default")
    failed = submit("--owner", "ana", write("bad.jdl", 'Executable = "/bin/false";'))
    drain(status=1)
    text = 'Executable = "/bin/true"; Parameters = 9;'
    capped = submit("--owner", "ana", write("job.jdl", text))
    assert "which is the cap" in gk("gk-retry", failed, status=75).stderr
    gk("gk-feed", "--once")
    assert records("gk-queue")[0]["next"] == capped  # to be sent
    bobs = submit("--owner", "bob", "job.jdl")
    assert records("gk-queue")[0]["next"] == bobs
    gk("gk-cancel", capped, bobs)
    again = submit("--owner", "ana", "job.jdl")
    gk("gk-feed", "--once")
    assert status(again)["counts"]["unsent"] == 4


def test_a_job_that_is_erased_while_it_is_unpacked_holds_no_other(monkeypatch):
    erased, other = (submit(shell_job("true", name=name)) for name in ("one", "two"))
    make = batches.Batch.make

    def make_and_erase(batch, *arguments):
        make(batch, *arguments)
        if batch.job.id == erased:
            run_command("gk-erase", erased)

    monkeypatch.setattr(batches.Batch, "make", make_and_erase)
    site = Site()
    feeder = Feeder(site, lambda: None)
    wait_until(lambda: [feeder.step(), (job := site.look_up(other)).ready or job.stop][1])
    feeder.close()
    assert (site.look_up(other).state, site.look_up(other).reason) == ("queued", "")
