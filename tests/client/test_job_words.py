"""Words in the place of ids, gk-retry --set and gk-run --detach, with remote brokers."""

import json

import pytest
from released import Installation
from sites import lines_in, write
from support import run_command

pytestmark = pytest.mark.slow

JOB = 'Executable = "echo"; Arguments = "hello";'


def send(gk, name, *options, more=""):
    return gk("gk-submit", *options, write(f"{name}.jdl", JOB + more)).stdout.strip()


def test_words_mean_only_the_callers_jobs(gk, brokers):
    first, second = send(gk, "one"), send(gk, "two")
    brokers[0].run("gk-submit", "--name", "one", "--", "/bin/true")
    brokers[0].run("gk-feed", "--once")
    for command, word, job in (
        ("gk-status", "last", second),
        ("icivis_status_job", "one", first),
        ("edg-job-status", first[:20], first),
        ("gk-queue", "two", second),
    ):
        shown = gk(command, word).stdout
        assert {each for each in (first, second) if each[:22] in shown} == {job}
    before = len(brokers[0].requests())
    gk("gk-status", first)
    assert len(brokers[0].requests()) == before + 1
    assert gk("gk-erase", "last", "two").stderr.count(second) == 2
    assert json.loads(gk("gk-status", "--json").stdout)["id"] == first


def test_with_several_brokers_nothing_is_destroyed_on_a_guess(gk, brokers, monkeypatch):
    ids = [send(gk, "job", "--broker", each.address) for each in brokers]
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@one ana@two")
    assert ids[1] in gk("gk-status", "last").stdout
    for word in ("last", "job"):
        said = gk("gk-erase", word, status=2).stderr
        assert all(each in said for each in ids)
    brokers[1].fail("down 0")
    gk("gk-erase", "job", status=75)
    gk("gk-erase", "job@ana@two")
    assert json.loads(gk("gk-status", "--json").stdout)["id"] == ids[0]


def test_a_remote_job_is_changed_and_a_detached_one_delivered(gk, brokers, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    path = write("job.jdl", f"{JOB} Requirements = false;")
    job = gk("gk-run", "--detach", "--output", "out", path).stdout.strip()
    assert "ask its administrator" in gk("gk-wait", "--timeout", "0", job, status=75).stderr
    assert "no CE far" in gk("gk-retry", "--set", "SubmitTo=far", job, status=2).stderr
    gk("gk-retry", "--set", "Requirements=1 < 2", "--set", "Deadline=1h", "--state", "queued")
    assert 'Deadline="1h"' in gk("gk-log", job).stdout
    brokers[0].run("gk-dispatch", "--drain")
    gk("gk-wait", "job")
    assert lines_in("out/0/stdout") == ["hello"]


@pytest.mark.parametrize("released", ["client", "server"])
def test_words_work_with_a_released_version(brokers, tmp_path_factory, monkeypatch, released):
    old = Installation(tmp_path_factory)
    client, server = (old.run, run_command) if released == "client" else (run_command, old.run)
    if released == "server":
        monkeypatch.setenv("BROKERS_BIN", str(old.folder / "bin"))
    site = {"GRIDKIT_HOME": str(brokers[0].home.with_name("three"))}
    for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
        server("gk-admin", *words.split(), env=site)
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@three")
    ids = [send(client, "job") for _ in range(2)]
    assert ids[0][:22] in client("gk-erase", "job", status=2).stderr
    if released == "server":
        assert "--set" in client("gk-retry", "--set", "Rank=1", "last", status=2).stderr
    client("gk-erase", "last")
    assert json.loads(client("gk-status", "--json", "job").stdout)["id"] == ids[0]
