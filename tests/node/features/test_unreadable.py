"""Features that cannot be read are unknown to every reader, and never "no shutdown"."""

import http.server
import os
import shutil
import threading
import time

import pytest
from node.nodes import features
from sites import drain, shell_job, status, stdout_of, submit, write
from support import command_line

from gridkit.node.features import source
from gridkit.node.features.timeleft import FOR_EVER, TimeLeft
from gridkit.node.runner.limits import NodeLimits

NOW = int(time.time())
DAMAGE = {
    "gone": lambda key: key.parent.rmdir(),
    "broken link": lambda key: key.symlink_to("nowhere"),
    "pipe": os.mkfifo,
    "folder": os.mkdir,
    "words": lambda key: key.write_text("soon"),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBFEATURES", features(tmp_path / "job", jobstart=NOW))
    monkeypatch.setenv("MACHINEFEATURES", features(tmp_path / "machine"))
    return tmp_path / "machine"


@pytest.mark.parametrize("damage", DAMAGE)
def test_in_a_folder(gk, machine, damage):
    assert TimeLeft(os.environ).doubt == ""
    DAMAGE[damage](machine / "shutdowntime")
    done = gk("gk-timeleft", status=75)
    assert (done.stdout, str(machine) in done.stderr) == ("unknown\n", True)


def test_a_node_may_have_no_features_but_not_hidden_ones(machine, tmp_path, monkeypatch):
    monkeypatch.delenv("MACHINEFEATURES")
    for name in ("MACHINE_2011", "MACHINE_2016"):
        monkeypatch.setattr(source, name, str(tmp_path / name))
    assert TimeLeft(os.environ).doubt == ""
    (tmp_path / "MACHINE_2016").symlink_to("unmounted")
    assert "has no features" in TimeLeft(os.environ).doubt


@pytest.mark.parametrize(
    ("answers", "is_known"),
    [
        ({"total_cpu": (200, 1, b"8")}, True),
        ({"shutdowntime": (200, 0, b"")}, True),
        ({}, False),
        ({"total_cpu": (200, 1, b"8"), "shutdowntime": (200, 10, b"")}, False),
        ({"total_cpu": (200, 1, b"8"), "shutdowntime": (403, 0, b"")}, False),
    ],
)
def test_at_a_url(machine, monkeypatch, answers, is_known):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            code, length, body = answers.get(self.path[1:], (404, 0, b""))
            self.send_response(code)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MACHINEFEATURES", f"http://127.0.0.1:{server.server_port}")
        doubt = TimeLeft(os.environ).doubt
        server.shutdown()
    assert (not doubt) == is_known


def test_a_runner_keeps_a_shutdown_until_it_reads_that_there_is_none(machine, monkeypatch):
    monkeypatch.delenv("JOBFEATURES")
    features(machine, shutdowntime=NOW + 10**6)
    limits = NodeLimits()

    def left():
        limits._stale_at = 0
        return limits.seconds_left()

    shutil.rmtree(machine)
    assert left() <= 10**6 and left() <= 10**6
    machine.mkdir()
    assert left() == FOR_EVER


@pytest.mark.parametrize("variable", ["MACHINEFEATURES", "JOBFEATURES"])
def test_a_workunit_and_its_owner_are_told(gk, machine, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{machine}/gone")
    job = submit(shell_job(" ".join(map(str, command_line("gk-timeleft"))) + " || true"))
    drain()
    assert stdout_of(job) == "unknown\n"
    (warning,) = status(job)["warnings"]
    assert "time left was unknown" in warning["cause"]


def test_a_hook_passes_on_a_named_folder_that_is_gone(gk, tmp_path, monkeypatch):
    write("node.conf", f"[jobs]\nfolder = {tmp_path}/jobs\nmachinefeatures = {tmp_path}/gone\n")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    said = gk("gk-jobfeatures", "hook", "--config", "node.conf", "slurm", "export").stdout
    assert f"export MACHINEFEATURES={tmp_path}/gone\n" in said
