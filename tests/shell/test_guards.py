"""One scientist's job reaches nothing of the site's, and stops nobody else's."""

import json
import os

import pytest
from minishell import ask, packed
from sites import admin, drain, lines_in, script, status, stdout_of, write

from gridkit.base.errors import BadInput
from gridkit.flow.collect import retry_policy
from gridkit.flow.dispatch import outbox
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.dispatch.packing import within_weight
from gridkit.flow.feed import batches
from gridkit.state.tables.workunits import Workunit

DAG = """Type = "dag"; Nodes = {
    [NodeName = "a.1"; Executable = "echo"; Arguments = "x"; StdOutput = "o"; OutputSandbox = "o"],
    [Executable = "cat"; %s]};"""


def send_job(text, nick="ana", status=0, **files):
    done = ask(nick, "submit", packed({"job.jdl": text, **files}), status=status)
    return done.stderr if status else done.stdout.strip()


def test_a_node_gets_only_what_another_has_put_out(site):
    for entry in ('"file://node:a_1/../../x"', '"x"; InputSandboxBaseURI = "node:a_1/../.."'):
        assert "there is no file" in send_job(DAG % f"InputSandbox = {entry}", status=2)
    inputs = 'InputSandbox = {"node:a.1/o", "n*"}; Arguments = "o node:q"'
    job = send_job(DAG % inputs, **{"node:q": "sent\n"})
    drain()
    assert stdout_of(job) == "x\nx\nsent\n"
    # What a computed entry might turn into after submission.
    plan = site.plan(job)
    plan.template(1, "").inputs = ["node:a_1/../../x"]
    with pytest.raises(BadInput, match="one output file"):
        plan.task(1, "", "files", {"cat": "/bin/cat"}, str)


def test_a_scripts_lines_stay_inside_the_job_too(site):
    admin("script add lab pass", script("pass.sh", 'sed "s|HERE|$GRIDKIT_JOB_FILES|" words'))
    inside, outside = (
        send_job("script=pass\nnwus=1\napp=cat", words=f"{path}\n", data="mine\n")
        for path in ("HERE/data", "/etc/passwd")
    )
    assert "/etc/passwd leads outside" in drain(status=1).stderr
    assert (stdout_of(inside), status(outside)["state"]) == ("mine\n", "held")


def test_paths_too_long_for_the_system_stop_nothing(site):
    deep = ("d" * 200 + "/") * 20 + "e" * 60 + "/x"
    job = send_job(f'Executable = "echo"; StdOutput = "{deep}"; OutputSandbox = "*";')
    assert "output left out" in drain().stderr
    ask("ana", f"output {job}")
    ask("ana", f"erase {job}")


@pytest.mark.parametrize(
    ("module", "name"), [(batches, "Batch"), (outbox, "pack"), (retry_policy, "tally_runs")]
)
def test_a_bug_that_one_job_meets_holds_that_job_alone(site, monkeypatch, module, name):
    bad, good = (send_job('Executable = "echo";', nick) for nick in ("ana", "ben"))
    real = getattr(module, name)

    def faulty(*args):
        if any(getattr(each, "id", "") == bad for each in args):
            raise KeyError("\udc80")
        return real(*args)

    with monkeypatch.context() as patch, Dispatcher(site) as dispatcher:
        patch.setattr(module, name, faulty)
        dispatcher.drain(lambda: True)
    held = status(bad)
    assert (held["state"], status(good)["state"]) == ("held", "done")
    assert "KeyError" in held["reason"]
    ask("ana", f"release {bad}")
    drain()
    assert status(bad)["counts"]["done"] == 1


@pytest.mark.slow
def test_a_small_job_file_cannot_take_much_memory(site, home):
    sweep = 'Executable = "echo"; ParameterFile = "p"; Arguments = "%s";'
    assert "larger than the limit" in send_job(sweep % ("_PARAM_" * 999), status=2, p="x" * 9999)
    plan = site.plan(send_job(sweep % ("_PARAM_" * 500), p="x"))
    units = [Workunit(idx=at, line=json.dumps(["x" * 9999])) for at in range(100)]
    assert len(within_weight(plan, units)) == 3
    write(home / "gridkit.conf", "[shell]\nupload_memory = 48M")
    nodes = ",".join(['[Executable = "echo"]'] * 5000)
    assert "memory" in send_job(f'Big = "{"x" * 900_000}"; Nodes = {{{nodes}}};', status=2)


def test_messages_show_none_of_the_sites_files(site, home):
    job = send_job('Executable = "echo";')
    drain()
    os.rename(site.layout.job(job).output(0), "elsewhere")
    assert "$GRIDKIT_HOME/jobs" in ask("ana", f"output --stdout {job}@host", status=1).stderr
    send_job(f'Executable = "cat"; Arguments = "{home}/store.db";', status=77)
    write(home / "gridkit.conf", "[notify mail]\ncomand = mail --password secret")
    told = send_job('Executable = "echo";', status=75)
    assert told == "gk-shell: the broker has a fault, which its audit log names\n"
    assert "comand" in lines_in(home / "audit.log")[-1]


def test_check_tries_the_launcher(site):
    admin("scientist set ana --account nobody")
    admin("ce set local --launcher", "false {account}")
    assert "cannot run `false nobody" in admin("check", status=1).stdout
    admin("ce set local --launcher", "env A={account}")
    assert "fault" not in admin("check").stdout
    assert json.loads(admin("ce list --json").stdout)["launcher"][-1].endswith("gk-runner")
