"""Submitting, dispatching and fetching as separate commands."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import tarfile
import time
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    await_last_bundle,
    drain,
    lines_in,
    processes_of,
    records,
    runners_of,
    shell_job,
    status,
    stdout_of,
    submit,
    tree,
    write,
)
from support import command_line, wait_until, without_delay_notices

from gridkit.flow.site import Site
from gridkit.state.tables import bundles, jobs

ECHO = 'Executable = "/bin/echo"; Arguments = "_PARAM_"; Parameters = %d;'


def counts(**given):
    return {"unsent": 0, "running": 0, "done": 0, "failed": 0, "cancelled": 0, **given}


def test_the_life_of_a_job(gk, home):
    submitted = gk("gk-submit", write("job.jdl", ECHO % 5))
    job = submitted.stdout.strip()
    assert (submitted.stdout, submitted.stderr) == (job + "\n", "")
    with tarfile.open(home / f"spool/new/{job}.tar.gz") as tar:
        assert tar.extractfile("job.jdl").read().decode() == ECHO % 5
    seen = status(job)
    assert (seen["name"], seen["state"], seen["total"], seen["counts"]) == (
        "job",
        "queued",
        5,
        counts(),
    )
    gk("gk-output", "--dir", "early", job, status=75)
    gk("gk-wait", "--timeout", "0", job, status=75)
    gk("gk-feed", "--once")
    assert status(job)["counts"] == counts(unsent=5)
    assert (drain().stdout, gk("gk-wait", "-", stdin=f"# ids\r\n{job}\r\n").stdout) == ("", "")
    assert (status(job)["state"], status(job)["counts"]) == ("done", counts(done=5))
    for _ in range(2):
        gk("gk-output", "--dir", "out", job)
    assert tree("out") == {
        f"{at}/{name}": text
        for at in range(5)
        for name, text in (("stdout", f"{at}\n"), ("stderr", ""))
    }
    events = [each["event"] for each in records("gk-log", job)]
    assert (events[0], events.count("attempt"), events[-1]) == ("submitted", 5, "done")
    assert_nothing_left(home)


def test_output_does_not_overwrite_other_data_or_hide_lost_results(gk, home):
    first, second = submit(write("a.jdl", ECHO % 1)), submit(shell_job("echo other"))
    drain()
    gk("gk-output", "--dir", "out", first)
    assert "--force" in gk("gk-output", "--dir", "out", second, status=2).stderr
    assert lines_in("out/0/stdout") == ["0"]
    gk("gk-output", "--dir", "both", first, second)
    assert lines_in(f"both/{second}/0/stdout") == ["other"]
    shutil.rmtree(home / f"jobs/{first}/output")
    assert "were removed" in gk("gk-output", "--dir", "again", first, status=1).stderr


def test_submitting_twice_with_one_token_makes_one_job(gk):
    job = write("job.jdl", ECHO % 2)
    first = submit("--token", "nightly", job)
    drain()
    assert submit("--token", "nightly", job) == first != submit("--token", "other", job)
    assert [each["state"] for each in records("gk-status")] == ["done", "queued"]


@pytest.mark.slow
def test_higher_priority_goes_first_and_can_be_changed(gk, tmp_path):
    admin("ce set local --slots 1")
    ids = {
        name: submit(
            "--priority", priority, shell_job(f"echo {name} >> {tmp_path}/order", name=name)
        )
        for name, priority in (("low", -1), ("mid", 0), ("high", 5), ("late", 0), ("moved", -9))
    }
    gk("gk-priority", 9, ids["late"])
    gk("gk-priority", "--place", 3, ids["moved"])
    expected = ["late", "high", "moved", "mid", "low"]
    (queue,) = records("gk-queue")
    assert ([job["name"] for job in queue["jobs"]], queue["next"]) == (expected, ids["late"])
    drain()
    assert lines_in("order") == expected


@pytest.mark.slow
def test_an_unmatched_job_waits_says_why_and_runs_when_a_ce_appears(gk):
    job = submit(write("job.jdl", ECHO % 3 + "Requirements = other.HasGpu;"))
    assert "other.HasGpu" in drain(status=1).stderr
    assert status(job)["state"] == "waiting"
    assert "other.HasGpu" in gk("gk-status", job).stdout
    gk("gk-wait", job, status=1)
    admin("ce add gpu --attribute HasGpu=true")
    drain()
    assert (stdout_of(job), status(job)["reason"]) == ("0\n1\n2\n", "")


@pytest.mark.slow
def test_workunits_that_match_nothing_do_not_hold_back_those_that_do(gk):
    job = submit(write("job.jdl", ECHO % 6 + "Requirements = _PARAM_ % 2 == 0 || other.Odd;"))
    drain(status=1)
    assert (status(job)["state"], status(job)["counts"]) == ("waiting", counts(done=3, unsent=3))
    admin("ce set local --attribute Odd=true")
    drain()
    assert stdout_of(job) == "0\n1\n2\n3\n4\n5\n"


@pytest.mark.slow
def test_a_costly_expression_holds_that_job_alone(gk):
    chain = "".join(f"a{n} = a{n + 1} + a{n + 1};" for n in range(60))
    costly = submit(
        write(
            "costly.jdl",
            ECHO % 1 + chain + "a60 = other.GlueCEInfoTotalCPUs; Requirements = a0 > 0;",
        )
    )
    fine = submit(write("job.jdl", ECHO % 1))
    assert "limit" in drain(status=1).stderr
    assert (status(costly)["state"], status(fine)["state"]) == ("held", "done")


@pytest.mark.slow
def test_a_job_expires(gk):
    expiry = int(time.time()) + 3600
    job = submit(write("job.jdl", ECHO % 3 + f"Requirements = false; ExpiryTime = {expiry};"))
    drain(status=1)
    site = Site()
    assert (site.look_up(job).state, site.look_up(job).expires) == ("waiting", expiry)
    jobs.change(site.store, site.look_up(job), expires=expiry - 3600)  # an hour passes
    gk("gk-dispatch", "--once")
    assert (status(job)["state"], status(job)["reason"]) == ("failed", "request expired")


@pytest.mark.slow
def test_nothing_starts_after_its_expiry_though_it_was_queued(gk, tmp_path):
    admin("ce set local --slots 1")
    job = submit(shell_job(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done", name="first"))
    late = submit(write("job.jdl", ECHO % 3))
    site = Site()
    jobs.change(site.store, site.admitted(late), expires=time.time() + 3600)
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    # An hour passes: the time moves back, in the store and in the queued bundles.
    jobs.change(site.store, site.look_up(late), expires=1)
    queued = bundles.out(site.store, site.look_up(late).key)
    assert queued
    for folder in (each.folder for each in queued):
        write(folder.manifest_path, json.dumps({**vars(folder.manifest()), "expires": 1}))
    write("go", "")
    wait_until(lambda: not runners_of(site.layout.home))
    drain(status=1)
    assert (status(job)["state"], status(late)["counts"]) == ("done", counts(cancelled=3))


@pytest.mark.slow
def test_closing_the_last_ce_makes_a_started_job_wait_and_say_why(gk):
    admin("ce set local --vo a,b --vo c")
    assert records("gk-admin", "ce", "list")[0]["vos"] == ["a", "b", "c"]
    job = submit("--vo", "b", write("job.jdl", ECHO % 3))
    gk("gk-feed", "--once")
    site = Site()
    jobs.change(site.store, site.admitted(job), checked=1)
    admin("ce set local --closed yes")
    assert "Production" in drain(status=1).stderr
    assert status(job)["state"] == "waiting"


@pytest.mark.slow
def test_several_jobs_keep_their_order_when_they_are_placed(gk):
    ids = [submit(write("job.jdl", ECHO % 1)) for _ in range(3)]
    gk("gk-priority", "--place", 1, *ids[1:])
    assert [job["id"] for job in records("gk-queue")[0]["jobs"]] == [*ids[1:], ids[0]]


@pytest.mark.slow
def test_cancel_ends_a_process_group_that_ignores_sigterm(gk, home, tmp_path):
    admin("ce set local --slots 2")
    job = submit(
        shell_job(f"trap '' TERM; sleep 600 & echo up >> {tmp_path}/up; wait", "Parameters = 5;")
    )
    unstarted = submit(write("job.jdl", ECHO % 2))
    gk("gk-cancel", unstarted)
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: len(lines_in("up")) == 2)
    assert (status(job)["state"], status(job)["counts"]) == ("running", counts(running=2, unsent=3))
    gk("gk-cancel", job)
    assert (status(job)["state"], status(job)["counts"]) == ("cancelled", counts(cancelled=5))
    gk("gk-wait", job, unstarted, status=1)
    assert_nothing_left(home)
    assert "--cancelled" in gk("gk-retry", unstarted, status=1).stderr
    gk("gk-retry", "--cancelled", unstarted)
    drain()
    assert stdout_of(unstarted) == "0\n1\n"


@pytest.mark.slow
def test_cron_alone_keeps_the_slots_full_and_is_silent(gk, home, tmp_path):
    job = submit(shell_job(f"echo x >> {tmp_path}/ran", "Parameters = 300;"))
    passes = [gk("gk-feed", "--once"), gk("gk-dispatch", "--once")]
    wait_until(lambda: len(lines_in("ran")) == 300 and not processes_of(home))
    passes.append(gk("gk-dispatch", "--once"))
    assert {each.stdout + each.stderr for each in passes} == {""}
    assert status(job)["state"] == "done"
    assert_nothing_left(home)


def test_a_daemon_takes_up_a_new_job_and_stops_cleanly(gk, home):
    with Background("gk-dispatch") as daemon:
        wait_until(lambda: list(home.glob("bells/*")))
        job = submit(write("job.jdl", ECHO % 3))
        gk("gk-wait", job)
        await_last_bundle(home)
        assert daemon.stop() == 0
        logged = without_delay_notices(daemon.stderr).splitlines()
        assert [line.split()[2] for line in logged] == ["started:", "stopped"]
    assert_nothing_left(home)


@pytest.mark.slow
def test_a_lost_runner_costs_one_attempt_and_leaves_no_process(gk, home, tmp_path):
    job = submit(
        shell_job(f"echo up >> {tmp_path}/up; [ $(wc -l < {tmp_path}/up) = 2 ] || sleep 600")
    )
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: lines_in("up"))
    os.kill(*runners_of(home), signal.SIGKILL)
    drain()
    attempts = [each for each in records("gk-log", job) if each["event"] == "attempt"]
    assert [each["cause"] for each in attempts] == ["the runner was lost", ""]
    assert_nothing_left(home)


@pytest.mark.slow
def test_retry_runs_only_what_failed(gk, tmp_path):
    body = f"echo $1 >> {tmp_path}/runs; [ $(($1 % 3)) != 0 -o -e {tmp_path}/fixed ] || {{ echo bad $1 >&2; exit $(($1 / 6 + 1)); }}"
    job = submit(shell_job(body, 'Parameters = 8; Arguments = "_PARAM_";'))
    drain(status=1)
    assert status(job)["failures"] == [
        {"cause": "exit status 1", "count": 2, "workunits": [0, 3], "detail": "bad 0"},
        {"cause": "exit status 2", "count": 1, "workunits": [6], "detail": "bad 6"},
    ]
    assert [each["status"] for each in records("gk-status", "--workunits", job)] == [
        1,
        0,
        0,
        1,
        0,
        0,
        2,
        0,
    ]
    gk("gk-output", "--dir", "out", job)
    stdout_of(job, status=1)
    Path("fixed").touch()
    gk("gk-retry", job)
    drain()
    assert sorted(lines_in("runs")[8:]) == ["0", "3", "6"]
    assert (status(job)["counts"], status(job)["failures"]) == (counts(done=8), [])
    gk("gk-output", "--dir", "out", job)
    assert set(tree("out").values()) == {""}


def test_hold_release_and_erase(gk, home):
    job = submit(write("job.jdl", ECHO % 3))
    gk("gk-hold", job)
    assert "held" in drain(status=1).stderr
    gk("gk-release", job)
    drain()
    assert "has ended" in gk("gk-hold", job, status=1).stderr
    gk("gk-erase", job)
    assert "there is no job" in gk("gk-status", job, status=2).stderr
    assert not list(home.rglob(f"*{job}*"))
    with sqlite3.connect(home / "store.db") as db:
        for table in ("jobs", "workunits", "attempts", "events"):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


@pytest.mark.parametrize(
    "name", ["gk-status", "gk-wait", "gk-cancel", "gk-output", "gk-log", "gk-queue"]
)
def test_an_unknown_id_is_bad_input(gk, name):
    assert "../x" in gk(name, "../x", status=2).stderr


def test_newer_formats_are_refused_by_name(gk, home):
    gk("gk-feed", "--once")
    (home / "spool/FORMAT").write_text("2\n")
    assert "spool format 2 comes from a newer gridkit" in gk("gk-status", status=2).stderr
    (home / "spool/FORMAT").write_text("1\n")
    db = sqlite3.connect(home / "store.db")
    db.execute("PRAGMA user_version = 99")
    db.close()
    assert "store format 99 comes from a newer gridkit" in gk("gk-status", status=2).stderr


def test_a_store_that_belongs_to_another_host_is_refused(gk, home):
    gk("gk-feed", "--once")
    (home / "store.host").write_text("elsewhere\n")
    assert "belongs to the host elsewhere" in gk("gk-status", status=77).stderr


def test_a_damaged_archive_costs_only_its_own_job(gk, home):
    broken, fine = (submit(write("job.jdl", ECHO % 1)) for _ in range(2))
    archive = home / f"spool/new/{broken}.tar.gz"
    archive.chmod(0o600)
    archive.write_bytes(archive.read_bytes()[:40])
    assert "damaged" in drain(status=1).stderr
    assert status(fine)["state"] == "done"
    gk("gk-erase", broken)


def test_names_stay_text_and_a_closed_pipe_is_silent(gk):
    submit(write("job.jdl", ECHO % 1 + r'JobName = "a\033[2Jb\nc";'))
    assert gk("gk-status").stdout.splitlines()[1].endswith("a?[2Jb?c")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        command_line("gk-status"), stdout=writer, stderr=subprocess.PIPE, check=False
    )
    os.close(writer)
    assert done.stderr == b""


def test_it_works_in_crons_bare_environment_and_odd_paths(gk, tmp_path):
    bare = {"HOME": str(tmp_path / "a home [é]"), "LC_ALL": "C"}
    write("my jobs/año 1.txt", "café\n")
    job = write(
        "my jobs/job.jdl", 'Executable = "/bin/cat"; Arguments = "*.txt"; InputSandbox = "a*.txt";'
    )
    gk("gk-run", "--output", "out", job, env=bare)
    assert lines_in("out/0/stdout") == ["café"]
    assert Path(bare["HOME"], ".local/state/gridkit").stat().st_mode & 0o777 == 0o700
