"""Caps on cores and disk, and one version of an app for each job."""

import os
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    campaign,
    drain,
    install,
    lines_in,
    processes_of,
    records,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    write,
)
from support import wait_until


def add_ana(caps):
    admin("ce set local --slots 4")
    admin(f"scientist add ana {caps}")
    admin("grant ana default")


def stored(home):
    return sum(path.stat().st_size for path in (home / "jobs").rglob("*") if path.is_file())


def test_a_scientists_jobs_together_keep_to_their_cores_and_say_so(gk, tmp_path):
    add_ana("--max-cores 2")
    body = f"cd {tmp_path}; echo >> started; until [ -e go ]; do sleep 0.02; done"
    first, second = (submit("--owner", "ana", shell_job(body, "Parameters = 3;")) for _ in "ab")
    wide = submit("--owner", "ana", shell_job("true", "CpuNumber = 3;", name="wide"))
    with Background("gk-dispatch"):
        wait_until(lambda: len(lines_in("started")) >= 2)
        gk("gk-wait", submit(shell_job("true", name="other")))
        assert len(lines_in("started")) == 2
        assert status(second)["reason"] == "ana's workunits use 2 of the 2 cores of their cap"
        write("go", "")
        gk("gk-wait", first, second)
    assert status(wide)["reason"] == "it asks for 3 cores, and ana's cap is 2"


@pytest.mark.parametrize("small_first", [0, 3, 30])
@pytest.mark.parametrize("from_cron", [False, True])
@pytest.mark.slow
def test_results_stop_near_the_disk_cap(gk, home, small_first, from_cron):
    add_ana("--max-disk 2M")
    body = f"[ $1 -lt {small_first} ] || head -c 200000 /dev/zero > out"
    job = submit("--owner", "ana", shell_job(body, 'Parameters = 70; Arguments = "_PARAM_";'))
    for _ in range(3 * from_cron):
        gk("gk-feed", "--once")
        gk("gk-dispatch", "--once")
        wait_until(lambda: not processes_of(home))
    drain(status=1)
    assert 2 << 20 <= stored(home) < 4 << 20
    assert "have reached the disk cap" in status(job)["reason"]
    admin("scientist set ana --max-disk 1G")
    drain()
    assert status(job)["counts"]["done"] == 70


def test_one_result_over_the_whole_cap_is_not_kept(gk, home):
    add_ana("--max-disk 1M")
    job = submit("--owner", "ana", shell_job("head -c 3000000 /dev/zero > out"))
    assert "its results are over the disk cap" in drain(status=1).stderr
    assert (status(job)["state"], stored(home) < 1 << 20) == ("failed", True)


@pytest.mark.slow
def test_a_scripts_files_count_against_the_disk_cap(gk, home):
    each = "head -c 100000 /dev/zero > f$i; echo '{\"inputs\": [\"'f$i'\"]}'"
    install("/bin/true", f"for i in $(seq $1 $(($1 + $2 - 1))); do {each}; done", 100, 200)
    admin("scientist add ana --max-disk 2M")
    admin("grant ana lab")
    job = campaign(200, "--owner", "ana")
    drain(status=1)
    assert stored(home) < 3 << 20
    assert "have reached the disk cap" in status(job)["reason"]
    admin("scientist set ana --max-disk 1G")
    drain()
    assert status(job)["bytes"] < 100_000


def replace_in_place(path):
    before = os.stat(path)
    Path(path).write_text(Path(path).read_text().replace("v1", "v2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_by_rename(path):
    write("new", Path(path).read_text().replace("v1", "v2"), executable=True).rename(path)


def start_and_pause(gk, tmp_path):
    """A job whose first workunit is done and whose second waits, with more queued behind it."""
    admin("ce set local --slots 1")
    pause = f"cd {tmp_path}; touch waits; until [ -e go ]; do sleep 0.02; done"
    admin("app add default solver", script("v1", f'[ "$1" != 1 ] || {{ {pause}; }}; echo v1'))
    job = submit(write("job.jdl", 'Executable = "solver"; Arguments = "_PARAM_"; Parameters = 6;'))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(Path("waits").exists)
    return job


@pytest.mark.slow
@pytest.mark.parametrize("replace", [replace_in_place, replace_by_rename])
def test_a_job_is_held_when_its_version_is_gone_and_its_release_is_logged(gk, tmp_path, replace):
    job = start_and_pause(gk, tmp_path)
    replace("v1")
    write("go", "")
    assert "began with" in drain(status=1).stderr
    assert (status(job)["state"], set(stdout_of(job, status=75).split())) == ("held", {"v1"})
    gk("gk-release", job)
    drain()
    assert stdout_of(job).split()[2:] == ["v2"] * 4
    assert [each["event"] for each in records("gk-log", job)].count("version changed") == 1


@pytest.mark.slow
def test_a_job_keeps_its_app_when_the_setting_changes_or_the_same_file_is_installed(gk, tmp_path):
    job = start_and_pause(gk, tmp_path)
    admin("app set default solver", script("v2", "echo v2"))
    write("copy", Path("v1").read_text(), executable=True).rename("v1")
    write("go", "")
    later = submit("job.jdl")
    drain()
    assert (stdout_of(job), stdout_of(later)) == ("v1\n" * 6, "v2\n" * 6)


@pytest.mark.slow
def test_another_hold_does_not_accept_a_new_script(gk):
    install(maker="yes v1 | head -n $2", least=1, most=2)
    job = campaign(6)
    gk("gk-feed", "--once")
    gk("gk-hold", job)
    replace_by_rename("make.sh")
    gk("gk-release", job)
    assert "the version of the script make that it began with is gone" in drain(status=1).stderr
    gk("gk-release", job)
    drain()
    assert stdout_of(job).split() == ["v1"] * 2 + ["v2"] * 4


def test_a_job_with_no_results_is_retried_with_the_mended_app(gk):
    admin("app add default solver", script("v1", "exit 3"))
    job = submit(write("job.jdl", 'Executable = "solver";'))
    drain(status=1)
    admin("app set default solver", script("v2", "echo v2"))
    gk("gk-retry", job)
    drain()
    assert stdout_of(job) == "v2\n"
