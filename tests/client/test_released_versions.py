"""A released client with today's brokers, and today's client with released ones."""

import json

import pytest
from released import Installation
from sites import lines_in, write
from support import run_command

pytestmark = pytest.mark.slow

JOB = 'Executable = "echo"; Arguments = "_PARAM_"; Parameters = 2;'


@pytest.mark.parametrize("released", ["client", "server"])
def test_the_life_of_a_job(gk, brokers, tmp_path_factory, monkeypatch, released):
    old = Installation(tmp_path_factory)
    client, server = (old.run, run_command) if released == "client" else (run_command, old.run)
    if released == "server":
        monkeypatch.setenv("BROKERS_BIN", str(old.folder / "bin"))
    site = {"GRIDKIT_HOME": str(brokers[0].home.with_name("three"))}
    for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
        server("gk-admin", *words.split(), env=site)
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@three ana@gone")
    assert client("gk-match", write("job.jdl", JOB)).stdout == "local\n"
    job = client("gk-submit", "job.jdl").stdout.strip()
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@three")
    client("gk-hold", job)
    client("gk-release", *([job] if released == "client" else ["--state", "held"]))
    server("gk-dispatch", "--drain", env=site)
    for command in ("gk-wait", "gk-log", "gk-queue", "gk-retry", "edg-job-status"):
        client(command, job)
    assert json.loads(client("gk-status", "--json").stdout)["state"] == "done"
    assert "1 done" in client("gk-stats").stdout
    client("gk-output", "--dir", "out", job)
    assert lines_in("out/1/stdout") == ["1"]
    if released == "client":
        assert server("gk-admin", "purge", "--older-than", "0s", env=site).stdout == ""
    if released == "server":
        assert client("gk-output", "--table", job).stdout.endswith(",done,1\n")
        assert "too old" in client("gk-info", status=75).stderr
        assert "unknown option" in client("gk-cancel", "--app", "echo", status=2).stderr
    client("gk-erase", job)
