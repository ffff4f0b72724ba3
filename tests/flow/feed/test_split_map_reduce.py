"""DAGs whose nodes are sweeps, and ForEach."""

import os
import random
import signal
import time

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    drain,
    lines_in,
    records,
    script,
    status,
    stdout_of,
    submission_of,
    submit,
    write,
)
from support import wait_until

from gridkit.base.errors import BadInput
from gridkit.flow.service import Service
from gridkit.flow.site import Site
from gridkit.jobs.inputs import natural_order

SPLIT = 'for n in $(seq "$1"); do echo $n > "chunk $n"; done'
MAP = 'read n < "$1"; echo $((n * n)) > sum; echo "$GRIDKIT_NODE_INDEX $1"'
REDUCE = "ls map | sort -n | while read n; do cat map/$n/sum; done | xargs echo squares"


def dag(count, *, mapper=MAP, more="", of_map=""):
    for name, body in (("split", SPLIT), ("map", mapper), ("reduce", REDUCE)):
        script(f"{name}.sh", body)
    return write(
        "dag.jdl",
        f"""Type = "dag"; {more}
        Nodes = [
          split = [Executable = "split.sh"; Arguments = "{count}"; InputSandbox = "split.sh"];
          map = [Executable = "map.sh"; Arguments = "_PARAM_"; InputSandbox = "map.sh";
                 ForEach = "node:split/chunk*"; OutputSandbox = "sum"; {of_map}];
          reduce = [Executable = "reduce.sh"; InputSandbox = {{"reduce.sh", "node:map/sum"}}];
        ];""",
    )


def squares(count):
    return " ".join(["squares", *(str(n * n) for n in range(1, count + 1))])


@pytest.mark.slow
def test_a_map_has_a_workunit_for_each_file_and_the_next_node_gathers_all(gk, home):
    admin("subproject set default --min 2 --max 5")
    job = submit(dag(12))
    drain()
    assert status(job)["total"] == 14
    lines = stdout_of(job).splitlines()
    assert lines == [*(f"{n} chunk {n + 1}" for n in range(12)), squares(12)]
    assert gk("gk-output", "--stdout", "--node", "reduce", job).stdout == f"{squares(12)}\n"
    gk("gk-output", "--dir", "out", "--node", "map", job)
    assert lines_in("out/map/11/sum") == ["144"]
    assert not os.path.exists("out/reduce")
    names = {each["name"] for each in records("gk-status", "--workunits", job)}
    assert names == {"split", "reduce", *(f"map/{n} chunk {n + 1}" for n in range(12))}
    assert_nothing_left(home)


@pytest.mark.slow
def test_with_no_files_the_map_fails_unless_that_is_allowed():
    strict, lenient = submit(dag(0)), submit(dag(0, more="AllowMissingOutputs = true;"))
    drain(status=1)
    assert status(strict)["state"] == "failed"
    assert "no result of node split matches chunk*" in str(status(strict)["failures"])
    assert stdout_of(lenient) == "squares\n"


@pytest.mark.slow
def test_a_gather_is_never_short(gk, tmp_path):
    mapper = f'[ "$1" = "chunk 3" ] && [ ! -e {tmp_path}/fixed ] && exit 1\n{MAP}'
    failing = submit(dag(4, mapper=mapper))
    lacking = submit(
        dag(4, mapper='[ "$1" = "chunk 3" ] || touch sum', more="AllowMissingOutputs = true;")
    )
    drain(status=1)
    assert "map/2 left no sum" in str(status(lacking)["failures"])
    assert status(failing)["counts"] == {
        "unsent": 0,
        "running": 0,
        "done": 4,
        "failed": 1,
        "cancelled": 1,
    }
    write("fixed", "")
    gk("gk-retry", failing)
    drain()
    assert squares(4) in stdout_of(failing)


@pytest.mark.slow
def test_results_that_were_removed_fail_the_node_that_needs_them(gk, home):
    job = submit(dag(3))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: list(home.glob("bundles/*/report.*")))
    gk("gk-hold", job)  # which collects, and feeds nothing
    os.remove(home / "jobs" / job / "output/000/000/0/chunk 2")
    gk("gk-release", job)
    drain(status=1)
    assert "were removed" in str(status(job)["failures"])


SWEEPS = """Type = "dag"; Nodes = [
  range = [Executable = "/bin/echo"; Arguments = "r_PARAM_"; Parameters = 3];
  list = [Executable = "/bin/cat"; Arguments = "_PARAM_.in"; Parameters = {"b", "a"};
          InputSandbox = "in/_PARAM_.in"];
  table = [File = "sub/table.jdl"];
  grid = [Command = {"echo", "{{x}}{{y}}"}; ParameterGrid = [x = {"1", "2"}; y = {"p", "q"}]];
  files = [Executable = "/bin/cat"; Arguments = "_PARAM_"; ForEach = "in/*.in"];
  again = [Executable = "/bin/cat"; Arguments = "_PARAM_"; ForEach = "node:table/*.out"];
  all = [Executable = "/bin/sh"; Arguments = "-c 'cat */*/* | xargs echo all'";
         InputSandbox = {"node:range/stdout", "node:list/stdout", "node:table/*.out",
           "node:grid/stdout", "node:grid/stderr", "node:files/stdout", "node:again/stdout"}];
];"""
ALL = "all u v A B 1p 1q 2p 2q B A r0 r1 r2 u v"


def sweeps():
    write("in/a.in", "A\n"), write("in/b.in", "B\n"), write("sub/rows.csv", "id\nu\nv\n")
    write(
        "sub/table.jdl",
        """Executable = "/bin/echo"; Arguments = "{{id}}"; ParameterTable = "rows.csv";
        StdOutput = "{{id}}.out"; OutputSandbox = "{{id}}.out";""",
    )
    return write("sweeps.jdl", SWEEPS)


@pytest.mark.slow
def test_a_node_may_be_any_kind_of_sweep():
    admin("subproject set default --min 1 --max 2")
    job = submit(sweeps())
    drain()
    assert ALL in stdout_of(job).splitlines()


def test_a_plain_pattern_sends_each_file_to_its_own_workunit():
    for name in ("x10", "x2", "x[1]", "x 1"):
        write(f"in/{name}", f"{name}\n")
    text = (
        'Executable = "/bin/sh"; Arguments = "-c \'ls; cat \\"$0\\"\' _PARAM_"; ForEach = "in/x*";'
    )
    job = submit(write("each.jdl", text))
    drain()
    assert stdout_of(job).splitlines() == [n for n in ("x2", "x10", "x 1", "x[1]") for _ in "12"]


def test_natural_order_follows_the_numbers_whatever_order_the_names_come_in():
    rng = random.Random(15)
    for _ in range(100):
        keys = sorted(
            {(rng.choice("ab"), rng.randrange(200), rng.randrange(20)) for _ in range(30)}
        )
        names = [f"{a}{b:0{rng.randrange(4)}}/p{c}.txt" for a, b, c in keys]
        assert sorted(rng.sample(names, len(names)), key=natural_order) == names


@pytest.mark.parametrize(
    ("node", "error"),
    [
        ('ForEach = "node:nobody/*"', "there is no node nobody"),
        ('ForEach = "node:a/../*"', "must name output files"),
        ('ForEach = "node:a/other*"', "not in the OutputSandbox of node a"),
        ('ForEach = "node:b/*"', "cycle"),
        ('ForEach = "none*"', "nothing matches"),
        ('ForEach = "node:a/*"; Parameters = 3', "not both"),
        ('ForEach = "node:a/*"; InputSandbox = "ref/_PARAM_"', "not known yet"),
        ('InputSandbox = "node:s/_PARAM_.out"', "write \\* for the part"),
        ('InputSandbox = {"node:s/1.out", "s"}', "would both land as s"),
        ("Waves = 2", "no Waves"),
    ],
)
def test_what_cannot_work_is_refused(node, error):
    write("s", "")
    text = f"""Type = "dag"; Nodes = [a = [Executable = "/bin/true"; OutputSandbox = "out"];
        s = [Executable = "/bin/true"; Parameters = 2]; b = [Executable = "/bin/true"; {node}]];"""
    with pytest.raises(BadInput, match=error):
        submission_of(Site(), write("dag.jdl", text))


@pytest.mark.slow
def test_a_sweep_of_a_billion_is_made_as_it_is_needed(gk):
    admin("subproject set default --min 5 --max 20")
    job = submit(
        write("a.jdl", 'Nodes = [a = [Executable = "/bin/true"; Parameters = 1000000000]];')
    )
    gk("gk-feed", "--once")
    assert status(job)["total"] == 10**9
    assert len(records("gk-status", "--workunits", job)) == 20


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1])
def test_kills_holds_and_cancels_at_any_point_leave_the_result_whole(gk, home, seed):
    rng = random.Random(seed)
    admin("subproject set default --min 3 --max 8")
    job = submit(dag(60))
    for _ in range(8):
        with Background("gk-dispatch", "--drain") as dispatcher:
            time.sleep(rng.uniform(0.05, 0.3))
            dispatcher.stop(signal.SIGKILL)
        if status(job)["ended"]:
            break
        if rng.random() < 0.4:
            actions = rng.choice([("hold", "release"), ("cancel", "resume")])
            for action in actions:  # each is refused if the job has just ended
                list(Service(Site()).act(action, [job]))
    drain()
    assert stdout_of(job).splitlines().count(squares(60)) == 1
    assert status(job)["counts"]["done"] == 62
    assert_nothing_left(home)
