"""The local CE's starter: how long it stays, and the clean-ups that it takes off the dispatcher."""

import getpass
import os
import signal
from pathlib import Path

from sites import (
    Background,
    admin,
    lines_in,
    processes_of,
    runners_of,
    script,
    shell_job,
    status,
    submit,
    write,
)
from support import run_command, wait_until

from gridkit.backends.interface import BackendPaths
from gridkit.backends.local.backend import LocalBackend


def test_a_running_dispatcher_keeps_one_starter_which_leaves_with_it(home):
    with Background("gk-dispatch"):
        job = submit(shell_job("true"))
        wait_until(lambda: status(job)["state"] == "done")
        (starter,) = wait_until(lambda: only_starter(home))
        job = submit(shell_job("true"))
        wait_until(lambda: status(job)["state"] == "done")
        assert wait_until(lambda: only_starter(home)) == [starter]
    wait_until(lambda: not processes_of(home))


def only_starter(home):
    found = [pid for pid, line in processes_of(home).items() if "local.starter" in line]
    return found if len(found) == 1 else []


def test_a_lost_runners_processes_end_before_the_retry_and_its_scratch_goes(home, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    admin("ce set local --slots 2 --scratch", scratch)
    body = f"""
        cd {tmp_path}
        if [ -e first ]; then
            grep -s State /proc/$(cat first)/status | grep -v -e zombie -e dead > survivor; exit 0
        fi
        echo $$ > first; exec sleep 600"""
    job = submit(shell_job(body))
    with Background("gk-dispatch"):
        wait_until(lambda: lines_in("first"))
        (runner,) = runners_of(home)
        os.kill(runner, signal.SIGKILL)
        wait_until(lambda: status(job)["state"] == "done")
        wait_until(lambda: not os.listdir(scratch))
    assert Path("survivor").read_text() == ""


def test_a_hung_launcher_holds_up_neither_unstaging_nor_other_runners(home, tmp_path):
    job = submit(shell_job("true"))
    run_command("gk-dispatch", "--drain")
    (folder,) = (path.parent for path in home.glob("ces/*/waiting"))
    cache = write("cache/input", "text").parent
    (folder / "caches").mkdir(exist_ok=True)
    (folder / f"caches/{job}:{getpass.getuser()}").symlink_to(cache)
    wait = f"touch {tmp_path}/called; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    launcher = script("launcher", f'{wait}; rm -r "$2"')
    paths = BackendPaths(
        name="local",
        site="",
        folder=str(folder),
        common="",
        bundles="",
        wakeup_folder=str(home / "bells"),
    )
    backend = LocalBackend(paths, {"launcher": [str(launcher)]})
    backend.unstage(job)
    assert backend.staged_jobs() == []
    wait_until(Path("called").exists)
    other = submit(shell_job("true"))
    run_command("gk-dispatch", "--drain")
    assert (status(other)["state"], cache.exists()) == ("done", True)
    Path("go").touch()
    backend.close()
    wait_until(lambda: not cache.exists() and not processes_of(home))


def test_a_runner_takes_the_next_bundle_with_nothing_left_of_the_last(home, tmp_path):
    admin("ce set local --slots 1")
    # Whenever the runner is awake it may have a file open, so they are counted within one sleep.
    body = f"""
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
        turns() {{ grep -e ^State -e ctxt_switches /proc/$PPID/status; }}
        until before=$(turns); set -- /proc/$PPID/fd/*
            [ -z "${{before##*sleeping*}}" ] && [ "$before" = "$(turns)" ]
        do :; done
        echo $PPID $# $(umask) $(ls -A $TMPDIR) >> {tmp_path}/seen; touch $TMPDIR/left"""
    for at in range(3):
        submit(shell_job(body, name=f"job{at}"))
    run_command("gk-feed", "--once")
    run_command("gk-dispatch", "--once")  # which queues them all, so that the runner is never idle
    Path("go").touch()
    wait_until(lambda: not processes_of(home))
    first, *others = lines_in("seen")
    assert others == [first] * 2
