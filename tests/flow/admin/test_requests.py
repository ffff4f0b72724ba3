"""gk-retry --set: changing what workunits ask for."""

import pytest
from sites import drain, records, shell_job, status, stdout_of, submission_of, submit, write
from support import wait_until

from gridkit.base.errors import BadInput
from gridkit.flow.admin import control
from gridkit.flow.admin.requests import NewRequest
from gridkit.flow.intake.submit import accept
from gridkit.flow.site import Site
from gridkit.jobs.reading.requests import as_assignments, read_changes
from gridkit.state.tables import bundles, jobs

ECHO = 'Executable = "/bin/echo";'
ROWS = (("a", '{"1G", "2G"}'), ("b", '{"3G", "4G", "x"}'))


def accepted(text):
    site = Site()
    submission = submission_of(site, write("job.jdl", text))
    accept(site, submission)
    return site, submission.job.id


def change(site, job_id, *words):
    return control.retry(site, job_id, cancelled_too=False, changes=read_changes(words))


def test_changes_add_up_and_reach_a_process_that_has_read_the_job():
    site, job = accepted(f"{ECHO} NodeNumber = 2; GPUNumber = 1; Deadline = 5;")
    assert site.plan(job).template(0, "").cpus == 2
    change(Site(), job, "requestmemory=8G", "NodeNumber=3", "RequestGPUs=2", "MaxRunning=4")
    change(Site(), job, "Deadline=undefined", "CpuLimit=1:30:00")
    asks = site.plan(job).template(0, "")
    assert (asks.memory, asks.cpus, asks.gpus) == (8192, 3, 2)
    assert (asks.deadline, asks.cpu_limit, site.plan(job).job.max_running) == (0, 5400, 4)


def test_every_node_of_a_dag_is_changed():
    site, job = accepted(f'Type = "collection"; Nodes = {{[{ECHO}], [{ECHO} Deadline = 1]}};')
    change(site, job, "Deadline=2h")
    assert [site.plan(job).template(at, "").deadline for at in (0, 1)] == [7200, 7200]


def test_each_row_of_a_nodes_sweep_is_checked():
    nodes = (f"{name} = [Description = [{ECHO} Parameters = {rows}]]" for name, rows in ROWS)
    site, job = accepted(f'Type = "dag"; Nodes = [{"; ".join(nodes)}];')
    with pytest.raises(BadInput, match="node b: workunit 2: RequestMemory"):
        change(site, job, 'RequestMemory="_PARAM_"')


def test_changes_are_the_same_after_the_wire():
    changes = read_changes(["Deadline=30m", "SubmitTo=a-b", 'Rank=size("a\\nb") +\n1'])
    assert read_changes(as_assignments(changes)) == changes
    assert "\n" not in "".join(as_assignments(changes))


@pytest.mark.parametrize(
    ("more", "word", "cause"),
    [
        ("", 'Arguments="x"', "finished results must stay true"),
        ("", 'VirtualOrganisation="cms"', "cannot be changed"),
        ("", "RequestMemry=1G", "did you mean RequestMemory"),
        ("", "Deadline", "NAME=EXPR"),
        ("", "Deadline=2*30m", "without quotes"),
        ("", "RequestMemory=lots", "RequestMemory must be"),
        ("", "CpuNumber=0", "at least 1"),
        ("", "MaxRunning=0", "at least 1"),
        ("", "ExpiryTime=60", "has passed"),
        ("", "SubmitTo=locl", "did you mean local"),
        ("", 'Requirements=other.Arch == "{{arch}}"', "placeholder that the job lacks"),
        ('Environment = {"CUDA_VISIBLE_DEVICES=0"};', "RequestGPUs=1", "must name the GPUs"),
        ("CpuNumber = 1; N = CpuNumber; Arguments = string(N);", "CpuNumber=2", "Arguments is"),
        ('CpuNumber = 1; Arguments = string(self["CpuNumber"]);', "CpuNumber=2", "Arguments is"),
        ('Parameters = {"1G", "x"};', 'RequestMemory="_PARAM_"', "workunit 1: RequestMemory"),
    ],
)
def test_a_refused_change_changes_nothing(more, word, cause):
    site, job = accepted(ECHO + more)
    with pytest.raises(BadInput, match=cause):
        change(site, job, "RetryCount=1", word)
    assert site.look_up(job).requests == ""


def test_a_change_that_is_cut_short_leaves_no_part_of_itself(monkeypatch):
    site, job = accepted(ECHO)
    monkeypatch.setattr(jobs, "stop", lambda *_: 1 / 0)  # the transaction's last step
    with pytest.raises(ZeroDivisionError):
        change(site, job, "Deadline=9")
    assert Site().plan(job).template(0, "").deadline == 0
    assert not site.store.column("SELECT 1 FROM events WHERE event = 'changed'")


@pytest.mark.slow
def test_only_what_failed_or_matched_nothing_runs_with_the_new_request(gk, tmp_path):
    # Both times it outlasts the first deadline, and the first time it never ends.
    slow = f"if [ -e {tmp_path}/again ]; then sleep 1.5; else sleep 600; fi"
    body = f"echo $1 >> {tmp_path}/ran; [ $1 != 1 ] || {slow}; echo $1"
    more = 'Arguments = "_PARAM_"; Parameters = 3; Requirements = "_PARAM_" != "2";'
    job = submit(shell_job(body, f'{more} Deadline = "_PARAM_" == "1" ? 1 : 50;'))
    drain(1)
    assert [status(job)["counts"][each] for each in ("done", "failed", "unsent")] == [1, 1, 1]
    write("again", "")
    gk("gk-retry", "--set", "Deadline=1m", "--set", "Requirements=true", "last")
    drain()
    assert stdout_of(job).split() == ["0", "1", "2"]
    assert (tmp_path / "ran").read_text().split().count("0") == 1
    logged = [each["detail"] for each in records("gk-log", job) if each["event"] == "changed"]
    assert logged == ['Deadline="1m"; Requirements=true']


@pytest.mark.slow
def test_it_reaches_bundles_in_a_queue_even_if_killed_before_it_could_recall_them(gk, tmp_path):
    gk("gk-admin", "ce", "set", "local", "--slots", "1")
    body = (
        f"touch {tmp_path}/up; until [ -e {tmp_path}/go ]; do sleep .05; done; echo $GRIDKIT_CPUS"
    )
    job = submit(shell_job(body, "Parameters = 4;"))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until((tmp_path / "up").exists)
    site = Site()
    assert sum(each.size for each in bundles.out(site.store)) > 1
    with site.store:
        NewRequest(site, site.look_up(job), read_changes(["CpuNumber=2"])).apply(site.look_up(job))
    gk("gk-dispatch", "--once")
    gk("gk-admin", "ce", "set", "local", "--slots", "2")
    (tmp_path / "go").touch()
    drain()
    assert stdout_of(job).split() == ["1", "2", "2", "2"]
