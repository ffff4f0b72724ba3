"""Jobs that the released version stored still finish, with the results that it would have given."""

import json
import os
import signal
from pathlib import Path

import pytest
from backends.batch_beds import QUICK
from released import Installation
from servers.batch_standins import CANCELLED, RUNNING, WAITING
from servers.slurm_standins import StandIns
from sites import processes_of, script, shell_job, tree, write
from support import HANG_SECONDS, kill_all, wait_until

pytestmark = pytest.mark.slow

TWO = 'Parameters = 2; Arguments = "_PARAM_";'


class Cluster(StandIns):
    def start_waiting(self):
        """Start the batch jobs that were submitted under the setting `waits`."""
        with self._lock():  # an agent may be submitting one just now
            self.set(waits=False)
        for job in self.jobs().values():
            if job["state"] == WAITING and job["reason"] and not os.fork():
                try:
                    self._run(job)
                finally:
                    os._exit(1)


class OldSite:
    """A site of the released version, and what each of its jobs must give in the end."""

    def __init__(self, installation, home, backend):
        self.installation, self.run, self.home = installation, installation.run, home
        self.expected = {}
        self.cluster = None
        self.run("gk-admin", "ce", "remove", "local")
        options = ["--slots", 2]
        if backend == "slurm":
            self.cluster = Cluster(Path.cwd() / "slurm")
            StandIns(self.cluster.folder).install(bells=str(home / "bells"))
            options = ["--shared", Path.cwd() / "shared", "--commands", self.cluster.folder, *QUICK]
        self.run("gk-admin", "ce", "add", "ce", "--backend", backend, *options)

    def submit(self, jdl, files):
        """`files` are the results that are not empty, by their paths."""
        job = self.run("gk-submit", jdl).stdout.strip()
        self.expected[job] = files
        return job

    def passes_until(self, condition):
        wait_until(lambda: self.one_pass() or condition(), HANG_SECONDS)

    def one_pass(self):
        self.run("gk-feed", "--once")
        self.run("gk-dispatch", "--once")

    def statuses(self, *jobs):
        lines = self.run("gk-status", "--json", *jobs).stdout.splitlines()
        return list(map(json.loads, lines))

    def is_idle(self):
        if self.cluster:
            return all(job["state"] != RUNNING for job in self.cluster.jobs().values())
        return not processes_of(self.home)

    def kill_runners(self):
        for job_id, job in self.cluster.jobs().items() if self.cluster else ():
            if job["state"] == RUNNING:
                self.cluster.end(job_id, "NODE_FAIL", signal.SIGKILL)

        def none_is_left():
            left = processes_of(self.home)
            kill_all(left)
            return not left

        wait_until(none_is_left)

    def assert_all_finish(self):
        if self.cluster:
            self.cluster.start_waiting()
        drained = self.run("gk-dispatch", "--drain", status=None)
        states = {each["name"]: each["state"] for each in self.statuses(*self.expected)}
        assert states == dict.fromkeys(states, "done"), drained.stderr
        self.run("gk-output", "--dir", "out", *self.expected)
        for job, files in self.expected.items():
            assert {path: text for path, text in tree(f"out/{job}").items() if text} == files
        assert self.run("gk-admin", "check").stdout == ""
        assert os.listdir(self.home / "bundles") == []


@pytest.fixture(params=["local", "slurm"])
def site(request, tmp_path_factory, home):
    site = OldSite(Installation(tmp_path_factory), home, request.param)
    yield site
    for job_id in site.cluster.jobs() if site.cluster else ():
        site.cluster.end(job_id, CANCELLED)


def for_both(path, text):
    return {f"{at}/{path}": text.replace("N", str(at)) for at in range(2)}


def submit_lax_job(site, name, first="true"):
    """One that leans on the released rules: a missing output, unset variables, base names."""
    write("data/in.txt", "shared\n")
    body = f'{first}; mkdir deep; echo "$1 [$2] [$EMPTY] $(cat data/in.txt)" > deep/out.txt'
    more = f"""Parameters = 2; Arguments = "_PARAM_ x$NOT_SET"; Environment = {{"EMPTY=$NOT_SET"}};
        InputSandbox = {{"{name}.sh", "data"}}; OutputSandbox = {{"deep/out.txt", "never.txt"}};"""
    return site.submit(shell_job(body, more, name), for_both("out.txt", "N [x] [] shared\n"))


def submit_waves(site, name, first="true"):
    body = f'{first}; echo "$1 $GRIDKIT_WAVE" >> log'
    jdl = shell_job(body, f"{TWO} Waves = 3;", name)
    return site.submit(jdl, for_both("log", "N 1\nN 2\nN 3\n"))


def submit_dag(site):
    script("make.sh", "echo made > made")
    text = """Type = "dag"; Dependencies = {{first, second}}; Nodes = [
        first = [Description = [Executable = "make.sh"; InputSandbox = "make.sh"; OutputSandbox = "made"]];
        second = [Description = [Executable = "/bin/cat"; Arguments = "made"; InputSandbox = "node:first/made"]]];"""
    return site.submit(write("dag.jdl", text), {"0/made": "made\n", "1/stdout": "made\n"})


def test_jobs_at_rest(site, tmp_path):
    submit_lax_job(site, "done")
    failed = submit_lax_job(site, "failed", f"[ -e {tmp_path}/mended ] || exit 3")
    broken = submit_waves(site, "broken", f"[ $GRIDKIT_WAVE = 1 -o -e {tmp_path}/mended ] || exit")
    site.run("gk-dispatch", "--drain", status=1)
    held = submit_lax_job(site, "held")
    site.run("gk-hold", held)
    submit_lax_job(site, "fed")
    site.run("gk-feed", "--once")
    submit_lax_job(site, "spooled")
    submit_waves(site, "spooled-waves")
    submit_dag(site)
    site.installation.upgrade()
    states = [each["state"] for each in site.statuses(failed, broken, held)]
    assert states == ["failed", "failed", "held"]
    Path("mended").touch()
    site.run("gk-retry", failed, broken)
    site.run("gk-release", held)
    site.assert_all_finish()


@pytest.mark.parametrize("runners", ["at work", "killed", "ended"])
def test_jobs_in_bundles(site, tmp_path, runners):
    stall = f"touch {tmp_path}/stalled.$1; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    submit_waves(site, "running", f"[ $GRIDKIT_WAVE != 2 ] || {{ {stall}; }}")
    site.passes_until(lambda: len(list(tmp_path.glob("stalled.*"))) == 2)
    if site.cluster:
        site.cluster.set(waits="Priority")
    submit_lax_job(site, "queued")
    if site.cluster:
        jobs = site.cluster.jobs
        site.passes_until(lambda: any(job["reason"] == "Priority" for job in jobs().values()))
    else:
        site.passes_until(lambda: list(site.home.glob("ces/*/waiting/*")))
    if runners == "killed":
        site.kill_runners()
    elif runners == "ended":  # and nothing has collected their reports
        Path("go").touch()
        wait_until(site.is_idle)
    site.installation.upgrade()
    if runners == "at work":
        # A new job gets today's rules, though the released starter is the one that is there.
        write("notes", "shared\n")
        jdl = shell_job('echo "$1" >> notes', f'{TWO} InputSandbox = {{"new.sh", "notes"}};', "new")
        site.submit(jdl, for_both("notes", "shared\nN\n"))
        site.one_pass()
        assert not site.is_idle()
    Path("go").touch()
    site.assert_all_finish()
