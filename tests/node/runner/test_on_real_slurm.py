"""The runner under a real Slurm: suspension, changed limits, memory, and sudo."""

import pytest
from backends.bed_slurm import RealBed
from servers.namespace import PYTHON
from sites import script, write
from support import ROOT

pytestmark = pytest.mark.slurm


@pytest.fixture
def site():
    bed = RealBed()
    yield bed
    bed.close()


def test_a_suspension_and_a_changed_limit_are_followed(site):
    site.add("one")
    left, stamp = f"{PYTHON} {site.bin}/gk-timeleft", "cat $JOBFEATURES/wall_limit"
    body = f"""first=$({stamp}); echo $SLURM_JOB_ID $PPID > {site.folder}/id
        while [ $({stamp}) -lt $((first + 1000)) ]; do sleep 0.1; done
        scontrol update job=$SLURM_JOB_ID TimeLimit=2; {left}"""
    job = site.submit(body)
    noted = site.folder / "id"
    site.passes_until(lambda: noted.exists() and noted.read_text())
    batch_job, runner = noted.read_text().split()
    site.slurm.run("scontrol", "suspend", batch_job)
    site.slurm.run("scontrol", "update", f"job={batch_job}", "TimeLimit=5-00:00:00")
    site.slurm.wait_for(lambda: site.slurm.run("ps", "-ostat=", runner).stdout.startswith("T"))
    site.slurm.run("sleep", 1.1)  # a shorter stop is not taken for a suspension
    site.slurm.run("scontrol", "resume", batch_job)
    site.drain()
    assert 0 < int(site.output(job)["0/stdout"]) <= 120


def test_a_memory_kill_costs_only_its_workunit(site):
    site.add("one", "--slots", 1)
    hog = f"{PYTHON} -c 'import time; b = b\"x\" * (400 << 20); time.sleep(60)'"
    body = f'echo $1 >> {site.folder}/ran; [ "$1" != 3 ] || {hog}'
    job = site.submit(body, 'Arguments = "_PARAM_"; Parameters = 6; RequestMemory = "100M";')
    site.drain(status=1)
    status = site.status(job)
    assert (status["counts"]["done"], status["counts"]["failed"]) == (5, 1)
    assert "ran out of memory" in str(status)
    assert sorted((site.folder / "ran").read_text().split()) == list("012345")


def test_a_scientists_executable_runs_under_their_own_account(site):
    rule = (ROOT / "conf/sudoers/gridkit").read_text().replace("/usr/bin/gk-", f"{site.bin}/gk-")
    rule = rule.replace("\ngridkit ALL = (%gridkit-jobs)", "\nalice ALL = (bob)")
    sudoers = write(site.slurm.folder / "sudoers", f"Defaults !pam_acct_mgmt\n{rule}")
    sudoers.chmod(0o440)
    site.slurm.run("mount", "--bind", sudoers, "/etc/sudoers")
    site.add("one", "--launcher", "sudo")
    for words in ("scientist add ana", "grant ana default", "scientist set ana --account bob"):
        site.run("gk-admin", *words.split())
    body = f"""cat {site.home}/store.db {site.shared}/*/bundles/*/manifest.json
        echo $(id -un) $SLURM_JOB_PARTITION $(cat in.txt) > made"""
    script(site.folder / "own", body)
    write(site.folder / "in.txt", "input\n")
    jdl = 'Executable = "own"; InputSandbox = {"own", "in.txt"}; OutputSandbox = "made";'
    write(site.folder / "job.jdl", jdl)
    shell = f"SSH_ORIGINAL_COMMAND=submit {PYTHON} {site.bin}/gk-shell ana"
    options = {"user": "alice", "cwd": site.folder, "env": site.environment}
    job = site.slurm.run("sh", "-c", f"tar czf - job.jdl own in.txt | {shell}", **options)
    site.drain()
    output = site.output(job.stdout.strip())
    assert output["0/made"] == "bob one input\n"
    assert "0/stdout" not in output and "store.db: Permission denied" in output["0/stderr"]
