"""The agent's jobs on a stand-in, a step at a time. Their scripts stand in for the runner."""

import shutil
import time

import pytest
from support import wait_until

from gridkit.backends.arc.connection import Unreachable
from gridkit.backends.arc.credentials import Credential
from gridkit.backends.arc.site_jobs import SiteJobs
from gridkit.backends.batch.agent_folder import ClusterAgentFolder
from gridkit.backends.batch.scheduler import ENDED, TOO_MANY, JobRefused, JobRequest
from gridkit.bundle.records import Manifest
from gridkit.bundle.shared import SharedFolder

RETURNS = "mkdir returned; echo $1 > returned/abc"


@pytest.fixture
def agent(connect, tmp_path):
    """Each call gives a new agent, as after a kill."""
    started = []

    def agent():
        started.append(SiteJobs(connect(), ClusterAgentFolder(str(tmp_path / "agent"))))
        return started[-1]

    yield agent
    for each in started:
        each.close()


def request(folder, count=1, script=RETURNS, cpus=1, **options):
    bundles = [folder / str(7 + at) for at in range(count)]
    for bundle in bundles:
        SharedFolder(str(bundle)).create(Manifest(shared={}, tasks=[{}], disk_cap=1000))
        (bundle / "outward").mkdir()
        (bundle / "outward/parcel").write_text("files")
    options |= {"queue": "grid", "variables": {"BEARER_TOKEN_FILE": "token"}}
    named = {"name": "gk-site-7", "bundles": list(map(str, bundles)), "script": script}
    return JobRequest(options=options, cpus=cpus, seconds=600, megabytes=1000, **named)


def until_ended(jobs):
    wait_until(lambda: {job.state for job in jobs.look()} == {ENDED})
    return jobs.look()


def test_jobs_are_created_and_cleaned_in_bulk_and_only_once_collected(arc, agent, tmp_path):
    jobs = agent()
    jobs.submit(request(tmp_path, 3, cpus=2, runtime=['A")(B']))
    assert [job.name for job in until_ended(jobs)] == ["gk-site-7", "gk-site-8", "gk-site-9"]
    assert (tmp_path / "9/returned/abc").read_text() == "2\n"
    wanted = {
        "walltime": ["600"],
        "memory": ["500"],
        "count": ["2"],
        "runtimeenvironment": ['A")(B'],
    }
    assert {key: arc.created[0].asked[key] for key in wanted} == wanted
    assert len(arc.jobs) == 3
    for number in "789":
        shutil.rmtree(tmp_path / number)
    agent().clean(wait=False)
    assert not arc.jobs and not list((tmp_path / "agent/jobs").iterdir())
    actions = [path.partition("action=")[2] for *_, path in arc.requests]
    assert [actions.count(each) for each in ("new", "kill", "clean")] == [1, 0, 1]


def test_a_job_whose_creation_had_no_answer_is_found_and_others_are_left(arc, agent, tmp_path):
    def lose_the_answer(asked):
        if "action=new" in asked.path:
            arc.create("alice", asked.body.decode())
            asked.close_connection = True
        return asked.close_connection

    arc.create("alice", '&(jobname="gk-other-7")(queue="grid")')
    arc.intercept = lose_the_answer
    with pytest.raises(Unreachable):
        agent().submit(request(tmp_path))
    (job,) = until_ended(agent())
    assert (job.id, job.status) == (arc.created[1].id, "FINISHED")
    assert [each.state for each in arc.created] == ["PREPARING", "FINISHED"]


def test_at_a_sites_limit_the_rest_go_back_at_no_cost(arc, agent, tmp_path):
    jobs, arc.most_jobs = agent(), 1
    jobs.submit(asked := request(tmp_path, 2))
    assert [SharedFolder(each).is_recalled() for each in asked.bundles] == [False, True]
    with pytest.raises(JobRefused) as refused:
        jobs.submit(asked)
    assert refused.value.kind == TOO_MANY


def test_a_cut_transfer_is_made_again(arc, agent, tmp_path):
    def cut_once(asked):
        name = asked.path.rpartition("/")[2]
        if name in uncut:
            uncut.remove(name)
            asked.close_connection = True
            return asked.answer(200, b"x", Content_Length=2)
        return False

    uncut, arc.intercept, jobs = ["parcel", "abc"], cut_once, agent()
    jobs.submit(request(tmp_path))
    until_ended(jobs)
    assert not uncut and (tmp_path / "7/returned/abc").read_text() == "0\n"


def test_files_that_the_site_keeps_refusing_are_its_fault(arc, agent, tmp_path):
    arc.intercept, jobs = lambda asked: asked.command == "PUT" and asked.answer(500), agent()
    jobs.submit(request(tmp_path))
    assert "500" in until_ended(jobs)[0].reason
    assert SharedFolder(str(tmp_path / "7")).is_recalled()


def test_results_over_the_cap_or_with_odd_names_are_not_fetched(arc, agent, tmp_path):
    def offer(asked):
        if asked.path.endswith("/returned"):
            return asked.answer(200, {"file": ["../../escape", "abc"]})
        return asked.path.endswith("/abc") and asked.answer(200, Content_Length=1 << 30)

    arc.intercept, jobs = offer, agent()
    jobs.submit(request(tmp_path))
    assert "over the disk cap" in until_ended(jobs)[0].reason
    assert not list(tmp_path.glob("7/return*"))
    assert not any("escape" in path for *_, path in arc.requests)


@pytest.mark.parametrize(
    ("said", "status"),
    [("Job exceeded its memory limit", "FAILED for memory"), ("wall time", "FAILED for time")],
)
def test_a_limit_is_told_from_the_sites_words(arc, agent, tmp_path, said, status):
    (jobs := agent()).submit(request(tmp_path, script="exec sleep 600"))
    assert wait_until(lambda: jobs.look()[0].node) == "wn7"
    arc.end(arc.created[0], "FAILED", said)
    assert until_ended(jobs)[0].status == status


def test_only_a_job_that_needs_the_token_gets_it_and_its_renewals(arc, agent, tmp_path):
    script = 'echo "${BEARER_TOKEN_FILE:-none} ${X509_USER_PROXY:-none}" > seen; exec sleep 600'
    jobs = agent()
    ids = jobs.submit(request(tmp_path, script=script))
    (tmp_path / "more").mkdir()
    ids += jobs.submit(request(tmp_path / "more", script=script, with_credential=True))
    plain, given = (job.folder for job in arc.created)
    wait_until(
        lambda: all((x / "seen").exists() and (x / "seen").read_text() for x in (plain, given))
    )
    assert (plain / "seen").read_text() == "none none\n"
    assert (given / "seen").read_text() == f"{given}/credential none\n"
    arc.tokens["new"] = "alice"
    (tmp_path / "token").write_text("new")
    wait_until(lambda: jobs.look() and (given / "credential").read_text().strip() == "new")
    assert not (plain / "credential").exists()
    jobs.cancel(ids)
    assert not arc.jobs and [job.state for job in arc.created] == ["KILLED"] * 2


def test_a_jobs_proxy_is_made_anew_before_it_ends_though_the_sites_is_the_same(
    arc, agent, tmp_path, monkeypatch
):
    made, jobs, now = iter((b"first", b"second")), agent(), time.time
    monkeypatch.setattr(Credential, "for_a_job", lambda *_: next(made))
    jobs.submit(request(tmp_path, script="exec sleep 600", with_credential=True))
    wait_until(lambda: jobs.look()[0].node)
    monkeypatch.setattr(time, "time", lambda: now() + 12 * 3600)
    copy = arc.created[0].folder / "credential"
    wait_until(lambda: jobs.look() and copy.read_text() == "second")


def test_results_are_fetched_though_a_renewal_was_refused(arc, agent, tmp_path):
    def renewals():
        return sum(path.endswith("/credential") for *_, path in arc.requests) - 1

    script = f"{RETURNS}; exec sleep 600"
    (jobs := agent()).submit(request(tmp_path, script=script, with_credential=True))
    wait_until(lambda: jobs.look()[0].node and (arc.created[0].folder / "returned/abc").exists())
    arc.intercept = lambda asked: asked.command == "PUT" and asked.answer(500)
    (tmp_path / "token").write_text("secret\n\n")
    wait_until(lambda: jobs.look() and renewals() > 5)
    arc.end(arc.created[0], "FINISHED")
    until_ended(jobs)
    assert (tmp_path / "7/returned/abc").exists()


def test_a_listed_result_that_is_not_given_is_never_taken_as_empty(arc, agent, tmp_path):
    answers = [404]
    arc.intercept = lambda it: it.path.endswith("/abc") and answers and it.answer(answers.pop())
    (jobs := agent()).submit(request(tmp_path))
    until_ended(jobs)
    assert (tmp_path / "7/returned/abc").read_text() == "0\n"
