"""gk-run gives results as the assimilator leaves them, and erases no job that is owed a call."""

import os
import shlex
import signal
import sys
from pathlib import Path

import minishell
import pytest
from sites import Background, admin, drain, lines_in, records, script, shell_job, submit, write
from support import wait_until

from gridkit.flow.reports.output import results
from gridkit.flow.site import Site

RUN = ("gk-run", "--erase", "--output", "out")
THREE = ("--sandbox", "--each", "a", "b", "c", "--", "echo")


def assimilate_with(body):
    admin("subproject set default --assimilator", script("take", body))


def notify_with(home, body):
    path = script("tell", f"cd {os.getcwd()}\n{body}")
    write(home / "gridkit.conf", f"[notify tell]\ncommand = {path}\n")


def test_a_result_is_not_final_before_it_is_assimilated():
    assimilate_with("false")
    job = submit(shell_job("echo raw"))
    with Background("gk-dispatch"):
        site = Site()
        wait_until(lambda: site.look_up(job).done)
        assert list(results(site, site.look_up(job), to_gap=True)) == []


def test_gk_output_gives_a_result_only_as_the_assimilator_leaves_it(gk):
    assimilate_with(f"until [ -e {os.getcwd()}/go ]; do sleep 0.02; done; echo cooked > stdout")
    job, site = submit(shell_job("echo raw")), Site()
    with Background("gk-dispatch"):
        try:
            wait_until(lambda: site.look_up(job).done)
            running = gk("gk-output", "--stdout", job, status=75)
            gk("gk-cancel", job)
            cancelled = gk("gk-output", "--dir", "out", job, status=75)
            gk("edg-job-get-output", job, status=75)
        finally:
            Path("go").touch()
        wait_until(lambda: not site.look_up(job).unassimilated)
    assert "1 of those wait for the assimilator" in cancelled.stderr
    assert (running.stdout, os.listdir("out"), site.look_up(job).fetched) == (
        "",
        ["index.csv"],
        None,
    )
    gk("gk-output", "--dir", "out", job)
    assert lines_in("out/0/stdout") == ["cooked"]


def test_a_command_prints_and_delivers_what_the_assimilator_leaves(gk):
    assimilate_with("sleep 0.1; echo cooked > stdout; touch receipt")
    assert gk("gk-run", "--erase", *THREE).stdout == "cooked\n" * 3
    assert len(list(Path().glob("output-*/*/receipt"))) == 3


@pytest.mark.parametrize("middle", ["ForEach", "InputSandbox"])
def test_a_node_reads_its_parents_files_as_the_assimilator_leaves_them(gk, middle):
    assimilate_with("[ ! -e f ] || { sleep 0.05; printf + >> f; }")
    dag = f"""Type = "dag"; Nodes = [
        a = [Command = {{"sh", "-c", "printf a > f"}}];
        b = [{middle} = "node:a/f"; Command = {{"sh", "-c", "printf b >> f"}}; OutputSandbox = "f"];
        c = [InputSandbox = "node:b/f"; Command = {{"sh", "-c", "find . -name f | xargs cat"}}];
    ];"""
    gk("gk-run", write("dag.jdl", dag))
    assert gk("gk-output", "--stdout", "last").stdout == "a+b+"


def test_a_resume_assimilates_once_what_an_interrupted_run_has_left(gk):
    here = os.getcwd()
    assimilate_with(
        f"cat stdout >> {here}/taken; until [ -e {here}/go ]; do sleep 0.02; done; touch receipt"
    )
    with Background(*RUN, *THREE) as run:
        wait_until(lambda: lines_in("taken") and records("gk-status")[0]["counts"]["done"] == 3)
        run.stop(signal.SIGINT)
    delivered, index = list(Path("out").glob("*/stdout")), Path("out/index.csv").read_text()
    Path("go").touch()
    assert (delivered, index.count(",assimilating,")) == ([], 3)
    assert "reused 3 of 3" in gk(*RUN, "--resume", *THREE).stderr
    assert sorted(lines_in("taken")) == ["a", "b", "c"]
    assert (len(list(Path("out").glob("*/receipt"))), records("gk-status")) == (3, [])


@pytest.mark.slow
def test_a_resume_verifies_what_a_killed_run_has_left(gk):
    here = os.getcwd()
    judge = script("judge", f"touch {here}/up; until [ -e {here}/go ]; do sleep 0.02; done")
    admin("subproject set default --verifier", judge)
    command = ("--sandbox", "--", "echo", "a")
    with Background(*RUN, *command) as run:
        wait_until(lambda: os.path.exists("up"))
        run.stop(signal.SIGKILL)
    Path("go").touch()
    assert "reused 1 of 1" in gk(*RUN, "--resume", *command).stderr
    assert lines_in("out/0/stdout") == ["a"]


@pytest.mark.slow
def test_results_that_the_assimilator_has_failed_on_are_made_again(gk):
    assimilate_with(f"[ -e {os.getcwd()}/go ] && touch receipt")
    assert "3 of its results wait for the assimilator" in gk(*RUN, *THREE, status=1).stderr
    Path("go").touch()
    assert "still waits for the assimilator" in gk(*RUN, "--resume", *THREE).stderr
    assert len(list(Path("out").glob("*/receipt"))) == 3


def test_a_notification_that_has_to_be_tried_again_keeps_the_job(gk, home):
    Site()
    notify_with(home, "false")
    said = gk(*RUN, shell_job("true", 'Notify = "tell";')).stderr
    assert "is not erased, since it still waits for a notification" in said
    assert records("gk-status", "last")[0]["owed"]["notifications"] == 1


@pytest.mark.slow
def test_a_remote_job_is_erased_only_after_its_notifications(gk, home, tmp_path, monkeypatch):
    for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
        admin(words)
    notify_with(home, 'sleep 1; ls "$GRIDKIT_HOME/jobs" >> told')
    monkeypatch.setenv("BROKERS", str(tmp_path))
    monkeypatch.setenv("GRIDKIT_SSH", shlex.join([sys.executable, "-S", minishell.__file__]))
    (tmp_path / "one").symlink_to(home)
    with Background("gk-dispatch"):
        gk(*RUN, "--broker", "ana@one", write("job.jdl", 'Executable = "echo"; Notify = "tell";'))
    drain()
    assert (len(lines_in("told")), records("gk-status")) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize("is_unset_meanwhile", [False, True])
def test_added_waves_do_not_start_from_what_the_assimilator_has_left(gk, is_unset_meanwhile):
    assimilate_with("echo assimilated >> state")
    body, more = "echo $GRIDKIT_WAVE >> state", 'OutputSandbox = "state"; Waves = %d;'
    gk("gk-run", "--output", "out", shell_job(body, more % 2))
    if is_unset_meanwhile:
        admin("subproject set default --assimilator none")
    gk("gk-run", "--resume", "--output", "out", shell_job(body, more % 3))
    assert lines_in("out/0/state") == ["1", "2", "3"] + ["assimilated"] * (not is_unset_meanwhile)


def in_waves(gk, waves):
    body = f"echo $GRIDKIT_WAVE | tee -a {os.getcwd()}/ran >> state"
    job = shell_job(body, f'OutputSandbox = "state"; Waves = {waves};')
    write("ran", "")
    return gk("gk-run", "--resume", "--output", "out", job).stderr


@pytest.mark.slow
def test_a_reused_result_is_still_known_to_be_the_assimilators(gk):
    assimilate_with("echo assimilated >> state")
    in_waves(gk, 2)
    admin("subproject set default --assimilator none")
    os.remove("out/index.csv")  # so that a new job takes the result over
    in_waves(gk, 2)
    said = in_waves(gk, 3)
    assert lines_in("out/0/state") == lines_in("ran") == ["1", "2", "3"]
    assert "1 from the first wave, since the assimilator has had their files" in said


@pytest.mark.slow
def test_waves_go_on_from_a_result_that_no_assimilator_has_had(gk):
    in_waves(gk, 2)
    assimilate_with("echo assimilated >> state")
    assert "1 to continue" in in_waves(gk, 3)
    assert (lines_in("ran"), lines_in("out/0/state")) == (["3"], ["1", "2", "3", "assimilated"])
