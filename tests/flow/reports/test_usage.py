"""gk-stats usage: core time by scientist, subproject and CE."""

import calendar
import random
import sqlite3
from contextlib import closing

import pytest
from minishell import ask
from node.nodes import features
from released import Installation
from sites import Background, admin, drain, records, shell_job, submit, write
from support import wait_until

from gridkit.flow.site import Site
from gridkit.state.tables import accounting, registry

NEW_YEAR = calendar.timegm((2021, 1, 1, 0, 0, 0))


def usage(*words):
    return records("gk-stats", *words, "usage")


def seconds(*words):
    return [row["core_seconds"] for row in usage(*words)]


@pytest.fixture
def charged(gk):
    """ana used 2 cores from 23:00 to 02:00 at New Year, and ben one core in the hour after."""
    store = Site().store
    with store:
        for nick in ("ana", "ben"):
            registry.add(store, registry.Scientist, nick)
            registry.grant(store, nick, "default")
        accounting.charge(store, ("ana", "default", "farm"), 2, [(NEW_YEAR + 7200, 10800, 10)])
        accounting.charge(store, ("ben", "default", "farm"), 1, [(NEW_YEAR + 10800, 3600, 0)])


def test_dates_are_inclusive_and_in_utc(gk, charged, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-11")
    assert seconds("--from", "2020-12-01", "--to", "2020-12-31") == [7200]
    assert seconds("--from", "2021-01-01", "--to", "2021-01-01") == [14400, 3600]
    assert seconds("--from", "2021-01-02") == []
    assert [line.split() for line in gk("gk-stats", "--by", "ce", "usage").stdout.splitlines()] == [
        ["CE", "ATTEMPTS", "CORE_HOURS", "SCORED_CORE_HOURS", "HS06_HOURS"],
        ["farm", "2", "7.00", "6.00", "60.00"],
    ]
    by_month = gk("gk-stats", "--csv", "--by", "month", "usage").stdout.splitlines()
    assert by_month[1:] == [
        '"2020-12",0,7200.0,7200.0,72000.0',
        '"2021-01",2,18000.0,14400.0,144000.0',
    ]
    page = gk("gk-report").stdout
    assert "2021-01: 5.00 core-hours, 40.00 HS06-hours" in page and "2020-12: 2.00 core" in page


def test_a_scientist_sees_their_own(gk, charged):
    assert [row["scientist"] for row in usage("--scientist", "ben")] == ["ben"]
    for request in ("stats --from=2020-12-01 --by=scientist usage", "stats --json", "report"):
        said = ask("ana", request).stdout
        assert "ana" in said and "ben" not in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--from 2021-02-30 usage", "not a date"),
        ("--to 20210101 usage", "not a date"),
        ("--from 2021-02-02 --to 2021-02-01 usage", "is after"),
        ("--by app usage", "not one of month"),
        ("--period 7d usage", "does not go with"),
        ("--from 2021-02-02 totals", "goes only with"),
    ],
)
def test_bad_input_is_named(gk, words, cause):
    assert cause in gk("gk-stats", *words.split(), status=2).stderr


def test_cutting_at_midnight_loses_nothing_and_has_a_bound(gk):
    store, chance = Site().store, random.Random(1)
    attempts = [
        (NEW_YEAR + chance.randrange(99) * 3600, chance.uniform(0, 4e5), 0) for _ in range(200)
    ]
    attempts.append((NEW_YEAR, 9e8, 0))
    with store:
        accounting.charge(store, ("ana", "default", "farm"), 3, attempts)
    (row,) = usage()
    assert row["attempts"] == len(attempts)
    assert row["core_seconds"] == pytest.approx(3 * sum(each[1] for each in attempts), abs=0.1)
    assert store.value("SELECT count(*) FROM accounting") < 400


def test_every_attempt_is_charged_and_outlives_its_job(gk, tmp_path, monkeypatch):
    monkeypatch.setenv("MACHINEFEATURES", features(tmp_path / "node", hs06=80, total_cpu=8))
    admin("ce set local --slots 2")
    job = submit(
        shell_job("sleep .1; exit $1", 'Parameters = 2; Arguments = "_PARAM_"; CpuNumber = 2;')
    )
    drain(status=1)
    ran = Site().store.value("SELECT sum(seconds) FROM attempts")
    (row,) = usage()
    assert (row["subproject"], row["ce"], row["attempts"]) == ("default", "local", 2)
    assert row["core_seconds"] == pytest.approx(2 * ran, abs=0.01)
    assert row["hs06_seconds"] == pytest.approx(10 * row["core_seconds"], abs=0.02)
    gk("gk-erase", job)
    assert usage() == [row]


@pytest.mark.parametrize("command", ["gk-cancel", "gk-erase"])
def test_work_that_is_stopped_is_charged(gk, tmp_path, command):
    job = submit(shell_job(f"sleep .1; touch {tmp_path}/began; sleep 600"))
    with Background("gk-dispatch"):
        wait_until((tmp_path / "began").exists)
        gk(command, job)
        assert wait_until(seconds)[0] >= 0.1


def test_what_the_released_version_ran_is_carried_over(gk, home, tmp_path_factory):
    old = Installation(tmp_path_factory)
    old.run("gk-admin", "ce", "set", "local", "--slots", 2)
    old.run(
        "gk-submit", write("job.jdl", 'Executable = "/bin/true"; Parameters = 2; CpuNumber = 2;')
    )
    old.run("gk-dispatch", "--drain")
    with closing(sqlite3.connect(home / "store.db")) as store, store:
        store.execute("UPDATE attempts SET started = ?, seconds = 90000", [NEW_YEAR - 600])
        store.execute("UPDATE runs SET core_seconds = 2 * 2 * 90000")
    rows = usage("--by", "month")
    assert [(row["attempts"], row["core_seconds"]) for row in rows] == [(0, 2400), (2, 357600)]
