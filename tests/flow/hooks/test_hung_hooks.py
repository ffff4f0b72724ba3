"""What hangs or is suspended holds up nobody else, and whoever waits says for what."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from sites import Background, admin, script, shell_job, status, submit
from support import wait_until

from gridkit.base.unix.locks import Lock
from gridkit.flow.site import Site


@pytest.mark.parametrize("hook", ["verifier", "assimilator"])
def test_a_hung_hook_is_named_while_other_jobs_run_and_cancel_answers(gk, tmp_path, hook):
    hung = script("hook", f"touch {tmp_path}/hangs; exec sleep 3600")
    admin(f"subproject add slow --timeout 3600 --{hook}", hung)
    job = submit("--subproject", "slow", shell_job("true"))
    with Background("gk-dispatch"):
        wait_until(Path("hangs").exists)
        gk("gk-wait", submit("job.jdl"))
        wait_until(lambda: status(job)["reason"] == f"1 of its results wait for the {hook}")
        gk("gk-cancel", job)
        assert status(job)["state"] == "cancelled"


def test_a_suspended_gk_run_holds_up_nobody(gk):
    busy = shell_job("true", "Parameters = 100000;", name="busy")
    with Background("gk-run", "--output", "out", busy, start_new_session=True) as run:
        wait_until(lambda: '"running"' in gk("gk-status", "--json").stdout)
        for number in range(3):
            os.killpg(run.process.pid, signal.SIGSTOP)
            try:
                gk("gk-run", "--output", f"out{number}", shell_job("echo ran"))
            finally:
                os.killpg(run.process.pid, signal.SIGCONT)
            assert Path(f"out{number}/0/stdout").read_text() == "ran\n"


def test_a_command_that_has_to_wait_says_for_what(gk):
    job = submit(shell_job("true"))
    with Lock(Site().layout.dispatch_lock):
        drain = Background("gk-dispatch", "--drain", stdout=subprocess.DEVNULL)
        assert "waiting for" in drain.process.stderr.readline()
    assert drain.process.wait() == 0
    drain.stop()
    assert status(job)["state"] == "done"


def test_the_daemon_names_a_fault_and_goes_on_when_it_has_passed(gk, home):
    submit(shell_job("true"))
    gk("gk-dispatch", "--drain")
    (home / "bundles").rmdir()
    (home / "bundles").write_text("a file in the way")
    job = submit("job.jdl")
    with Background("gk-dispatch") as daemon:
        while "Not a directory" not in (line := daemon.process.stderr.readline()):
            assert line
        (home / "bundles").unlink()
        (home / "bundles").mkdir()
        gk("gk-wait", job)
