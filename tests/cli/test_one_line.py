"""Commands with no job file, through gk-run and gk-submit."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from backends import bed_slurm, bed_ssh
from sites import Background, assert_nothing_left, drain, records, script, status, tree, write
from support import PATIENCE, ROOT, wait_until, without_delay_notices

from gridkit.bundle.in_place import NOT_ITS_FOLDER


def test_in_place_with_the_callers_environment_and_output_in_order(gk, home):
    script("bin/tool", 'echo "$1 $SECRET $OMP_NUM_THREADS"; echo "e$1" >&2; : > "made $1"; exit $2')
    more = {"PATH": f"{Path.cwd()}/bin:{os.defpath}", "SECRET": "s", "OMP_NUM_THREADS": "7"}
    text = "[ {#} != 1 ] || until [ -e 'made c' ]; do sleep 0.01; done; tool {} $(({#} == 2))"
    words = ("--slots", 3, "--lines", "-", "--", "sh", "-c", text)
    done = gk("gk-run", *words, stdin="a\nb\nc\n", env=os.environ | more, umask=0o027, status=1)
    assert done.stdout == "a s 7\nb s 7\nc s 7\n"
    assert done.stderr.startswith("ea\neb\nec\n")
    assert "workunit 1: exit status 1" in done.stderr
    assert sorted(os.listdir()) == ["bin", "made a", "made b", "made c"]
    assert os.stat("made a").st_mode & 0o777 == 0o640
    assert_nothing_left(home)


@pytest.mark.slow
def test_output_comes_before_the_end_and_a_closed_pipe_stops_the_job(home):
    with Background("gk-run", "--each", 0, 600, "--", "sh", "-c", "sleep {}; echo {}") as run:
        assert run.process.stdout.readline() == "0\n"
        run.process.stdout.close()
        assert run.process.wait(PATIENCE) == 141
        run.stderr = without_delay_notices(run.process.stderr.read())
        run.process.stderr.close()
    assert (run.stderr, records("gk-status")[0]["state"]) == ("", "cancelled")
    assert_nothing_left(home)


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_reader():
    with Background("gk-run", "--", "head", "-c", 10**7, "/dev/zero") as run:
        assert run.process.stdout.read(1) == "\0"
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait(PATIENCE) == 130


@pytest.mark.slow
def test_fetched_files_and_named_streams(gk):
    write("q/a b.txt", "text\n")
    words = (
        "--each",
        "q/*",
        "--send",
        "{}",
        "--fetch",
        "{.}.out",
        "--",
        "cp",
        "-v",
        "{}",
        "{.}.out",
    )
    done = gk("gk-run", *words)
    assert "a b.out" in done.stdout
    assert Path(done.stderr.split()[-1], "0/a b.out").read_text() == "text\n"
    jdl = """Executable = "/bin/cat"; WorkingDirectory = "."; StdInput = "q/a b.txt";
             StdOutput = "log";"""
    gk("gk-run", "--output", "out", write("job.jdl", jdl))
    assert Path("log").read_text() == tree("out")["0/stdout"] == "text\n"
    assert os.stat("log").st_nlink == 1


@pytest.mark.slow
def test_the_snakemake_profile_tells_how_jobs_stand(gk):
    def state(job):
        environment = os.environ | {"PATH": f"{ROOT}/bin:{os.environ['PATH']}"}
        program = ROOT / "conf/snakemake/job-state"
        return subprocess.check_output([program, job], env=environment, text=True).strip()

    write("job.sh", 'exit "$1"')
    asked = (["job.sh", 0], ["job.sh", 3], ["--cores", 9999, "job.sh", 0])
    jobs = [gk("gk-submit", *words).stdout.strip() for words in asked]
    assert state(jobs[0]) == "running"
    drain(status=1)
    assert list(map(state, jobs)) == ["success", "failed", "failed"]
    assert status(jobs[2])["state"] == "cancelled"


@pytest.mark.slow
def test_a_cluster_runs_it_only_in_that_very_folder(gk):
    bed = bed_slurm.StandInBed()
    bed.add("ce")
    os.mkdir("work")
    text = "echo $GRIDKIT_CE $SECRET ${SLURM_JOB_NAME:-none} > {}"
    environment = os.environ | {"SECRET": "s", "SLURM_JOB_NAME": "the-callers"}
    gk("gk-run", "--each", "a", "--", "sh", "-c", text, cwd="work", env=environment)
    assert tree("work")["a"].startswith("ce s ")
    assert "the-callers" not in tree("work")["a"]
    job = gk("gk-submit", "--", "touch", "ran", cwd="work").stdout.strip()
    os.rename("work", "moved")
    shutil.copytree("moved", "work")
    drain(status=1)
    record = status(job)
    assert record["state"] == "waiting"
    assert (
        f"ce matches, but its nodes do not see this site's folder {Path.cwd()}" in record["reason"]
    )
    assert record["warnings"][0]["cause"].startswith(NOT_ITS_FOLDER)
    assert os.listdir("work") == os.listdir("moved") == ["a"]
    wait_until(lambda: not bed.leftovers())
    bed.close()


@pytest.mark.slow
def test_the_whole_environment_goes_to_no_other_site(gk, monkeypatch):
    bed = bed_ssh.StandInBed(monkeypatch)
    bed.add("ce")
    gk("gk-admin", "ce", "remove", "local", status=None)
    monkeypatch.setenv("SECRET", "hush")
    words = ("--", "sh", "-c", "echo $GRIDKIT_CE ${SECRET:-none}; pwd")
    assert "ce matches, but it is another site" in gk("gk-run", *words, status=1).stderr
    assert bed.slurm.jobs() == {}
    assert gk("gk-run", "--sandbox", *words).stdout.startswith("ce none\n")
    assert gk("gk-run", "--clean-env", *words).stdout == f"ce none\n{Path.cwd()}\n"
    assert bed.leftovers() == []
    bed.close()


def test_each_row_may_ask_for_its_own_cores_and_gpus(gk):
    words = "--slots", 2, "--cores", "{{n}}", "--gpus", "{{g}}", "--grid", "g=0", "--grid"
    command = "--", "sh", "-c", "echo {{n}} $(cat $JOBFEATURES/allocated_cpu)"
    assert gk("gk-run", *words, "n=1,2", *command).stdout == "1 1\n2 2\n"
    assert "whole number" in gk("gk-run", *words, "n=1.5", *command, status=2).stderr
    assert 'not "2x"' in gk("gk-run", *words, "n=1,2x", *command, status=2).stderr


def test_set_takes_sizes_times_and_names_without_quotes(gk):
    settings = "--set", "Deadline=2h", "--set", "RequestMemory=1G", "--set", "OutputName={/.}"
    jdl = gk("gk-run", "--print-jdl", "--each", "a", *settings, "--", "echo").stdout
    assert 'Deadline = "2h";\n  RequestMemory = "1G";\n  OutputName = "{/.}";' in jdl
