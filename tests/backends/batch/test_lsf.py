"""What LSF is asked for at sites of several kinds, and what its answers mean."""

import pytest
from backends.batch.direct import Direct
from servers.batch_standins import CANCELLED, DONE, MEMORY, RUNNING
from servers.lsf_standins import GRID, QUEUE, LsfStandIns

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import JobRefused
from gridkit.backends.batch.systems.lsf import Lsf
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

MIXED = {
    "bhosts": "wn1 ok - 4 1 1 0 0 0\nwn2 closed_Full - 8 8 8 0 0 0\nwn3 unavail - 4 0 0 0 0 0",
    "lshosts": "wn1 X Intel_E5 12.5 4 4G 1G Yes ()\nwn2 X Epyc 25.0 8 1.5T - Yes ()\n"
    "wn3 UNKNOWN UNKNOWN 1.0 - - - Yes ()",
}


@pytest.fixture
def site(tmp_path):
    return lambda **settings: Direct(Lsf, LsfStandIns, tmp_path / "lsf", **settings)


@pytest.mark.parametrize(("each_task", "reserved"), [("N", 1000), ("Y", 250)])
def test_a_request_names_its_units_and_keeps_to_one_host(site, each_task, reserved):
    cluster = site(parameters=f"RESOURCE_RESERVE_PER_TASK = {each_task}")
    words = cluster.submit(cpus=4, megabytes=1000, seconds=61, gpus=2, scientist="a b")
    for each in ("-n 4", "-M 1000MB", "-W 2", "-rn", "-Jd scientist=a_b"):
        assert f" {each} " in words
    assert f" -R span[hosts=1] rusage[mem={reserved}MB] " in words and " -gpu num=2:" in words
    assert "-gpu" not in cluster.submit()
    assert cluster.cluster.calls("bsub")[0][1]["LSB_JOB_REPORT_MAIL"] == "N"


@pytest.mark.parametrize(
    ("absolute", "named", "minutes", "asked"),
    [("N", "wn1", 50, "10/Epyc"), ("N", "KSI2K", 4, "10/Epyc"), ("Y", "wn1", 100, "10")],
)
def test_time_is_stated_for_the_fastest_host(site, absolute, named, minutes, asked):
    limits = (
        f"DEFAULT LIMITS:\n RUNLIMIT\n 5.0 min\n\nMAXIMUM LIMITS:\n RUNLIMIT\n 100.0 min of {named}"
    )
    queue = QUEUE.format(**{**GRID, "limits": limits})
    cluster = site(**MIXED, bqueues=queue, parameters=f"ABS_RUNLIMIT = {absolute}")
    assert cluster.system.queues()["grid"].seconds == 60 * minutes
    assert f" -W {asked} " in cluster.submit(seconds=600)


def test_a_queue_has_its_own_hosts_cores_and_gpus(site):
    other = {"name": "gpu", "default": "", "status": "Open:Inact_Win", "hosts": "pair/+2 ~wn1"}
    queues = QUEUE.format(**GRID) + QUEUE.format(**{**GRID, **other})
    gpus = "wn2    0  TeslaV100  396.37\n       1  TeslaV100  396.37"
    cluster = site(**MIXED, bqueues=queues, groups="pair  wn1 wn2", gpus=gpus)
    grid, gpu = cluster.system.queues().values()
    assert (grid.is_default, grid.state, grid.usable, grid.idle) == (True, scheduler.OPEN, 12, 3)
    assert (gpu.is_default, gpu.state, gpu.usable, gpu.idle) == (False, scheduler.QUEUEING, 8, 0)
    assert (grid.shapes[0], gpu.shapes) == ([4, 4096, 0], [[8, 1572864, 2]])


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("Queue has been closed; ask us. Request aborted by esub. Job not submitted.", "invalid"),
        ("RUNLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.", "invalid"),
        ("grid: Queue has been closed. Job not submitted.", "not now"),
        (LsfStandIns.TOO_LARGE, "too large"),
        (LsfStandIns.LOST_ANSWER, None),
    ],
)
def test_only_a_certain_refusal_has_a_kind(site, said, kind):
    with pytest.raises(JobRefused if kind else ProgramFailed) as caught:
        site(refusals={"-rn": said}).submit()
    assert getattr(caught.value, "kind", None) == kind


def test_no_text_becomes_a_directive(site):
    with pytest.raises(JobRefused, match="#BSUB"):
        site().submit(script="set -- '/a\n#BSUB -u root'\n")
    for text in ("o /tmp/x", "K", "R span[ptile=1]"):
        with pytest.raises(ValueError, match="gridkit"):
            Lsf.OPTIONS[-1].convert(text)
    assert Lsf.asks_for_whole_nodes({"bsub": [Lsf.OPTIONS[-1].convert("x")]})


def test_a_rehearsal_is_held_and_removed(site):
    cluster = site()
    cluster.system.rehearse(cluster.request())
    (job,) = cluster.cluster.jobs().values()
    assert (job["held"], job["state"]) == (True, CANCELLED)


def test_a_wait_has_its_reason(site):
    cluster = site()
    assert cluster.system.jobs() == []
    cluster.submit(indexes=range(1, 3))
    cluster.cluster.change("1[2]", reason="Dependency condition invalid or never satisfied;")
    first, second = cluster.system.jobs()
    assert (first.name, first.reason) == ("gk-site-1", "Job slot limit reached: 1 host")
    assert (first.state, second.state) == (scheduler.WAITING, scheduler.UNFIT)


def test_history_and_the_log_name_the_cause_once_bjobs_has_forgotten(site):
    cluster = site(cleaned=True)
    cluster.submit(indexes=range(1, 4))
    for index, state in enumerate((RUNNING, DONE, MEMORY), 1):
        cluster.cluster.change(f"1[{index}]", state=state)
    done, killed = cluster.system.history(["1[1]", "1[2]", "1[3]"])
    assert (killed.name, killed.indexes) == ("gk-site-1", [range(3, 4)])
    why = cluster.system.why_ended
    assert [why(done.status, ""), why(killed.status, "")] == ["", OUT_OF_MEMORY]
    assert why("", "x\nTERM_RUNLIMIT: job killed after reaching LSF run time limit.") == OUT_OF_TIME


def test_a_damaged_answer_is_no_verdict(site):
    assert site(**MIXED).damage("1[1]") > 0


def test_a_rehearsal_whose_answer_was_lost_is_removed(site):
    cluster = site(fault="loses-answer")
    with pytest.raises(ProgramFailed):
        cluster.system.rehearse(cluster.request())
    assert [job["state"] for job in cluster.cluster.jobs().values()] == [CANCELLED]
