"""A workunit in place that is cut off, and so may have left half of its files."""

import os
import signal
import time
from pathlib import Path

import pytest
from sites import Background, lines_in, records, write
from support import wait_until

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
