"""What Grid Engine is asked for at sites of several kinds, and what its answers mean."""

import random
import subprocess

import pytest
from backends.batch.direct import Direct
from backends.batch.stepped_site import SteppedSite
from servers.batch_standins import RUNNING, TIME
from servers.gridengine_standins import ERROR, GridEngineStandIns

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import JobRefused
from gridkit.backends.batch.systems._words import indexes_in
from gridkit.backends.batch.systems.gridengine import GridEngine
from gridkit.base.unix.programs import ProgramFailed


@pytest.fixture
def site(tmp_path):
    return lambda **settings: Direct(GridEngine, GridEngineStandIns, tmp_path / "ge", **settings)


@pytest.mark.parametrize(
    ("resource", "asked"),
    [
        ("mem_free mf MEMORY <= YES NO 0 0", "h_rss=250M"),
        ("mem_free mf MEMORY <= YES YES 0 0", "mem_free=250M"),
        ("m_mem_free mfree MEMORY <= YES JOB 0 0", "m_mem_free=1000M"),
        ("h_vmem h_vmem MEMORY <= FORCED NO 0 0", "h_vmem=282M"),
        ("h_vmem h_vmem MEMORY <= YES JOB 0 0", "h_vmem=1128M"),
        ("h_vmem h_vmem MEMORY <= YES YES 2G 0", "h_vmem=2048M"),
    ],
)
def test_memory_goes_to_the_resource_that_the_site_counts(site, resource, asked):
    cluster = site(resources=f"{resource}\nram r MEMORY <= YES YES 0 0", values="m_mem_free=9G")
    assert "ram=" not in cluster.submit(megabytes=1)  # only other queues have it
    assert cluster.submit(cpus=4, megabytes=1000).count(f" -l {asked} ") == 1


def test_a_guess_never_limits_the_address_space(site):
    cluster = site(resources="h_vmem v MEMORY <= YES YES 2G 0\nmem_free mf MEMORY <= YES YES 0 0")
    words = cluster.submit(megabytes=500, memory_is_guess=True)
    assert " mem_free=500M " in words and "h_vmem" not in words


def test_cores_gpus_time_and_owners_are_asked_for(site):
    cluster = site(resources="gpus gpus INT <= YES YES 0 0", values="h_vmem=1G,gpus=2")
    words = cluster.submit(cpus=3, gpus=2, seconds=90, scientist="a/b c", subproject="lab")
    for each in ("-pe smp 3", "-l gpus=0.6666", "-l h_rt=90", "-A lab.a_b_c", "-m n", "-r n"):
        assert f" {each} " in words
    assert cluster.system.queues()["grid"].shapes == [[4, 4000, 2]]
    assert "gpus" not in cluster.submit() and " -V " not in words
    words = cluster.submit({"pe": "own", "account": "x", "qsub": ["-l excl"]}, cpus=2)
    assert all(each in words for each in (" -pe own 2 ", " -A x ", "WHOLE_NODE=1"))


def test_what_a_queue_forces_is_asked_for_in_a_rehearsal_too(site):
    forced = ("excl e BOOL EXCL", "gpu g INT <=", "h_rss r MEMORY <=")
    resources = "\n".join(f"{each} FORCED YES 0 0" for each in forced)
    cluster = site(resources=resources, values="excl=true,gpu=1")
    cluster.system.rehearse(cluster.request())
    words = cluster.cluster.calls("qsub")[0][0]
    assert {"excl=true", "gpu=1", "h_rss=1024M"} <= set(words)
    assert cluster.system.queues()["grid"].whole_nodes


def test_other_peoples_jobs_are_counted(site):
    cluster = site()
    cluster.submit(name="theirs", indexes=range(1, 4))
    cluster.submit()
    cluster.cluster.change("1.1", state=RUNNING)
    assert cluster.system.crowd("gk-site-")["grid"][:2] == (1, 2)


def test_a_damaged_answer_is_no_verdict(site):
    assert site(resources="gpu g INT <= YES YES 0 0", values="gpu=1").damage("1.1") > 0


def test_cores_that_could_be_spread_over_nodes_are_refused(site):
    with pytest.raises(JobRefused, match="name one with --pe"):
        site(environments={"mpi": "$fill_up"}).submit(cpus=2)


def test_a_folder_that_qsub_would_misread_is_refused(site):
    cluster = site()
    with pytest.raises(ProgramFailed, match="cannot name a folder"):
        cluster.system.rehearse(cluster.request({"shared": "/data/$USER"}))


@pytest.mark.parametrize("text", ["V", "t 1-5", "l a=b,h_rt=5", "m bea", "l a\n#$ -V", "@ file"])
def test_extra_options_cannot_undo_gridkits(text):
    assert GridEngine.OPTIONS[-1].convert("l arch=x") == "-l arch=x"
    with pytest.raises(ValueError, match="gridkit"):
        GridEngine.OPTIONS[-1].convert(text)


def test_a_job_that_waits_has_a_reason_and_is_unfit_only_for_an_empty_cluster(site):
    cluster = site()
    cluster.submit()
    for never, state, reason in (
        ("", scheduler.WAITING, GridEngineStandIns.WAITS),
        ("because job requests unknown resource (mem_free)", scheduler.WAITING, "mem_free"),
        ("(-l h_rt=9) cannot run in queue", scheduler.UNFIT, "h_rt=9"),
    ):
        cluster.cluster.set(never=never)
        (job,) = cluster.system.jobs()
        assert job.state == state and reason in job.reason


@pytest.mark.slow
def test_every_waiting_job_gets_its_reason_in_time_and_keeps_it(stepped, monkeypatch):
    monkeypatch.setattr(random, "sample", random.Random(1).sample)
    monkeypatch.setattr("gridkit.backends.batch.systems.gridengine._OTHERS_A_LOOK", 1)
    bed, known = SteppedSite(GridEngineStandIns), []
    for _ in range(4):
        bed.job("")
    bed.dispatch()
    bed.agent()
    for _ in range(6):
        bed.agent(look=True)
        known.append(sum(bool(bed.backend().whereabouts(each).reason) for each in bed.out()))
    assert len({each["array"] for each in bed.sent_jobs()}) == 4
    assert known == sorted(known) and known[-1] == 4


def test_a_job_in_the_error_state_has_ended_and_lingers(site):
    cluster = site()
    cluster.submit()
    cluster.cluster.change("1", state=ERROR, reason="error: can't open output file")
    (job,) = cluster.system.jobs()
    assert (job.state, job.lingers) == (scheduler.ENDED, True)
    assert job.reason == "error: can't open output file"


def test_history_has_only_the_accounts_own_jobs_that_have_ended(site):
    cluster = site()
    cluster.submit(indexes=range(1, 4), seconds=60)
    cluster.cluster.change("1.1", state=RUNNING)
    cluster.cluster.change("1.2", state=TIME, owner="another")
    cluster.cluster.change("1.3", state=TIME)
    (job,) = cluster.system.history(["1.1", "1.2", "1.3", "7"])
    assert (job.indexes, job.status) == ([range(3, 4)], "time limit")


def test_lists_of_tasks_unfold_to_what_was_folded():
    chance = random.Random(14)
    for _ in range(100):
        spans = [range(at, at + chance.randint(1, 9), chance.randint(1, 3)) for at in (1, 20, 300)]
        text = ",".join(f"{s[0]}-{s[-1]}:{s.step}" if len(s) > 1 else str(s[0]) for s in spans)
        assert indexes_in(text) == spans


def test_the_script_knows_its_index_cores_and_gpus():
    script = f'{GridEngine.SCRIPT_VARIABLES}\necho "$index/$cores/$CUDA_VISIBLE_DEVICES"'
    given = {"SGE_TASK_ID": "undefined", "NSLOTS": "3", "SGE_HGR_gpu": "gpu1 gpu3"}
    assert subprocess.check_output(["/bin/sh", "-c", script], env=given) == b"/3/1,3\n"
