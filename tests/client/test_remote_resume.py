"""Resuming, named folders and tables, through the minishell."""

import io
import os
import tarfile

import pytest
from minishell import ask
from sites import Background, lines_in, script, tree, write


@pytest.mark.slow
def test_a_remote_job_is_resumed_into_named_folders(gk, brokers, monkeypatch):
    broker = brokers[0]
    write("a.txt", "A\n")
    write("b.txt", "B\n")
    write("t.csv", "s,f\none,a.txt\ntwo,b.txt\n")
    write(
        "job.jdl",
        """Executable = "cat"; Arguments = "{{f}}"; InputSandbox = "{{f}}";
        ParameterTable = "t.csv"; OutputName = "{{s}}";""",
    )
    with Background("gk-dispatch", env={**os.environ, "GRIDKIT_HOME": str(broker.home)}):
        gk("gk-run", "--output", "out", "job.jdl")
        write("t.csv", "s,f\ntwo,b.txt\none,a.txt\n")
        write("a.txt", "new\n")
        said = gk("gk-run", "--resume", "--output", "out", "job.jdl").stderr
    assert "reused 1 of 2 workunits" in said
    assert [tree("out")[f"{name}/stdout"] for name in ("one", "two")] == ["new\n", "B\n"]
    assert lines_in("out/index.csv")[1].startswith("0,two,two,b.txt,done,0,")
    table = gk("gk-output", "--table", "last").stdout
    assert table == "index,s,f,state,output\n0,two,b.txt,done,B\n1,one,a.txt,done,new\n"
    monkeypatch.setenv("GRIDKIT_HOME", str(broker.home))
    with tarfile.open(fileobj=io.BytesIO(ask("ana", "output last").raw)) as tar:
        assert tar.extractfile("two/stdout").read() == b"B\n"


@pytest.mark.slow
def test_a_changed_app_runs_again(gk, brokers):
    job, said = write("job.jdl", 'Executable = "model";'), []
    with Background("gk-dispatch", env={"GRIDKIT_HOME": str(brokers[0].home)}):
        for version in ("1", "", "2"):
            if version:
                app = script("model.sh", f"echo {version}")
                verb = "set" if said else "add"
                brokers[0].run("gk-admin", "app", verb, "default", "model", app)
            done = gk("gk-run", "--resume", "--output", "out", job)
            said.append((lines_in("out/0/stdout"), "nothing to run" in done.stderr))
    assert said == [(["1"], False), (["1"], True), (["2"], False)]


def test_a_table_fetches_only_its_own_file(gk, brokers, monkeypatch):
    broker = brokers[0]
    make = "mkdir d; printf 'n\\n7\\n' > d/r.csv; head -c 99999 /dev/urandom | tee large > d/large"
    job = broker.run("gk-submit", "--owner", "ana", "--sandbox", "--", "sh", "-c", make).stdout
    broker.run("gk-dispatch", "--drain")
    broker.fail("back 9999")
    assert gk("gk-output", "--table", "./d/r.csv", job.strip()).stdout.endswith(",done,7\n")
    monkeypatch.setenv("GRIDKIT_HOME", str(broker.home))
    for path, names in (("d/r.csv", ["0", "0/d", "0/d/r.csv"]), ("../0/large", ["0"])):
        with tarfile.open(fileobj=io.BytesIO(ask("ana", f"output --file={path} last").raw)) as tar:
            assert tar.getnames() == names
