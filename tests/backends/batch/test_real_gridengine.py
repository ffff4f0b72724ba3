"""The Grid Engine back end on a real one, through the faults that it has."""

import json
import re

import pytest
from backends.bed_gridengine import GridEngineBed
from node.nodes import shown
from servers.namespace import PYTHON
from sites import lines_in, write

pytestmark = pytest.mark.gridengine


@pytest.fixture
def site():
    bed = GridEngineBed()
    yield bed
    bed.close()


def running(site, more=""):
    """A job of one workunit that sleeps at its first attempt, and the id of its batch job."""
    ran = site.folder / "ran"
    job = site.submit(f'echo >> {ran}; [ "$(wc -l < {ran})" -gt 1 ] || exec sleep 600', more)
    site.passes_until(ran.exists)
    return job, re.search(r"(?m)^ *(\d+) ", site.listing())[1]


def test_a_job_gets_what_it_asks_for_whatever_the_users_defaults(site):
    defaults = write(site.cluster.home("alice") / ".sge_request", "-V -m bea -r y -cwd -b y\n")
    site.environment["SECRET"] = "1"
    site.add("ce")
    body = 'qstat -xml -j "$(qstat | awk "END { print \\$1 }")"; echo "vmem:$(ulimit -v)"'
    exports = " ".join(f"{name}={value}" for name, value in site.cluster.environment.items())
    more = 'CpuNumber = 3; RequestMemory = "1G"; RequestGPUs = 1; Deadline = "5m";'
    try:
        job = site.submit(
            f'echo "cores:$(cat $JOBFEATURES/allocated_cpu)"; export {exports}; {body}', more
        )
        site.drain()
    finally:
        defaults.unlink()
    text = site.output(job)["0/stdout"]
    assert shown(text)["cores"] == "3" and int(shown(text)["vmem"]) >= 1 << 20
    for wanted in ("<JB_pe>smp<", "<JB_account>lab", ">0.3333<", "<JB_restart>2<", ">h_rt<"):
        assert wanted in text
    assert "SECRET" not in text and "<JB_mail_options>0<" in text


def test_the_runner_leaves_a_small_request_to_its_workunit_under_h_vmem(site):
    site.add("ce")
    job = site.submit(
        f"""{PYTHON} -c 'x = b"x" * (170 << 20)' && sleep 2""", 'RequestMemory = "200M";'
    )
    site.drain()
    assert site.status(job)["warnings"] == []


@pytest.mark.parametrize(
    ("limits", "cause"),
    [("h_rt=3,h_vmem=1G", "time ran out"), ("h_rt=99,h_vmem=150M", "out of memory")],
)
def test_a_kill_at_a_limit_that_the_runner_does_not_know_is_named(site, limits, cause):
    site.add("ce", "--shared-delay", 3, "--qsub", "a 203701010000")
    hog = f"""{PYTHON} -c 'import time; x = b"x" * (60 << 20); time.sleep(60)'"""
    job = site.submit(f"{hog} & {hog} & {hog} & wait", 'RequestMemory = "1G"; Deadline = 90;')
    site.passes_until(site.listing)
    number = re.search(r"(?m)^ *(\d+) ", site.listing())[1]
    site.cluster.run("qalter", "-l", limits, "-a", "202001010000", number)
    site.passes_until(lambda: cause in json.dumps(site.status(job)))


def test_a_job_that_is_deleted_from_outside_is_tried_again_by_a_new_agent(site):
    site.add("ce", "--shared-delay", 3)
    job, number = running(site)
    site.kill_agents()
    site.cluster.run("qdel", number)
    site.drain()
    assert "killed from outside" in site.status(job)["warnings"][0]["cause"]
    assert len(lines_in(site.folder / "ran")) == 2


def test_a_suspended_job_is_not_lost(site):
    site.add("ce")
    job, number = running(site)
    site.cluster.run("qmod", "-sj", number)
    (state,) = site.home.glob("ces/gridengine/*/*.json")
    for _ in range(3):
        before = state.stat().st_mtime
        site.passes_until(lambda before=before: state.stat().st_mtime > before)
    record = site.status(job)
    assert (record["counts"]["running"], record["warnings"]) == (1, [])


def test_a_job_in_the_error_state_is_named_and_removed(site):
    site.add("ce")
    (logs,) = site.shared.glob("*/logs")
    logs.chmod(0o500)
    job = site.submit("true", "ShallowRetryCount = 0;")
    site.drain(status=1)
    (failure,) = site.status(job)["failures"]
    assert "error state" in failure["cause"] and "can't open output file" in failure["detail"]
    site.passes_until(lambda: not site.listing())


def test_a_job_that_can_never_run_is_taken_back_with_the_reason(site):
    site.add("ce")
    job = site.submit("true", 'RequestMemory = "17G";')
    site.passes_until(lambda: "offers only hc:h_vmem" in site.status(job)["reason"])
    site.passes_until(lambda: not site.listing())
    assert site.status(job)["warnings"] == []


def test_the_reason_for_a_wait_is_shown_and_a_limit_on_jobs_costs_nothing(site):
    site.add("ce")
    blocker = ("-terse", "-b", "y", "-o", "/dev/null", "-j", "y", "-l", "gpu=2", "sleep", "600")
    number = site.cluster.run("qsub", *blocker, user="bob").stdout.strip()
    site.cluster.wait_for(lambda: " r " in site.listing())
    site.cluster.configure(max_u_jobs=1)
    try:
        first = site.submit("true", "RequestGPUs = 1; ShallowRetryCount = 0;")
        site.passes_until(lambda: "hc:gpu=0" in site.run("gk-status", first).stdout)
        plain = write(site.folder / "b.jdl", 'Executable = "/bin/true"; ShallowRetryCount = 0;')
        second = site.run("gk-submit", plain).stdout.strip()
        site.passes_until(lambda: site.status(second)["state"] == "queued")
        site.cluster.run("qdel", number)
        site.drain()
    finally:
        site.cluster.configure(max_u_jobs=0)
    assert [site.status(each)["state"] for each in (first, second)] == ["done"] * 2


def test_a_whole_node_runs_several_workunits_at_once(site):
    site.add("ce", "--qsub", "l exclusive=true")
    assert "cannot run" in site.add("x", "--qsub", "l arch=none", status=2).stderr
    assert "does not exist" in site.add("x", "--project", "nope", status=2).stderr
    # Each waits for the other, and no second batch job can start beside the first.
    body = f"touch {site.folder}/at$1; until [ -e {site.folder}/at$((1 - $1)) ]; do sleep .1; done"
    site.submit(body, 'Arguments = "_PARAM_"; Parameters = 2; Deadline = 30; RetryCount = 0;')
    site.drain()
