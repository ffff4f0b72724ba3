"""GPUs on a local CE: finding them, and giving each to one workunit at a time."""

import os
import random
import uuid
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    drain,
    lines_in,
    processes_of,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    write,
)
from support import kill_all, wait_until

from gridkit.backends.gpus.devices import (
    CUDA,
    GPUS,
    NO_GPUS,
    ROCR,
    GpuPool,
    listed_gpus,
    parse_listing,
    pool_of,
)
from gridkit.backends.gpus.leases import GpuLease, unheld
from gridkit.backends.local.admission import Demand, admit

LISTED = {"GPU-aa11": "0", "GPU-bb22": "1", "GPU-cc33": "2"}


@pytest.fixture(autouse=True)
def no_gpu_variables(monkeypatch):
    for name in NO_GPUS:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """A stand-in nvidia-smi. Its UUIDs are new, so that tests share no device."""
    lines = "".join(f"GPU {at}: NVIDIA L4 (UUID: GPU-{uuid.uuid4()})\n" for at in range(2))
    script("bin/nvidia-smi", f'[ "$*" = -L ] || exit 2; echo >> {tmp_path}/asked; printf "{lines}"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


def new_pool(count):
    return GpuPool(ids={f"GPU-{uuid.uuid4()}": str(at) for at in range(count)})


@pytest.mark.parametrize(
    ("option", "variables", "listed", "expected"),
    [
        (None, {}, {}, {}),
        (None, {}, LISTED, LISTED),
        (None, {CUDA: ""}, LISTED, {}),
        (None, {CUDA: "2, 0,-1,1"}, LISTED, {"GPU-cc33": "2", "GPU-aa11": "0"}),
        (None, {CUDA: "GPU-bb,1"}, LISTED, {"GPU-bb22": "1"}),
        (None, {CUDA: "NoDevFiles"}, {}, {}),
        ("1", {CUDA: "2,1"}, LISTED, {"GPU-cc33": "2"}),
        ("2", {}, {}, {"0": "0", "1": "1"}),
        ("0", {}, LISTED, {}),
        ("1,", {CUDA: "0"}, LISTED, {"GPU-bb22": "1"}),
    ],
)
def test_devices_come_from_the_option_the_variables_or_the_listing(
    option, variables, listed, expected
):
    assert pool_of(option and GPUS.convert(option), variables, listed).ids == expected


@pytest.mark.parametrize("text", ["", "-1", "a", "0,0", "0,,1", "00,1", "99999", "٣", "0;1"])
def test_a_bad_option_is_refused(text):
    with pytest.raises(ValueError, match=r"neither|twice"):
        GPUS.convert(text)


def test_hip_counts_within_the_devices_that_rocr_shows():
    found = pool_of(None, {ROCR: "2,3", CUDA: "0,1"}, {}).variables(["3"])
    assert (found[ROCR], found[CUDA], found["HIP_VISIBLE_DEVICES"]) == ("3", "0", "0")


def test_a_split_card_counts_as_its_parts():
    text = (
        "GPU 0: A100 (big) (UUID: GPU-aa)\n  MIG 3g.20gb  Device  0: (UUID: MIG-x)\n"
        "  MIG 3g.20gb  Device  1: (UUID: MIG-y)\nGPU 1: A100 (UUID: GPU-bb)\nNo more.\n"
    )
    assert parse_listing(text) == {"MIG-x": "MIG-x", "MIG-y": "MIG-y", "GPU-bb": "1"}


def test_nvidia_smi_is_asked_once(two_gpus, tmp_path):
    assert [list(listed_gpus(str(tmp_path)).values()) for _ in range(2)] == [["0", "1"]] * 2
    assert Path("asked").read_text() == "\n"


def test_a_failure_of_nvidia_smi_keeps_its_last_answer(two_gpus, tmp_path, monkeypatch):
    monkeypatch.setattr("gridkit.backends.gpus.devices._LISTING_LASTS", -1)
    before = listed_gpus(str(tmp_path))
    script("bin/nvidia-smi", "echo >> failed; exit 9")
    assert (len(before), listed_gpus(str(tmp_path))) == (2, before)
    assert os.path.exists("failed")


def test_a_lease_takes_all_that_it_needs_or_none():
    pool, first, second = new_pool(3), GpuLease(), GpuLease()
    assert first.take(pool, 2)
    assert not second.take(pool, 2)
    assert [pool.ids[key] for key in unheld(pool)] == ["2"]
    first.release()
    assert second.take(pool, 2)
    assert second.variables[CUDA] == "0,1"
    second.release()


class Job(Demand):
    slots, total_memory = 4, 100

    def __init__(self, pool, cpus=1, memory=0, gpus=0):
        self._pool, self.cpus, self.memory, self.gpus = pool, cpus, memory, gpus

    def pool(self):
        return self._pool


def test_cpu_work_passes_gpu_work_that_waits_and_narrow_gpu_work_does_not():
    pool = new_pool(2)
    jobs = [Job(pool, gpus=1), Job(pool, gpus=2), Job(pool, gpus=1), Job(pool)]
    started = dict(admit(jobs, []))
    assert list(started) == [jobs[0], jobs[3]]
    started[jobs[0]].release()


@pytest.mark.parametrize("seed", range(5))
def test_no_order_of_jobs_passes_a_limit_shares_a_device_or_sticks(seed):
    chance, pool, running = random.Random(seed), new_pool(3), {}
    waiting = [
        Job(pool, chance.randint(1, 3), chance.choice([0, 0, 30, 80]), chance.choice([0, 0, 1, 3]))
        for _ in range(20)
    ]
    while waiting or running:
        running.update(admit(waiting, running))
        waiting = [job for job in waiting if job not in running]
        assert 0 < sum(job.cpus for job in running) <= 4
        assert sum(job.memory for job in running) <= 100
        ids = [i for job in running if job.gpus for i in running[job].variables[CUDA].split(",")]
        assert len(set(ids)) == sum(job.gpus for job in running)
        running.pop(chance.choice(list(running))).release()
    assert len(unheld(pool)) == 3


def test_a_job_that_no_ce_has_gpus_for_is_explained(gk, two_gpus):
    admin("ce set local --gpus 1")
    said = gk("gk-match", shell_job("true", "GPUNumber = 2;"), status=1).stderr
    assert "other.GPUs >= 2" in said
    both = shell_job("true", "GPUNumber = 2; RequestGPUs = 1;")
    assert "disagree" in gk("gk-submit", both, status=2).stderr
    own = shell_job("true", 'RequestGPUs = 1; Environment = "CUDA_VISIBLE_DEVICES=0";')
    assert "Environment sets CUDA_VISIBLE_DEVICES" in gk("gk-submit", own, status=2).stderr


@pytest.mark.slow
def test_each_row_gets_what_it_asks_for(two_gpus):
    write("rows.csv", "n\n2\n0\n1\n")
    more = 'ParameterTable = "rows.csv"; RequestGPUs = int("{{n}}");'
    job = submit(shell_job('echo "$GRIDKIT_GPUS/${CUDA_VISIBLE_DEVICES-all}"', more))
    drain()
    assert stdout_of(job).split() == ["2/0,1", "/", "1/0"]


def holding(tmp_path, more):
    body = f"""
        echo $CUDA_VISIBLE_DEVICES >> {tmp_path}/given
        until [ -e {tmp_path}/go ]; do sleep 0.05; done"""
    return shell_job(body, more, name="holding")


@pytest.mark.slow
def test_work_that_waits_for_a_gpu_says_so_and_blocks_no_other(gk, two_gpus, tmp_path):
    admin("ce set local --slots 3")
    first = submit(holding(tmp_path, "RequestGPUs = 1; Parameters = 2;"))
    with Background("gk-dispatch"):
        wait_until(lambda: len(lines_in("given")) == 2)
        waiting = [submit(shell_job("true", "RequestGPUs = 1; Parameters = 4;")) for _ in "ab"]
        plain = submit(shell_job("true", "Parameters = 4;"))
        wait_until(lambda: status(plain)["state"] == "done")
        assert sorted(lines_in("given")) == ["0", "1"]
        for job in waiting:
            assert "a free GPU" in gk("gk-status", job).stdout
        write("go", "")
        wait_until(lambda: all(status(job)["state"] == "done" for job in (first, *waiting)))


@pytest.mark.slow
def test_another_site_keeps_off_a_gpu_whose_workunit_has_outlived_its_holders(
    home, two_gpus, tmp_path, monkeypatch
):
    submit(holding(tmp_path, "RequestGPUs = 1;"))
    with Background("gk-dispatch"):
        wait_until(lambda: lines_in("given"))
    holders = [pid for pid, line in processes_of(home).items() if "local.starter" in line]
    kill_all(holders)
    monkeypatch.setenv("GRIDKIT_HOME", str(tmp_path / "other"))
    job = submit(shell_job("echo $CUDA_VISIBLE_DEVICES", "RequestGPUs = 1;"))
    drain()
    write("go", "")
    assert (lines_in("given"), stdout_of(job)) == (["0"], "1\n")
