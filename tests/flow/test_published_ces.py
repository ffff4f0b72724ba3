"""Published CEs become the site's. Nothing here sends work, but to a stand-in on loopback."""

import json

import grids
import pytest
from backends.bed_arc import StandInArcBed
from servers.arc_standin import authority
from sites import write

from gridkit.backends.htcondor_ce import backend as htcondor_ce
from gridkit.backends.htcondor_ce.agent import ConfiningHost
from gridkit.backends.htcondor_ce.scheduler import BUNDLE
from gridkit.backends.interface import BackendPaths, Needs
from gridkit.base.errors import BadInput
from gridkit.base.unix import landlock
from gridkit.broker.glue import read_ldif
from gridkit.broker.match import Matcher
from gridkit.broker.table.resources import Resources
from gridkit.classad import parse_ad
from gridkit.flow.ces.elements import Elements
from gridkit.flow.ces.list_match import list_matches
from gridkit.flow.ces.refresh import refresh
from gridkit.flow.site import Site
from gridkit.render.edg import match_banner

ON = "[grid]\nvo = atlas\n"
ARC = "a.invalid:2811/nordugrid-SLURM-long"
CREAM = "c.invalid:8443/cream-pbs-long"


def arc(ce_id, rules=("VO:atlas",), **more):
    return grids.ce(ce_id, "c", rules, **{"ImplementationName": "ARC-CE", "Name": "long", **more})


def htcondor(host, url):
    door = (url, "org.opensciencegrid.htcondorce")
    service = grids.computing_service(host, "SITE", [], door=door)
    shared = grids.share(host, f"{host}_atlas_share", rules=["vo:atlas"], WaitingJobs=3)
    return service + shared.replace("GLUE2ComputingShareEstimatedAverageWaitingTime: 0\n", "")


def publish(home, text, settings=ON):
    """Returns the options of each CE that comes of it."""
    write(home / "gridkit.conf", settings)
    refresh(str(write(home / "grid.ldif", text)), None)
    elements = Elements(Site())
    elements.refresh()
    assert elements.observe() == []
    return {each.name: each.options for each in elements.all if each.name != "local"}


def test_they_come_and_go_with_the_information_and_the_setting(home, monkeypatch):
    monkeypatch.setattr(landlock, "abi", lambda: 1)
    monkeypatch.setattr(htcondor_ce, "find_commands", lambda: "/no/bin")
    monkeypatch.delenv("X509_CERT_DIR", raising=False)
    monkeypatch.setenv("X509_USER_PROXY", "/no/proxy")
    text = arc(ARC) + arc("b.invalid:2811/x-y-z", ["VO:cms"]) + grids.ce(CREAM, "c")
    text += htcondor("h.invalid", "condor://h.invalid:9619")
    assert publish(home, text, "") == {}
    found = publish(home, text)
    assert {name: each.get("url") or each["remote"] for name, each in found.items()} == {
        ARC: "https://a.invalid:443/arex",
        "h.invalid_atlas_share": "h.invalid:9619",
    }
    job = parse_ad('VirtualOrganisation = "atlas"; Rank = -other.GlueCEStateEstimatedResponseTime')
    record = list_matches(job, explain=False, ce=None)
    assert {"ce": "h.invalid_atlas_share", "rank": -180} in record["matches"]
    assert [each["ce"] for each in record["matches"] if "runnable" in each] == [CREAM]
    assert f" - {CREAM}" in match_banner(record, ranks=False)
    assert not list(home.glob("ces/arc/*")) + list(home.glob("ces/htcondor-ce/*"))
    assert found[ARC]["trusted_cas"] == "/etc/grid-security/certificates"
    monkeypatch.delenv("X509_USER_PROXY")
    assert {name: each["proxy"] for name, each in publish(home, arc(ARC)).items()} == {
        ARC: "/no/proxy"
    }
    assert publish(home, text, "") == {}


def test_matching_before_there_is_a_store_makes_none(home, gk):
    write(home / "gridkit.conf", f"{ON}[information]\nfile = grid.ldif\n")
    write(home / "grid.ldif", arc(ARC) + grids.ce(CREAM, "c"))
    gk("gk-info", "--refresh")
    done = gk("gk-match", "--vo", "atlas", "-", stdin="Requirements = true;")
    assert {ARC, CREAM} <= set(done.stdout.split())
    assert (CREAM in done.stderr, ARC in done.stderr) == (True, False)
    assert not (home / "store.db").exists()


def test_the_sites_credential_is_not_for_others_executables_or_vos(home, monkeypatch):
    monkeypatch.setattr(landlock, "abi", lambda: 1)
    monkeypatch.setattr(htcondor_ce, "find_commands", lambda: "/no/bin")
    publish(home, arc(ARC) + htcondor("h.invalid", "condor://h.invalid:9619"))
    elements = Elements(Site())
    elements.refresh()
    app, own = (Needs(job_id="j", subproject="s", scientist="ana", account=a) for a in ("", "ana"))
    published = [each for each in elements.all if each.published_for]
    assert [each.backend.refusal(app) for each in published] == ["", ""]
    assert all(each.backend.refusal(own) and not each.takes_vo("cms") for each in published)


def test_unsound_text_makes_no_ce(home, monkeypatch):
    monkeypatch.setattr(landlock, "abi", lambda: 1)
    monkeypatch.setattr(htcondor_ce, "find_commands", lambda: "/no/bin")
    urls = ("https://a.invalid:99999/arex", "https://me@a.invalid/", "https://a.invalid/a b")
    text = "".join(arc(f"{ARC}{at}", InfoContactString=url) for at, url in enumerate(urls))
    text += arc(f"{ARC} x") + arc(f"{ARC}q", Name='a")(b') + arc("-x:1/a-b-c")
    for at, url in enumerate(("condor://-pool:9619", "condor://$(X):1", "condor://h.invalid:0")):
        text += htcondor(f"h{at}.invalid", url)
    assert [*publish(home, text + arc(ARC))] == [ARC]


@pytest.mark.parametrize("limit", [444444, 999999, 9999999, 999999999, 2**31 - 1])
def test_a_placeholder_never_wins_a_rank(limit):
    text = arc(ARC, PolicyMaxWallClockTime=limit) + grids.ce(CREAM, "c", PolicyMaxWallClockTime=5)
    text += grids.computing_service("w.invalid", "SITE", ["vo:atlas"])
    text += grids.share("w.invalid", "share", MaxWallTime=limit)
    job = parse_ad('VirtualOrganisation = "atlas"; Rank = other.GlueCEPolicyMaxWallClockTime')
    ranked = Matcher(Resources.from_ads(read_ldif(text, "text")[0])).ranked(job)
    assert (len(ranked), ranked[0]) == (3, (CREAM, 5))


@pytest.fixture
def site(gk, home):
    """Two published CEs that lead to one stand-in. The first ranks higher."""
    site = StandInArcBed().close_local()
    site.settings = f"{ON}proxy = {site.proxy}\ntrusted_cas = {authority().trusted}\n"
    queue = {"InfoContactString": site.arc.url, "Name": "grid", "StateFreeCPUs": 12}
    text = arc(ARC, **queue, PolicyPriority=2) + arc(f"{ARC}2", **queue, PolicyPriority=1)
    for name in publish(home, text, site.settings):
        site.run("gk-admin", "ce", "set", name, "--poll", "1")
    yield site
    site.close()


@pytest.mark.slow
def test_a_site_that_loses_job_after_job_is_rested_at_no_cost(site):
    python = write(site.folder / "python", '#!/bin/sh\n[ "$1" = -ISc ]\n', executable=True)
    site.run("gk-admin", "ce", "set", ARC, "--python", python)
    more = 'VirtualOrganisation = "atlas"; Rank = other.GlueCEPolicyPriority; Parameters = 12;'
    job = site.submit("true", f"{more} RetryCount = 0; ShallowRetryCount = 0;")
    site.drain(status=None)
    assert site.status(job)["counts"]["done"] == 12
    assert f"{ARC} failed" in site.run("gk-log", "--no-attempts", job).stdout


@pytest.mark.skipif(not landlock.abi(), reason="this kernel has no Landlock")
def test_a_fetch_writes_only_its_bundle(tmp_path):
    paths = BackendPaths(site="s", common=str(tmp_path))
    for number in "12":
        (bundle := tmp_path / "files/gridkit-s/bundles" / number).mkdir(parents=True)
    command = ["/bin/sh", "-c", f"cd {bundle}; touch own ../1/other {tmp_path}/outside; true"]
    ConfiningHost("", paths).run(command, {BUNDLE: "2"}, 60)
    assert [path.name for path in tmp_path.rglob("o*")] == ["own"]


@pytest.mark.slow
def test_work_that_is_out_is_collected_from_a_ce_that_has_gone(site, home):
    body = f"until [ -e {site.folder}/go ]; do sleep 0.1; done"
    job = site.submit(body, f'VirtualOrganisation = "atlas"; SubmitTo = "{ARC}";')
    site.passes_until(lambda: site.status(job)["counts"]["running"])
    assert publish(home, grids.ce(CREAM, "c"), site.settings)[ARC]["withdrawn"]
    (site.folder / "go").touch()
    site.drain()
    assert site.status(job)["state"] == "done"
    assert site.leftovers() == []
    assert json.loads(site.run("gk-admin", "ce", "list", "--json").stdout or "[]") == []


def test_an_htcondor_ce_needs_landlock_however_it_was_added(tmp_path, monkeypatch):
    monkeypatch.setattr(landlock, "abi", lambda: 0)
    paths = BackendPaths(site="s", common=str(tmp_path), folder=f"{tmp_path}/ce")
    options = {"remote": "ce.invalid:9619", "token": "token", "commands": "/no/bin"}
    with pytest.raises(BadInput, match="no Landlock"):
        htcondor_ce.HTCondorCE.set_up(paths, options)
    assert "no Landlock" in htcondor_ce.HTCondorCE(paths, options).refusal(Needs(job_id="j"))
