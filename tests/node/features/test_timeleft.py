import functools
import http.server
import json
import subprocess
import sys
import threading
import time

import pytest
from node.nodes import features
from support import command_line

from gridkit.node.features.timeleft import TimeLeft

NOW = int(time.time())
FAR = 10**6  # so that the time which the tests take is lost in rounding


@pytest.fixture
def given(tmp_path, monkeypatch):
    def set_up(job, machine=None, place="machine"):
        environment = {
            "JOBFEATURES": "" if job is None else features(tmp_path / "job", **job),
            "MACHINEFEATURES": features(tmp_path / place, **machine or {}),
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return TimeLeft(environment)

    return set_up


@pytest.mark.parametrize(
    ("job", "machine", "first", "left"),
    [
        ({"jobstart": NOW - FAR, "wall_limit": 3 * FAR}, {"shutdowntime": ""}, "wall_limit", 2),
        ({"jobstart_secs": f"\ufeff{NOW}\r", "wall_limit_secs": "1e6"}, {}, "wall_limit", 1),
        ({"jobstart": NOW, "cpu_limit_secs": 8 * FAR, "allocated_cpu": 4}, {}, "cpu_limit", 2),
        (
            {"jobstart": NOW, "shutdowntime_job": NOW + FAR},
            {"shutdowntime": 0},
            "shutdowntime_job",
            1,
        ),
        ({"jobstart": NOW, "wall_limit": 9 * FAR}, {"shutdowntime": NOW + FAR}, "shutdowntime", 1),
        (None, {"shutdowntime": NOW - FAR}, "shutdowntime", 0),
    ],
)
def test_the_first_limit_holds(given, job, machine, first, left):
    reading = given(job, machine)
    assert (reading.doubt, reading.first_limit()) == ("", first)
    assert round(reading.seconds() / FAR, 2) == left


@pytest.mark.parametrize(
    ("job", "machine", "place", "score"),
    [
        ({"hs06_job": 30, "allocated_cpu": 2}, {"hs06": 80, "total_cpu": 8}, "m", 15),
        ({}, {"hs06": 80, "total_cpu": 8}, "etc/machinefeatures", 10),
        ({"hs06_job": 30, "allocated_cpu": 2, "shutdowntime_job": "soon"}, {}, "m", 15),
        ({}, {"hs06": 80, "jobslots": 4}, "m", 20),
        ({}, {"hs06": 9}, "etc/machinefeatures", 9),
        ({"jobstart": NOW}, {"hs06": 9}, "m", 9),
        ({"jobstart_secs": NOW}, {"hs06": 80}, "m", None),
    ],
)
def test_a_score_is_used_only_when_its_meaning_is_certain(given, job, machine, place, score):
    assert given(job, machine, place).score_per_core() == score


@pytest.mark.parametrize("job", [None, {}, {"jobstart": NOW, "wall_limit": "soon"}])
def test_unknown_is_not_unlimited(gk, given, job):
    given(job)
    assert gk("gk-timeleft", status=75).stdout == "unknown\n"


def test_need_answers_by_exit_status(gk, given):
    given({"jobstart": NOW})
    assert (gk("gk-timeleft").stdout, gk("gk-timeleft", "--need", "99d").stdout) == (
        "unlimited\n",
        "",
    )
    given({"wall_limit": 86400})
    gk("gk-timeleft", "--need", "2h")
    gk("gk-timeleft", "--need", "2d", status=1)
    gk("gk-timeleft", "--need", "1", "--hs06", status=75)


def test_features_at_a_url(gk, given, tmp_path, monkeypatch):
    given(
        {"jobstart_secs": NOW, "wall_limit_secs": FAR, "allocated_cpu": 2},
        {"hs06": 80, "total_cpu": 8},
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("job", "machine"):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setenv(f"{name.upper()}FEATURES", url)
        record = json.loads(gk("gk-timeleft", "--json").stdout)
        server.shutdown()
    assert (record["state"], record["ends"]) == ("limited", {"wall_limit": NOW + FAR})
    assert round(record["hs06_seconds"] / FAR) == 20
    assert "refused" in gk("gk-timeleft", status=75).stderr


def test_the_cpu_time_of_the_whole_job_counts(given):
    given({"jobstart": NOW, "cpu_limit": 100.2})
    burn = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.3: pass'"
    job = [
        "sh",
        "-c",
        f'{burn}; sh -c \'"$@"; exit\' - "$@"; exit',
        "-",
        *command_line("gk-timeleft"),
    ]
    assert 90 < int(subprocess.check_output(job)) < 100
