"""The HTCondor back end on a real pool whose jobs cannot see the site."""

import json
import os
import stat

import pytest
from backends.bed_htcondor import PoolBed
from servers.htcondor import ADDRESS
from servers.namespace import PYTHON
from sites import lines_in, write
from support import ROOT, wait_until

from gridkit.backends.batch.systems.htcondor import HTCondor
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.shared import SharedFolder

pytestmark = pytest.mark.htcondor

EACH = 'Arguments = "_PARAM_"; Parameters = '


@pytest.fixture
def site():
    bed = PoolBed()
    yield bed
    bed.close()


def causes(site, job):
    record = site.status(job)
    return {each["cause"]: each["workunits"] for each in record["warnings"] + record["failures"]}


def is_known_to_run(site, index):
    """Whether that news has come from the node."""
    return any(
        SharedFolder(str(each)).current() == index for each in site.shared.glob("*/bundles/*")
    )


def test_files_travel_whole_both_ways_from_a_folder_with_an_odd_name(site):
    site.shared = site.home.parent / "a $(Cluster) $ENV(HOME), 'b' \"c\"; d=#e"
    site.add("ce", "--shared", site.shared)
    odd, large = "in/a,b $(x)\n'é\".txt", os.urandom(3 << 20)
    (site.folder / "in/empty").mkdir(parents=True)
    (site.folder / odd).write_text("odd")
    (site.folder / odd).chmod(0o755)
    (site.folder / "in/large").write_bytes(large)
    body = f"[ ! -e {site.home} ] && cp -a in out && printf x > \"$(printf 'out/\\377')\""
    job = site.submit(body, 'Parameters = 6; InputSandbox = "in"; OutputSandbox = "out";')
    site.drain()
    site.run("gk-output", "--dir", "results", job)
    folders = list(site.folder.glob("results/**/out"))
    assert len(folders) == 6
    for out in folders:
        assert sorted(os.listdir(bytes(out))) == [odd[3:].encode(), b"empty", b"large", b"\xff"]
        assert (out / odd[3:]).stat().st_mode & stat.S_IXUSR and (out / "empty").is_dir()
        assert (out / "large").read_bytes() == large
    assert site.leftovers() == []


def test_requests_labels_and_the_feature_hook_reach_the_job(site):
    wrapper = (ROOT / "conf/hooks/htcondor/job-wrapper").read_text()
    usual = site.pool.run("cat", "/pool/wrapper").stdout
    site.add("ce", "--submit", '+Note = "$(Cluster)"', "--submit", "requirements = Cpus > 0")
    body = """
        cd "$_CONDOR_SCRATCH_DIR"
        echo "$CUDA_VISIBLE_DEVICES $(cat .jobfeatures/allocated_cpu .jobfeatures/max_rss_bytes)"
        grep -E '^(Note|GridkitSubproject|AllowedExecuteDuration|RequestGPUs) ' .job.ad | sort"""
    more = 'CpuNumber = 2; RequestMemory = "1G"; RequestGPUs = 1; Deadline = "10m";'
    site.pool.write("/pool/wrapper", wrapper.replace("/usr/bin/gk-", f"{site.bin}/gk-"))
    try:
        job = site.submit(body, more)
        site.drain()
    finally:
        site.pool.write("/pool/wrapper", usual)
    gpu, *said = site.output(job)["0/stdout"].replace('"', "").split()
    assert gpu in ("CUDA2", "CUDA3") and said[:2] == ["2", str(1 << 30)]
    ad = dict(zip(said[2::3], said[4::3]))
    assert 0 < int(ad.pop("AllowedExecuteDuration")) <= 720
    assert ad == {"Note": "$(Cluster)", "GridkitSubproject": "lab", "RequestGPUs": "1"}
    wide = write(site.folder / "wide.jdl", 'Executable = "/bin/true"; CpuNumber = 64;')
    assert "no CE matches" in site.run("gk-run", wide, status=1).stderr


def test_a_ce_is_added_only_if_the_schedd_would_take_a_job(site):
    refused = site.add("ce", "--submit", '+Network = "none"', status=None)
    assert refused.returncode and "must name an interconnect" in refused.stderr
    refused = site.add("ce", "--submit", "requirements = (a &&", status=None)
    assert refused.returncode and "Parse error" in refused.stderr


def test_an_idle_job_says_why_and_moves_to_another_ce(site):
    site.add("ce", "--submit", "requirements = Cpus > 999")
    job = site.submit("true")
    site.passes_until(lambda: "no match found" in site.run("gk-status", job).stdout)
    site.add("other")
    site.drain()
    assert site.status(job)["state"] == "done" and causes(site, job) == {}
    site.pool.namespace.wait_for(lambda: not site.pool.jobs("JobStatus"))


@pytest.mark.parametrize(
    ("blow", "cause"),
    [
        (("condor_rm",), "its batch job was cancelled from outside gridkit"),
        (("condor_hold",), "its batch job was held"),
        (("condor_vacate_job",), "its batch job was evicted"),
        (("condor_vacate_job", "-fast"), "its batch job was evicted"),
        ((), "it ran out of memory"),
    ],
)
def test_a_blow_costs_only_the_workunit_that_was_running(site, blow, cause):
    site.add("ce", "--slots", 1)
    body = f"""
        cd {site.folder}; echo "$1" >> ran; echo "$1"
        [ "$1" = 20 ] && mkdir once 2>&- || exit 0
        until [ -e greedy ]; do sleep 0.1; done
        exec {PYTHON} -c 'import time; b = b"x" * (600 << 20); time.sleep(600)'"""
    job = site.submit(body, f'{EACH}24; RequestMemory = "256M"; RetryCount = 1;')
    site.passes_until(
        lambda: is_known_to_run(site, 20) and site.status(job)["counts"]["done"] == 20
    )
    wait_until((site.folder / "once").exists)
    if blow:
        (batch_job,) = (each for each, status in site.pool.jobs("JobStatus") if status == "2")
        site.pool.run(*blow, batch_job, user="alice")
    else:
        (site.folder / "greedy").touch()
    site.drain()
    assert site.output(job) == {f"{at}/stdout": f"{at}\n" for at in range(24)}
    assert sorted(map(int, lines_in(site.folder / "ran"))) == sorted([*range(24), 20])
    ((said, charged),) = causes(site, job).items()
    assert cause in said and charged == [20]
    site.pool.namespace.wait_for(lambda: not site.pool.jobs("JobStatus"))


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        ("#!/no/such", "its batch job could not be started"),
        ("#!/bin/sh\nexit 0", "its results could not be brought from the node"),
        ('#!/bin/sh\nrm -r outward/parcel; exec "$@"', "its batch job failed"),
        (None, "its files could not be sent to the node"),
    ],
)
def test_a_job_that_never_runs_its_bundle_has_a_cause_and_is_removed(site, wrapper, cause):
    site.add("ce")
    usual = site.pool.run("cat", "/pool/wrapper").stdout
    if wrapper:
        site.pool.write("/pool/wrapper", f"{wrapper}\n")
    else:
        (runner,) = site.shared.glob("*/runners/*")
        write(runner / "runner.zip", "").chmod(0)
        os.chown(runner / "runner.zip", runner.stat().st_uid, -1)  # so that the agent can link it
    try:
        job = site.submit("true", "ShallowRetryCount = 0;")
        site.drain(status=1)
    finally:
        site.pool.write("/pool/wrapper", usual)
    assert cause in json.dumps(causes(site, job))
    site.pool.namespace.wait_for(lambda: not site.pool.jobs("JobStatus"))


def test_a_pool_that_forbids_streaming_brings_everything_at_the_end(site):
    site.add("ce", "--submit", '+Network = "slow"')
    job = site.submit('echo "$1"', f"{EACH}30;")
    site.drain()
    assert site.output(job) == {f"{at}/stdout": f"{at}\n" for at in range(30)}
    assert causes(site, job) == {}


def test_large_results_that_an_eviction_loses_cost_their_workunits_no_retry(site):
    site.add("ce", "--slots", 1)
    body = f"""
        head -c 300000 /dev/zero; cd {site.folder}
        [ "$1" = 20 ] && mkdir once 2>&- || exit 0
        sleep 2; touch ready; exec sleep 600"""
    job = site.submit(body, f"{EACH}24; RetryCount = 1;")
    site.passes_until(lambda: (site.folder / "ready").exists() and is_known_to_run(site, 20))
    site.pool.run("condor_vacate_job", "alice", user="alice")
    site.drain()
    assert list(map(len, site.output(job).values())) == [300000] * 24
    assert list(causes(site, job).values()) == [[20]]


def test_a_command_runs_in_the_callers_folder_on_a_node_of_the_same_domain(site):
    site.add("ce")
    assert site.run("gk-run", "--", "pwd").stdout == f"{site.folder}\n"
    site.pool.namespace.wait_for(lambda: not site.pool.jobs("JobStatus"))
    (_, requirements), *_ = site.pool.jobs("unparse(Requirements)", command="condor_history")
    assert 'FileSystemDomain == "wn1' in requirements


def test_a_job_that_is_held_for_time_says_so(site):
    site.add("ce", "--submit", "allowed_job_duration=2")
    job = site.submit("exec sleep 90", 'Deadline = "2m"; RetryCount = 0; ShallowRetryCount = 0;')
    site.drain(status=1)
    assert "its batch job's time ran out" in " ".join(causes(site, job))


def test_a_pool_over_ssh_needs_no_option(site):
    outside = site.pool.namespace
    outside.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key", user="alice")
    home = outside.home("alice")
    write(home / "known", site.pool.start_sshd((home / "key.pub").read_text()))
    ssh = f"ssh -p 2223 -i {home}/key -o UserKnownHostsFile={home}/known"
    programs = outside.install_gridkit()

    def run(name, *words):
        environment = {"GRIDKIT_HOME": f"{home}/site", "GRIDKIT_SSH": ssh}
        return outside.run(PYTHON, programs / name, *words, user="alice", env=environment)

    run("gk-admin", "ce", "add", "far", "--backend", "htcondor", "--ssh", ADDRESS)
    write(home / "in.txt", "input\n")
    jdl = 'Executable = "/bin/cat"; Arguments = "in.txt"; InputSandbox = "in.txt"; Parameters = 20;'
    job = run("gk-submit", write(home / "job.jdl", jdl)).stdout.strip()
    run("gk-dispatch", "--drain")
    run("gk-output", "--dir", "out", job)
    assert [path.read_text() for path in home.glob("out/**/stdout")] == ["input\n"] * 20


def test_only_the_named_jobs_that_have_not_started_are_taken_back(site):
    def run(name, *words, stdin=""):
        done = site.pool.run(name, *words, user="alice", stdin=stdin, status=None)
        if done.returncode:
            raise ProgramFailed(done.stderr)
        return done.stdout

    lines = "executable = /bin/sleep\narguments = 600\nrequirements = ProcId == 0\nqueue 3\n"
    run("condor_submit", "-", stdin=f"initialdir = {site.folder}\n{lines}")
    site.pool.namespace.wait_for(lambda: site.pool.jobs("JobStatus")[0][1] == "2")
    running, idle, other = (each for each, _ in site.pool.jobs("JobStatus"))
    for _ in range(2):  # the second finds none to remove
        HTCondor(run, lambda: "alice").cancel_unstarted([running, idle])
    site.pool.namespace.wait_for(lambda: len(site.pool.jobs("JobStatus")) == 2)
    assert site.pool.jobs("JobStatus") == [[running, "2"], [other, "1"]]
