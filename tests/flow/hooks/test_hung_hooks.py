"""What hangs or is suspended holds up nobody else, and whoever waits says for what."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sites import Background, admin, script, shell_job, status, submit
from support import ROOT, wait_until

from gridkit.base.unix.locks import Lock, is_locked
from gridkit.flow.site import Site


@pytest.mark.slow
@pytest.mark.parametrize("hook", ["verifier", "assimilator"])
def test_a_hung_hook_is_named_while_other_jobs_run_and_cancel_answers(gk, tmp_path, hook):
    hung = script("hook", f"cd {tmp_path}; touch hangs; while [ -e hangs ]; do sleep 0.05; done")
    admin(f"subproject add slow --timeout 3600 --{hook}", hung)
    job = submit("--subproject", "slow", shell_job("true"))
    with Background("gk-dispatch"):
        wait_until(Path("hangs").exists)
        gk("gk-wait", submit("job.jdl"))
        wait_until(lambda: status(job)["reason"] == f"1 of its results wait for the {hook}")
        gk("gk-cancel", job)
        assert status(job)["state"] == "cancelled"
        Path("hangs").unlink()


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_command_that_has_to_wait_says_for_what(gk):
    job = submit(shell_job("true"))
    with Lock(Site().layout.dispatch_lock):
        drain = Background("gk-dispatch", "--drain", stdout=subprocess.DEVNULL)
        assert "waiting for" in drain.process.stderr.readline()
    assert drain.process.wait() == 0
    drain.stop()
    assert status(job)["state"] == "done"


@pytest.mark.slow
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


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU])
def test_a_process_with_threads_is_suspended_only_once_it_has_let_go(tmp_path, number):
    code = f"""if True:
        import os, signal, threading
        from gridkit.base.unix.locks import Lock
        go = threading.Event()
        def take(): go.wait(); signal.raise_signal({number})
        (thread := threading.Thread(target=take)).start()
        with Lock("{tmp_path}/lock"): go.set(); thread.join()"""
    process = subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, preexec_fn=os.setpgrp)  # noqa: PLW1509
    try:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        assert not is_locked(f"{tmp_path}/lock")
    finally:
        process.kill()
        process.wait()


def test_saying_what_is_waited_for_never_waits_for_a_pager():
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, 1032)))  # F_GETPIPE_SZ
    code = "from gridkit.base.unix.locks import say_waiting; say_waiting('a lock')"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, stderr=writing, timeout=60, check=True)
    os.close(reading)
    os.close(writing)
