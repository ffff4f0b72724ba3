"""Many jobs of one workunit through one gk-submit, beside one job of as many workunits."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing

from harness import gridkit, medians, report
from scratch_site import ScratchSite

UNFINISHED = "SELECT 1 FROM jobs WHERE ended IS NULL LIMIT 1"


def all_done(folder, text, count, *options):
    """Seconds from the start of gk-submit until a running dispatcher has finished every job."""
    site = ScratchSite(folder)
    site.write("jobs", text)
    site.write("input", "text\n")
    with site.start("gk-dispatch") as daemon:
        try:
            began = time.perf_counter()
            ids = subprocess.check_output(gridkit("gk-submit", *options, "jobs"), **site.options)
            with closing(sqlite3.connect(site.home / "store.db")) as store:
                while os.listdir(site.home / "spool/new") or store.execute(UNFINISHED).fetchall():
                    time.sleep(0.05)
            seconds = time.perf_counter() - began
        finally:
            daemon.terminate()
    jobs = list(map(json.loads, site.run("gk-status", "--json").splitlines()))
    assert [job["id"] for job in jobs] == ids.decode().split()
    assert sum(job["counts"]["done"] for job in jobs) == count
    return seconds


def compare(folder, title, job, count, at_most):
    sweep = f"[{job} Parameters = {count};]"
    stream = "".join(f"[{job.replace('_PARAM_', str(at))}]\n" for at in range(count))
    one, many = medians(
        3,
        lambda: all_done(folder, sweep, count),
        lambda: all_done(folder, stream, count, "--stream"),
    )
    report(f"one job of {count:,} {title}, from submission to done", one, "s")
    report("  as many jobs of one workunit, in a stream", many / one, "times", at_most=at_most)


def run(folder):
    compare(folder, "of /bin/true", 'Executable = "/bin/true"; Arguments = "_PARAM_";', 20_000, 4)
    with_files = 'Executable = "/bin/cp"; Arguments = "input _PARAM_"; InputSandbox = "input";'
    compare(folder, "copies of an input", with_files, 5000, 4)
