"""An ARC CE's faults as its users see them, on a stand-in."""

import contextlib
import shutil

import pytest
from backends.bed_arc import StandInArcBed
from servers.arc_standin import authority
from servers.myproxy import MyProxy
from sites import lines_in, write

pytestmark = pytest.mark.slow

NO_RETRY = "RetryCount = 0; ShallowRetryCount = 0;"


@pytest.fixture
def site(gk):
    site = StandInArcBed().close_local()
    yield site
    site.close()


def test_an_expired_proxy_pauses_the_ce_and_fails_nothing(site):
    site.add("ce")
    body = f"until [ -e {site.folder}/go ]; do sleep 0.1; done"
    job = site.submit(body, f'Arguments = "_PARAM_"; Parameters = 7; {NO_RETRY}')
    site.passes_until(lambda: site.status(job)["counts"]["running"])
    other = authority().proxy("alice", site.folder / "other")
    said = site.run("gk-admin", "ce", "set", "ce", "--proxy", other, status=2).stderr
    assert "has jobs out" in said
    authority().proxy("alice", site.proxy, seconds=-60)
    site.passes_until_shown(job, f"the proxy {site.proxy} expired at")
    (site.folder / "go").touch()
    authority().proxy("alice", site.proxy)
    site.drain()
    assert site.status(job)["counts"]["done"] == 7
    assert site.leftovers() == []


def test_a_node_without_python_is_the_ces_fault(site):
    python = write(site.folder / "python", "#!/bin/sh\nsleep 2; exit 1\n", executable=True)
    site.add("ce", "--python", python)
    job = site.submit("true", NO_RETRY)
    site.passes_until_shown(job, "a node has no Python 3.9 or newer")
    site.run("gk-admin", "ce", "set", "ce", "--python", "none")
    site.drain()
    assert site.status(job)["state"] == "done"


def test_a_scientists_job_goes_only_with_their_own_credential(site):
    site.add("ce")
    job = site.submit("true", NO_RETRY)
    token = write(site.folder / "token", "theirs")
    write(site.home / "proxy.conf", f"[owner {site.status(job)['owner']}]\ntoken = {token}\n")
    site.passes_until_shown(job, f"does not accept the token {token}")
    site.arc.tokens["theirs"] = "carol"
    site.passes_until(lambda: site.arc.created)  # the refusal is believed until the next look
    site.drain()
    assert [each.owner for each in site.arc.created] == ["carol"]
    assert site.leftovers() == []


@pytest.mark.myproxy
def test_a_scientists_proxy_is_fetched_from_myproxy(site, tmp_path):
    site.add("ce")
    job = site.submit("true", NO_RETRY)
    (tmp_path / "myproxy").mkdir()
    with contextlib.closing(MyProxy(tmp_path / "myproxy")) as myproxy:
        shutil.copytree(myproxy.trusted, authority().trusted, dirs_exist_ok=True)
        owner = f"[owner {site.status(job)['owner']}]\nuser = bob\nsubject = /O=Test/CN=bob\n"
        write(site.home / "proxy.conf", myproxy.settings() + owner)
        myproxy.store("bob", "bob")
        site.drain()
    assert [each.owner for each in site.arc.created] == ["bob"]


def test_a_ce_that_refuses_every_job_is_rested(site):
    site.add("ce")
    site.arc.create = lambda *_: {"status-code": "500", "reason": "Not today"}
    job = site.submit("true", "Parameters = 12;")
    site.drain(status=None)
    assert "CE rested: ce failed" in site.run("gk-log", "--no-attempts", job).stdout


def test_a_bundle_that_runs_behind_a_stale_state_and_is_moved_counts_once(site):
    start = site.arc.start_if_whole

    def start_unseen(job):
        start(job)
        job.state = job.state.replace("RUNNING", "QUEUING")

    site.arc.start_if_whole, site.arc.shares_folder = start_unseen, False
    site.add("ce")
    job = site.submit(f"echo $GRIDKIT_CE | tee -a {site.folder}/ran", NO_RETRY)
    site.passes_until(lambda: lines_in(site.folder / "ran"))
    site.arc.created[0].process.wait()
    site.run("gk-admin", "ce", "add", "other")
    site.run("gk-admin", "ce", "set", "ce", "--closed", "yes")
    site.drain()
    assert lines_in(site.folder / "ran") == ["ce", "other"]
    assert (site.status(job)["counts"]["done"], site.status(job)["total"]) == (1, 1)
    assert site.run("gk-output", "--stdout", job).stdout == "other\n"
    assert site.leftovers() == []
