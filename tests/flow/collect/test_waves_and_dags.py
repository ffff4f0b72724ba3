"""Work whose parts follow one another."""

from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    drain,
    lines_in,
    records,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    tree,
    write,
)
from support import ROOT, wait_until

COUNT = 'echo $(($(cat count 2>&-) + 1)) > count; echo "$GRIDKIT_WAVE"'


@pytest.mark.slow
def test_the_example_resumes_to_the_same_result_as_one_long_run(gk, home):
    example = ROOT / "conf/examples/waves"
    gk("gk-run", "--output", "waves", example / "orbit.jdl")
    whole = 'Executable = "orbit.py"; Arguments = "0.9 99999999"; OutputSandbox = "*.json";'
    gk("gk-run", "--output", "whole", write("whole.jdl", whole), example / "orbit.py")
    assert tree("waves/7") == tree("whole/0")
    assert "5 (+6) waves, 130 %" in gk("gk-status").stdout
    assert not list(home.rglob("checkpoint.json"))


def test_each_wave_is_a_job_with_the_same_continuity_id(gk):
    wishes = "case $1.$GRIDKIT_WAVE in 0.1) touch .finished;; 2.[34]|3.*) touch .continue;; esac"
    body = f"{COUNT}; echo $GRIDKIT_JOB_ID $GRIDKIT_CONTINUITY_ID >&2; {wishes}"
    job = submit(shell_job(body, 'Parameters = 4; Arguments = "_PARAM_"; Waves = 3; MaxWaves = 6;'))
    assert "workunit 3: not finished at the cap of 6 waves" in drain(status=1).stderr
    gk("gk-output", "--dir", "out", job)
    assert [lines_in(f"out/{at}/count") for at in range(4)] == [["1"], ["3"], ["5"], []]
    assert lines_in("out/2/stderr") == [f"{job}.5 {job}"]
    whole, *waves = records("gk-status", "--waves", job)
    assert (whole["total"], whole["counts"]["done"], whole["waves"]) == (
        4,
        3,
        {"planned": 3, "extra": 3},
    )
    assert [(each["id"], each["continuity"]) for each in waves] == [
        (f"{job}.{n}", job) for n in range(1, 7)
    ]
    assert [each["total"] for each in waves] == [4, 3, 3, 2, 2, 1]
    assert status(f"{job}.6")["state"] == "failed"
    assert "whole job" in gk("gk-cancel", f"{job}.2", status=2).stderr


def test_a_slow_workunit_holds_back_nobody_and_its_checkpoint_is_never_delivered(
    gk, home, tmp_path
):
    admin("ce set local --slots 2")
    stall = f"[ $1.$GRIDKIT_WAVE != 0.2 ] || while [ ! -e {tmp_path}/go ]; do sleep 0.05; done"
    job = submit(
        shell_job(f"{COUNT}; {stall}", 'Parameters = 2; Arguments = "_PARAM_"; Waves = 4;')
    )
    with Background("gk-dispatch"):
        wait_until(lambda: status(job)["counts"]["done"] == 1)
        gk("gk-output", "--dir", "early", job, status=75)
        assert tree("early") == {"1/count": "4\n", "1/stdout": "4\n", "1/stderr": ""}
        gk("gk-cancel", job)
        gk("gk-output", "--dir", "early", job)
        assert not Path("early/0").exists()
        Path("go").touch()
        gk("gk-retry", "--cancelled", job)
        gk("gk-wait", job)
    gk("gk-output", "--dir", "out", job)
    assert lines_in("out/0/count") == ["4"]
    gk("gk-erase", job)
    assert list((home / "jobs").iterdir()) == []
    assert_nothing_left(home)


def test_a_failed_node_stops_only_its_descendants_and_retry_goes_on(gk, tmp_path):
    script(
        "step.sh",
        f"[ $1 != b -o -e {tmp_path}/fixed ] || exit 4; echo $1 >> {tmp_path}/order; cat *.txt > t 2>&-; echo $1 >> t; cp t $1.txt; cat t",
    )
    write("nodes/a.jdl", 'Executable = "step.sh"; Arguments = "a"; OutputSandbox = "a.txt";')
    dag = """
        Type = "dag"; InputSandbox = {"step.sh"};
        Nodes = [
          d = [ Description = [ Executable = "step.sh"; Arguments = "d";
            InputSandbox = {root.InputSandbox, root.nodes.a.description.OutputSandbox[0], "node:b/b.txt"} ] ];
          a = [ File = "nodes/a.jdl" ];
          b = [ Description = [ Executable = "step.sh"; Arguments = "b"; OutputSandbox = "b.txt" ] ];
          c = [ Description = [ Executable = "step.sh"; Arguments = "c" ] ];
          Dependencies = { {a, {b, c}}, {{b, c}, d} }
        ];
    """
    job = submit(write("dag.jdl", dag))
    assert "a node before it failed" in drain(status=1).stderr
    states = {each["name"]: each["state"] for each in records("gk-status", "--workunits", job)}
    assert states == {"a": "done", "b": "failed", "c": "done", "d": "cancelled"}
    Path("fixed").touch()
    gk("gk-retry", job)
    drain()
    assert lines_in("order") == ["a", "c", "b", "d"]
    assert stdout_of(job) == "a\nb\nd\n" + "a\n" + "b\n" + "c\n"


def test_a_node_gets_an_empty_stream_but_not_a_file_that_was_never_made():
    dag = """Nodes = [
        a = [ Executable = "/bin/true"; OutputSandbox = "*.dat" ];
        b = [ Executable = "/bin/cat"; Arguments = "stdout"; InputSandbox = "node:a/stdout" ];
        c = [ Executable = "/bin/true"; InputSandbox = "node:a/x.dat"; ShallowRetryCount = 0 ] ]"""
    job = submit(write("dag.jdl", dag))
    assert "workunit 2: the workunit before it left no x.dat" in drain(status=1).stderr
    assert status(job)["counts"]["done"] == 2


def test_a_collection_inherits_only_what_a_node_lacks(gk, tmp_path):
    admin("ce add gpu --attribute HasGpu=true")
    admin("subproject set default --min 1 --max 2")
    node = '[ Executable = "/bin/sh"; Arguments = "-c \'echo $GRIDKIT_CE\'"; %s ]'
    nodes = [node % "", node % "Requirements = other.HasGpu is undefined;", node % "", node % ""]
    text = f'Type = "collection"; Gpu = true; Requirements = other.HasGpu == Gpu; Nodes = {{ {", ".join(nodes)} }};'
    job = submit(write("all.jdl", text))
    gk("gk-feed", "--once")
    assert status(job)["counts"]["unsent"] == 2
    drain()
    assert stdout_of(job).split() == ["gpu", "local", "gpu", "gpu"]


def test_max_running_limits_a_job(gk, tmp_path):
    admin("ce set local --slots 4")
    submit(
        shell_job(
            f"mkdir {tmp_path}/busy && sleep 0.03 && rmdir {tmp_path}/busy",
            "Parameters = 5; MaxRunning = 1;",
        )
    )
    assert drain().stderr == ""


def test_one_pass_from_cron_gives_a_limited_job_work_until_the_next(gk):
    job = submit(shell_job("true", "Parameters = 30; MaxRunning = 1;"))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: status(job)["counts"]["unsent"] == 0)
    drain()
    assert status(job)["counts"]["done"] == 30
