"""A workunit in place that is cut off, and so may have left half of its files."""

import os
import signal
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from sites import Background, lines_in, processes_of, records, write
from support import wait_until

from gridkit.node.system import boot_time

pytestmark = pytest.mark.slow

NOT_AGAIN = "not run again, since it may have left files"
FAULTS = pytest.mark.parametrize("fault", ["kill -9 $$", "kill -9 $PPID", "kill $PPID; sleep 60"])


def appending(fault):
    return "--", "sh", "-c", f"echo x >> log; if mkdir once; then {fault}; fi"


@FAULTS
def test_it_fails_until_it_is_asked_for_again(gk, fault):
    assert NOT_AGAIN in gk("gk-run", *appending(fault), status=1).stderr
    assert lines_in("log") == ["x"]
    gk("gk-retry", "last")
    gk("gk-dispatch", "--drain")
    assert lines_in("log") == ["x", "x"]


@FAULTS
def test_with_retries_it_runs_again_and_says_so(gk, fault):
    assert "; tried again" in gk("gk-run", "--retries", "1", *appending(fault)).stderr
    assert lines_in("log") == ["x", "x"]


def test_those_whose_success_was_lost_with_the_runner_do_not_run_twice(gk):
    body = "echo {} >> log; if [ {} = 30 ] && mkdir once; then kill -9 $PPID; fi"
    values = list(map(str, range(40)))
    gk("gk-run", "--slots", "1", "--each", *values, "--", "sh", "-c", body, status=1)
    assert sorted(lines_in("log"), key=int) == values
    counts = records("gk-status", "last")[0]["counts"]
    assert counts["done"] + counts["failed"] == 40


def skipping(fault):
    """The fault is in a file with no name in the command, so that it can be taken away."""
    write("1.fault", fault)
    body = "[ -e {}.out ] || { echo half > {}.out; . ./$((1)).fault; echo whole >> {}.out; }"
    return "--each", "a", "--", "sh", "-c", body


@pytest.mark.parametrize("fault", ["kill -9 $$", "kill -9 $PPID; exit", "exit 1"])
def test_a_resume_moves_its_files_away_first(gk, fault):
    gk("gk-run", *skipping(fault), status=1)
    said = gk("gk-run", "--resume", *skipping("")).stderr
    assert lines_in("a.out") == ["half", "whole"]
    assert [lines_in(each) for each in Path().glob(".replaced-by-*/a.out~")] == [["half"]]
    assert ("had been cut off" in said) == (fault != "exit 1")


def test_so_does_a_resume_after_an_interruption(gk):
    with Background("gk-run", *skipping("touch started; sleep 60")) as run:
        wait_until(lambda: os.path.exists("started"))
        run.stop(signal.SIGINT)
    assert "had been cut off" in gk("gk-run", "--resume", *skipping("")).stderr
    assert lines_in("a.out") == ["half", "whole"]


def test_a_half_filled_folder_is_moved_too(gk):
    words = "--each", "a", "--", "sh", "-c", "mkdir {}.d || exit 0; cat $((1)).in > {}.d/out"
    gk("gk-run", *words, status=1)
    write("1.in", "whole")
    gk("gk-run", "--resume", *words)
    assert lines_in("a.d/out") == ["whole"]


def test_what_the_user_has_mended_or_supplied_stays(gk):
    words = "--each", "a", "--", "sh", "-c", "touch {}.out; cat {}.in {}.out"
    gk("gk-run", *words, status=1)
    ended = time.time()
    wait_until(lambda: time.time() > ended + 0.1)  # past a clock tick
    write("a.in", "supplied\n")
    write("a.out", "mended\n")
    assert gk("gk-run", "--resume", *words).stdout == "supplied\nmended\n"


def test_an_output_that_went_stale_during_the_run_is_moved_too(gk):
    write("a.in", "old\n")
    write("b.in", "b\n")
    wait = "[ {} = a ] || { touch started; until rm $((1)).go; do sleep 0.05; done; }"
    body = f"[ -e {{}}.out ] || cp {{}}.in {{}}.out; {wait}"
    words = "--slots", "1", "--each", "a", "b", "--", "sh", "-c", body
    with Background("gk-run", *words) as run:
        wait_until(lambda: os.path.exists("started"))
        wait_until(lambda: time.time() > os.path.getctime("started") + 0.1)  # past a clock tick
        write("a.in", "new\n")
        write("1.go", "")
        assert run.process.wait() == 0
    write("1.go", "")
    gk("gk-run", "--resume", *words)
    assert lines_in("a.out") == ["new"]


def past_a_tick():
    now = time.time()
    wait_until(lambda: time.time() > now + 0.1)


def test_a_folder_keeps_the_results_that_another_workunit_has_in_it(gk):
    write("x.in", "old\n")
    body = (
        "mkdir -p out/{}; cd out/{}; [ -e ./$((1)) ] || cat ../../{}.in > $((1)) || echo y > $((1))"
    )
    words = "--slots", "1", "--each", "x", "x/y", "--", "sh", "-c", f": ./{{}}.in; {body}"
    gk("gk-run", *words)
    past_a_tick()
    write("x.in", "new\n")
    assert "reused 1 of 2" in gk("gk-run", "--resume", *words).stderr
    assert (lines_in("out/x/1"), lines_in("out/x/y/1")) == (["new"], ["y"])


def test_a_folder_keeps_what_was_put_in_it_later(gk):
    words = "--", "sh", "-c", "mkdir -p res; echo made >> res/$((1))"
    gk("gk-run", *words)
    past_a_tick()
    write("res/notes", "mine\n")
    gk("gk-run", "--resume", *words)
    assert (lines_in("res/1"), lines_in("res/notes")) == (["made"], ["mine"])


def test_a_file_that_went_with_its_folder_is_moved_the_next_time_too(gk):
    body = "mkdir -p {}.d; echo made >> {}.d/out; test -e $((1)).ok"
    words = "--resume", "--each", "a", "--", "sh", "-c", body
    gk("gk-run", *words, status=1)
    gk("gk-run", *words, status=1)
    past_a_tick()
    write("a.d/notes", "mine\n")
    write("1.ok", "")
    gk("gk-run", *words)
    assert (lines_in("a.d/out"), lines_in("a.d/notes")) == (["made"], ["mine"])


@pytest.mark.parametrize(
    ("take", "taken"),
    [
        ("mv {}.in {}.work", "{}.work"),
        ("gzip {}.in", "{}.in.gz"),
        ("mkdir {}.d; mv {}.in {}.d", "{}.d"),
    ],
)
def test_the_only_copy_of_an_input_stays(gk, take, taken):
    write("a.in", "data\n")
    os.utime("a.in", (1e9, 1e9))
    body = f"[ -e {taken} ] || {{ {take}; }}; echo made >> {{}}.out; test -e $((1)).ok"
    words = "--each", "a", "--", "sh", "-c", body
    gk("gk-run", *words, status=1)
    write("1.ok", "")
    gk("gk-run", "--resume", *words)
    assert [each.name for each in Path().glob(".replaced-by-*/*")] == ["a.out~"]
    assert lines_in("a.out") == ["made"]


def test_nothing_is_taken_from_behind_a_link_that_it_made(gk):
    os.mkdir("store")
    write("store/ref", "mine\n")
    write("store/more", "mine\n")
    past_a_tick()
    body = "ln -sfn st$()ore {}.d; cat {}.d/ref >> {}.d/out; test -e $((1)).ok"
    words = "--each", "a", "--", "sh", "-c", body
    gk("gk-run", *words, status=1)
    write("1.ok", "")
    gk("gk-run", "--resume", *words)
    assert [lines_in(f"store/{each}") for each in ("ref", "more", "out")] == [["mine"]] * 3


def test_what_was_supplied_after_a_reboot_stays(gk, home):
    body = "cat {}.in && exit; [ ! -e $((1)).started ] && { touch $((1)).started; exec sleep 600; }"
    words = "--each", "a", "--", "sh", "-c", body
    with Background("gk-run", *words):
        wait_until(lambda: os.path.exists("1.started"))
        for number in (signal.SIGSTOP, signal.SIGKILL):  # all at once, as by a power cut
            for pid in processes_of(home):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        wait_until(lambda: not processes_of(home))
    with closing(sqlite3.connect(f"{home}/store.db")) as store, store:
        store.execute("UPDATE bundles SET created = ?", [boot_time() - 60])
    past_a_tick()
    write("a.in", "supplied\n")
    assert gk("gk-run", "--resume", *words).stdout == "supplied\n"
