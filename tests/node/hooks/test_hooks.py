"""The shipped hooks, against stand-ins for the batch systems' commands."""

import io
import os
import random
import runpy
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from node.nodes import HOST, SHOW, Node, shown
from sites import script, write
from support import REFERENCE

from gridkit.node.features.job import Allocation
from gridkit.node.hooks import gridengine, htcondor, lsf, openpbs, pbs, slurm, torque
from gridkit.node.settings import JobSettings

CAPTURED = REFERENCE / "corpus/lrms"
captured = pytest.mark.skipif(not CAPTURED.exists(), reason="no captured output")

JOB = ["/bin/sh", "-c", SHOW]


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def limits(keys):
    names = ("allocated_cpu", "wall_limit", "cpu_limit", "max_rss_bytes")
    return tuple(int(keys[name]) if name in keys else None for name in names)


def run_slurm(node, context, **more):
    variables = {"SLURM_JOB_ID": 4, "SLURM_JOB_CPUS_PER_NODE": "4(x2),2", **more}
    variables.update(SLURM_NODELIST="wn[08-09,12]", SLURMD_NODENAME="wn12")
    return node.run("slurm/hook", SLURM_SCRIPT_CONTEXT=context, **variables)


def test_slurm_from_prolog_to_epilog(node):
    others = "9|N/A|5:00|1G|cpu=1,mem=1G,node=1\n"
    node.answer("squeue", f"{others}4|1800000000|1-12:00:00|1G|cpu=10,mem=10G,node=3\n")
    run_slurm(node, "prolog_slurmd")
    assert limits(node.keys("4")) == (2, 129600, 259200, 2 << 30)
    assert run_slurm(node, "prolog_task").stdout == (
        f"export JOBFEATURES={node.jobs}/4\nexport MACHINEFEATURES={node.machine}\n"
    )
    run_slurm(node, "epilog_slurmd")
    assert os.listdir(node.jobs) == []
    run_slurm(node, "prolog_task")  # with no Prolog before it
    assert limits(node.keys("4"))[1] == 129600


@pytest.mark.parametrize(("seconds", "wall"), [(600, 600), (365 * 86400, None)])
def test_a_recent_slurm_need_not_be_asked(node, seconds, wall):
    node.configure("ask_slurm = no")
    times = {"SLURM_JOB_START_TIME": 1000, "SLURM_JOB_END_TIME": 1000 + seconds}
    assert run_slurm(node, "prolog_slurmd", **times).stderr == ""
    assert (node.keys("4")["jobstart"], limits(node.keys("4"))[1]) == ("1000", wall)


@pytest.mark.parametrize(
    ("body", "cause"),
    [("exec /bin/sleep 60", "no answer"), ("echo down >&2; exit 1", "down"), ("echo 4", "unknown")],
)
def test_a_failed_query_leaves_the_limits_unknown(node, body, cause):
    node.configure("timeout = 0" if "sleep" in body else "")
    script(node.folder / "programs/squeue", body)
    assert cause in run_slurm(node, "prolog_slurmd").stderr
    assert set(node.keys("4")) == {"job_id", "allocated_cpu", "hs06_job"}


def test_a_hook_exits_0_whatever_it_is_given(gk, node):
    assert "not a job id" in run_slurm(node, "prolog_slurmd", SLURM_JOB_ID="../x").stderr
    assert "invalid choice" in gk("gk-jobfeatures", "hook", "condor", "start").stderr
    node.configure("nonsense")
    assert node.run("lsf/job-starter", "/bin/echo", "a  b").stdout == "a  b\n"


def test_slurms_lists_unfold_to_what_was_folded():
    chance = random.Random(6)
    for _ in range(200):
        width, names, folded = chance.choice([1, 3]), [], []
        for prefix in chance.sample(["wn", "r1n", "gpu-"], chance.randint(1, 3)):
            spans = [(at, at + chance.randrange(4)) for at in chance.sample(range(0, 99, 7), 2)]
            names += [f"{prefix}{at:0{width}}" for a, b in spans for at in range(a, b + 1)]
            ranges = (f"{a:0{width}}" + f"-{b:0{width}}" * (a != b) for a, b in spans)
            folded.append(f"{prefix}[{','.join(ranges)}]")
        assert slurm.expand_hosts(",".join([*folded, "x"])) == [*names, "x"]
    assert slurm.expand_hosts("r[1-2]n[1-2]") == ["r1n1", "r1n2", "r2n1", "r2n2"]
    assert slurm.memory_here("3G", "cpu=10,mem=9G,node=3", 2) == 3 << 30


def test_torque_undoes_the_moms_factors_once(node):
    write(
        node.folder / "torque/config", "$pbsserver x\n# $cputmult 9\n$cputmult 2.5\n$wallmult\t2\n"
    )
    asked = "cput=100:00:00,nodes=1:ppn=8,pmem=2gb,walltime=120:00:00"
    node.run("torque/prologue", "12[3].pbs", "alice", "users", "--name", asked, "grid")
    done = node.run("torque/job-starter", *JOB, PBS_JOBID="12[3].pbs", PBS_TASKNUM=2)
    assert limits(shown(done.stdout)) == (8, 60 * 3600, 40 * 3600, 16 << 30)
    node.run("torque/epilogue", "12[3].pbs")
    assert os.listdir(node.jobs) == []


def test_a_job_with_no_features_does_not_keep_its_submitters(node):
    show = ["/bin/sh", "-c", 'echo "${JOBFEATURES-unset}"']
    assert (
        node.run("torque/job-starter", *show, PBS_JOBID=1, PBS_TASKNUM=2, JOBFEATURES="/x").stdout
        == "unset\n"
    )
    node.configure("nonsense")
    assert node.run("htcondor/job-wrapper", *show, JOBFEATURES="/x").stdout == "unset\n"


def test_torque_gives_each_node_its_share(node):
    node.answer("qstat", f"Job Id: 5\n    exec_host = other/0-5+{HOST}.exam\n\tple.org/0,3\n")
    node.run("torque/prologue", 5, "alice", "users", "x", "cput=00:08:00,mem=8gb,nodes=2")
    assert limits(node.keys("5")) == (2, None, 120, 2 << 30)


def test_torque_states_no_limits_when_it_cannot_learn_the_share(node):
    node.answer("qstat", "")
    script(node.folder / "programs/qstat", "exit 1")
    node.run("torque/prologue", 5, "alice", "users", "x", "cput=00:08:00,mem=8gb,nodes=2")
    assert not node.keys("5").keys() & {"jobstart", "cpu_limit", "max_rss_bytes"}


def test_qstats_wrapping_changes_no_value():
    chance = random.Random(6)
    for _ in range(200):
        values = {
            f"k{at}": "".join(chance.choices("ab/+=:", k=chance.randint(1, 200))) for at in (1, 2)
        }
        lines = (f"    {key} = {value}" for key, value in values.items())
        text = "\n".join("\n\t".join(x[at : at + 70] for at in range(0, len(x), 70)) for x in lines)
        assert pbs.attributes_in(f"Job Id: 1\n{text}\n") == values


def test_the_openpbs_hook_from_begin_to_end(node, monkeypatch):
    write(node.folder / "mom_priv/config", "$cputmult 2\n")
    job = SimpleNamespace(id="7[1].pbs", Resource_List={"walltime": "01:00:00", "cput": "08:00:00"})
    job.exec_vnode = "(n1[0]:ncpus=2:mem=1024kb+n1[1]:ncpus=2)+(n10:ncpus=4)"
    accepted, logged = [], []
    event = SimpleNamespace(job=job, env={}, accept=lambda: accepted.append(event.type))
    module = SimpleNamespace(EXECJOB_BEGIN=1, EXECJOB_LAUNCH=2, EXECJOB_END=3, LOG_WARNING=0)
    module.event, module.get_local_nodename = (lambda: event), (lambda: "n1")
    module.pbs_conf, module.logmsg = {"PBS_HOME": str(node.folder)}, lambda *x: logged.append(x)
    monkeypatch.setitem(sys.modules, "pbs", module)

    def fire(kind):
        event.type = kind
        runpy.run_path(str(node.install("openpbs/hook.py")))

    fire(1)
    fire(2)
    assert limits(node.keys("7_1.pbs")) == (4, 3600, 7200, 1 << 20)
    assert event.env == {"JOBFEATURES": f"{node.jobs}/7_1.pbs", "MACHINEFEATURES": node.machine}
    fire(3)
    fire("a kind that it does not know")
    assert (os.listdir(node.jobs), len(accepted), len(logged)) == ([], 4, 1)


@pytest.mark.parametrize(("absolute", "wall"), [("N", 1500), ("Y", 6000)])
def test_lsf_undoes_its_factors_once(node, absolute, wall):
    node.answer(
        "bjobs", "Job <5[2]>\n\n CPULIMIT\n 60.0 min of wn1\n\n CORELIMIT MEMLIMIT\n 0 M 2 G\n"
    )
    maximum = "MAXIMUM LIMITS:\n CPULIMIT  RUNLIMIT\n 900.0 min of OLD  900.0 min of OLD\n"
    node.answer("bqueues", f"DEFAULT LIMITS:\n RUNLIMIT\n 100.0 min of OLD\n\n{maximum}")
    node.answer("lsinfo", "MODEL_NAME CPU_FACTOR\nOLD 1.00\nNEW 4.00\n")
    node.answer("lshosts", "HOST_NAME type model cpuf\nwn1 X86_64 NEW 4.0\n")
    node.answer("bparams", f"\tABS_RUNLIMIT = {absolute}\n")
    job = {"LSB_JOBID": 5, "LSB_JOBINDEX": 2, "LSB_QUEUE": "q", "LSB_MCPU_HOSTS": "wn1 3 wn2 1 "}
    keys = shown(node.run("lsf/job-starter", *JOB, **job).stdout)
    assert (keys["job_id"], limits(keys)) == ("5[2]", (3, wall, 2700, 2 << 30))
    assert (node.folder / "programs/bjobs.asked").read_text() == "-l 5[2]\n"
    node.run("lsf/post-exec", **job)
    assert os.listdir(node.jobs) == []


def test_lsf_takes_the_memory_limit_from_the_queue_too(node):
    node.answer("bjobs", "Job <5>\n\n CPULIMIT RUNLIMIT\n 60.0 min 60.0 min\n")
    node.answer("bqueues", "MAXIMUM LIMITS:\n MEMLIMIT\n 2 G\n")
    job = {"LSB_JOBID": 5, "LSB_QUEUE": "q", "LSB_MCPU_HOSTS": "wn1 1"}
    assert limits(shown(node.run("lsf/job-starter", *JOB, **job).stdout))[3] == 2 << 30


def test_lsfs_last_start_is_found_across_the_new_year():
    text = "Mon Dec 30 01:00:00: Started on <a>\nTue Dec 31 23:50:00: [2] started 4 Task(s) on Host"
    now = time.mktime((2031, 1, 1, 0, 10, 0, 0, 0, -1))
    assert lsf.start_in(text, now) == now - 1200


def test_htcondor_evaluates_what_is_not_a_plain_number(node, tmp_path):
    ad = 'clusterid = 12\nProcId = 0\nIn = "c:\\"\nHours = 2\nMaxRuntime = Hours * 3600\n'
    ads = {
        "_CONDOR_JOB_AD": write(tmp_path / "job.ad", f"{ad}JobCurrentStartDate = 1800000000\n"),
        "_CONDOR_MACHINE_AD": write(tmp_path / "slot.ad", "Cpus = 2\nMemory = 512\nDisk = 10\n"),
    }
    keys = shown(node.run("htcondor/job-wrapper", *JOB, _CONDOR_SCRATCH_DIR=tmp_path, **ads).stdout)
    assert limits(keys) == (2, 7200, 14400, 512 << 20)
    assert (keys["job_id"], keys["jobstart"]) == ("12.0", "1800000000")
    assert keys["scratch_limit_bytes"] == "10240"
    # Apptainer passes on only what has its prefix, and may have the scratch folder elsewhere.
    ads.update(_CONDOR_SCRATCH_DIR=tmp_path, SINGULARITYENV__CONDOR_SCRATCH_DIR="/srv")
    given = node.run("htcondor/job-wrapper", "/usr/bin/env", **ads).stdout.splitlines()
    assert "APPTAINERENV_JOBFEATURES=/srv/.jobfeatures" in given
    assert "SINGULARITYENV_JOBFEATURES=/srv/.jobfeatures" in given


def test_grid_engine_believes_its_shepherd_alone(node, tmp_path):
    config = "job_id=8\nja_task_id=3\nhost_slots=2\nh_cpu=1::1\ns_cpu=INFINITY\nh_rss=1g\n"
    write(tmp_path / "config", config)
    environment = write(tmp_path / "environment", "A=1\n")
    node.answer("qstat", "hard resource_list:    h_rt=5400,h_cpu=3601\n")
    node.answer("qconf", "s_rt     INFINITY\nh_rt     48:00:00\n")
    shepherd = f"cd {tmp_path}; {node.install('gridengine/hook')} start; exit"
    subprocess.run(["/bin/sh", "-c", shepherd], env={"JOB_ID": "9"}, check=True)
    assert limits(node.keys("8.3")) == (2, 5400, 7202, 2 * 10**9)
    assert f"A=1\nJOBFEATURES={node.jobs}/8.3\n" in environment.read_text()
    assert gridengine.size("500M") == 500 << 20


def described(kind, node, *arguments):
    job = Allocation(job_id="1")
    settings = JobSettings(path=f"{node.folder}/programs")
    settings.condor_wall_attributes = ["JOB_EXPECTED_MAX_LIFETIME"]
    kind.HOOK(settings, ["1", "/no/config", *arguments], pytest.fail).describe(job)
    return job


@captured
@pytest.mark.parametrize(
    ("name", "host", "expected"),
    [
        ("grid", "n175", (1, 120 * 3600, 100 * 3600)),
        ("multinode", "r1i2n12", (24, 70 * 3600, None)),
    ],
)
def test_captured_torque(node, monkeypatch, name, host, expected):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=host))
    node.answer("qstat", (CAPTURED / f"torque-qstat-f-{name}.txt").read_text())
    job = described(torque, node, "")
    assert (job.cores, job.wall, job.cpu) == expected


@captured
def test_captured_pbs_pro(node, monkeypatch):
    running = (CAPTURED / "pbspro-qstat-f.txt").read_bytes().split(b"Job Id:")[2]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(running)))
    job = described(openpbs, node, "b275")
    assert (job.cores, job.wall, job.cpu) == (16, 24 * 3600, None)


@captured
@pytest.mark.parametrize(
    ("name", "host", "start"),
    [("done", "a6122", (7, 24, 10, 4, 19)), ("exit", "pa54.example", (8, 4, 12, 28, 51))],
)
def test_captured_lsf(node, monkeypatch, name, host, start):
    monkeypatch.setenv("LSB_MCPU_HOSTS", f"{host} 1")
    monkeypatch.setenv("LSB_QUEUE", "q")
    node.answer("bjobs", (CAPTURED / f"lsf-bjobs-l-{name}.txt").read_text())
    node.answer("bqueues", (CAPTURED / "lsf-bqueues-limits.txt").read_text())
    job = described(lsf, node)
    assert (job.wall, job.cpu, time.localtime(job.start)[1:6]) == (480 * 60, 720 * 60, start)


@captured
def test_captured_lsf_factors(node, monkeypatch):
    monkeypatch.setenv("LSB_MCPU_HOSTS", "b66 1")
    monkeypatch.setenv("LSB_QUEUE", "q")
    node.answer("bjobs", "Job <1>")
    node.answer("bparams", "")
    node.answer("bqueues", (CAPTURED / "lsf-bqueues-limits-normalised.txt").read_text())
    node.answer("lshosts", (CAPTURED / "lsf-lshosts.txt").read_text())
    node.answer("lsinfo", (CAPTURED / "lsf-lsinfo-m.txt").read_text() + "KSI2K 1.00\n")
    job = described(lsf, node)
    assert (job.wall, job.cpu) == (30240 * 60 / 2.5, 10080 * 60 / 2.5)


@captured
@pytest.mark.parametrize(
    ("name", "expected"),
    [("submit-dryrun.ad", (2, 5400, None)), ("job-ads-long.txt", (1, 28800, 1486408188))],
)
def test_captured_htcondor(node, monkeypatch, name, expected):
    monkeypatch.setenv("_CONDOR_JOB_AD", str(CAPTURED / f"condor-{name}"))
    monkeypatch.setenv("_CONDOR_MACHINE_AD", "/no/ad")
    job = described(htcondor, node)
    assert (job.cores, job.wall, job.start) == expected
