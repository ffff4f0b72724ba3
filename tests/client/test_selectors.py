"""Selecting jobs by owner, subproject, app and state."""

import pytest
from minishell import ask
from sites import admin, records, script, submit, write


def names(*options):
    return " ".join(each["name"] for each in records("gk-status", *options))


@pytest.fixture(params=["local", "remote"])
def ids(request, brokers, monkeypatch):
    """ana has a (echo, done), b (cat, failed), and c (echo) and d (cat in lab), both queued."""
    one = brokers[0]
    for words in ("subproject add lab", "grant ana lab", "app add lab cat /bin/cat", "scientist add ben", "grant ben default"):  # fmt: skip
        one.run("gk-admin", *words.split())
    write("echo", 'Executable = "echo";')
    write("cat", 'Executable = "cat"; Arguments = "missing"; RetryCount = 0;')
    ids = {"a": submit("--name", "a", "echo"), "b": submit("--name", "b", "cat")}
    one.run("gk-dispatch", "--drain", status=1)
    ids.update(c=submit("--name", "c", "echo"), d=submit("--name=d", "--subproject=lab", "cat"))
    submit("--broker", "ben@one", "--name", "bens", "echo")
    if request.param == "remote":
        return ids
    monkeypatch.delenv("GRIDKIT_BROKER")
    monkeypatch.setenv("GRIDKIT_HOME", str(one.home))
    return {name: job[:22] for name, job in ids.items()}


@pytest.mark.slow
def test_selecting_and_acting(ids, gk):
    def done(command, *options, **more):
        return gk(command, "--owner", "ana", *options, **more).stdout.splitlines()

    assert names("--owner", "ben") == ("" if "@" in ids["a"] else "bens")
    assert (" ben " in gk("gk-status").stdout) == ("@" not in ids["a"])
    assert names("--app", "cat") == "b d"
    assert names("--app", "lab/cat") == names("--subproject", "lab") == "d"
    assert names("--state", "done,failed", "--state=queued", ids["a"], ids["d"]) == "a d"
    assert done("gk-hold", "--app", "echo") == [f"held {ids['c']}"]
    assert done("gk-release") == [f"released {ids['c']}"]
    assert "nothing was done" in gk("gk-release", "--state", "held").stderr
    assert done("gk-cancel", "-", stdin="") == []
    assert done("gk-cancel") == [f"cancelled {ids[name]}" for name in "cd"]
    assert done("gk-retry") == [f"retried {ids['b']}"]
    assert done("gk-retry", "--cancelled", "--subproject", "lab") == [f"retried {ids['d']}"]
    assert names("--state", "cancelled") == "c"


def test_a_missing_or_mistaken_selector_changes_nothing(brokers, gk):
    job = submit(write("job.jdl", 'Executable = "echo";'))
    for options in ([], ["--owner", ""], ["--state", "runing"]):
        gk("gk-cancel", *options, status=2)
    site = {"GRIDKIT_HOME": str(brokers[0].home)}
    for request in ("cancel", "cancel --owner", "cancel --state=runing"):
        ask("ana", request, env=site, status=2)
    assert "nothing was done" in ask("ana", "cancel --app cat", env=site).stderr
    assert ask("ana", "hold --app echo", env=site).stdout == f"held {job[:22]}\n"
    assert ask("ana", "status --state queued", env=site).stdout == ""


def test_the_administrators_hold_replaces_the_owners(brokers, gk):
    job = submit(write("job.jdl", 'Executable = "echo";'))
    gk("gk-hold", job)
    brokers[0].run("gk-hold", "--broker", "local", "--owner", "ana")
    gk("gk-release", "--state", "held", status=77)


@pytest.mark.slow
def test_a_scripts_job_is_selected_by_the_apps_that_it_chose(gk):
    for app in ("first", "chosen", "alias"):
        admin(f"app add default {app} /bin/echo")
    for name, line in (("chooses", '{"app": "chosen"}'), ("plain", "1")):
        admin(f"script add default {name}", script(name, f"echo '{line}'"))
        submit("--name", name, write("job.jdl", f"script={name}\nnwus=1\n"))
    assert names("--app", "first") == ""
    for step in (["gk-feed", "--once"], ["gk-dispatch", "--drain"]):
        gk(*step)
        selected = [names("--app", app) for app in ("first", "chosen", "alias")]
        assert selected == ["plain", "chooses", ""]
