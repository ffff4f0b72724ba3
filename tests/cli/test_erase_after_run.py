"""gk-run --erase, what a run says about the room that it takes, and the pruning of runs/."""

import os
import shutil
from pathlib import Path

import pytest
from sites import Background, drain, lines_in, records, shell_job, write
from support import PATIENCE, wait_until

from gridkit.base.unix.locks import Lock, is_locked

RUN = ("gk-run", "--erase", "--output", "out")


def jobs():
    return [each["id"] for each in records("gk-status")]


def test_it_frees_the_home_and_a_resume_still_reuses_the_results(gk, home):
    job = shell_job("echo $1", 'Parameters = {a, b}; Arguments = "_PARAM_";')
    assert gk(*RUN, job).stderr == ""
    assert (lines_in("out/1/stdout"), jobs()) == (["b"], [])
    assert [*home.glob("jobs/*"), *home.glob("spool/*/*")] == []
    assert "reused 2 of 2 workunits; nothing to run" in gk(*RUN, "--resume", job).stderr
    assert (lines_in("out/1/stdout"), jobs()) == (["b"], [])


def test_a_failed_job_stays_until_a_resume_has_done_the_rest(gk):
    command = ("--each", "a", "b", "--", "sh", "-c", "[ {} = a ] || [ -e go ]")
    assert "is not erased" in gk(*RUN, *command, status=1).stderr
    assert len(jobs()) == 1
    Path("go").touch()
    gk(*RUN, "--resume", *command)
    assert jobs() == []


def test_a_resume_has_to_wait_until_the_job_is_gone(home):
    home.mkdir()
    with Lock(f"{home}/removal.lock") as removal, Background(*RUN, "--", "true") as run:
        wait_until(lambda: os.path.exists("out/index.csv") and not jobs())
        is_held = is_locked("out/.gridkit/run.lock")
        removal.release()
        assert (is_held, run.process.wait(PATIENCE)) == (True, 0)


def test_a_job_whose_results_cannot_be_delivered_stays(gk):
    command = "mkdir out/0; echo mine > out/0/stdout; echo made"
    assert " is kept" in gk(*RUN, "--", "sh", "-c", command, status=2).stderr
    assert gk("gk-output", "--stdout", "last").stdout == "made\n"


@pytest.mark.slow
def test_gk_wait_knows_that_a_detached_run_has_erased_its_job(gk, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    job = gk(*RUN, "--detach", "--", "sh", "-c", "sleep 0.3; echo made").stdout.strip()
    for _ in range(2):  # while it runs, and afterwards
        assert gk("gk-wait", job).stderr == ""
        assert (lines_in("out/0/stdout"), jobs()) == (["made"], [])


def test_no_word_passes_to_an_older_job_when_a_detached_run_erases_its_own(gk, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("state"))
    older = gk("gk-submit", "--name", "sim", "--", "false").stdout.strip()
    job = gk(*RUN, "--detach", "--name", "sim", "--", "true").stdout.strip()
    gk("gk-wait", job)
    assert gk("gk-wait", "--timeout", "0", "last").stderr == ""
    assert f"last is {job}, which" in gk("gk-erase", "last", status=2).stderr
    assert "fits 2 jobs" in gk("gk-erase", "sim", status=2).stderr
    later = gk("gk-submit", "--after", "last", "--after", job, "--", "true").stdout.strip()
    (status,) = records("gk-status", "last")
    assert (status["id"], older in status["reason"], jobs()) == (later, False, [older, later])


def test_last_is_the_job_of_a_resume_that_had_nothing_to_run(gk):
    gk("gk-run", "--", "echo", "mine")
    gk("gk-submit", "--", "true")
    gk("gk-run", "--resume", "--", "echo", "mine")
    assert gk("gk-output", "--stdout", "last").stdout == "mine\n"
    newer = gk("gk-submit", "--", "true").stdout.strip()
    assert records("gk-status", "last")[0]["id"] == newer


def test_gk_wait_forgets_a_failed_delivery_that_a_resume_has_made_good(gk):
    body = f"cd {os.getcwd()}; mkdir out/0; echo mine > out/0/stdout; echo made"
    command = ("--detach", "--sandbox", "--output", "out", "--", "sh", "-c", body)
    gk("gk-wait", gk("gk-run", *command).stdout.strip(), status=2)
    shutil.rmtree("out/0")
    gk("gk-wait", gk("gk-run", "--resume", *command).stdout.strip())
    assert lines_in("out/0/stdout") == ["made"]


def test_a_detached_resume_with_nothing_to_run_still_makes_a_folder(gk):
    gk("gk-run", "--", "echo", "made")
    job = gk("gk-run", "--detach", "--resume", "--", "echo", "made").stdout.strip()
    assert lines_in(f"output-{job}/0/stdout") == ["made"]


def test_a_detached_resume_with_nothing_to_run_delivers_before_it_erases(gk, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("state"))
    gk("gk-run", "--", "echo", "made")
    job = gk("gk-run", "--detach", "--resume", "--erase", "--", "echo", "made").stdout.strip()
    assert (lines_in(f"output-{job}/0/stdout"), jobs()) == (["made"], [])


@pytest.mark.slow
def test_it_says_how_much_stays(gk, home):
    Path("in").write_bytes(bytes(51 << 20))
    said = gk("gk-run", "--send", "in", "--fetch", "out", "--", "cp", "in", "out").stderr
    assert f"102 MiB of inputs and results stay in {home}; gk-erase {jobs()[0]} frees" in said


def test_erasing_prunes_the_records_that_are_of_no_more_use(gk, home):
    def kept():
        return sorted(path.suffix for path in (home / "runs").iterdir())

    gk("gk-run", "--erase", "--sandbox", "--", "true")
    assert kept() == []
    gk("gk-run", "--erase", "--", "touch", "made")  # its record still vouches for that file
    folder = gk("gk-run", "--erase", write("job.jdl", 'Executable = "/bin/true";')).stdout.strip()
    assert kept() == ["", ".folder", ".lock"]
    shutil.rmtree(folder)
    for path in (home / "runs").iterdir():
        os.utime(path, (1e9, 1e9))
    gk("gk-erase", gk("gk-submit", "job.jdl").stdout.strip())
    assert kept() == []


def test_a_closed_pipe_keeps_the_job_and_says_so():
    with Background("gk-run", "--erase", "--", "seq", "100000") as run:
        run.process.stdout.close()
        assert run.process.wait(PATIENCE) == 141
        assert f"{jobs()[0]} is not erased" in run.process.stderr.read()


def test_a_job_submitted_after_one_that_is_done_still_waits_for_its_delivery(gk):
    command = "mkdir out/0; echo mine > out/0/stdout; echo made"
    gk(*RUN, "--name", "first", "--", "sh", "-c", command, status=2)
    gk("gk-submit", "--after", "first", "--", "cat", "out/0/stdout")
    drain(status=None)
    assert "to be delivered" in records("gk-status", "last")[0]["reason"]
    gk("gk-output", "--force", "--dir", "out", "first")
    drain()
    assert gk("gk-output", "--stdout", "last").stdout == "made\n"
