"""The BOINC agent as a process: while the project hangs, when it is killed, and on an upgrade."""

import os
import threading
from pathlib import Path

import pytest
from released import Installation
from servers.boinc import make_standin_project
from sites import Background, admin, processes_of, script, status, stdout_of, submit, write
from support import HANG_SECONDS, kill_all, run_command, wait_until

from gridkit.backends.activity import longest_hang

pytestmark = pytest.mark.slow


def set_up_site(app, run=run_command):
    run("gk-admin", "subproject", "add", "lab", "--min", 10, "--max", 20)
    run("gk-admin", "app", "add", "lab", "app", script("app", 'cat big; echo "$@"'))
    options = ["--project", app.root, "--app", f"lab/app={app.name}", "--quorum", 1]
    run("gk-admin", "ce", "add", "boinc", "--backend", "boinc", *options)
    write("big", "shared ")


@pytest.fixture
def app(tmp_path, monkeypatch):
    app = make_standin_project(tmp_path / "project", monkeypatch)
    set_up_site(app)
    return app


def jdl(more=""):
    return write("job.jdl", f'Subproject = "lab"; Executable = "app"; InputSandbox = "big"; {more}')


def passes_until(condition):
    def after_a_pass():
        run_command("gk-feed", "--once")
        run_command("gk-dispatch", "--once", status=None)
        return condition()

    wait_until(after_a_pass, HANG_SECONDS)


def hang(home):
    return str(next(filter(None, map(longest_hang, map(str, home.glob("ces/*/activity")))), ""))


def agents(home):
    return [pid for pid, line in processes_of(home).items() if "boinc.agent" in line]


@pytest.mark.parametrize(
    ("tool", "name"), [("mariadb", "BOINC's database"), ("create_work", "BOINC's create_work")]
)
def test_a_hang_is_named_and_holds_up_no_other_ce(app, home, tool, name):
    admin("ce add here --slots 1")
    to_boinc = jdl('Requirements = other.GlueCEInfoLRMSType == "boinc";')
    with Background("gk-dispatch"):
        first = submit(to_boinc)
        wait_until(lambda: app.column("id"))
        (app.root / f"hang-{tool}").touch()
        second = submit(to_boinc)
        wait_until(lambda: hang(home).startswith(f"{name} has not answered"))
        local = submit(write("local.jdl", 'Executable = "/bin/sleep"; Arguments = "600";'))
        wait_until(lambda: status(local)["counts"]["running"])
        run_command("gk-cancel", local)
        assert status(local)["state"] == "cancelled"
        assert hang(home).startswith(name)
        (app.root / f"hang-{tool}").unlink()
        wait_until(lambda: len(app.column("id")) == 2)
        app.work(Path("app").resolve())
        wait_until(lambda: {status(job)["state"] for job in (first, second)} == {"done"})
    wait_until(lambda: not processes_of(home))


def test_kept_results_are_collected_while_the_database_hangs(app, home):
    job = submit(jdl())
    passes_until(lambda: app.column("id"))
    (copy,) = app.take()
    app.compute(copy, Path("app").resolve())
    app.hook.write_text(app.hook.read_text().replace("exec", "NEVER_HANG=1 exec"))
    passes_until(lambda: status(job)["counts"]["running"])
    (app.root / "hang-mariadb").touch()
    passes_until(lambda: hang(home))
    app.assimilate()
    passes_until(lambda: status(job)["state"] == "done")
    assert stdout_of(job) == "shared \n"


def test_a_long_copy_holds_up_neither_another_job_nor_its_own_cancel(app, home):
    endless = submit(jdl())
    admin("ce set boinc --closed yes")
    run_command("gk-feed", "--once")
    (stored,) = (path for path in home.glob(f"jobs/**/{endless}/**/big"))
    stored.unlink()
    os.mkfifo(stored)
    admin("ce set boinc --closed no")
    copying, cancelling = threading.Event(), threading.Event()

    def feed_the_copy():
        with open(stored, "wb", buffering=0) as pipe, pytest.raises(BrokenPipeError):
            copying.set()
            cancelling.wait()
            while True:
                pipe.write(bytes(1 << 16))
                threading.Event().wait(0.005)

    feeder = threading.Thread(target=feed_the_copy, daemon=True)
    feeder.start()
    passes_until(copying.is_set)
    other = submit(jdl())
    passes_until(lambda: app.column("id"))
    run_command("gk-cancel", other)
    wait_until(lambda: app.column("error_mask") == ["16"])
    cancelling.set()
    run_command("gk-cancel", endless)
    feeder.join()
    assert (status(endless)["state"], len(app.column("id"))) == ("cancelled", 1)


def test_max_counts_what_the_agent_has_yet_to_create_and_a_kill_duplicates_nothing(app, home):
    admin("ce set boinc --replication 2")
    (app.root / "hang-create_work").touch()
    job = submit(jdl("Parameters = 15;"))
    passes_until((app.root / "hung-create_work").exists)
    kill_all(agents(home))
    passes_until(lambda: "still running" in run_command("gk-admin", "ce", "list").stderr)
    (app.root / "hang-create_work").unlink()
    passes_until(lambda: not run_command("gk-admin", "ce", "list").stderr)
    assert len(set(app.column("name"))) == len(app.column("name")) == 10
    assert len(os.listdir(home / "bundles")) == 1
    app.work(Path("app").resolve(), [0])
    passes_until(lambda: status(job)["counts"]["done"] == 1)


def test_bundles_that_the_released_version_has_out_finish(tmp_path_factory, tmp_path, monkeypatch):
    old = Installation(tmp_path_factory)
    old.run("gk-admin", "ce", "list")
    app = make_standin_project(tmp_path / "project", monkeypatch, site="unknown")
    set_up_site(app, old.run)
    job = old.run("gk-submit", jdl('Parameters = 2; Arguments = "_PARAM_";')).stdout.strip()
    old.run("gk-feed", "--once")
    old.run("gk-dispatch", "--once")
    app.site = app.column("name")[0].split("-")[1]
    app.work(Path("app").resolve(), [0])
    old.upgrade()
    passes_until(lambda: status(job)["counts"]["done"] == 1)
    app.work(Path("app").resolve())
    passes_until(lambda: status(job)["state"] == "done" and not app.staged())
    assert (stdout_of(job), len(app.column("id"))) == ("shared 0\nshared 1\n", 2)
