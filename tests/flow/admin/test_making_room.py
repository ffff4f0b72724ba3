"""Purging spares what nobody has, and a full disk can still be cleared."""

import errno
import itertools
import os
import subprocess
from contextlib import nullcontext

import pytest
from minishell import ask
from sites import (
    Background,
    admin,
    assert_nothing_left,
    drain,
    records,
    script,
    shell_job,
    status,
    submit,
    write,
)
from support import wait_until

WITH_A_FILE = ("echo out; echo kept > f", 'OutputSandbox = "f";')


def purged():
    return set(admin("purge --older-than 0s --dry-run").stdout.split())


@pytest.mark.slow
def test_purge_spares_and_names_what_nobody_has_fetched(gk):
    unfetched, fetched, blocked, only_stdout, edg = (
        submit(shell_job(*WITH_A_FILE)) for _ in range(5)
    )
    printed, never_ran = submit(shell_job("echo out")), submit(shell_job("true"))
    gk("gk-cancel", never_ran)
    gk("gk-output", "--dir", "early", unfetched, status=75)
    drain()
    gk("gk-output", fetched)
    gk("gk-output", "--stdout", only_stdout, printed)
    gk("edg-job-get-output", edg)
    write("taken/0/other", "in the way")
    gk("gk-output", "--dir", "taken", blocked, status=2)
    done = admin("purge --older-than 0s")
    assert set(done.stdout.split()) == {fetched, printed, edg, never_ran}
    spared = {unfetched, blocked, only_stdout}
    assert {each["id"] for each in records("gk-status")} == spared <= set(done.stderr.split())
    assert set(admin("purge --older-than 0s --unfetched").stdout.split()) == spared


def test_what_the_minishell_has_only_sent_is_spared():
    admin("scientist add ana")
    admin("grant ana default")
    job = submit("--owner", "ana", shell_job("echo out"))
    drain()
    for options in ("", "--stdout", "--wire", "--wire --stdout"):
        ask("ana", f"output {options} {job}")
    assert purged() == set()
    ask("ana", f"clear {job}")
    assert purged() == {job}


def test_results_that_a_retry_adds_have_not_been_fetched(gk, tmp_path):
    gk("gk-run", shell_job(f"test -e {tmp_path}/mended"), status=1)
    (job,) = purged()
    write("mended", "")
    gk("gk-retry", job)
    drain()
    assert purged() == set()


def test_assimilated_results_are_purged():
    submit(shell_job("echo before there was an assimilator"))
    drain()
    admin("subproject set default --assimilator", script("take", "true"))
    taken = submit(shell_job("echo out", "Parameters = 3;"))
    drain()
    assert purged() == {taken}


@pytest.fixture
def small_disk(home):
    home.mkdir()
    options = "size=40m,nr_inodes=3000,mode=700"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", home], check=True)
    yield
    subprocess.run(["umount", "--lazy", home], check=True)


def fill(home, lacking):
    with pytest.raises(OSError) as raised:
        if lacking == "inodes":
            for _ in itertools.count():
                (home / f"filler{os.urandom(6).hex()}").touch()
        with open(home / "filler", "ab", buffering=0) as filler:
            while filler.write(bytes(1 << 16)):
                pass
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.fulldisk
@pytest.mark.parametrize("lacking", ["bytes", "inodes"])
@pytest.mark.parametrize("daemon", [False, True])
def test_a_full_disk_can_be_cleared(gk, home, small_disk, lacking, daemon):
    erased, old = (submit(shell_job("head -c 100000 /dev/zero")) for _ in range(2))
    drain()
    running = submit(shell_job("sleep 600", "Parameters = 10000;"))
    with Background("gk-dispatch") if daemon else nullcontext():
        if not daemon:
            gk("gk-feed", "--once")
            gk("gk-dispatch", "--once")
        wait_until(lambda: status(running)["counts"]["running"])
        spooled = submit(shell_job("sleep 600"))
        for words in (
            ["gk-status"],
            ["gk-cancel", running, spooled],
            ["gk-erase", erased],
            ["gk-admin", "purge", "--older-than", "0s", "--unfetched"],
        ):
            fill(home, lacking)
            done = gk(*words)
    assert set(done.stdout.split()) == {old, running, spooled}
    for filler in home.glob("filler*"):
        filler.unlink()
    assert records("gk-status") == []
    assert_nothing_left(home)
    assert len(os.listdir(home / "reserve")) >= 4


@pytest.mark.fulldisk
def test_the_reserve_outlasts_large_jobs_on_a_disk_that_keeps_filling(gk, home, small_disk):
    admin("subproject set default --min 100000 --max 100000")
    large = [submit(shell_job("true", "Parameters = 50000;")) for _ in range(2)]
    gk("gk-feed", "--once")
    for name, job in itertools.product([*["gk-status"] * 4, "gk-cancel", "gk-erase"], large):
        fill(home, "bytes")
        gk(name, job)
    assert records("gk-status") == []


@pytest.mark.fulldisk
def test_a_scientist_can_cancel_and_erase_on_a_full_disk(home, small_disk):
    admin("scientist add ana")
    admin("grant ana default")
    job = submit("--owner", "ana", shell_job("true"))
    for verb in ("cancel", "erase"):
        fill(home, "bytes")
        ask("ana", f"{verb} {job}")
    assert records("gk-status") == []


@pytest.mark.fulldisk
def test_a_workunit_that_fills_the_disk_is_held_and_finishes_once_there_is_room(
    gk, home, small_disk
):
    job = submit(shell_job("head -c 50M /dev/zero > spill && rm spill", "RetryCount = 0;"))
    assert "make room" in drain(status=1).stderr
    subprocess.run(["mount", "-o", "remount,size=200m", home], check=True)
    gk("gk-release", job)
    drain()
