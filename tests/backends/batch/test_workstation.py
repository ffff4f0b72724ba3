"""A workstation's queue, through its scheduler but without ssh."""

import os
import uuid
from pathlib import Path

import pytest
from sites import lines_in, processes_of, script, write
from support import kill_all, wait_until

from gridkit.backends.batch.scheduler import ENDED, JobRefused, JobRequest
from gridkit.backends.batch.workstation import commands, queue
from gridkit.backends.batch.workstation.scheduler import Workstation
from gridkit.base.unix import logind
from gridkit.base.unix.programs import ProgramFailed


class Host:
    def __init__(self, folder):
        self.folder, self.top = folder, folder / "queue"
        self.system = Workstation(self.run, lambda: "me")

    def run(self, _name, *words, stdin=""):
        return commands.run(words, stdin, str(self.top))

    def submit(self, name, body, options=None, **more):
        text = f"{Workstation.SCRIPT_VARIABLES}\ncd {self.folder}\n{body}"
        options = options or {"slots": 1}
        return self.system.submit(JobRequest(options=options, name=name, script=text, **more))

    def statuses(self):
        return {job.name: job.status for job in self.system.jobs()}

    def processes(self):
        found = processes_of(os.environ["GRIDKIT_HOME"])
        return [pid for pid, line in found.items() if "workstation.keeper" in line]


HOLD = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def host(tmp_path):
    yield (made := Host(tmp_path))
    write("go", "")
    wait_until(lambda: not made.processes())


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_jobs_run_in_order_with_nobody_asking_and_then_nothing_stays(host):
    first = host.submit("gk-s-1", "echo $index >> order", indexes=range(3))
    host.submit("gk-s-4", "echo last >> order; echo said; exit 3", log=f"{host.folder}/log+")
    wait_until(lambda: len(lines_in("order")) == 4 and not host.processes())
    assert (lines_in("order"), lines_in("log+0")) == (["0", "1", "2", "last"], ["said"])
    jobs = host.system.jobs()
    assert {job.state for job in jobs} == {ENDED}
    assert sorted(job.indexes[0][0] for job in jobs if job.id == first) == [0, 1, 2]
    assert host.statuses() == {"gk-s-1": "completed", "gk-s-4": "failed"}


def test_cancel_ends_the_whole_tree_and_what_waits_never_starts(host):
    running = host.submit("gk-s-1", f"env -i setsid sleep 60 & echo $! > pid; {HOLD}")
    waiting = host.submit("gk-s-2", "touch ran")
    (pid,) = wait_until(lambda: lines_in("pid"))
    host.system.cancel([waiting, running, "1.0", "../x"])
    wait_until(lambda: set(host.statuses().values()) == {"cancelled"})
    assert not is_alive(pid)
    assert not os.path.exists("ran")


def test_a_job_whose_supervisor_is_killed_has_ended_and_the_queue_goes_on(host):
    host.submit("gk-s-1", f"echo $$ > pid; {HOLD}")
    host.submit("gk-s-2", "true")
    (pid,) = wait_until(lambda: lines_in("pid"))
    kill_all(host.processes())
    wait_until(lambda: host.statuses() == {"gk-s-1": "killed", "gk-s-2": "completed"})
    wait_until(lambda: not is_alive(pid))


def test_a_reboot_ends_a_job_at_once_and_another_host_of_the_home_sees_none(host, monkeypatch):
    made = queue.HostQueue(str(host.top))
    made.make()
    name = f"{made.add(queue.HostRequest(name='gk-s-1'))}.0"
    os.rename(f"{made.waiting}/{name}", f"{made.running}/{name}")
    monkeypatch.setattr(queue, "boot_id", lambda: "later")
    assert host.statuses() == {"gk-s-1": "rebooted"}
    monkeypatch.setattr(queue, "text_of", lambda _: "another machine")
    assert host.statuses() == {}


def test_two_sites_share_no_gpu_and_other_work_passes_and_sees_none(host):
    ids = [f"GPU-{uuid.uuid4()}"]
    options, say = {"slots": 2, "gpus": ids}, 'echo "[$CUDA_VISIBLE_DEVICES]" >> given'
    host.submit("gk-a-1", f"{say}; {HOLD}", options, gpus=1)
    wait_until(lambda: lines_in("given"))
    host.submit("gk-b-1", say, options, gpus=1)
    host.submit("gk-b-2", say, options)
    wait_until(lambda: host.statuses()["gk-b-2"] == "completed")
    reasons = {job.name: job.reason for job in host.system.jobs() if job.reason}
    assert reasons == {"gk-b-1": "it waits for a free GPU"}
    write("go", "")
    wait_until(lambda: host.statuses()["gk-b-1"] == "completed")
    assert lines_in("given") == [f"[{ids[0]}]", "[]", f"[{ids[0]}]"]
    with pytest.raises(JobRefused, match="it has 1 GPU, and RequestGPUs is 2"):
        host.submit("gk-b-3", say, options, gpus=2)


@pytest.mark.parametrize("said", ["", "[[1]]", '{"host": 1}', '[["x", 0, "", "", "", 1]]', "7"])
def test_a_senseless_answer_is_a_failure(said):
    system = Workstation(lambda *_, **__: said, lambda: "me")
    for ask in (system.jobs, system.queues):
        with pytest.raises(ProgramFailed, match="the workstation answered"):
            ask()


def test_a_host_that_kills_at_logout_needs_lingering(host, tmp_path, monkeypatch):
    script("bin/busctl", "echo b true; echo as 0; echo 'as 1 \"nobody-else\"'")
    script("bin/systemd-run", f'echo "$1 $2" >> {tmp_path}/scopes; shift 4; exec "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_SESSION_ID", "3")
    monkeypatch.setattr(logind, "_LINGERING", str(tmp_path))
    monkeypatch.setattr(logind, "_is_killed_at_logout", logind._is_killed_at_logout.__wrapped__)
    with pytest.raises(ProgramFailed, match="loginctl enable-linger"):
        host.system.rehearse(JobRequest(options={}))
    write(logind._user(), "")
    host.submit("gk-s-1", "echo > ran")
    wait_until(lambda: os.path.exists("ran"))
    assert lines_in("scopes") == ["--user --scope"]


def test_slots_are_a_ces_own_whatever_its_other_options(host):
    host.submit("gk-s-1", HOLD, ce="one")
    host.submit("gk-s-2", "true", {"slots": 1, "poll": 2}, ce="one")
    host.submit("gk-s-3", "true", ce="two")
    wait_until(lambda: host.statuses()["gk-s-3"] == "completed", 20)
    assert host.statuses()["gk-s-2"] == "waiting"
