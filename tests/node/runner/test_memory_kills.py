"""A kill by the batch job's own control group, which a script may not notice."""

import os
import subprocess
import sys

import pytest
from sites import write
from support import ROOT

from gridkit.bundle.folder import BundleFolder, read_report
from gridkit.bundle.records import DONE, FAILED, OUT_OF_MEMORY, Manifest

# The control groups' files are those in the folder `groups`.
RUN = """
import sys
from gridkit.bundle.folder import BundleFolder
from gridkit.node import usage
from gridkit.node.features.job import Allocation
from gridkit.node.runner.batch_job.filling import run_job
read, here = usage._read, sys.argv[1]
usage._read = lambda path: (
    b"0::/job" if path == "/proc/self/cgroup"
    else read(path.replace("/sys/fs/cgroup", f"{here}/groups"))
)
folder = BundleFolder(f"{here}/bundle")
run_job(folder, folder.manifest(), Allocation(cores=1, memory=100 << 20))
"""
KILLED = (FAILED, OUT_OF_MEMORY)


@pytest.mark.parametrize(
    ("megabytes", "wanted"),
    [(100, [KILLED, (DONE, ""), KILLED]), (900, [(DONE, "")] * 2 + [(FAILED, "exit status 1")])],
    ids=["the job's own group", "a group that other jobs are in"],
)
def test_a_kill_counts_whatever_the_script_exits_with(megabytes, wanted):
    write("groups/job/memory.max", f"{megabytes << 20}\n")
    events = write("groups/job/memory.events", "oom 0\noom_kill 0\n").resolve()
    kill = f"printf 'oom 0\\noom_kill %s\\n' > {events}"
    bodies = [f"{kill} 1", "true", f"{kill} 2; exit 1"]
    tasks = [{"index": at, "command": ["/bin/sh", "-c", each]} for at, each in enumerate(bodies)]
    manifest = Manifest(shared={}, tasks=tasks, input_folder="/", patience=600, memory=100)
    manifest.variables, manifest.scratch_root = {"GRIDKIT_CPUS": "1"}, os.getcwd()
    (folder := BundleFolder(os.path.abspath("bundle"))).create(manifest)
    subprocess.run([sys.executable, "-c", RUN, os.getcwd()], cwd=ROOT, check=True, timeout=60)
    outcomes = [each for path in folder.report_paths() for each in read_report(path).outcomes]
    assert [(each.verdict, each.cause) for each in outcomes] == wanted
