import os
import signal

import pytest
from sites import Background, drain, lines_in, processes_of, records, script, status, submit, write
from support import ROOT, wait_until

from gridkit.flow.hooks.notifier import RETRY_AFTER
from gridkit.flow.site import Site
from gridkit.state.tables import registry


@pytest.fixture
def configure(gk, home):
    """Sets up the notification `tell`, whose script runs in the test's folder."""
    Site()

    def configure(body, more=""):
        path = script("my tools/tell", f"cd {os.getcwd()}\n{body}")
        write(home / "gridkit.conf", f'[notify tell]\ncommand = "{path}" "a;b"\n{more}')

    return configure


def job(*options, more='Notify = "tell";'):
    return submit(*options, write("job.jdl", f'Executable = "/bin/echo"; {more}'))


def events(job_id):
    logged = records("gk-log", job_id)
    return [f"{each['event']}: {each['detail']}" for each in logged if "notif" in each["event"]]


@pytest.mark.slow
def test_it_runs_when_a_job_is_held_ends_or_is_cancelled(gk, configure):
    configure('echo "$* [$GRIDKIT_REASON] $(cat "$GRIDKIT_HOME"/jobs/$2/output/*/*/0/*)" >> told')
    ends, cancelled = job(more='Notify = {"tell"}; Arguments = "hello";'), job()
    gk("gk-hold", ends)
    gk("gk-cancel", cancelled)
    gk("gk-dispatch", "--once")
    gk("gk-release", ends)
    drain()
    assert set(lines_in("told")) == {
        f"a;b {ends} held [held on request] ",
        f"a;b {cancelled} cancelled [] ",
        f"a;b {ends} done [] hello",
    }
    assert events(ends) == ["notified: tell (held)", "notified: tell (done)"]


def test_the_example_mails_the_address_in_the_profile(gk, home, monkeypatch):
    with Site().store as store:
        registry.add(store, registry.Scientist, "ana", email="ana@example.org")
        registry.grant(store, "ana", "default")
        registry.install(store, registry.APP, "default", "app", "/bin/true")
    write(home / "gridkit.conf", f"[notify mail]\ncommand = '{ROOT}/conf/examples/notify/mail'")
    sendmail = script("bin/sendmail", f'{{ echo "$*"; cat; }} > {os.getcwd()}/sent')
    monkeypatch.setenv("PATH", f"{sendmail.parent}:{os.environ['PATH']}")
    submit("--owner", "ana", write("job.txt", "app=app\nname=$(id)\nnotify=mail"))
    drain()
    assert {"-i -- ana@example.org", "$(id): done"} <= set(lines_in("sent"))


def test_a_name_that_the_site_lacks_is_refused(gk, configure):
    configure("true")
    for text, cause in (
        ('Executable = "/bin/true"; Notify = "tel";', "no notification tel; did you mean tell?"),
        ('Executable = "/bin/true"; Notify = "/bin/date";', "it has tell"),
        ('Nodes = {[Executable = "/bin/true"; Notify = "tell"]};', "not to a node"),
    ):
        assert cause in gk("gk-submit", write("job.jdl", text), status=2).stderr


def test_one_that_fails_is_logged_retried_and_given_up(gk, configure):
    configure("echo try >> tries; echo no route >&2; exit 4")
    job_id = job()
    drain()
    assert events(job_id) == ["notification failed: tell (done): exit status 4\nno route"]
    store = Site().store
    store.execute("UPDATE notices SET due = 0, tries = ?", len(RETRY_AFTER))
    drain()
    assert events(job_id)[1].startswith("notification given up")
    assert len(lines_in("tries")) == 2
    assert [row["kind"] for row in records("gk-stats", "attention")] == ["unnotified"]
    gk("gk-erase", job_id)
    assert store.value("SELECT count(*) FROM notices") == 0


def test_one_that_hangs_stalls_nothing_and_runs_again_after_a_crash(configure, home):
    configure("echo $2 >> told; exec sleep 600")
    first = job()
    with Background("gk-dispatch") as dispatcher:
        wait_until(lambda: lines_in("told"))
        other = job(more="")
        wait_until(lambda: status(other)["state"] == "done")
        dispatcher.stop(signal.SIGKILL)
    configure("echo $2 >> told", "timeout = 1m")
    drain()
    assert lines_in("told") == [first, first]
    assert events(first) == ["notified: tell (done)"]
    assert not any("sleep" in line for line in processes_of(home).values())
