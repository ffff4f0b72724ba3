"""A dispatcher never takes a gridkit.conf that is being written for one without site lists."""

import time

import pytest

from gridkit.classad import ClassAd
from gridkit.flow import configuration
from gridkit.flow.ces.elements import Elements
from gridkit.flow.hooks.confinement import private_paths
from gridkit.flow.site import Site

LISTS = "[vo atlas]\ndeny = local\n"


def excluded(elements):
    ad = ClassAd({"GlueCEUniqueID": "local"})
    elements.information.site_lists.mark(ad)
    return ad.evaluate("ExcludedVOs") == ["atlas"]


@pytest.fixture
def conf(home):
    Site()
    (home / "gridkit.conf").write_text(LISTS)
    return home / "gridkit.conf"


@pytest.mark.parametrize("meanwhile", [None, "", "[vo atlas]\n"])
def test_a_file_that_has_shrunk_is_waited_for(meanwhile, conf, monkeypatch):
    elements = Elements(Site())
    monkeypatch.setattr(configuration, "_WRITE_SECONDS", 600)
    monkeypatch.setattr(time, "sleep", lambda _: conf.write_text(LISTS))
    conf.unlink() if meanwhile is None else conf.write_text(meanwhile)
    elements.refresh()
    assert excluded(elements)


def test_the_lists_are_those_of_the_moment_when_the_file_was_looked_at(conf):
    elements = Elements(Site())
    conf.write_text("")
    assert excluded(elements)


def test_lists_that_were_removed_on_purpose_are_lifted(conf, monkeypatch):
    elements = Elements(Site())
    monkeypatch.setattr(configuration, "_WRITE_SECONDS", 0.01)
    conf.write_text("")
    elements.refresh()
    assert not excluded(elements)


def test_a_confined_job_is_kept_from_the_sites_token_meanwhile(conf, monkeypatch):
    conf.write_text(whole := "[data]\ntoken_file = /srv/token\n")
    assert "/srv/token" in private_paths(Site(), [])
    monkeypatch.setattr(configuration, "_WRITE_SECONDS", 600)
    monkeypatch.setattr(time, "sleep", lambda _: conf.write_text(whole))
    conf.write_text("")
    assert "/srv/token" in private_paths(Site(), [])
