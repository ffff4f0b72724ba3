"""Jobs of one workunit share a bundle, and each keeps its own inputs, results and fate."""

import contextlib
import os
import random
import signal
import time

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    campaign,
    dispatch_and_kill,
    drain,
    install,
    lines_in,
    runners_of,
    script,
    status,
    submit,
    tree,
    write,
)
from support import run_command, wait_until

from gridkit.flow.collect import results
from gridkit.flow.dispatch import outbox, turnover
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.reports.statistics import gather
from gridkit.flow.site import Site
from gridkit.jobs.reading.reader import FEWEST_PACKED

SEED = int(os.environ.get("GRIDKIT_TEST_SEED", "1"))
STAYS = "echo waiting $1; until [ -e $here/go ]; do sleep 0.01; done"


def stream(count, body=":", *options, more="", first=0):
    """Each job copies an input of its own, and notes its start outside the sandbox."""
    text = f'here={os.getcwd()}; echo "$1 $GRIDKIT_BUNDLE" >> $here/starts\n{body}\n'
    text += 'echo "$GRIDKIT_JOB_ID $(cat $JOBFEATURES/job_id) $GRIDKIT_INDEX" * $(cat in) > out'
    work = os.path.abspath(script("work", text))
    ads = (
        f'[Executable = "{work}"; Arguments = "{at}"; InputSandbox = "{write(f"{at}/in", str(at))}";'
        f"{more}]\n"
        for at in range(first, first + count)
    )
    return run_command(
        "gk-submit", "--stream", *options, write("jobs", "".join(ads))
    ).stdout.split()


def starts():
    return [int(line.split()[0]) for line in lines_in("starts")]


def assert_done(ids, home, but=()):
    site = Site()
    for at, job in enumerate(ids):
        if at not in but:
            assert (site.look_up(job).state, site.look_up(job).done) == ("done", 1)
            assert tree(site.layout.job(job).output(0))["out"] == f"{job} {job} 0 in {at}\n"
    assert_nothing_left(home)


@pytest.fixture
def dispatch(monkeypatch):
    """A dispatcher in this process, which takes its one slot for brisk and never loses patience."""
    admin("ce set local --slots 1")
    monkeypatch.setattr(turnover.Turnover, "depth", lambda *_: 60)
    monkeypatch.setattr(turnover, "_LONGEST_WAIT", 600)
    monkeypatch.setattr(outbox, "WINDOW", 600)

    def run(until=lambda: False):
        run_command("gk-feed", "--once")
        deadline = time.monotonic() + 120
        with Dispatcher(Site()) as dispatcher:
            dispatcher.drain(lambda: not until() and time.monotonic() < deadline)
        assert time.monotonic() < deadline, "the dispatcher never got there"

    return run


def test_each_has_its_own_inputs_variables_and_verdict(home, dispatch):
    ids = stream(6, "[ $1 != 3 ] || { echo oh >&2; exit 7; }")
    dispatch()
    assert starts() == [0, 1, 2, 3, 4, 5]
    assert len({line.split()[1] for line in lines_in("starts")[1:]}) == 1
    (failure,) = status(ids[3])["failures"]
    assert (failure["cause"], failure["detail"], failure["workunits"]) == (
        "exit status 7",
        "oh",
        [0],
    )
    assert_done(ids, home, but=[3])


def test_owners_never_share_a_bundle(dispatch):
    admin("scientist add ana")
    admin("grant ana default")
    stream(4)
    stream(4, ":", "--owner", "ana", first=4)
    dispatch()
    bundles = dict(map(str.split, lines_in("starts")))
    assert {bundles[at] for at in "0123"}.isdisjoint(bundles[at] for at in "4567")
    assert len(set(bundles.values())) < 8


@pytest.mark.parametrize(("cancelled", "order"), [(2, [0, 1, 2, 3, 4]), (3, [0, 1, 2, 4])])
def test_a_cancel_ends_only_its_own_job(cancelled, order, home, dispatch):
    ids = stream(5, f"[ $1 != 2 ] || {{ {STAYS}; }}")
    dispatch(until=lambda: 2 in starts())
    run_command("gk-cancel", ids[cancelled])
    run_command("gk-erase", ids[1])  # which does not wait for the job beside it
    write("go", "")
    dispatch()
    assert (starts(), status(ids[cancelled])["state"]) == (order, "cancelled")
    assert_done(ids, home, but=[1, cancelled])


def test_only_the_running_job_pays_for_a_lost_runner(home, dispatch):
    ids = stream(5, f"[ $1 != 2 ] || {{ {STAYS}; }}", more="RetryCount = 0;")
    dispatch(until=lambda: 2 in starts())
    with Background("gk-tail", ids[2]) as tail:
        assert tail.process.stdout.readline() == "waiting 2\n"
    os.kill(*runners_of(home), signal.SIGKILL)
    dispatch()
    assert status(ids[2])["failures"][0]["cause"].startswith("the runner was lost")
    assert tree(Site().layout.job(ids[2]).output(0)) == {"stdout": "waiting 2\n"}
    assert_done(ids, home, but=[2])


def test_a_long_job_gives_back_those_behind_it(home, dispatch, monkeypatch):
    admin("ce set local --slots 2")
    monkeypatch.setattr(outbox, "WINDOW", 0.05)
    ids = stream(6, f"[ $1 != 2 ] || {{ {STAYS}; }}\n[ $1 != 5 ] || touch $here/go")
    dispatch()
    assert sorted(starts()) == [0, 1, 2, 3, 4, 5]
    assert_done(ids, home)


def test_what_waits_behind_a_long_job_is_planned_again(dispatch, monkeypatch):
    ids, site = stream(3, STAYS), Site()

    def are_taken_back():
        sent = [site.look_up(job).sent for job in ids]
        if starts() and sent == [1, 1, 1]:
            monkeypatch.setattr(turnover, "_LONGEST_WAIT", 0)
            monkeypatch.setattr(turnover.Turnover, "depth", lambda *_: 0)
        return not turnover._LONGEST_WAIT and sent == [1, 0, 0]

    dispatch(until=are_taken_back)
    stream(1, STAYS, "--priority", "1", first=3)
    write("go", "")
    dispatch()
    assert starts() == [0, 3, 1, 2]


def test_a_collector_that_dies_after_its_commit_loses_nothing(home, dispatch, monkeypatch):
    ids, place, calls = stream(6), results.place, []

    def dying(*arguments):
        calls.append(arguments)
        if len(calls) in (1, 4, 7):
            raise KeyboardInterrupt
        return place(*arguments)

    monkeypatch.setattr(results, "place", dying)
    for _ in range(4):
        with contextlib.suppress(KeyboardInterrupt):
            dispatch()
    assert starts() == [0, 1, 2, 3, 4, 5]
    assert_done(ids, home)


@pytest.mark.slow
def test_kills_at_random_moments_lose_no_job_and_count_none_twice(home):
    chance, ids = random.Random(SEED), stream(1500, more="ShallowRetryCount = 100;")
    for _ in range(10):
        dispatch_and_kill(home, chance, chance.uniform(0.5, 1.5))
    drain()
    assert Site().store.value("SELECT count(*) FROM attempts WHERE verdict = 'done'") == len(ids)
    assert_done(ids, home)


def test_each_finds_its_program_from_its_own_folder(dispatch, monkeypatch):
    here = os.getcwd()
    for folder in ("common", "own/bin"):
        os.makedirs(folder)
        script(f"{folder}/tool", f"echo {folder} >> {here}/found")
    monkeypatch.setenv("PATH", f"bin:{here}/common:{os.environ['PATH']}")
    for folder in (here, here, f"{here}/own"):
        os.chdir(folder)
        run_command("gk-submit", "--", "tool")
    dispatch()
    assert lines_in(f"{here}/found") == ["common", "common", "own/bin"]


def test_a_job_whose_inputs_are_packed_gets_them(home, dispatch):
    ids = stream(2)
    for at in range(FEWEST_PACKED):
        write(f"many/{at}", "")
    write("0.txt", "own")
    inputs = 'InputSandbox = {"_PARAM_.txt", "many/*"}; Parameters = 1;'
    job = submit(write("job.jdl", f'Executable = "/bin/cat"; Arguments = "0.txt"; {inputs}'))
    dispatch()
    assert tree(Site().layout.job(job).output(0)) == {"stdout": "own"}
    assert_done(ids, home)


def test_a_long_job_after_others_is_no_sign_of_a_stall(dispatch, monkeypatch):
    ids, site = stream(3, f"[ $1 != 2 ] || {{ {STAYS}; }}"), Site()
    dispatch(until=lambda: 2 in starts() and site.look_up(ids[1]).done)
    later = time.time() + 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        troubles = [row["kind"] for row in gather(site, None, 86400)["attention"]]
    write("go", "")
    dispatch()
    assert "stalled" not in troubles


def test_a_script_is_not_called_for_a_few_workunits_to_queue_ahead(dispatch):
    maker = f'echo $2 >> {os.getcwd()}/asked; seq "$1" $(($1 + $2 - 1))'
    install(script("app", "sleep 0.005"), maker, least=5, most=20)
    campaign(45)
    dispatch()
    *batches, _ = map(int, lines_in("asked"))
    assert min(batches) > 20 - 5


def test_a_job_with_a_higher_priority_does_not_wait_for_a_slot_to_come_free(dispatch):
    admin("subproject set default --min 1")
    stream(2, f"[ $1 != 0 ] || {{ {STAYS}; }}")
    dispatch(until=starts)
    urgent = f'Executable = "{os.path.abspath("work")}"; Arguments = "9"; Parameters = 2;'
    job, site = submit("--priority", "5", write("job.jdl", urgent)), Site()
    with Dispatcher(site) as dispatcher:
        for _ in range(3):
            dispatcher.step(refill=False)
    sent = site.look_up(job).sent
    write("go", "")
    dispatch()
    assert sent


def test_a_verifier_that_is_set_meanwhile_judges_each_and_has_none_run_again(home, dispatch):
    ids = stream(5, f"[ $1 != 1 ] || {{ {STAYS}; }}", more="RetryCount = 0;")
    dispatch(until=lambda: 1 in starts() and Site().look_up(ids[0]).done)
    write("go", "")
    wait_until(lambda: 4 in starts())
    body = f"cut -d ' ' -f 5 out >> {os.getcwd()}/verified; ! grep -q 'in 3' out"
    admin("subproject set default --verifier", os.path.abspath(script("verifier", body)))
    dispatch()
    assert (starts(), sorted(lines_in("verified"))) == ([0, 1, 2, 3, 4], list("1234"))
    assert status(ids[3])["failures"][0]["cause"].startswith("rejected by the verifier")
    assert_done(ids, home, but=[3])
