"""Many jobs of one workunit through one gk-submit, beside one job of as many workunits."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing

from harness import gridkit, medians, report
from scratch_site import ScratchSite

JOBS = 20_000
UNFINISHED = "SELECT 1 FROM jobs WHERE ended IS NULL LIMIT 1"


def all_done(folder, text, *options):
    """Seconds from the start of gk-submit until a running dispatcher has finished every job."""
    site = ScratchSite(folder)
    site.write("jobs", text)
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
    assert sum(job["counts"]["done"] for job in jobs) == JOBS
    return seconds


def run(folder):
    job = '[Executable = "/bin/true"; Arguments = "{}"; {}]\n'
    one, many = medians(
        3,
        lambda: all_done(folder, job.format("_PARAM_", f"Parameters = {JOBS};")),
        lambda: all_done(folder, "".join(job.format(at, "") for at in range(JOBS)), "--stream"),
    )
    report(f"one job of {JOBS:,} workunits, from submission to done", one, "s")
    report(f"{JOBS:,} jobs of one workunit, in a stream", many / one, "times", at_most=4)
