"""Large inputs and outputs on a file system that can clone, which is a real XFS."""

import os
import shutil
from pathlib import Path

import pytest
from servers.loop_disk import LoopDisk
from sites import admin, drain, shell_job, status, submit

MEGABYTES = 40
SANDBOX = 'InputSandbox = {"job.sh", "data"}; OutputSandbox = "out";'

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() or not shutil.which("mkfs.xfs", path="/usr/sbin:/sbin"),
        reason="it takes root and mkfs.xfs",
    ),
]


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The bytes of data/large. The current folder and the home are on XFS."""
    with LoopDisk(tmp_path, 500, can_clone=True) as disk:
        monkeypatch.setenv("GRIDKIT_HOME", str(disk.folder / "home"))
        monkeypatch.chdir(disk.folder)
        os.mkdir("data")
        Path("data/large").write_bytes(data := os.urandom(MEGABYTES << 20))
        yield data


def used_megabytes():
    os.sync()
    disk = os.statvfs(".")
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize >> 20


def test_only_the_new_output_takes_room(gk, data):
    before = used_megabytes()
    gk("gk-run", "--output", "results", shell_job("cat data/large | cat > out", SANDBOX))
    assert Path("results/0/out").read_bytes() == data
    assert MEGABYTES <= used_megabytes() - before < 1.5 * MEGABYTES
    gk("gk-erase", "last")
    assert os.listdir("home/spool/clones") == []


def test_a_cloned_input_is_fixed_at_submission_and_in_a_backup(gk, data, monkeypatch):
    os.utime("data/large", (1e9, 1e9))
    job = submit(shell_job("cp data/large out; stat -c %Y data/large", SANDBOX))
    with open("data/large", "r+b") as file:
        file.write(b"changed")
    admin("backup", "copy")
    shutil.rmtree("home")
    monkeypatch.setenv("GRIDKIT_HOME", os.path.abspath("copy"))
    drain()
    gk("gk-output", "--dir", "results", job)
    assert Path("results/0/out").read_bytes() == data
    assert Path("results/0/stdout").read_text() == "1000000000\n"


@pytest.mark.usefixtures("data")
def test_a_damaged_clone_holds_its_job_and_a_stray_one_is_removed():
    job = submit(shell_job("cp data/large out", SANDBOX))
    (clone,) = Path("home/spool/clones").glob("*/0")
    with open(clone, "r+b") as file:
        file.write(b"changed")
    drain(status=None)
    assert (status(job)["state"], status(job)["counts"]["done"]) == ("held", 0)
    assert f"{clone} has changed" in status(job)["reason"]
    stray = Path("home/spool/clones/20270101-0000000000000.0a0a0a0a")
    stray.mkdir()
    admin("check", status=None)
    assert (stray.exists(), clone.exists()) == (False, True)
