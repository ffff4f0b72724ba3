"""Sweeps in DAGs, ForEach and --after, through the minishell."""

import pytest
from sites import script, status, stdout_of, submit, write

pytestmark = pytest.mark.slow

DAG = """Type = "dag"; Nodes = [
  files = [Executable = "cat"; Arguments = "_PARAM_"; ForEach = "$DATA/*.in"; StdOutput = "o"];
  table = [File = "sub/table.jdl"];
  again = [Executable = "cat"; Arguments = "_PARAM_"; ForEach = "node:files/o"];
  all = [Executable = "show"; InputSandbox = {"node:again/stdout", "node:table/stdout"}];
];"""


def test_a_dag_with_sweeps_takes_its_files_along(brokers, gk, monkeypatch, tmp_path):
    brokers[0].run(
        "gk-admin", "app", "add", "default", "show", script("show", "echo $(ls; cat */*/*)")
    )
    monkeypatch.setenv("DATA", str(tmp_path / "far"))
    write("far/x10.in", "ten\n"), write("far/x2.in", "two\n"), write("sub/rows.csv", "id\nu\nv\n")
    write(
        "sub/table.jdl", 'Executable = "echo"; Arguments = "{{id}}"; ParameterTable = "rows.csv";'
    )
    job = submit(write("dag.jdl", DAG))
    brokers[0].run("gk-dispatch", "--drain")
    assert gk("gk-output", "--stdout", "--node", "all", job).stdout == "again table two ten u v\n"
    assert (
        "has no node al; did you mean all" in gk("gk-output", "--node", "al", job, status=2).stderr
    )


@pytest.mark.parametrize("pattern", ["*.in", "in/*.in"])
def test_a_plain_pattern_gives_each_workunit_only_its_own_file(brokers, pattern):
    brokers[0].run("gk-admin", "app", "add", "default", "ls", "/bin/ls")
    write(pattern.replace("*", "a10"), ""), write(pattern.replace("*", "a9"), "")
    job = submit(write("each.jdl", f'Executable = "ls"; ForEach = "{pattern}";'))
    brokers[0].run("gk-dispatch", "--drain")
    assert stdout_of(job) == "a9.in\na10.in\n"


def test_a_scientist_chains_their_own_jobs_and_learns_nothing_of_others(brokers, gk):
    one, jdl = brokers[0], write("echo.jdl", 'Executable = "echo";')
    first = submit(jdl)
    second = submit("--after", first, jdl)
    assert first[:22] in status(second)["reason"]
    others = one.run("gk-submit", "--broker", "local", jdl).stdout.strip()
    absent = others[:9] + "0" * 13
    answers = [
        gk("gk-submit", "--after", each, jdl, status=2).stderr.replace(each, "ID")
        for each in (others, absent)
    ]
    assert answers[0] == answers[1]
    assert "there is no job ID" in answers[0]
    one.run("gk-dispatch", "--drain")
    assert status(second)["state"] == "done"
