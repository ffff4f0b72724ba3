import os
import subprocess
import time

import pytest
from node.nodes import Node, keys_in

from gridkit.base.errors import NotAllowed
from gridkit.node import system
from gridkit.node.features import jobfolders
from gridkit.node.features.job import Allocation
from gridkit.node.settings import JobSettings

DAY = 86400


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.delenv("MACHINEFEATURES", raising=False)
    return Node(tmp_path)


@pytest.fixture
def jobfeatures(gk, node):
    return lambda words, **how: gk("gk-jobfeatures", *words.split(), "--config", "node.conf", **how)


def test_both_generations_of_keys_and_nothing_stale(jobfeatures, tmp_path):
    options = "--start 1800000000 --wall 3600 --cpu 2h --cores 4 --memory 2G --swap 0"
    assert jobfeatures(f"write --dir a/b --job-id 7 {options}").stdout == f"{tmp_path}/a/b\n"
    common = {"job_id": "7", "jobstart": "1800000000", "jobstart_secs": "1800000000"}
    assert keys_in(tmp_path / "a/b") == {
        **common,
        "wall_limit": "3600",
        "wall_limit_secs": "3600",
        "allocated_cpu": "4",
        "cpu_limit": "7200",
        "cpu_limit_secs": "7200",
        "hs06_job": "40",
        "max_rss_bytes": str(2 << 30),
        "max_swap_bytes": "0",
    }
    jobfeatures("write --dir a/b --job-id 7 --start 1800000000 --wall 0")
    assert keys_in(tmp_path / "a/b") == {**common, "allocated_cpu": "1", "hs06_job": "10"}


def test_the_default_folder_is_named_by_the_job_and_removed(jobfeatures, node):
    assert jobfeatures("write --job-id 12[3].pbs").stdout == f"{node.jobs}/12_3.pbs\n"
    assert node.keys("12_3.pbs")["job_id"] == "12[3].pbs"
    jobfeatures("remove --job-id 12[3].pbs")
    assert os.listdir(node.jobs) == []


@pytest.mark.parametrize("job_id", ["..", "a/../b", "$(id)"])
def test_an_id_cannot_be_a_path_or_a_command(jobfeatures, job_id):
    assert "is not a job id" in jobfeatures(f"write --job-id {job_id}", status=2).stderr


def test_a_link_in_place_of_a_key_is_replaced_and_not_followed(jobfeatures, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/jobstart").symlink_to(tmp_path / "victim")
    jobfeatures("write --dir job --job-id 7")
    assert not (tmp_path / "victim").exists()


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A link in a shared folder. This process takes itself for root, and the link for a user's."""
    (tmp_path / "victim").mkdir()
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o1777)
    link = tmp_path / "shared/jobs"
    link.symlink_to(tmp_path / "victim")
    real = os.lstat

    def lstat(path):
        fields = list(real(path))
        fields[4] = 4100 if str(path) == str(link) and fields[0] >> 12 == 0o12 else 0
        return os.stat_result(fields)

    monkeypatch.setattr(os, "lstat", lstat)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return link


def test_root_neither_writes_nor_removes_through_a_planted_link(planted, tmp_path):
    (tmp_path / "victim/7").mkdir()
    with pytest.raises(NotAllowed):
        jobfolders.make_safely(f"{planted}/8")
    jobfolders.remove_job(str(planted), "7")
    assert jobfolders.sweep(str(planted)) == []
    jobfolders.claim_parent(str(planted))
    assert (os.listdir(planted), os.listdir(tmp_path / "victim")) == ([], ["7"])


def test_a_shared_folder_named_by_mistake_is_refused_and_not_moved(planted):
    with pytest.raises(NotAllowed):
        jobfolders.claim_parent(str(planted.parent))
    assert planted.is_symlink()


def test_a_sweep_takes_only_what_cannot_be_running(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "boot_time", lambda: time.time() - 20 * DAY)
    jobs = {"over": (3, DAY), "long": (3, 5 * DAY), "unlimited": (3, None), "old": (8, None)}
    jobs.update(rebooted=(21, 99 * DAY), suspended=(3, DAY), new=(0, 1))
    for name, (days, wall) in jobs.items():
        job = Allocation(job_id=name, wall=wall)
        jobfolders.write_job(f"{tmp_path}/{name}", job, None, JobSettings())
        os.utime(tmp_path / name / "job_id", (0, time.time() - days * DAY))
    (tmp_path / "not-ours").mkdir()
    marked = {"JOBFEATURES": f"{tmp_path}/suspended"}
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=-1, env=marked) as running:
        os.write(running.stdin.fileno(), b".")
        running.stdout.read(1)
        swept = jobfolders.sweep(str(tmp_path))
    assert [os.path.basename(each) for each in swept] == ["old", "over", "rebooted"]
    assert len(os.listdir(tmp_path)) == 5
