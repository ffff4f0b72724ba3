"""What every batch system's scheduler does, against the STAND_INS of each bed_KIND.py."""

import importlib
import signal
from pathlib import Path

import pytest
from backends.batch.stepped_site import SteppedSite
from servers.batch_standins import CANCELLED, MEMORY, TIME, is_alive
from servers.batch_standins import RUNNING as STARTED

from gridkit.backends.interface import GONE, QUEUED, RUNNING
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME
from gridkit.bundle.shared import RUNNER
from gridkit.flow.admin import control

_BEDS = [
    importlib.import_module(f"backends.{path.stem}")
    for path in sorted(Path(__file__).parent.parent.glob("bed_*.py"))
]
_STAND_INS = [each for bed in _BEDS for each in getattr(bed, "STAND_INS", ())]


@pytest.fixture(params=_STAND_INS, ids=lambda each: each.__name__)
def site(request, stepped, monkeypatch):
    monkeypatch.setattr("gridkit.backends.batch.agent.tracker._ORDER_SECONDS", 0)
    return SteppedSite(request.param, "--shared-delay", 0)


def send(site, more=""):
    job = site.job(more)
    site.dispatch()
    site.agent()
    return job


def start(site):
    """As if each job's runner had begun. Returns their ids."""
    for bundle in site.shared_copies():
        bundle.claim(RUNNER)
    for each in site.sent_jobs():
        site.cluster.change(each["id"], state=STARTED)
    return [each["id"] for each in site.sent_jobs()]


@pytest.mark.slow
def test_an_array_whose_answer_was_lost_is_found_by_name_and_cancelled(site):
    site.cluster.set(fault="loses-answer")
    job = send(site, "Parameters = 3;")
    site.cluster.set(fault="")
    site.agent(look=True)
    sent = site.sent_jobs()
    assert (len(sent), len({each["array"] for each in sent})) == (3, 1)
    known = site.backend()._state.batch_jobs.values()
    assert sorted((each["id"], each["log"]) for each in known) == [
        (each["id"], each["log"]) for each in sent
    ]
    assert site.states() == [QUEUED] * 3
    site.cluster.end(sent[1]["id"], CANCELLED)  # a job that has ended does not shield the rest
    control.cancel(site.site, job)
    control.collect_now(site.site)
    site.agent()
    assert not any(map(is_alive, site.sent_jobs())) and not site.backend()._state.fault


@pytest.mark.slow
def test_an_empty_listing_an_unknown_state_or_an_outage_loses_no_job(site):
    job = send(site, "Parameters = 2;")
    start(site)
    for trouble in ({"listing": "odd"}, {"listing": "empty"}, {"fault": "unreachable"}, {}):
        site.cluster.set(**{"listing": "", "fault": "", **trouble})
        site.agent(look=True)
        assert GONE not in site.states(), trouble
        site.dispatch()
    assert site.states() == [RUNNING] * 2 and site.record(job)["warnings"] == []
    assert [each["state"] for each in site.sent_jobs()] == [STARTED] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "cause"), [(TIME, OUT_OF_TIME), (MEMORY, OUT_OF_MEMORY)])
def test_a_kill_at_a_limit_is_named(site, ending, cause):
    send(site, 'Parameters = 2; RequestMemory = "100M"; Deadline = "5m";')
    site.cluster.end(start(site)[1], ending, signal.SIGKILL)
    site.agent(look=True)
    assert site.states() == [RUNNING, GONE]
    assert site.backend().why_ended(site.out()[1])[0].endswith(cause)


@pytest.mark.slow
def test_a_limit_on_submitted_jobs_costs_no_attempt_and_a_refusal_is_quoted(site):
    site.cluster.set(submit_limit=3)
    job = send(site, "Parameters = 4; ShallowRetryCount = 0;")
    site.dispatch()
    assert len(site.sent_jobs()) == 3 and site.states() == [QUEUED] * 4
    site.cluster.set(submit_limit=4, fault="refuses")
    site.agent(look=True)
    site.dispatch()
    (failure,) = site.record(job)["failures"]
    assert site.cluster.REFUSED.splitlines()[0] in failure["detail"]


def cancel_once_renamed(site, job, sent, name):
    site.cluster.change(sent, name=name)
    site.agent(look=True)
    control.cancel(site.site, job)
    for _ in range(4):
        site.dispatch()
        site.agent(look=True)


@pytest.mark.slow
def test_a_forgotten_jobs_id_is_not_cancelled_once_it_is_anothers(site):
    job = send(site)
    (sent,) = start(site)
    cancel_once_renamed(site, job, sent, "anothers")
    assert site.out() == [] and is_alive(site.cluster.jobs()[sent])


@pytest.mark.slow
def test_a_job_that_was_given_up_is_cancelled_when_it_turns_up(site):
    job = send(site)
    (sent,), (bundle,) = start(site), site.shared_copies()
    name = site.cluster.jobs()[sent]["name"]
    cancel_once_renamed(site, job, sent, "unlisted")
    assert site.out() == [] and bundle.is_cancelled()  # which its runner obeys
    site.cluster.change(sent, name=name)
    site.agent(look=True)
    assert not is_alive(site.cluster.jobs()[sent])
