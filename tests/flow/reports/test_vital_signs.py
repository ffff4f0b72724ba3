"""What an administrator is paged for, in the metrics, in `attention` and in the daemon's log."""

import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from backends.batch_beds import QUICK
from servers.slurm_standins import StandIns
from sites import Background, admin, records, submit, write
from support import PATIENCE, run_command, wait_until

from gridkit.flow import heartbeat
from gridkit.flow.reports.statistics import gather
from gridkit.flow.site import Site


def metric(name):
    text = run_command("gk-stats", "--prometheus").stdout
    return float(re.findall(rf"(?m)^gridkit_{re.escape(name)} (.*)", text)[0])


def attention():
    return {row["kind"]: row["reason"] for row in records("gk-stats", "attention")}


@pytest.mark.slow
def test_the_last_pass_and_the_longest_wait(gk):
    assert (metric("dispatcher_last_pass_timestamp_seconds"), attention()) == (0, {})
    job = submit(write("job.jdl", 'Executable = "/bin/true"; Requirements = false;'))
    assert "none is running" in attention()["dispatcher"]
    began = int(time.time())
    gk("gk-dispatch", "--once")
    assert metric("dispatcher_last_pass_timestamp_seconds") >= began
    Site().store.execute("UPDATE jobs SET submitted = submitted - 7 * 3600")
    assert 7 * 3600 <= metric("oldest_waiting_job_age_seconds") < 8 * 3600
    assert "7 hours ago" in attention()["overdue"] and "dispatcher" not in attention()
    gk("gk-hold", job)
    assert metric("oldest_waiting_job_age_seconds") == 0


def test_a_daemon_that_makes_no_pass(gk, home):
    layout = Site().layout
    heartbeat.attend(layout, heartbeat.DISPATCHER, once=False)
    heartbeat.note_pass(layout)
    assert attention() == {}
    os.utime(home / "feeding/.dispatcher.finished", (0, time.time() - 3600))
    assert "running, but the last pass was" in attention()["dispatcher"]
    assert "running, but" in gk("gk-report").stdout


def test_a_disk_that_is_nearly_full(gk, monkeypatch):
    site = Site()
    for free, kinds in ((210, []), (190, ["disk"])):
        disk = SimpleNamespace(f_frsize=1 << 20, f_blocks=1000, f_bavail=free)
        monkeypatch.setattr(os, "statvfs", lambda _, disk=disk: disk)
        figures = gather(site, None, 3600)
        assert figures["health"][0]["free_bytes"] == free << 20
        assert [row["kind"] for row in figures["attention"]] == kinds


@pytest.mark.slow
def test_the_daemon_logs_its_life_and_a_ce_that_goes_down_and_up(gk, home):
    cluster = StandIns(Path.cwd() / "slurm").install(bells=str(home / "bells"))
    shared, log = Path.cwd() / "disk/shared", Path("log")
    with log.open("a") as file, Background("gk-dispatch", stderr=file):
        wait_until(lambda: metric("dispatcher_last_pass_timestamp_seconds"))
        admin("ce add farm --backend slurm --shared", shared, "--commands", cluster.folder, *QUICK)
        wait_until(lambda: "farm: is up" in log.read_text())
        cluster.set(fault="unreachable")
        wait_until(lambda: metric('ce_up{ce="farm"}') == 0)
        assert attention()["down"] in log.read_text()
        cluster.set(fault="")
        wait_until(lambda: metric('ce_up{ce="farm"}') == 1)
        admin("ce remove farm")
        wait_until(lambda: "farm: was removed" in log.read_text())
    lines = [line.split(" ", 2)[2] for line in log.read_text().splitlines()]
    assert lines[0].startswith("started: version") and lines[-1].startswith("stopped by SIGTERM")
    assert lines[-3:-1] == ["farm: is up", "farm: was removed"]


def test_a_log_that_cannot_be_written_stops_nothing(gk):
    with open("/dev/full", "w") as full, Background("gk-dispatch", stderr=full):
        gk("gk-wait", "--timeout", PATIENCE, submit(write("job.jdl", 'Executable = "/bin/true";')))
