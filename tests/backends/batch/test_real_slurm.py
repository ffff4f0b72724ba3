"""The Slurm back end on a real slurmctld, with two slurmd and a partition on each."""

import json
import re
import time

import pytest
from backends.bed_slurm import RealBed
from servers.namespace import PYTHON
from servers.slurm import Slurm
from sites import lines_in, script, write

from gridkit.base.unix import landlock
from gridkit.base.unix.locks import Lock

pytestmark = pytest.mark.slurm

EACH = 'Arguments = "_PARAM_"; Parameters = '


@pytest.fixture
def site():
    bed = RealBed()
    yield bed
    bed.close()


def squeue(site, fields, states="PENDING,RUNNING"):
    words = ("squeue", "-h", "-r", "-t", states, "-o", fields)
    return site.slurm.run(*words).stdout.splitlines()


def warnings(site, job):
    return {each["cause"]: each["workunits"] for each in site.status(job)["warnings"]}


def test_a_job_in_waves_spreads_over_two_partitions_in_arrays(site):
    assert "removed the CE local" in site.add("one").stderr
    site.add("two")
    body = 'echo "$GRIDKIT_WAVE" >> waves; echo "$GRIDKIT_CE" >> ce; cat in.txt > copy; sleep 0.1'
    write(site.folder / "in.txt", "input\n")
    more = f'{EACH}40; Waves = 3; InputSandbox = "in.txt"; OutputSandbox = "*";'
    job = site.submit(body, more)
    site.drain()
    output = site.output(job)
    assert {output[f"{at}/waves"] + output[f"{at}/copy"] for at in range(40)} == {
        "1\n2\n3\ninput\n"
    }
    assert {ce for at in range(40) for ce in output[f"{at}/ce"].split()} == {"one", "two"}
    root = next(site.shared.iterdir())
    mine = [line.split() for line in squeue(site, "%j %F %K", "all") if root.name[-8:] in line]
    assert len({array for _, array, _ in mine}) < len(mine) < 120
    assert max(int(index) for _, _, index in mine if index != "N/A") < 4  # MaxArraySize
    assert site.leftovers() == []


def test_requests_and_limits_go_both_ways(site):
    site.environment.update(SBATCH_PARTITION="urgent", SBATCH_EXCLUSIVE="", LEAK="yes")
    site.add("one", "--account", "physics", "--sbatch", "comment=it's $HOME")
    site.add("two")
    for _ in range(3):
        site.slurm.submit("sleep 600", "-p", "two", "-c", "4", user="bob")
    site.slurm.wait_for(lambda: "RUNNING" in squeue(site, "%T"))
    site.run("gk-admin", "ce", "set", "two", "--poll", 1)
    one, two = site.run("gk-admin", "ce", "list", "--ads").stdout.replace(" ", "").split("]\n")[:2]
    assert "MaxWallClockTime=2880" in one and "FreeCPUs=4" in one and "RAMSize=4000" in one
    assert "FreeCPUs=0" in two and "RunningJobs=1" in two and "WaitingJobs=2" in two
    body = f"""
        echo "$(cat $JOBFEATURES/max_rss_bytes) $GRIDKIT_CPUS $LEAK"
        until [ -e {site.folder}/go ]; do sleep 0.1; done"""
    job = site.submit(body, 'CpuNumber = 2; RequestMemory = "1G"; Deadline = "10m";')
    site.passes_until(lambda: site.status(job)["counts"]["running"])
    assert "one 2 1G 11:00 physics it's $HOME" in squeue(site, "%P %C %m %l %a %k")
    (site.folder / "go").touch()
    site.drain()
    assert site.output(job) == {"0/stdout": f"{1 << 30} 2 \n"}
    wide = site.run(
        "gk-run",
        write(site.folder / "w.jdl", 'Executable = "/bin/true"; RequestMemory = "5G";'),
        status=1,
    )
    assert "none of its nodes has a core and 5120 MiB" in wide.stderr


def test_a_job_that_slurm_will_never_start_holds_up_no_other(site):
    site.add("one")
    site.slurm.run("scontrol", "update", "partitionname=one", "MaxMemPerNode=1000")
    try:
        greedy = site.submit("true", f'{EACH}20; RequestMemory = "2G";')
        site.passes_until(lambda: True)
        jdl = write(site.folder / "modest.jdl", 'Executable = "/bin/true"; RequestMemory = 100;')
        modest = site.run("gk-submit", jdl).stdout.strip()
        said = site.run("gk-dispatch", "--drain", status=1).stderr
    finally:
        site.slurm.run("scontrol", "update", "partitionname=one", "MaxMemPerNode=0")
    # Which it is depends on whether the scheduler has been round.
    assert re.search("will not start its batch jobs: (MaxMemPerLimit|PartitionConfig)", said)
    assert [site.status(job)["state"] for job in (greedy, modest)] == ["waiting", "done"]


# Each workunit waits until all eight are running, which takes every core of both nodes.
ALL_AT_ONCE = """cd {}; echo "$SLURM_JOB_ID" >> ran
    until [ "$(wc -l < ran)" -ge 8 ]; do sleep 0.1; done"""
SINCE_23_11 = "SelectType=select/cons_tres\nSelectTypeParameters=CR_Core_Memory"


@pytest.mark.parametrize(
    ("selection", "sharing", "batch_jobs"),
    [(SINCE_23_11, "NO", 8), (SINCE_23_11, "EXCLUSIVE", 2), ("SelectType=select/linear", "NO", 2)],
    ids=["defaults", "exclusive", "linear"],
)
def test_every_core_works_however_nodes_are_shared(selection, sharing, batch_jobs):
    partition = f"PartitionName=grid Nodes=ALL Default=YES OverSubscribe={sharing}\n"
    with Slurm(partitions=partition, selection=selection) as slurm:
        site = RealBed(slurm)
        try:
            site.add("grid")
            site.submit(ALL_AT_ONCE.format(site.folder), f"{EACH}8;")
            site.drain()
            assert len(set(lines_in(site.folder / "ran"))) == batch_jobs
        finally:
            site.close()


def test_a_guess_of_memory_that_is_short_costs_nothing(site):
    site.add("one", "--memory", 100)
    job = site.submit(f"""exec {PYTHON} -c 'import time; x = b"x" * 200_000_000; time.sleep(2)'""")
    site.drain()
    assert (site.status(job)["state"], warnings(site, job)) == ("done", {})
    assert "had asked for too little memory" in site.run("gk-log", job).stdout


def test_an_array_may_have_more_indexes_than_slurm_takes_in_a_list():
    with Slurm("MaxArraySize=5000") as slurm:
        site = RealBed(slurm)
        try:
            site.add("grid", "--slots", 15000, "--sbatch", "begin=now+600")
            job = site.submit("true", f"{EACH}1500;")
            (agent,) = site.home.glob("ces/slurm/*/lock")
            with Lock(str(agent)):  # or the agent might begin with the first few
                site.passes_until(lambda: len(list(agent.parent.glob("submissions/*"))) == 1500)
            site.passes_until(lambda: len(squeue(site, "%F")) == 1500)
            assert len(set(squeue(site, "%F"))) == 1 and warnings(site, job) == {}
        finally:
            site.close()


def fail_the_node(site, job):
    site.slurm.kill_daemon("wn1")
    site.slurm.run("scontrol", "update", "nodename=wn1", "state=down", "reason=test")
    site.slurm.wait_for(lambda: site.slurm.states(job) == ["NODE_FAIL"])


def preempt(site, job):
    site.slurm.submit("sleep 1", "-p", "urgent", "-c", "4", user="bob")


def time_out(site, job):
    site.slurm.run("scontrol", "update", f"jobid={job}", "EndTime=now+1")


def scancel(site, job):
    site.slurm.run("scancel", job)


def use_up_memory(site, job):
    (site.folder / "greedy").touch()


@pytest.mark.parametrize(
    ("blow", "cause"),
    [
        (scancel, "its batch job was cancelled from outside gridkit"),
        (preempt, "its batch job was preempted"),
        (use_up_memory, "it ran out of memory"),
        (time_out, "its batch job's time ran out"),
        (fail_the_node, "its node failed"),
    ],
)
def test_a_blow_costs_only_the_unfinished_workunits_and_is_named(site, blow, cause):
    site.add("one", "--slots", 1)
    body = f"""
        cd {site.folder}; echo "$1" >> ran; echo "$1"
        [ "$1" = 4 ] && mkdir once 2>/dev/null || exit 0
        until [ -e greedy ]; do sleep 0.1; done
        exec {PYTHON} -c 'import time; x = b"x" * 300_000_000; time.sleep(60)'"""
    retried = "RetryCount = 1;" if blow is use_up_memory else ""  # by default that is final
    job = site.submit(body, f"{EACH}8; RequestMemory = 100; {retried}")
    site.run("gk-admin", "ce", "set", "one", "--bundle-time", "1h", "--wall-limit", "9m")
    daemon = site.slurm.start(
        "dispatch",
        *("setpriv", "--reuid=alice", "--regid=alice", "--clear-groups"),
        *("env", f"GRIDKIT_HOME={site.home}", PYTHON, site.bin / "gk-dispatch"),
    )
    try:
        site.slurm.wait_for(lambda: site.status(job)["counts"]["done"] == 4)
        site.slurm.wait_for((site.folder / "once").exists)
        (batch_job,) = squeue(site, "%i", "RUNNING")
        blow(site, batch_job)
        site.slurm.wait_for(lambda: warnings(site, job))
    finally:
        site.slurm.stop(daemon)
        if "wn1" not in site.slurm.daemons:
            site.slurm.start_daemon("wn1")
            site.slurm.wait_for(lambda: site.slurm.node_states()["wn1"] == "idle")
    site.drain()
    # The runner or Slurm may be the first to see the memory go.
    named = {text.removeprefix("Slurm: "): which for text, which in warnings(site, job).items()}
    assert named == {f"{cause}; tried again": [4]}
    assert cause in site.run("gk-status", job).stdout
    assert sorted(lines_in(site.folder / "ran")) == list("012344567")
    assert site.output(job) == {f"{at}/stdout": f"{at}\n" for at in range(8)}


def replace(path, text):
    write(f"{path}.new", text).replace(path)


def test_an_unreachable_controller_loses_nothing(site):
    site.add("one")
    body = f'cd {site.folder}; echo "$1" >> ran; until [ -e go ]; do sleep 0.1; done'
    job = site.submit(body, f"{EACH}2;")
    site.passes_until(lambda: site.status(job)["counts"]["running"] == 2)
    site.slurm.run("scontrol", "shutdown", "slurmctld")
    site.slurm.daemons["slurmctld"].wait(30)
    site.slurm.kill_daemon("slurmctld")
    settings = site.slurm.folder / "slurm.conf"
    usual = settings.read_text()
    try:
        replace(settings, f"{usual}MessageTimeout=2\n")  # too short for a controller that is up
        said = site.slurm.wait_for(lambda: site.run("gk-dispatch", "--once", status=None).stderr)
        assert "Unable to contact slurm controller" in said
        site.run("gk-dispatch", "--once", status=75)
        assert site.status(job)["counts"]["running"] == 2
    finally:
        replace(settings, usual)
        site.slurm.start_daemon("slurmctld")
    (site.folder / "go").touch()
    site.drain()
    site.slurm.wait_for(lambda: set(site.slurm.node_states().values()) == {"idle"})
    assert sorted(lines_in(site.folder / "ran")) == ["0", "1"]
    assert warnings(site, job) == {}


def test_a_submission_is_found_again_after_a_kill_and_a_cancel_reaches_it(site):
    commands = site.folder / "commands"
    killer = f'case "$*" in *test-only*) ;; *) echo >> {site.folder}/sent; kill -9 $PPID;; esac'
    script(commands / "sbatch", f'/usr/bin/sbatch "$@"; {killer}')
    for name in ("squeue", "sinfo", "scancel", "scontrol"):
        (commands / name).symlink_to(f"/usr/bin/{name}")
    site.add("one", "--commands", commands, "--sbatch", "begin=now+600")
    job = site.submit("true", f"{EACH}3;")
    site.passes_until((site.folder / "sent").exists)
    (state,) = site.home.glob("ces/slurm/*/cluster.json")
    site.passes_until(lambda: len(json.loads(state.read_text())["batch_jobs"]) == 3)
    site.run("gk-dispatch", "--once")
    assert len(lines_in(site.folder / "sent")) == 1
    assert squeue(site, "%T") == ["PENDING"] * 3
    site.run("gk-cancel", job)
    site.slurm.wait_for(lambda: not squeue(site, "%T"))


def test_no_workunit_starts_before_an_announced_shutdown(site):
    site.add("one")
    announcement = write(site.slurm.folder / "machine" / "shutdowntime", f"{int(time.time())}")
    try:
        job = site.submit("true")
        site.run("gk-feed", "--once")
        site.slurm.wait_for(
            lambda: "announced shutdown" in site.run("gk-dispatch", "--once", status=None).stderr
        )
        assert "announced shutdown" in site.run("gk-status", job).stdout
        site.slurm.wait_for(lambda: not squeue(site, "%T"))
        assert site.status(job)["counts"]["done"] == 0
    finally:
        announcement.unlink()
    site.drain()
    (record,) = map(json.loads, site.run("gk-status", "--json", job).stdout.splitlines())
    assert (record["state"], record["warnings"]) == ("done", [])


def test_gk_run_delivers_and_a_wrong_python_is_named(site):
    site.add("one")
    jdl = write(site.folder / "echo.jdl", 'Executable = "/bin/echo"; Arguments = "hello";')
    site.run("gk-run", "--output", "out", jdl)
    assert (site.folder / "out/0/stdout").read_text() == "hello\n"
    site.run("gk-admin", "ce", "set", "one", "--python", "/no/python")
    write(jdl, 'Executable = "/bin/true"; ShallowRetryCount = 0;')
    said = site.run("gk-run", jdl, status=1).stderr
    assert "its batch job failed" in said and "none of /no/python is Python 3.9" in said


@pytest.mark.skipif(not landlock.abi(), reason="this kernel has no Landlock")
def test_a_remote_jobs_app_is_confined_on_the_node(site):
    site.add("one")
    body = f"""cat {site.home}/store.db {site.shared}/*/bundles/*/manifest.json
        echo x > $TMPDIR/x && cat $TMPDIR/x $JOBFEATURES/allocated_cpu; echo "$SLURM_JOB_PARTITION" """
    for words in ("scientist add ana", "grant ana default"):
        site.run("gk-admin", *words.split())
    site.run("gk-admin", "app", "add", "default", "app", script(site.folder / "app", body))
    write(site.folder / "job.jdl", 'Executable = "app";')
    send = f"tar czf - job.jdl | SSH_ORIGINAL_COMMAND=submit {PYTHON} {site.bin}/gk-shell ana"
    options = {"user": "alice", "cwd": site.folder, "env": site.environment}
    job = site.slurm.run("sh", "-c", send, **options).stdout.strip()
    site.drain()
    output = site.output(job)
    assert output["0/stdout"].replace("\n", "") == "x1one"
    assert "store.db: Permission denied" in output["0/stderr"]
