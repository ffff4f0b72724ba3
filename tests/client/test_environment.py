"""A workunit's variables are those that its job meant, on a local or a remote broker."""

import os
import subprocess

import pytest
from sites import shell_job, submit, write

from gridkit.base.errors import BadInput
from gridkit.bundle.records import Manifest, Task
from gridkit.classad import unparse
from gridkit.flow.intake.submit import check, new_local_job
from gridkit.flow.site import Site
from gridkit.jobs.job import Job, new_job
from gridkit.jobs.plan import Plan
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.node.runner.environment import BadVariable, apply_environment, bundle_variables
from gridkit.node.runner.shell import startable

ECHO = 'Executable = "/bin/echo";'
AWKWARD = "it's $HOME `x` _PARAM_ \\ ~ }"


def admitted(text, job=None):
    return check(Site(), job or new_local_job(), text, "job.jdl", InputFiles([""], [])).job


def environment(job, index=0, line="", **variables):
    task = Task(**Plan(job).task(index, line, "", {}, str))
    variables.update(task.variables)
    apply_environment(task, variables)
    return variables


@pytest.mark.parametrize(
    ("value", "expanded"),
    [
        ("$A${A}$$A$EMPTY", "aa$A"),
        ("${NO:-}${EMPTY:-b}${EMPTY-c}${A:-$NO}", "ba"),
        ("x${NO:+:$NO}${A:+:$A}${NO:-${NEITHER:-$A}}}", "x:aa}"),
        ("${A:-_PARAM_}${NO:-_PARAM_}", "a}$A"),
    ],
)
def test_expansions(gk, value, expanded):
    job = admitted(f'{ECHO} Parameters = {{"}}$A"}}; Environment = "B={value}";')
    assert environment(job, 0, '["}$A"]', A="a", EMPTY="")["B"] == expanded


@pytest.mark.parametrize("more", ['Environment = "A=$NO"', 'OutputSandbox = "${NO}.txt"'])
def test_an_unset_variable_is_named_before_the_start(gk, more):
    with pytest.raises(BadVariable, match=r"^\$NO is not set"):
        environment(admitted(f"{ECHO} {more};"))


def test_a_value_in_a_variables_name_is_only_a_name(gk):
    job = admitted(ECHO + 'Parameters = {"1", "2", "3:-b"}; Environment = "B=${A_PARAM_}";')
    assert environment(job, 0, '["1"]', A1="a")["B"] == "a"
    with pytest.raises(BadVariable, match=r"^\$A2 is not set"):
        environment(job, 1, '["2"]')
    with pytest.raises(BadInput, match="not the name of a variable"):
        environment(job, 2, '["3:-b"]')


def test_a_job_stored_under_the_first_rules_runs_by_them():
    ad = f'[{ECHO} Arguments = "{{a,b}} \u2013x $NO"; Environment = "A=$NO"; GetEnv = true]'
    job = Job(id="stored", ad=ad)
    assert environment(job) == {"A": ""}
    command = startable(Plan(job).task(0, "", "", {}, str)["command"], {})
    assert command[:2] == ["/bin/sh", "-c"]
    assert subprocess.check_output(command, env={}).endswith("\u2013x\n".encode())


def test_a_variable_that_grows_is_stopped(gk):
    with pytest.raises(BadInput, match="A grows past the limit of 131,071 bytes"):
        admitted(f"{ECHO} Environment = {unparse(['A=$A$A'] * 40)};")
    job = admitted(f"{ECHO} Environment = {unparse(['A=$A$A'] * 10)};")
    with pytest.raises(BadVariable, match="A grows past the limit"):
        environment(job, A="x" * 1000)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("-n\xa010", "00A0"),
        ("a\u200bb", "200B"),
        ("\u201ca b\u201d", "201C"),
        ("a \u2013n", "2013"),
    ],
)
def test_pasted_characters_are_named_unless_quoted(gk, text, named):
    with pytest.raises(BadInput, match=rf"Arguments holds U\+{named}"):
        admitted(f'{ECHO} Arguments = "{text}";')
    job = admitted(f"{ECHO} Arguments = \"'{text}' 1\u20132\";")
    assert Plan(job).task(0, "", "", {}, str)["command"][1:] == [text, "1\u20132"]


def test_threads_default_to_the_cores(gk, monkeypatch):
    assert environment(admitted(f"{ECHO} CpuNumber = 3;"))["MKL_NUM_THREADS"] == "3"
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    for more in ('GetEnv = "OMP_NUM_THREADS"', 'Environment = "OMP_NUM_THREADS=8"'):
        found = environment(admitted(f"{ECHO} {more};"))
        assert (found["OMP_NUM_THREADS"], found.get("OMP_THREAD_LIMIT")) == ("8", None)


def test_only_a_batch_job_passes_on_all_that_it_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    monkeypatch.setenv("FROM_PROLOG", "yes")
    manifest = Manifest(variables={"ROCR_VISIBLE_DEVICES": "0"})
    for is_batch_job, expected in ((True, ["2", "yes", None]), (False, ["2", None, "0"])):
        found = bundle_variables(manifest, is_batch_job=is_batch_job)
        names = ("CUDA_VISIBLE_DEVICES", "FROM_PROLOG", "ROCR_VISIBLE_DEVICES")
        assert list(map(found.get, names)) == expected


def test_gk_run_passes_on_what_is_asked_and_keeps_to_its_gpus(gk):
    path = shell_job('printf %s/ "$A" "$B" "$C" $CUDA_VISIBLE_DEVICES', 'GetEnv="A"; Parameters=1;')
    given = {"A": AWKWARD, "B": "b", "C": "c", "CUDA_VISIBLE_DEVICES": "1"}
    gk("gk-run", "--env", "B", "--output", "out", path, env={**os.environ, **given})
    with open("out/0/stdout") as file:
        assert file.read() == f"{AWKWARD}/b//1/"
    assert "$A cannot be passed on" in gk("gk-run", path, status=2).stderr


def test_nodes_have_their_own_and_the_wholes(gk, monkeypatch):
    monkeypatch.setenv("A", "a")
    monkeypatch.setenv("B", "b")
    job = admitted(f'GetEnv = "A"; Nodes = {{[{ECHO}], [{ECHO} GetEnv = "B"]}};')
    assert job.passed_on == {"A": "a", "B": "b"}
    found = [environment(job, index) for index in (0, 1)]
    assert [(each["A"], each.get("B")) for each in found] == [("a", None), ("a", "b")]


def test_a_broker_takes_the_clients_values_and_only_with_the_grant(brokers, gk, monkeypatch):
    one, _ = brokers
    monkeypatch.setenv("SEED", AWKWARD)
    path = write("job.jdl", 'Executable = "echo";')
    assert "variable SEED" in gk("gk-submit", "--env", "SEED", path, status=77).stderr
    one.run("gk-admin", "scientist", "set", "ana", "--account", "nobody")
    job_id = submit("--env", "SEED", path).partition("@")[0]
    assert AWKWARD not in "".join(one.requests())
    monkeypatch.setenv("GRIDKIT_HOME", os.fspath(one.home))
    assert Site().record(job_id).passed_on == {"SEED": AWKWARD}
    with pytest.raises(BadInput, match=r"\$SEED cannot be passed on"):
        admitted('Executable = "echo"; GetEnv = "SEED";', new_job(owner="ana", remote=True))


@pytest.mark.parametrize("remote", [False, True])
def test_only_edg_job_submit_allows_a_missing_output(brokers, gk, monkeypatch, remote):
    if not remote:
        monkeypatch.delenv("GRIDKIT_BROKER")
    program = "echo" if remote else "/bin/echo"
    path = write("job.jdl", f'Executable = "{program}"; OutputSandbox = "none";')
    lenient = gk("edg-job-submit", "--nomsg", path).stdout.strip().rpartition("/")[2]
    strict = submit(path).partition("@")[0]
    if remote:
        monkeypatch.setenv("GRIDKIT_HOME", os.fspath(brokers[0].home))
    assert [Site().record(each).requires_outputs for each in (lenient, strict)] == [False, True]
