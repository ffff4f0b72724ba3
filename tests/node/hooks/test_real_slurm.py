"""The shipped hook on a real Slurm."""

import os
import time

import pytest
from node.nodes import SHOW, Node, shown
from servers.namespace import PYTHON
from servers.slurm import Slurm

pytestmark = pytest.mark.slurm

HOOKS = "".join(f"{name}=$D/slurm/hook\n" for name in ("Prolog", "TaskProlog", "Epilog"))


@pytest.fixture(scope="module")
def slurm():
    with Slurm(HOOKS, before_start=install) as cluster:
        yield cluster


def install(cluster):
    cluster.folder.chmod(0o1777)  # as /var/tmp is
    cluster.commands = cluster.install_gridkit()
    cluster.node = Node(cluster.folder, PYTHON, cluster.commands, path="/usr/bin")
    cluster.node.install("slurm/hook")


def output(slurm, script, *options):
    job = slurm.submit(script, *options)
    assert slurm.wait(job) == ["COMPLETED"], slurm.output(job)
    return job, slurm.output(job)


def test_a_job_reads_its_limits_and_its_folder_goes_with_it(slurm):
    timeleft = f"{PYTHON} {slurm.commands}/gk-timeleft"
    script = f'{SHOW}; echo "left:$({timeleft})"; echo "machine:$MACHINEFEATURES"'
    options = ["-t90", "-c2", "--mem=500M", "--export=NONE", "-J", "x|1|5 TimeLimit=5"]
    before = int(time.time())
    job, text = output(slurm, script, *options)
    keys = shown(text)
    assert before <= int(keys.pop("jobstart")) == int(keys.pop("jobstart_secs")) <= time.time()
    assert 5300 < int(keys.pop("left")) <= 5400
    assert keys == {
        "job_id": job,
        "allocated_cpu": "2",
        "hs06_job": "20",
        "wall_limit": "5400",
        "wall_limit_secs": "5400",
        "cpu_limit": "10800",
        "cpu_limit_secs": "10800",
        "max_rss_bytes": str(500 << 20),
        "machine": slurm.node.machine,
    }
    slurm.wait_for(lambda: not (slurm.node.jobs / job).exists())


def test_a_workunit_inside_a_job_has_what_the_job_has_left(slurm):
    jdl = f'Executable = "{PYTHON}"; Arguments = "{slurm.commands}/gk-timeleft";'
    run = f"{PYTHON} {slurm.commands}/gk-run --output out job.jdl >/dev/null"
    _, text = output(slurm, f"echo '{jdl}' > job.jdl; {run}; cat out/0/stdout", "-t5")
    assert 200 < int(text) <= 300


def test_an_unlimited_job_is_told_so(slurm):
    assert output(slurm, f"{PYTHON} {slurm.commands}/gk-timeleft", "-plong")[1] == "unlimited\n"


def test_each_element_of_an_array_has_its_own(slurm):
    job = slurm.submit(f'{SHOW}; echo "own:$SLURM_JOB_ID"', "--array=1-3", "-t1-12")
    assert slurm.wait(job) == ["COMPLETED"] * 3
    elements = [shown(slurm.output(f"{job}_{index}")) for index in (1, 2, 3)]
    assert len({keys["own"] for keys in elements}) == 3
    assert all((keys["job_id"], keys["wall_limit"]) == (keys["own"], "129600") for keys in elements)


def test_each_node_of_a_job_has_its_own_share(slurm):
    # The two nodes are one machine, so each needs a folder of its own, as a real one would have.
    hook = slurm.folder / "slurm/hook"
    settings = (slurm.folder / "node.conf").read_text()
    for name in slurm.nodes:
        (slurm.folder / f"{name}.conf").write_text(settings.replace("/jobs", f"/jobs-{name}"))
    hook.write_text(hook.read_text().replace("node.conf", "$SLURMD_NODENAME.conf"))
    try:
        show = (
            'cd "$JOBFEATURES"; echo "$SLURMD_NODENAME:$(cat allocated_cpu)/$(cat max_rss_bytes)"'
        )
        _, text = output(slurm, f"srun sh -c '{show}'", "-N2", "-n5", "--mem-per-cpu=1G")
    finally:
        slurm.node.install("slurm/hook")
    assert shown(text) == {"wn1": f"3/{3 << 30}", "wn2": f"2/{2 << 30}"}


def test_a_requeued_job_starts_afresh(slurm):
    script = 'cat "$JOBFEATURES/jobstart"; [ -n "$SLURM_RESTART_COUNT" ] || sleep 60'
    job = slurm.submit(script, "--open-mode=append")
    said = slurm.home("alice") / f"slurm-{job}.out"
    slurm.wait_for(lambda: said.exists() and said.read_text())
    slurm.run("scontrol", "requeue", job)
    slurm.wait_for(lambda: slurm.states(job) == ["PENDING"])
    requeued = int(time.time())
    slurm.wait_for(lambda: time.time() > requeued + 1.1)  # slurmd refuses it within that second
    slurm.run("scontrol", "update", f"jobid={job}", "StartTime=now")
    assert slurm.wait(job) == ["COMPLETED"], said.read_text()
    first, second = (int(line) for line in said.read_text().splitlines() if line.isdigit())
    assert second > first


def test_a_planted_link_leads_root_nowhere(slurm):
    slurm.wait_for(lambda: set(slurm.node_states().values()) == {"idle"})
    shared, victim = slurm.folder / "shared", slurm.folder / "victim"
    for folder in (shared, victim):
        folder.mkdir()
    shared.chmod(0o1777)
    slurm.run("ln", "-s", victim, shared / "jobs", user="bob")
    settings = slurm.folder / "node.conf"
    settings.write_text(settings.read_text().replace("/jobs", "/shared/jobs"))
    try:
        job, text = output(slurm, 'cat "$JOBFEATURES/job_id"; touch "$JOBFEATURES/x" 2>&-; echo $?')
    finally:
        slurm.node.configure()
    assert (text, os.listdir(victim)) == (f"{job}\n1\n", [])


def test_broken_settings_cost_neither_the_job_nor_the_node(slurm):
    slurm.node.configure("nonsense")
    try:
        assert output(slurm, "echo ran")[1].endswith("ran\n")
        slurm.wait_for(lambda: set(slurm.node_states().values()) == {"idle"})
    finally:
        slurm.node.configure()
