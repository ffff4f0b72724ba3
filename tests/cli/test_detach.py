"""gk-run --detach, and what gk-wait and gk-status say of it and of a missing dispatcher."""

import os
import signal
import time
from pathlib import Path

import pytest
from sites import lines_in, processes_of, script, shell_job, status, submit
from support import wait_until

from gridkit.cli import detached
from gridkit.flow import heartbeat
from gridkit.flow.site import Site

GATED = ("sh", "-c", "touch up; until [ -e go ]; do sleep .05; done; echo $0")


def detach(gk, *words):
    return gk("gk-run", "--detach", "--output", "out", *words).stdout.strip()


def runs_of(home):
    return [pid for pid, line in processes_of(home).items() if "/gk-run " in line]


@pytest.mark.slow
def test_it_outlives_a_hangup_delivers_and_ends(gk, home):
    job = detach(gk, "--each", "a", "b", "--", *GATED)
    wait_until(Path("up").exists)
    (pid,) = runs_of(home)
    os.kill(pid, signal.SIGHUP)
    assert "no dispatcher" not in gk("gk-wait", "--timeout", "0", job, status=75).stderr
    Path("go").touch()
    assert gk("gk-wait", "last").stderr == ""
    assert lines_in("out/1/stdout") == ["b"]
    wait_until(lambda: not processes_of(home))


@pytest.mark.slow
def test_results_that_cannot_be_delivered_fail_the_wait(gk):
    job = detach(gk, "--", "sh", "-c", "rm -rf out; echo > out")
    said = gk("gk-wait", job, status=2).stderr
    assert "could not deliver" in said
    assert "out" in Path(said.split()[-1]).read_text()


@pytest.mark.slow
def test_a_killed_run_is_missed_even_while_its_workunit_runs(gk, home):
    job = detach(gk, "--", *GATED)
    wait_until(Path("up").exists)
    os.kill(*runs_of(home), signal.SIGKILL)
    wait_until(lambda: status(job)["reason"] == "no dispatcher is running; start gk-dispatch")
    Path("go").touch()
    gk("gk-dispatch", "--drain")
    assert "killed before it had delivered" in gk("gk-wait", job, status=1).stderr


@pytest.mark.slow
def test_the_wait_tells_why_the_run_gave_up(gk):
    job = detach(gk, "--requirements", "false", "--", "true")
    assert "no CE matches" in gk("gk-wait", job, status=1).stderr


@pytest.mark.slow
def test_a_retry_outdates_the_run(gk):
    job = detach(gk, "--", "test", "-e", "go")
    assert "detached.log" in gk("gk-wait", job, status=1).stderr
    Path("go").touch()
    gk("gk-retry", job)
    gk("gk-dispatch", "--drain")
    gk("gk-wait", job)


@pytest.mark.slow
def test_a_wait_says_once_that_no_dispatcher_comes(gk):
    job = submit(shell_job("true"))
    said = gk("gk-wait", "--timeout", "3", job, status=75).stderr.splitlines()
    expected = f"gk-wait: {job} is still queued: no dispatcher is running; start gk-dispatch"
    assert set(said) == {expected}
    assert len(said) <= 2  # and again when the time is up


def test_it_leaves_a_login_that_logind_would_kill(monkeypatch, tmp_path):
    from gridkit.base.errors import BadInput
    from gridkit.base.unix import logind

    started, words = [], ["--detach", "--", "echo", "$HOME"]
    monkeypatch.setattr(logind, "_is_killed_at_logout", lambda: True)
    monkeypatch.setattr(logind, "_LINGERING", str(tmp_path))
    monkeypatch.setattr(os, "execvp", lambda _, command: started.extend(command))
    monkeypatch.setenv("PATH", str(script("bin/systemd-run", "exit 0").parent))
    monkeypatch.setenv(detached._ARGUMENTS, "")
    with pytest.raises(BadInput, match="loginctl enable-linger"):
        detached._leave_login(words)
    (tmp_path / logind._user()).touch()
    detached._leave_login(words)
    assert started[:3] == ["systemd-run", "--user", "--scope"]
    assert detached.Detachment.arguments([]) == words


@pytest.mark.parametrize(
    ("horizon", "gaps", "silence", "is_attended"),
    [
        (300, [], 1.02, True),
        (300, [], 1.2, False),
        (4 * 3600, [], 4.1, True),
        (300, [6, 6], 6.1, True),
        (300, [6, 6], 14, False),
        (300, [30, 6], 2, False),
    ],
)
def test_cron_is_missed_only_when_it_is_overdue(horizon, gaps, silence, is_attended):
    layout = Site().layout
    for hours in (*gaps, silence):
        heartbeat.attend(layout, heartbeat.DISPATCHER, once=True, horizon=horizon)
        then = time.time() - hours * 3600
        os.utime(f"{layout.feeding}/.dispatcher.passed", (then, then))
    assert heartbeat.is_attended(layout, heartbeat.DISPATCHER) == is_attended
