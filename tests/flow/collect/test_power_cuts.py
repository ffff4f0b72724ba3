"""A power cut loses nothing that was reported. The site and the user's folders are on one image."""

import os
import random
import shlex
import subprocess
import sys
import time
from pathlib import Path

import minishell
import pytest
from servers.loop_disk import LoopDisk
from sites import (
    admin,
    assert_nothing_left,
    drain,
    lines_in,
    processes_of,
    shell_job,
    status,
    submit,
    tree,
    write,
)
from support import command_line, kill_all, run_command, wait_until

pytestmark = pytest.mark.powercut

SEED = int(os.environ.get("GRIDKIT_TEST_SEED", "1"))
WORK = 'mkdir -p deep; seq "$1" 3000 > deep/numbers; echo "workunit $1"'


def sweep(count, more="", body=WORK, name="job"):
    attributes = f'Parameters = {count}; Arguments = "_PARAM_"; OutputSandbox = "deep"; {more}'
    return shell_job(body, attributes, name)


def results_of(count):
    files = {}
    for at in range(count):
        files[f"{at}/deep/numbers"] = "".join(f"{n}\n" for n in range(at, 3001))
        files |= {f"{at}/stdout": f"workunit {at}\n", f"{at}/stderr": ""}
    return files


class Machine:
    def __init__(self, disk):
        self.disk, self.folder, self.home = disk, disk.folder, disk.folder / "home"

    def end_processes(self):
        def none_is_left():
            left = processes_of(self.home)
            kill_all(left)
            return not left

        wait_until(none_is_left)

    def crash(self, *, after_a_commit=True):
        if after_a_commit:
            self.disk.commit_journal()
        self.disk.cut_power()
        self.end_processes()
        self.disk.restart()

    def assert_finishes(self, expected):
        drain()
        for job, files in expected.items():
            assert status(job)["state"] == "done"
            run_command("gk-output", "--dir", f"out-{job}", job)
            assert tree(f"out-{job}") == files
        assert_nothing_left(self.home)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    with LoopDisk(tmp_path) as disk:
        machine = Machine(disk)
        monkeypatch.setenv("GRIDKIT_HOME", str(machine.home))
        (tmp_path / "scratch").mkdir()
        admin("ce set local --slots 2 --scratch", tmp_path / "scratch")
        yield machine
        machine.end_processes()


@pytest.fixture(params=[False, True], ids=["names lost", "names kept"])
def crash(request, machine):
    return lambda: machine.crash(after_a_commit=request.param)


@pytest.fixture(params=["local", "remote"])
def broker(request, machine, tmp_path, monkeypatch):
    """The options that reach the site."""
    if request.param == "local":
        return []
    admin("scientist add ana")
    admin("grant ana default")
    monkeypatch.setenv("BROKERS", str(tmp_path))
    monkeypatch.setenv("GRIDKIT_SSH", shlex.join([sys.executable, "-S", minishell.__file__]))
    (tmp_path / "one").symlink_to(machine.home)
    return ["--broker", "ana@one"]


def finished(count, broker=()):
    admin("app add default work", write("work", f"#!/bin/sh\n{WORK}\n", executable=True))
    text = (
        f'Executable = "work"; Parameters = {count}; Arguments = "_PARAM_"; OutputSandbox = "deep";'
    )
    job = submit(*broker, write("work.jdl", text))
    drain()
    return job


def one_pass():
    run_command("gk-feed", "--once")
    run_command("gk-dispatch", "--once")


def wait_for(path):
    return f"while [ ! -e {Path(path).resolve()} ]; do sleep 0.02; done"


def test_a_cut_drops_what_was_not_synced(machine):
    write(machine.folder / "named", "data")
    machine.disk.commit_journal()
    write(machine.folder / "unnamed", "data")
    machine.crash(after_a_commit=False)
    assert (machine.folder / "named").read_text() == ""
    assert not (machine.folder / "unnamed").exists()


@pytest.mark.parametrize("count", [2, 20])  # a sync for each file, and one for the file system
def test_output_outlives_the_erased_job(gk, machine, crash, broker, count):
    job = finished(count, broker)
    gk("gk-output", "--dir", machine.folder / "new/folders/out", job)
    gk("gk-erase", job)
    crash()
    assert tree(machine.folder / "new/folders/out") == results_of(count)


def test_output_that_replaces_an_earlier_copy_is_whole(gk, machine, crash):
    job = finished(2)
    write(machine.folder / "out/0/stale", "old")
    gk("gk-output", "--force", "--dir", machine.folder / "out", job)
    crash()
    assert tree(machine.folder / "out") == results_of(2)


def test_standard_output_in_a_file_is_whole(machine, crash, broker):
    job = finished(2, broker)
    with open(machine.folder / "all", "w") as file:
        subprocess.run(command_line("gk-output", "--stdout", job), stdout=file, check=True)
    crash()
    assert lines_in(machine.folder / "all") == ["workunit 0", "workunit 1"]


def test_the_edg_command_delivers_before_it_clears(gk, machine, crash, broker):
    gk("edg-job-get-output", "--dir", machine.folder / "out", finished(2, broker))
    (folder,) = (machine.folder / "out").iterdir()
    delivered = tree(folder)
    crash()
    assert tree(folder) == delivered
    assert len(lines_in(folder / "ids_nodes.map")) == 2
    assert set(results_of(2).values()) <= set(delivered.values())


def test_what_gk_run_delivers_is_whole(gk, machine, crash):
    gk("gk-run", "--output", machine.folder / "out", sweep(3))
    gk("gk-run", "--output", machine.folder / "out", "--force", sweep(2))
    crash()
    assert tree(machine.folder / "out") == results_of(2)


def test_a_report_that_reached_the_disk_before_its_files_is_not_believed(machine):
    job = submit(sweep(1, body=f"{wait_for('go')}; {WORK}"))
    one_pass()
    Path("go").touch()
    wait_until(lambda: not processes_of(machine.home))
    reports = list(machine.home.glob("bundles/*/report.*"))
    assert reports
    for path in reports:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
    machine.crash()
    machine.assert_finishes({job: results_of(1)})


def test_no_wave_runs_again_once_the_next_has_started(machine, crash):
    body = f"echo $GRIDKIT_WAVE | tee -a {Path('starts').resolve()} >> list\n"
    job = submit(shell_job(f"{body}[ $GRIDKIT_WAVE != 5 ] || {wait_for('go')}", "Waves = 6;"))

    def has_reached_the_fifth():
        one_pass()
        return "5" in lines_in("starts")

    wait_until(has_reached_the_fifth)
    crash()
    Path("go").touch()
    machine.assert_finishes({job: {"0/list": "1\n2\n3\n4\n5\n6\n", "0/stdout": "", "0/stderr": ""}})
    assert "".join(lines_in("starts")) == "1234556"


def test_a_job_whose_id_was_printed_runs(machine, crash):
    job = submit(sweep(3))
    crash()
    machine.assert_finishes({job: results_of(3)})


def test_bundles_that_were_running_or_queued_run_again(machine, crash):
    job = submit(sweep(12, body=f"{wait_for('go')}; {WORK}"))
    one_pass()
    wait_until(lambda: status(job)["counts"]["running"] == 2)
    assert list(machine.home.glob("ces/*/waiting/*"))
    crash()
    Path("go").touch()
    machine.assert_finishes({job: results_of(12)})


def waves(count, before="true"):
    body = f'{before}; mkdir -p deep; echo "$1 $GRIDKIT_WAVE" >> deep/log'
    return sweep(count, "Waves = 3;", body, "waves")


def results_of_waves(count):
    files = {f"{at}/deep/log": f"{at} 1\n{at} 2\n{at} 3\n" for at in range(count)}
    return files | {f"{at}/{name}": "" for at in range(count) for name in ("stdout", "stderr")}


def test_a_wave_starts_from_the_checkpoint_of_the_one_before(machine, crash, tmp_path):
    stall = f"[ $GRIDKIT_WAVE != 2 ] || {{ touch {tmp_path}/second.$1; {wait_for('go')}; }}"
    job = submit(waves(2, stall))
    wait_until(lambda: one_pass() or len(list(tmp_path.glob("second.*"))) == 2)
    crash()
    Path("go").touch()
    machine.assert_finishes({job: results_of_waves(2)})


@pytest.mark.parametrize("seed", range(SEED, SEED + 4))
def test_cuts_at_random_moments_of_a_sweep(machine, seed):
    rng, expected = random.Random(seed), {}
    for _ in range(4):
        expected[submit(sweep(30))] = results_of(30)
        expected[submit(waves(4))] = results_of_waves(4)
        # What it says about a disk that has gone does not matter.
        dispatcher = subprocess.Popen(
            command_line("gk-dispatch", "--drain"), stderr=subprocess.DEVNULL
        )
        time.sleep(rng.uniform(0.05, 0.5))
        if rng.random() < 0.7:
            machine.disk.commit_journal()
            time.sleep(rng.choice([0, 0, 0.02]))
        machine.crash(after_a_commit=False)
        dispatcher.wait()
    machine.assert_finishes(expected)
