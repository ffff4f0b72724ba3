"""The shipped hook on a real Grid Engine."""

import os

import pytest
from node.nodes import SHOW, Node, shown
from servers.gridengine import GridEngine
from servers.namespace import PYTHON

pytestmark = pytest.mark.gridengine


@pytest.fixture(scope="module")
def engine():
    with GridEngine() as cluster:
        cluster.node = Node(cluster.folder, PYTHON, cluster.install_gridkit())
        hook = f"root@/usr/bin/env -i {cluster.node.install('gridengine/hook')}"
        cluster.change_queue(prolog=f"{hook} start", epilog=f"{hook} end", h_rt="48:00:00")
        yield cluster


def output(engine, job, task="*"):
    (path,) = engine.home("alice").glob(f"{job}.{task}.out")
    return path.read_text()


def test_limits_are_for_each_slot_and_the_jobs_variables_steer_nothing(engine):
    options = ["-pe", "smp", "2", "-l", "h_rt=1:30:00,h_cpu=3000,h_rss=500M"]
    options += ["-v", "SGE_JOB_SPOOL_DIR=/none,JOB_ID=../x,SGE_ROOT=/none,JOBFEATURES=/none"]
    job = engine.submit(f'{SHOW}; echo "rlimit:$(ulimit -t)"', *options)
    keys = shown(output(engine, job))
    assert (keys["job_id"], keys["allocated_cpu"], keys["wall_limit"]) == (job, "2", "5400")
    assert keys["cpu_limit"] == keys["rlimit"] == "6000"
    assert keys["max_rss_bytes"] == str(1000 << 20)
    assert os.listdir(engine.node.jobs) == []


def test_each_task_of_an_array_has_its_own_with_the_queues_limit(engine):
    job = engine.submit(SHOW, "-t", "1-2")
    for task in (1, 2):
        keys = shown(output(engine, job, task))
        assert (keys["job_id"], keys["wall_limit"]) == (f"{job}.{task}", "172800")


def test_broken_settings_cost_neither_the_job_nor_the_queue(engine):
    engine.node.configure("nonsense")
    try:
        assert "ran\n" in output(engine, engine.submit("echo ran"))
    finally:
        engine.node.configure()
    assert "grid@" not in engine.run("qstat", "-f", "-qs", "E").stdout
