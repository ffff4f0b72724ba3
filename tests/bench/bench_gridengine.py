"""Bundles against one qsub each, on a real Grid Engine. It needs root."""

import json
import os
import sys
import time

from harness import ROOT, report

sys.path.append(str(ROOT / "tests"))
from servers.gridengine import GridEngine
from servers.namespace import PYTHON

WORKUNITS = 20_000
ONE_BY_ONE = 200


def one_qsub_each(engine):
    loop = f"for i in $(seq {ONE_BY_ONE}); do qsub -b y -j y -o /dev/null /bin/true; done"
    start = time.perf_counter()
    engine.run("sh", "-ec", loop, user="alice", timeout=600)
    while engine.run("qstat", user="alice").stdout:
        time.sleep(0.1)
    return ONE_BY_ONE / (time.perf_counter() - start)


def in_bundles(engine):
    programs, home = engine.install_gridkit(), engine.home("alice")

    def run(name, *args):
        site = {"GRIDKIT_HOME": str(home / "site")}
        return engine.run(
            PYTHON, programs / name, *args, user="alice", env=site, timeout=600
        ).stdout

    run("gk-admin", "ce", "add", "grid", "--backend", "gridengine", "--shared", home / "shared")
    (home / "job.jdl").write_text(f'Executable = "/bin/true"; Parameters = {WORKUNITS};')
    start = time.perf_counter()
    job = run("gk-submit", "job.jdl").strip()
    run("gk-dispatch", "--drain")
    seconds = time.perf_counter() - start
    assert json.loads(run("gk-status", "--json", job))["counts"]["done"] == WORKUNITS
    return WORKUNITS / seconds


def run(folder):
    if os.geteuid():
        print("left out: the test cluster needs root")
        return
    with GridEngine() as engine:
        plain, bundled = one_qsub_each(engine), in_bundles(engine)
    report("one qsub for each /bin/true", plain, "a second")
    report(f"{WORKUNITS:,} /bin/true in bundles", bundled, "a second")
    report("  against one qsub each", bundled / plain, "times", at_least=50)
