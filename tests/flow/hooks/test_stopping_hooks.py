"""A stop leaves no hook half done, and neither a kill nor a faulty verifier costs others."""

import glob
import os
import signal
import subprocess
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    drain,
    lines_in,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    write,
)
from support import ROOT, wait_until

from gridkit.flow.hooks import verifier
from gridkit.flow.site import Site
from gridkit.state.tables import workunits

pytestmark = pytest.mark.slow


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def gated(gk, home, tmp_path):
    """Installs a hook that notes its calls, and waits for ./go. Returns the job's extra JDL."""

    def install(kind, waits="true"):
        path = script(
            "hook",
            f"""cd {tmp_path}; echo $$ >> pids; echo begin $2 >> calls
            while {waits} && [ ! -e go ]; do sleep 0.02; done; echo end $2 >> calls""",
        )
        if kind == "notification":
            write(home / "gridkit.conf", f"[notify gate]\ncommand = {path}\n")
            return 'Notify = "gate";'
        admin(f"subproject set default --timeout 600 --{kind}", path)
        return ""

    yield install
    (tmp_path / "go").touch()


def stop_until_it_waits(daemon):
    daemon.process.terminate()
    while "to end; another signal" not in (line := daemon.process.stderr.readline()):
        assert line
    return line


@pytest.mark.parametrize("kind", ["verifier", "assimilator", "notification"])
def test_a_clean_stop_names_the_call_in_hand_and_lets_it_end(gated, kind):
    job = submit(shell_job("true", gated(kind)))
    with Background("gk-dispatch") as daemon:
        wait_until(lambda: lines_in("calls"))
        assert f"waiting for the {kind}" in stop_until_it_waits(daemon)
        Path("go").touch()
        assert daemon.process.wait() == 0
    drain()
    assert [line.split()[0] for line in lines_in("calls")] == ["begin", "end"]
    assert status(job)["state"] == "done"


def test_a_second_signal_ends_the_call_and_rejects_nothing(gated):
    job = submit(shell_job("true", gated("verifier") + "RetryCount = 0;"))
    with Background("gk-dispatch") as daemon:
        wait_until(lambda: lines_in("calls"))
        stop_until_it_waits(daemon)
    assert not is_alive(lines_in("pids")[0])
    Path("go").touch()
    drain()
    assert (status(job)["state"], lines_in("calls")) == ("done", ["begin 0", "begin 0", "end 0"])


@pytest.mark.parametrize("kind", ["verifier", "assimilator", "notification"])
def test_what_a_killed_dispatcher_left_is_ended_before_its_repeat(gated, kind):
    job = submit(shell_job("true", gated(kind)))
    with Background("gk-dispatch") as daemon:
        wait_until(lambda: lines_in("calls"))
        daemon.stop(signal.SIGKILL)
    with Background("gk-dispatch", "--drain") as second:
        wait_until(lambda: len(lines_in("calls")) == 2)
        assert not is_alive(lines_in("pids")[0])
        Path("go").touch()
        assert second.process.wait() == 0
    assert [line.split()[0] for line in lines_in("calls")] == ["begin", "begin", "end"]
    assert status(job)["state"] == "done"


@pytest.mark.parametrize("kind", ["verifier", "assimilator", "notification"])
def test_a_second_pass_from_cron_leaves_the_call_of_the_first_alone(gk, gated, kind):
    job = submit(shell_job("true", gated(kind)))
    passes = "gk-feed --once; until [ -e calls ]; do gk-dispatch --once; done"
    path = f"{ROOT}/bin:{os.environ['PATH']}"
    with subprocess.Popen(["sh", "-c", passes], env={**os.environ, "PATH": path}):
        try:
            wait_until(lambda: lines_in("calls"))
            gk("gk-dispatch", "--once")
            assert is_alive(lines_in("pids")[0])
        finally:
            Path("go").touch()
    assert [line.split()[0] for line in lines_in("calls")] == ["begin", "end"]
    assert status(job)["state"] == "done"


def test_cancelling_answers_when_a_lost_runners_results_wait_for_the_verifier(gk, gated, tmp_path):
    gated("verifier")
    body = f"[ $1 = 0 ] || {{ echo $PPID > {tmp_path}/runner; exec sleep 600; }}"
    job = submit(shell_job(body, 'Parameters = 3; Arguments = "_PARAM_";'))
    admin("ce set local --slots 1")
    Site().admit()
    Site().store.execute("UPDATE jobs SET mean_seconds = 0.001, samples = 100")  # for one bundle
    with Background("gk-dispatch"):
        wait_until(lambda: lines_in("calls") and lines_in("runner"))
        os.kill(int(lines_in("runner")[0]), signal.SIGKILL)
        gk("gk-cancel", job)
        Path("go").touch()
        wait_until(lambda: status(job)["counts"]["done"] == 1)
    assert status(job)["counts"]["running"] == 0


def test_verdicts_outlast_a_kill(gk, gated):
    gated("verifier", waits="[ $2 = 29 ]")
    job, site = submit(shell_job("true", "Parameters = 30;")), Site()
    with Background("gk-dispatch") as daemon:
        wait_until(lambda: "begin 29" in lines_in("calls") and len(lines_in("calls")) == 59)
        wait_until(lambda: judged(site, job) >= {*range(29)})
        daemon.stop(signal.SIGKILL)
    Path("go").touch()
    drain()
    begun = [int(line.split()[1]) for line in lines_in("calls") if line.startswith("begin")]
    assert sorted(begun) == [*range(30), 29]


def judged(site, job):
    """The workunits that have a verdict or are done. For a moment, one is both."""
    paths = glob.glob(f"{site.layout.bundles}/*/verdicts.*")  # Path.glob fails if a folder goes
    units = workunits.every(site.store, site.look_up(job))
    done = {unit.idx for unit in units if unit.state == workunits.DONE}
    return done.union(*map(verifier.read_verdicts, paths))


def test_half_a_line_is_no_verdict_and_spoils_no_other(tmp_path):
    report = str(tmp_path / "report.0")
    verifier._add_verdict(report, 1, [])
    verifier._add_verdict(report, 23, ["cause", "two\nlines"])
    whole = (tmp_path / "verdicts.0").read_bytes()
    for size in range(len("\n[1]"), len(whole)):
        (tmp_path / "verdicts.0").write_bytes(whole[:size])
        verifier._add_verdict(report, 4, ["bad", ""])
        assert verifier.read_verdicts(report) == {1: [], 4: ["bad", ""]}


def test_cancelling_calls_no_verifier_and_the_next_dispatcher_keeps_the_results(gk, gated, home):
    job = submit(shell_job(f"until [ -e {Path.cwd()}/set ]; do sleep 0.02; done; echo kept"))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    gated("verifier")
    Path("set").touch()
    wait_until(lambda: list(home.glob("bundles/*/report.*")))
    gk("gk-cancel", job)
    assert not lines_in("calls")
    Path("go").touch()
    gk("gk-dispatch", "--drain")
    assert lines_in("calls") == ["begin 0", "end 0"]
    assert gk("gk-output", "--stdout", job, status=None).stdout == "kept\n"


@pytest.mark.parametrize("kind", ["verifier", "assimilator"])
def test_an_interrupted_gk_run_returns_while_its_hook_ends_in_the_background(gk, gated, kind):
    with Background("gk-run", "--output", "out", shell_job("echo kept", gated(kind))) as run:
        wait_until(lambda: lines_in("calls"))
        assert run.stop(signal.SIGINT) == 130
    assert is_alive(lines_in("pids")[0])
    Path("go").touch()
    gk("gk-dispatch", "--drain")
    wait_until(lambda: "end 0" in lines_in("calls"))
    job = gk("gk-status").stdout.splitlines()[1].split()[0]
    assert gk("gk-output", "--stdout", job, status=None).stdout == "kept\n"
    assert lines_in("calls") == ["begin 0", "end 0"]


@pytest.mark.parametrize(
    ("then", "more", "state"),
    [
        ("exit 1", "", "failed"),
        ("true", "", "done"),
        ('ln -s /etc "$PWD"', "", "done"),
        ("true", "Waves = 2;", "failed"),
    ],
)
def test_a_verifier_that_moves_its_folder_is_called_once(gk, tmp_path, then, more, state):
    body = f'echo >> {tmp_path}/calls; mv "$PWD" {tmp_path}/moved; {then}'
    admin("subproject set default --verifier", script("hook", body))
    job = submit(shell_job("echo result", f"RetryCount = 0; {more}"))
    said = drain(status=int(state == "failed")).stderr
    assert (status(job)["state"], len(lines_in("calls"))) == (state, 1)
    if state == "failed":
        assert "moved or removed the result's folder" in said
    else:
        assert stdout_of(job) == ""


def test_a_fault_in_verifying_holds_that_job_alone(gk):
    body = '[ "$(cat stdout)" = good ] || rm -r "$(dirname "$PWD")"'
    admin("subproject set default --verifier", script("hook", body))
    bad, good = (submit(shell_job(f"echo {name}", name=name)) for name in ("bad", "good"))
    assert "the verifier is broken" in drain(status=1).stderr
    assert [status(each)["state"] for each in (bad, good)] == ["held", "done"]


def test_each_wave_is_verified_once_and_a_rejected_one_runs_again_from_its_checkpoint(gk, tmp_path):
    body = f"echo $(cat state) >> {tmp_path}/calls; [ $(wc -l < {tmp_path}/calls) != 2 ]"
    admin("subproject set default --verifier", script("hook", body))
    gk("gk-run", "--output", "out", shell_job("echo $GRIDKIT_WAVE >> state", "Waves = 3;"))
    assert lines_in("calls") == ["1", "1 2", "1 2", "1 2 3"]
    assert lines_in("out/0/state") == ["1", "2", "3"]
