"""What the runner tells a workunit, and what it holds it to."""

import os
import subprocess
import sys
import time

import pytest
from node.nodes import SHOW, features, shown
from sites import shell_job, tree
from support import ROOT

from gridkit.bundle.folder import BundleFolder, read_report
from gridkit.bundle.records import Manifest


@pytest.fixture(autouse=True)
def no_outer_features(monkeypatch, tmp_path):
    monkeypatch.delenv("JOBFEATURES", raising=False)
    monkeypatch.setenv("MACHINEFEATURES", features(tmp_path / "machine", hs06=80, total_cpu=8))


def start_runner(tmp_path, *scripts, expected=0, setting="", **shared):
    bundle = BundleFolder(str(tmp_path / "bundle"))
    tasks = [{"index": at, "command": ["/bin/sh", "-c", text]} for at, text in enumerate(scripts)]
    manifest = Manifest(shared=shared, tasks=tasks, variables={"GRIDKIT_JOB_ID": "j"}, patience=60)
    manifest.input_folder, manifest.expected_seconds = "/", expected
    bundle.create(manifest)
    command = [sys.executable, "-m", "gridkit.node.runner.runner"]
    if setting:
        run = "from gridkit.node.runner.runner import main; sys.exit(main(sys.argv[1:]))"
        command[1:] = "-c", f"import os, sys\n{setting}\n{run}"
    command.append(os.path.relpath(bundle.path, ROOT))
    return bundle, subprocess.Popen(command, cwd=ROOT)


def finished(bundle, runner):
    assert runner.wait(30) == 0
    reports = [read_report(path) for path in bundle.report_paths()]
    outcomes = [each for report in reports for each in report.outcomes]
    return outcomes, sorted(index for report in reports for index in report.returned)


def test_a_workunit_has_its_features(gk, tmp_path):
    job = shell_job(f'echo "machine:$MACHINEFEATURES"; {SHOW}', 'Deadline = "1h"; CpuLimit = 50;')
    before = int(time.time())
    gk("gk-run", "--output", "out", job)
    keys = shown((tmp_path / "out/0/stdout").read_text())
    assert before <= int(keys["jobstart"]) == int(keys["jobstart_secs"]) <= time.time()
    assert (keys["wall_limit"], keys["cpu_limit_secs"], keys["hs06_job"]) == ("3600", "50", "10")
    assert keys["machine"] == str(tmp_path / "machine")


def test_no_limit_is_no_file_and_a_removed_folder_comes_back(tmp_path):
    bundle, runner = start_runner(tmp_path, 'rm -r "$JOBFEATURES"', SHOW)
    finished(bundle, runner)
    keys = shown((tmp_path / "bundle/results/1/stdout").read_text())
    assert set(keys) == {"job_id", "jobstart", "jobstart_secs", "allocated_cpu", "hs06_job"}
    assert not (tmp_path / "bundle/scratch").exists()


def test_features_reflect_the_batch_job(tmp_path, monkeypatch):
    start = int(time.time()) - 100
    outer = {"jobstart": start, "wall_limit": 600, "cpu_limit": 300, "max_rss_bytes": 7}
    monkeypatch.setenv("JOBFEATURES", features(tmp_path / "outer", **outer))
    finished(*start_runner(tmp_path, SHOW, deadline=9999))
    keys = shown((tmp_path / "bundle/results/0/stdout").read_text())
    assert int(keys["jobstart"]) + int(keys["wall_limit"]) == start + 600
    assert 290 < int(keys["cpu_limit"]) <= 300
    assert keys["max_rss_bytes"] == "7"


def test_a_warning_comes_before_the_end_and_harms_nobody(tmp_path):
    # The workunit moves its own clock: into the last quarter, and once warned past the end.
    clock = f"""
from gridkit.node.runner import children, limits
children.GRACE = 60
limits.Limits.elapsed = lambda _: 0.8 * len(os.listdir("{tmp_path}/clock"))"""
    os.mkdir("clock")
    script = f"""trap 'echo warned; : > {tmp_path}/clock/2' URG; trap 'echo ended; exit' TERM
        sleep 60 & : > {tmp_path}/clock/1; wait; wait"""
    (outcome,), _ = finished(*start_runner(tmp_path, script, setting=clock, deadline=1))
    assert outcome.cause == "ran past its deadline of 1 s"
    assert tree(tmp_path / "bundle/results/0") == {"stdout": "warned\nended\n"}


def test_the_cpu_limit_counts_every_process(tmp_path):
    script = "(while :; do :; done &); sleep 60"
    (outcome,), _ = finished(*start_runner(tmp_path, script, cpu_limit=0.2))
    assert outcome.cause == "used up its CPU limit of 0.2 s"


def test_a_shutdown_announced_meanwhile_sends_the_rest_back(tmp_path):
    announce = 'echo $(($(date +%s) + 100)) > "$MACHINEFEATURES/shutdowntime"; sleep 1.05'
    outcomes, returned = finished(*start_runner(tmp_path, announce, "true", "true", expected=90))
    assert ([each.verdict for each in outcomes], returned) == (["done"], [1, 2])


def test_a_bundle_that_cannot_start_is_held_until_it_is_recalled(tmp_path):
    features(tmp_path / "machine", shutdowntime=int(time.time()) + 100)
    bundle, runner = start_runner(tmp_path, "true", "true", expected=90)
    with pytest.raises(subprocess.TimeoutExpired):
        runner.wait(0.4)
    assert bundle.report_paths() == []
    bundle.recall()
    assert finished(bundle, runner) == ([], [0, 1])


def test_the_runner_names_a_missing_bundle(tmp_path):
    command = [sys.executable, "-m", "gridkit.node.runner.runner", tmp_path / "none"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, "No such file" in done.stderr) == (2, True)
