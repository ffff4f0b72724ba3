"""One job on two workstations, a Slurm cluster and an HTCondor pool, through cuts and kills.

Workunits form stages in the order in which they start, and each waits until the test unlocks its
stage's gate. So every fault meets work that is under way, whatever the machine's speed.
"""

import fcntl
import hashlib
import json
import os
import random
import time
from collections import Counter

import pytest
from servers.far_grid import LAPTOP, PLACES, FarGrid

pytestmark = pytest.mark.far

SEED = int(os.environ.get("GRIDKIT_SEED", "14"))
STAGES, STAGE_SIZE = 3, 30  # a stage has more workunits than all places have cores
WORKUNITS, MOST_OUT = 140, 40  # so some are left for cron to send
COMMON_BYTES, OWN_BYTES = 400_000, 40_000
PATIENCE = 600

CES = {
    "desk": "--slots 2",
    "lab": "--slots 2",
    "hpc": "--backend slurm --poll 1s",
    "pool": "--backend htcondor --poll 1s",
}
JOB = f"""
Executable = "work.sh"; Arguments = "_PARAM_"; Parameters = {WORKUNITS};
InputSandbox = {{"work.sh", "common.bin", "parts/_PARAM_.in"}};
OutputSandbox = "result.bin";
"""
SCRIPT = """#!/bin/sh
set -e
place=$(id -un)
echo "$1" >> {board}/started-$place
stage=$(($(cat {board}/started-* | wc -l) / {stage_size}))
echo $stage >> {board}/stages-$place
[ ! -e {board}/gate-$stage ] || flock --shared {board}/gate-$stage true
if ls {laptop} 2> /dev/null; then exit 1; fi
{{ cat common.bin "$1.in" | sha256sum; cat "$1.in"; }} > result.bin
echo "$place"
"""


class Run:
    """The job, and the board on which its workunits say that they have started."""

    def __init__(self, grid, chance):
        self.grid, self.home, self.board = grid, grid.home(LAPTOP), grid.pool.shared
        self.gates = [open(self.board / f"gate-{at}", "w") for at in range(STAGES)]  # noqa: SIM115
        for gate in self.gates:
            fcntl.flock(gate, fcntl.LOCK_EX)
        script = SCRIPT.format(board=self.board, stage_size=STAGE_SIZE, laptop=self.home)
        (self.home / "work.sh").write_text(script)
        (self.home / "common.bin").write_bytes(common := chance.randbytes(COMMON_BYTES))
        (self.home / "parts").mkdir()
        self.expected = {}
        for at in range(WORKUNITS):
            (self.home / f"parts/{at}.in").write_bytes(own := chance.randbytes(OWN_BYTES))
            self.expected[at] = f"{hashlib.sha256(common + own).hexdigest()}  -\n".encode() + own
        (self.home / "job.jdl").write_text(JOB)
        self.id = grid.gk("gk-submit", "job.jdl").stdout.strip()

    def open_gate(self):
        self.gates.pop(0).close()

    def started(self, place):
        return self._numbers(f"started-{place}")

    def has_reached(self, stage, *places):
        return any(stage in self._numbers(f"stages-{place}") for place in places)

    def _numbers(self, name):
        path = self.board / name
        return list(map(int, path.read_text().split())) if path.exists() else []

    def status(self):
        return json.loads(self.grid.gk("gk-status", "--json", self.id).stdout)

    def done(self):
        status = self.status()
        assert not status["counts"]["failed"], status
        return status["counts"]["done"]

    def until(self, condition, meanwhile=lambda: None):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.grid.gk("gk-status", self.id).stdout
            meanwhile()
            time.sleep(0.5)

    def cron_pass(self):
        self.grid.gk("gk-feed", "--once")
        assert self.grid.gk("gk-dispatch", "--once", status=None).returncode in (0, 75)

    def agents(self):
        """Of the laptop's processes, those that hold a connection."""
        return [
            each for each in self.grid.outside_batch_jobs(LAPTOP) if "ssh.agent" in each.command
        ]


@pytest.fixture
def grid():
    with FarGrid() as made:
        yield made


def test_one_job_runs_everywhere_through_cuts_and_kills(grid):
    chance, before = random.Random(SEED), {each: files_of(grid, each) for each in PLACES}
    for place, options in CES.items():
        grid.gk("gk-admin", "ce", "add", place, "--ssh", place, *options.split())
    grid.gk("gk-admin", "subproject", "set", "default", "--min", MOST_OUT, "--max", MOST_OUT)
    grid.wait_for(lambda: not grid.outside_batch_jobs(*grid.users), PATIENCE)
    set_up = {each: len(grid.events(each)) for each in PLACES}  # ce add has a login of its own
    for place in PLACES:
        # Every place takes the common input and sends a result, so only the last cut may not come.
        up = chance.sample(range(1, COMMON_BYTES), 2)
        down = [chance.randrange(1, OWN_BYTES), chance.randrange(OWN_BYTES, 10 * OWN_BYTES)]
        grid.plan_cuts(place, up, down)
    run = Run(grid, chance)

    # No workunit can end yet, so all four places are at work at once.
    dispatcher = grid.start_dispatcher()
    run.until(lambda: all(map(run.started, PLACES)))
    assert run.done() == 0

    # Two hosts lose their sshd just as results appear.
    run.open_gate()
    for host in ("hpc", "gate"):
        grid.stop_sshd(host)
    for host in ("hpc", "gate"):
        grid.start_sshd(host)
    run.until(lambda: run.done() > STAGE_SIZE // 2 and run.has_reached(1, *PLACES))

    # Dispatchers and agents are killed while results come and bundles go.
    run.open_gate()
    for _ in range(6):
        time.sleep(chance.uniform(0, 1.5))
        grid.kill(each for each in run.agents() if chance.random() < 0.5)
        if chance.random() < 0.6:
            grid.stop(dispatcher)
            dispatcher = grid.start_dispatcher()

    # The broker goes away. The login nodes are left alone, and the work goes on.
    run.until(lambda: run.has_reached(2, "hpc", "pool"))
    grid.stop(dispatcher)
    grid.kill(run.agents())
    run.until(lambda: not grid.outside_batch_jobs(LAPTOP, "hpc", "pool", "gate"))
    assert any("work.sh" in each.command for each in grid.processes() if each.user in CES)
    collected = run.done()
    run.open_gate()
    run.until(lambda: not any("work.sh" in each.command for each in grid.processes()))
    assert run.done() == collected < sum(len(run.started(each)) for each in PLACES) < WORKUNITS

    # Cron alone does the rest.
    run.until(lambda: run.status()["state"] == "done", run.cron_pass)
    check_results(run)
    for place in PLACES:
        events = Counter(grid.events(place)[set_up[place] :])
        assert events["cut up"] == 2 and events["cut down"] >= 1, place
        assert {each for each in events if "connections" in each} == {"connections 1"}, place
    assert grid.logins("gate") >= grid.logins("lab") > 1
    check_clean(run, before)


def check_results(run):
    grid, status = run.grid, run.status()
    assert status["counts"]["done"] == WORKUNITS and status["warnings"] == []
    grid.gk("gk-output", "--dir", "out", run.id)
    folders = {int(each.parent.name): each.parent for each in run.home.glob("out/**/result.bin")}
    assert {at: (each / "result.bin").read_bytes() for at, each in folders.items()} == run.expected
    places = {at: (each / "stdout").read_text().strip() for at, each in folders.items()}
    assert set(places.values()) == set(PLACES)
    assert all(at in run.started(place) for at, place in places.items())
    # A bundle that moves off the pool just as it starts may also run there: gridkit-htcondor(7).
    for group in (["desk", "lab", "hpc"], ["pool"]):
        assert set(Counter(at for place in group for at in run.started(place)).values()) == {1}
    grid.gk("gk-admin", "check")
    for log in (grid.folder / "dispatcher.out", *run.home.glob("site/ces/**/log")):
        assert "Traceback" not in log.read_text(), log


def check_clean(run, before):
    grid = run.grid

    def leftovers():
        kinds = ("bundles", "inputs", "logs", "drafts", "trash")
        homes = map(grid.far_home, PLACES)
        return [p for home in homes for kind in kinds for p in home.glob(f"**/gridkit-*/{kind}/*")]

    run.until(lambda: not grid.outside_batch_jobs(*grid.users))
    assert leftovers() == []
    run.until(lambda: not grid.run("squeue", "-h").stdout and not grid.pool.jobs("Owner"))
    for place in PLACES:
        grid.gk("gk-admin", "ce", "remove", place)
    run.until(lambda: not grid.outside_batch_jobs(*grid.users))
    assert {each: files_of(grid, each) for each in PLACES} == before


def files_of(grid, place):
    """But for the folder that HTCondor's commands make."""
    return sorted(each for each in grid.far_home(place).rglob("*") if ".condor" not in each.parts)
