"""A local runner goes on to the next node or wave, and each step still counts once, in order."""

import contextlib
import os
import random
import signal

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    dispatch_and_kill,
    drain,
    lines_in,
    records,
    runners_of,
    script,
    status,
    submit,
    tree,
    write,
)
from support import run_command, wait_until

from gridkit.flow.collect import results
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.site import Site

SEED = int(os.environ.get("GRIDKIT_TEST_SEED", "1"))
KINDS = pytest.mark.parametrize("kind", ["nodes", "waves"])


def chain(kind, steps, body=":", more="", *options):
    """Each step adds its number to the file `list`, and notes its start outside the sandbox."""
    here = os.getcwd()
    work = script(
        "work",
        f'n=${{1:-$GRIDKIT_WAVE}}; here={here}; echo "$n $GRIDKIT_BUNDLE" >> $here/starts\n'
        f"{body}\necho $n >> list",
    )
    common = f'Executable = "{os.path.abspath(work)}"; OutputSandbox = "list"; {more}'
    if kind == "waves":
        return submit(write("job.jdl", f"{common} Waves = {steps};"), *options)
    takes = ["", *(f'InputSandbox = "node:n{at}/list"' for at in range(1, steps))]
    nodes = (f'n{at} = [{common} Arguments = "{at}"; {each}]' for at, each in enumerate(takes, 1))
    return submit(write("job.jdl", f'Type = "dag"; Nodes = [{";".join(nodes)}];'), *options)


def starts():
    return [int(line.split()[0]) for line in lines_in("starts")]


def assert_whole(job, kind, steps, home):
    run_command("gk-output", "--dir", "out", job)
    lists = sorted((text for name, text in tree("out").items() if name.endswith("/list")), key=len)
    expected = ["".join(f"{n}\n" for n in range(1, at + 2)) for at in range(steps)]
    assert lists == (expected if kind == "nodes" else expected[-1:])
    good = Site().store.value("SELECT count(*) FROM attempts WHERE verdict = 'done'")
    assert (good, list(home.glob("jobs/*/waves/*/*/*/*/list"))) == (steps, [])
    assert_nothing_left(home)


@pytest.fixture
def long_bundles(monkeypatch):
    """A dispatcher in this process, which plans followers however slow the machine is."""
    from gridkit.backends.interface import Pace
    from gridkit.backends.local.backend import LocalBackend

    monkeypatch.setattr(LocalBackend, "pace", lambda _: Pace(seconds=600))
    # One collection of pytest's garbage can use up a job's turn.
    monkeypatch.setattr("gridkit.flow.dispatch.matching._TURN_SECONDS", 600)

    def run(until=lambda: False):
        with Dispatcher(Site()) as dispatcher:
            dispatcher.drain(lambda: not until())

    return run


@KINDS
def test_short_steps_share_a_bundle(kind, home, long_bundles):
    job = chain(kind, 6)
    long_bundles()
    assert starts() == [1, 2, 3, 4, 5, 6]
    assert len({line.split()[1] for line in lines_in("starts")}) == 2
    assert_whole(job, kind, 6, home)


@KINDS
def test_a_failure_stops_the_followers_and_a_retry_goes_on_from_it(kind, home, long_bundles):
    job = chain(kind, 6, "[ $n != 4 ] || [ -e $here/mended ] || { echo bad >> list; exit 1; }")
    long_bundles()
    assert (status(job)["state"], starts()) == ("failed", [1, 2, 3, 4])
    write("mended", "")
    run_command("gk-retry", job)
    long_bundles()
    assert starts() == [1, 2, 3, 4, 4, 5, 6]
    assert_whole(job, kind, 6, home)


@KINDS
@pytest.mark.parametrize("blow", ["kill", "cancel"])
def test_steps_before_a_blow_stand_though_nobody_had_collected_them(kind, blow, home, long_bundles):
    body = "[ $n != 2 ] || until [ -e $here/go ]; do sleep 0.01; done\n"
    job = chain(kind, 6, f"{body}[ $n != 5 ] || [ -e $here/mended ] || exec sleep 600")
    long_bundles(until=lambda: Site().store.value("SELECT 1 FROM bundles WHERE followers != ''"))
    write("go", "")
    wait_until(lambda: 5 in starts())
    if blow == "kill":
        os.kill(*runners_of(home), signal.SIGKILL)
        write("mended", "")
    else:
        run_command("gk-cancel", job)
        write("mended", "")
        run_command("gk-retry", "--cancelled", job)
    long_bundles()
    assert starts() == [1, 2, 3, 4, 5, 5, 6]
    assert_whole(job, kind, 6, home)


@KINDS
def test_a_collector_that_dies_after_its_commit_counts_no_step_twice(
    kind, home, long_bundles, monkeypatch
):
    job, place, calls = chain(kind, 8), results.place, []

    def dying(*arguments):
        calls.append(arguments)
        if len(calls) % 2:
            raise KeyboardInterrupt
        return place(*arguments)

    monkeypatch.setattr(results, "place", dying)
    while status(job)["state"] != "done" or os.listdir(home / "bundles"):
        with contextlib.suppress(KeyboardInterrupt):
            long_bundles()
    assert starts() == list(range(1, 9))
    assert_whole(job, kind, 8, home)


def test_a_wave_that_asks_to_be_the_last_has_no_follower(home, long_bundles):
    job = chain("waves", 9, "[ $n != 4 ] || touch .finished")
    long_bundles()
    assert_whole(job, "waves", 4, home)


def test_waves_that_never_finish_stop_at_the_cap(long_bundles):
    job = chain("waves", 2, "touch .continue", "MaxWaves = 6;")
    long_bundles()
    assert starts() == [1, 2, 3, 4, 5, 6]
    assert status(job)["failures"][0]["cause"] == "not finished at the cap of 6 waves"


def test_no_node_starts_before_the_verifier_has_passed_its_parent(long_bundles):
    verifier = script("verifier", '[ "$(wc -l < list)" != 3 ]')
    admin("subproject set default --verifier", os.path.abspath(verifier))
    job = chain("nodes", 5, more="RetryCount = 0;")
    long_bundles()
    assert starts() == [1, 2, 3]
    states = [each["state"] for each in records("gk-status", "--workunits", job)]
    assert states == ["done", "done", "failed", "cancelled", "cancelled"]


@KINDS
def test_a_verifier_that_is_set_meanwhile_sees_every_later_step(kind, home, long_bundles):
    job = chain(kind, 4, "[ $n != 2 ] || until [ -e $here/go ]; do sleep 0.01; done")
    long_bundles(until=lambda: 2 in starts())
    verifier = script("verifier", f"tail -n 1 list >> {os.getcwd()}/verified")
    admin("subproject set default --verifier", os.path.abspath(verifier))
    write("go", "")
    long_bundles()
    assert lines_in("verified") == ["2", "3", "4"]
    assert_whole(job, kind, 4, home)


@pytest.mark.slow
@KINDS
def test_kills_at_random_moments_lose_no_step_and_never_go_back(kind, home):
    chance, steps = random.Random(SEED), 600
    job = chain(kind, steps, more="RetryCount = 100; ShallowRetryCount = 100;")
    for _ in range(12):
        dispatch_and_kill(home, chance, chance.uniform(0.2, 0.7))
    drain()
    assert starts() == sorted(starts())
    assert_whole(job, kind, steps, home)


@KINDS
def test_no_follower_starts_after_a_hold(kind, home, long_bundles):
    job = chain(kind, 4, "[ $n != 2 ] || until [ -e $here/go ]; do sleep 0.01; done")
    long_bundles(until=lambda: 2 in starts())
    run_command("gk-hold", job)
    write("go", "")
    long_bundles()
    assert (status(job)["state"], starts()) == ("held", [1, 2])
    run_command("gk-release", job)
    long_bundles()
    assert_whole(job, kind, 4, home)


def test_chains_side_by_side_keep_to_the_daily_cap(long_bundles):
    admin("ce set local --slots 2")
    admin("scientist add ana --max-daily 8")
    admin("grant ana default")
    body = "[ $n != 2 ] || until [ $(grep -c '^2 ' $here/starts) = 2 ]; do sleep 0.01; done"
    for _ in range(2):
        chain("waves", 9, body, "", "--owner", "ana")
    long_bundles()
    assert len(starts()) == 8


def test_gk_tail_shows_no_wave_before_those_that_are_not_collected_yet(home, long_bundles):
    body = "echo wave $n; until [ -e $here/go$n ]; do sleep 0.01; done"
    job = chain("waves", 3, body)
    write("go1", "")
    long_bundles(until=lambda: 2 in starts())
    write("go2", "")
    wait_until(lambda: 3 in starts())
    with Background("gk-tail", "--all", job) as tail:
        asked = set()  # it asks anew only when it has had an answer
        wait_until(lambda: asked.update(home.glob("bundles/*/questions/*[0-9]")) or len(asked) > 1)
        write("go3", "")
        long_bundles()
        assert tail.process.stdout.read() == "wave 2\nwave 3\n"


@pytest.mark.parametrize("rejected", [0, 4])
def test_a_verifier_that_is_set_meanwhile_has_no_good_step_in_place_run_again(
    rejected, home, long_bundles
):
    body = "echo $1 | tee -a starts; [ $1 != 2 ] || until [ -e go ]; do sleep 0.01; done"
    script("work", body)
    nodes = ";".join(f'n{at} = [Executable = "work"; Arguments = "{at}"]' for at in range(1, 6))
    order = ",".join(f"{{n{at}, n{at + 1}}}" for at in range(1, 5))
    text = f'Type = "dag"; WorkingDirectory = "."; Nodes = [{nodes}]; Dependencies = {{{order}}};'
    job = submit(write("job.jdl", f"{text} DefaultNodeRetryCount = 0;"))
    long_bundles(until=lambda: 2 in starts())
    write("go", "")
    wait_until(lambda: 5 in starts())
    body = f"cat stdout >> {os.getcwd()}/verified; [ $(cat stdout) != {rejected} ]"
    admin("subproject set default --verifier", os.path.abspath(script("verifier", body)))
    long_bundles()
    states = [each["state"] for each in records("gk-status", "--workunits", job)]
    assert states == ["done"] * 3 + (["failed", "cancelled"] if rejected else ["done"] * 2)
    assert (starts(), lines_in("verified")) == (
        [1, 2, 3, 4, 5],
        list("234" if rejected else "2345"),
    )
    assert_nothing_left(home)
