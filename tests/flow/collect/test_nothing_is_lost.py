"""Crashes, a full disk, and the order in which things reach it."""

import os
import random
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    drain,
    install,
    processes_of,
    records,
    runners_of,
    script,
    shell_job,
    stdout_of,
    submission_of,
    submit,
    tree,
    write,
)
from support import HANG_SECONDS, command_line, run_command, without_delay_notices

from gridkit.base import files
from gridkit.flow.admin import control
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.intake import submit as submitting
from gridkit.flow.site import Site
from gridkit.state.store import Store
from gridkit.state.tables import jobs, workunits

KILLS = int(os.environ.get("GRIDKIT_TEST_KILLS", "220"))
SEED = int(os.environ.get("GRIDKIT_TEST_SEED", "1"))
SIZE = 40


def set_up_jobs():
    """Three kinds of job, in each of which workunit i prints i and returns a file."""
    body = 'sleep 0.01; echo $1 >> mine; [ "$GRIDKIT_WAVE" = 1 ] || tail -1 mine'
    install(script("app.sh", body), least=8, most=24)
    admin("ce set local --slots 3")
    return [
        shell_job(
            body,
            f'Parameters = {SIZE}; Arguments = "_PARAM_"; OutputSandbox = "mine"; Subproject = "lab";',
        ),
        write("script.txt", f"proyecto=lab\nscript=make\nnwus={SIZE}\n"),
        write("waves.txt", f"proyecto=lab\nscript=make\nnwus={SIZE}\nwaves=2\n"),
    ]


def assert_all_delivered_once(home, acknowledged):
    statuses = records("gk-status")
    assert {each["id"] for each in statuses} >= set(acknowledged)
    assert len(acknowledged) >= 3
    run_command("gk-output", "--dir", "out", *(each["id"] for each in statuses))
    for each in statuses:
        waves = 2 if each["name"] == "waves" else 1
        expected = {}
        for at in range(SIZE):
            expected.update(
                {f"{at}/stdout": f"{at}\n", f"{at}/stderr": "", f"{at}/mine": f"{at}\n" * waves}
            )
        assert (each["state"], each["counts"]["done"], each["failures"]) == ("done", SIZE, [])
        assert tree(f"out/{each['id']}") == expected
    db = sqlite3.connect(home / "store.db")
    counted = "SELECT count(*) FROM attempts WHERE verdict = 'done' GROUP BY job, idx, wave"
    assert set(db.execute(counted)) == {(1,)}
    db.close()
    assert_nothing_left(home)
    assert not list(home.glob("jobs/*/unpacked"))


@pytest.mark.slow
def test_everything_is_killed_at_random_moments(gk, home):
    rng = random.Random(SEED)
    kinds = set_up_jobs()
    errors = Path("errors").open("w")  # noqa: SIM115

    def start(name, *args):
        return subprocess.Popen(
            command_line(name, *args), stdout=subprocess.PIPE, stderr=errors, text=True
        )

    names = ["gk-feed", "gk-feed", "gk-dispatch", "gk-dispatch"]
    daemons = [start(name) for name in names]
    acknowledged = [submit(kind) for kind in kinds]
    submitters = []
    killed = dict.fromkeys(["submitter", "daemon", "runner", "starter"], 0)
    while sum(killed.values()) < KILLS or not all(killed.values()):
        time.sleep(rng.uniform(0, 0.06))
        victim = rng.choices(list(killed), [2, 8, 8, 1])[0]
        if victim == "daemon":
            at = rng.randrange(4)
            daemons[at].kill()
            daemons[at].communicate()
            daemons[at] = start(names[at])
        elif victim == "submitter":
            submitters.append(start("gk-submit", rng.choice(kinds)))
            time.sleep(rng.uniform(0.02, 0.25))
            if submitters[-1].poll() is not None:
                continue
            submitters[-1].kill()
        else:
            runners = runners_of(home)
            starters = [
                pid
                for pid, line in processes_of(home).items()
                if "starter" in line and pid not in runners
            ]
            try:
                os.kill(rng.choice(runners if victim == "runner" else starters), signal.SIGKILL)
            except (IndexError, ProcessLookupError):
                if not runners and rng.random() < 0.1:
                    acknowledged.append(submit(rng.choice(kinds)))
                continue
        killed[victim] += 1
    acknowledged += [job for each in submitters for job in each.communicate()[0].split()]
    for daemon in daemons:
        daemon.kill()
        daemon.communicate()
    drain()
    errors.close()
    said = without_delay_notices(Path("errors").read_text())
    assert [line for line in said.splitlines() if " started: " not in line] == []
    assert_all_delivered_once(home, acknowledged)


@pytest.mark.fulldisk
def test_the_disk_fills_at_random_moments(gk, home):
    home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "tmpfs", home], check=True)
    try:
        rng = random.Random(SEED)
        kinds = set_up_jobs()
        acknowledged = [submit(kind) for kind in kinds]
        refusals = 0
        with (
            Background("gk-feed"),
            Background("gk-feed"),
            Background("gk-dispatch"),
            Background("gk-dispatch"),
        ):
            for _ in range(KILLS // 5):
                time.sleep(rng.uniform(0.05, 0.6))
                with open(home / "filler", "wb", buffering=0) as filler:
                    with pytest.raises(OSError, match="No space"):
                        while filler.write(bytes(1 << 20)):
                            pass
                    filler.truncate(filler.tell() - rng.choice([0, 0, 0, 4096, 20000, 100000]))
                tried = gk("gk-submit", rng.choice(kinds), status=None)
                assert (tried.returncode, bool(tried.stdout)) in ((0, True), (75, False))
                acknowledged += tried.stdout.split()
                refusals += tried.returncode == 75
                (home / "filler").unlink()
            gk("gk-wait", *acknowledged, timeout=HANG_SECONDS)
        drain()
        assert refusals > 0
        assert_all_delivered_once(home, acknowledged)
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)


def test_files_are_synced_before_the_store_or_the_user_hears_of_them(gk, home, monkeypatch):
    synced = set()
    real_fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), real_fsync(fd)))
    monkeypatch.setattr(files, "_MOST_SEPARATE_SYNCS", 10**6)
    job = shell_job("mkdir d; echo 1 > d/f; echo 2", 'Parameters = 5; OutputSandbox = "d";')
    site = Site()
    assert site.store.value("PRAGMA synchronous") == 2
    submission = submission_of(site, job)
    synced.clear()
    submitting.accept(site, submission)
    job_id = submission.job.id
    assert synced >= {
        os.stat(path).st_ino for path in (site.spool.path_of(job_id), home / "spool/new")
    }
    checked = set()
    real_exit = Store.__exit__

    def check_then_commit(store, *failure):
        row = jobs.by_id(store, job_id)
        # Once the job is done, another thread is removing its inputs.
        needs_inputs = row and row.unpacked and row.state != "done"
        claimed = [home / f"jobs/{job_id}/unpacked"] if needs_inputs else []
        for unit in workunits.every(store, row) if row else ():
            claimed += home.glob(f"bundles/{unit.bundle}/results/{unit.idx}")
        for path in (each for top in claimed if top.exists() for each in (top, *top.rglob("*"))):
            assert path.stat().st_ino in synced, path
            checked.add(path.name)
        real_exit(store, *failure)

    monkeypatch.setattr(Store, "__exit__", check_then_commit)
    with Dispatcher(site) as dispatcher:
        dispatcher.drain(lambda: True)
    assert checked >= {"job.sh", "f", "d", "stdout", *"01234"}


def test_a_collector_that_dies_after_its_commit_loses_nothing(gk, home, monkeypatch):
    job = submit(shell_job("echo kept"))
    monkeypatch.setattr("gridkit.flow.collect.results.place", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), Dispatcher(Site()) as dispatcher:
        dispatcher.drain(lambda: True)
    assert not list(home.glob("jobs/*/output"))
    assert stdout_of(job) == "kept\n"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_books_stay_right_under_any_order_of_commands(gk, home, seed):
    rng = random.Random(seed)
    admin("subproject set default --min 3 --max 9")
    body = "[ $((GRIDKIT_INDEX % 5)) != 1 ]"
    node = 'n%d = [Executable = "job.sh"; InputSandbox = "job.sh"]'
    kinds = [
        shell_job(body, "Parameters = 25;"),
        shell_job(body, "Parameters = 8; Waves = 3;", name="waves"),
        write(
            "dag.jdl",
            f"Nodes = [{'; '.join(node % at for at in range(5))}]; Dependencies = {{{{n0, {{n1, n2}}}}, {{n1, n3}}}};",
        ),
    ]
    site = Site()
    ids = []
    actions = [
        control.cancel, control.release, control.release, control.erase,
        lambda site, job: control.hold(site, job, imposed=False),
        lambda site, job: control.retry(site, job, cancelled_too=True),
    ]  # fmt: skip
    with Dispatcher(site) as dispatcher:
        for _ in range(50):
            if len(ids) < 3:
                submission = submission_of(site, rng.choice(kinds))
                submitting.accept(site, submission)
                ids.append(submission.job.id)
            dispatcher.drain(iter([True] * rng.randint(0, 4) + [False]).__next__)
            try:
                rng.choice(actions)(site, rng.choice(ids))
            except control.Refused:
                continue
            ids = [job.id for job in site.every_job()]
            for job in jobs.every(site.store):
                assert workunits.recount(site.store, job).items() <= vars(job).items()
                assert (job.ended is not None) == (job.state in jobs.FINAL_STATES)
        for job_id in ids:
            control.retry(site, job_id, cancelled_too=True)
            if not site.look_up(job_id).ended:
                control.release(site, job_id)
        dispatcher.drain(lambda: True)
    outcomes = {(job.name, job.done, job.failed, job.cancelled) for job in site.every_job()}
    assert outcomes <= {("job", 20, 5, 0), ("waves", 6, 2, 0), ("dag", 3, 1, 1)}
    assert_nothing_left(home)
