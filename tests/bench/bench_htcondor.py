"""Travelling bundles against HTCondor's own `queue N`, on a real pool. It needs root."""

import json
import os
import sys
import time

from harness import ROOT, report

sys.path.append(str(ROOT / "tests"))
from servers.htcondor import Pool
from servers.namespace import PYTHON, Namespace

WORKUNITS = 50_000
ONE_BY_ONE = 300

_SUBMIT_FILE = f"""
executable = /bin/true
transfer_executable = false
should_transfer_files = YES
log = queue.log
queue {ONE_BY_ONE}
"""


def queue_n(pool):
    start = time.perf_counter()
    pool.run("condor_submit", "-", stdin=_SUBMIT_FILE, user="alice")
    pool.run("condor_wait", "queue.log", user="alice", timeout=600)
    seconds = time.perf_counter() - start
    assert pool.jobs("ExitCode", command="condor_history")[-1][1] == "0"
    return ONE_BY_ONE / seconds


def bundles(pool):
    """The rate from submission until all is collected, and the batch jobs that it took."""
    programs, environment = pool.install_gridkit(), {"GRIDKIT_HOME": f"{pool.homes}/alice/site"}

    def gridkit(name, *args):
        words = (PYTHON, programs / name, *args)
        return pool.run(*words, user="alice", env=environment, timeout=600).stdout.strip()

    gridkit("gk-admin", "ce", "add", "pool", "--backend", "htcondor")
    pool.write("job.jdl", f'Executable = "/bin/true"; Parameters = {WORKUNITS};', "alice")
    start = time.perf_counter()
    job = gridkit("gk-submit", "job.jdl")
    gridkit("gk-dispatch", "--drain")
    seconds = time.perf_counter() - start
    assert json.loads(gridkit("gk-status", "--json", job))["counts"]["done"] == WORKUNITS
    names = [name for _, name in pool.jobs("JobBatchName", command="condor_history")]
    return WORKUNITS / seconds, sum(name.startswith("gk-") for name in names)


def run(folder):
    if os.geteuid():
        print("left out: the test pool needs root")
        return
    with Namespace("chroot") as namespace:
        pool = Pool(namespace)
        plain = queue_n(pool)
        rate, jobs = bundles(pool)
    report(f"queue {ONE_BY_ONE} of /bin/true", plain, "a second")
    report(f"{WORKUNITS:,} /bin/true in {jobs} batch jobs, with file transfer", rate, "a second")
    report("  against queue N", rate / plain, "times", at_least=50)
