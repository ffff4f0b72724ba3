"""What is kept for the figures, and what keeping and reading it cost."""

import re
import time
from collections import Counter

import pytest

from gridkit.flow.collect.run_counts import LevelLog
from gridkit.flow.reports.statistics import gather
from gridkit.flow.site import Site
from gridkit.jobs.job import new_job
from gridkit.render.html.report import page_lines
from gridkit.state.tables import jobs, registry, totals, trends
from gridkit.state.tables.trends import DAY, HOUR


@pytest.fixture
def site():
    site = Site()
    site.statements = []
    site.store._connection.set_trace_callback(site.statements.append)
    return site


def add_job(site, owner="ana", **fields):
    row = jobs.row_for(new_job(name="job", subproject="default", owner=owner, **fields))
    row.key = jobs.add(site.store, row)
    return row


def test_reading_touches_no_table_that_grows_with_workunits(site):
    add_job(site, waves=3)
    site.statements.clear()
    assert len(gather(site, None, DAY)["jobs"]) == 1
    tables = set(re.findall(r"(?:FROM|JOIN) (\w+)", " ".join(site.statements)))
    assert "runs" in tables
    assert not tables & {"workunits", "attempts"}


def test_levels_share_a_commit_and_cost_nothing_while_they_stay(site):
    levels = LevelLog(site.store, "default")
    for unsent in ({"ana": 5, "ben": 1}, {"ana": 9}):
        levels.note(Counter(unsent))
    assert "COMMIT" not in site.statements
    with site.store:
        add_job(site)
    assert site.statements.count("COMMIT") == 1
    next_pass = LevelLog(site.store, "default")
    site.statements.clear()
    for each in (levels, next_pass):
        each.note(Counter(ana=9))
        each.flush()
    assert site.statements == []


def test_a_scientist_sees_their_own_levels_and_only_where_they_hold_a_grant(site):
    store = site.store
    registry.add(store, registry.Scientist, "ana")
    totals.count_runs(store, add_job(site), "app", "local", 1, 0, 1.0)
    trends.count_runs(store, "default", "ana", {(int(time.time()), True): 1}, time.time())
    levels = LevelLog(store, "default")
    levels.note(Counter(ana=5, ben=70))
    levels.flush()
    figures = gather(site, "ana", DAY)
    assert (figures["jobs"], figures["unsent"], len(figures["totals"])) == ([], [], 1)
    assert not any(row["good_runs"] for row in figures["throughput"])
    registry.grant(store, "ana", "default")
    highest = [max(row["high"] for row in gather(site, of, DAY)["unsent"]) for of in ("ana", None)]
    assert highest == [5, 75]


def test_the_history_is_bounded_and_a_level_holds_until_it_changes(site):
    store, now = site.store, time.time()
    with store:
        for hours in range(40 * 24, 47, -1):
            at = now - hours * HOUR
            trends.count_runs(store, "default", "ana", {(int(at), True): 1}, at)
            trends.save_level(store, "default", trends.EVERYONE, at, 7, 7, 7)
    for table in ("throughput", "levels"):
        assert store.value(f"SELECT count(*) FROM {table}") <= 33 * 24
    add_job(site, submitted=now - 40 * DAY)
    day, month = gather(site, None, DAY), gather(site, None, 30 * DAY)
    assert {row["high"] for row in day["unsent"]} == {7}
    assert [row["kind"] for row in day["attention"]] == ["dispatcher", "overdue", "stalled"]
    assert [row["good_runs"] for row in month["throughput"][:100]] == [6] * 100
    assert "runs per 6 h" in "".join(page_lines(month))


def test_a_job_has_only_so_many_apps(site):
    job = add_job(site)
    with site.store:
        for number in range(50):
            totals.count_runs(site.store, job, f"node{number}", "local", 1, 0, 1.0)
    runs = {each.app: each.good_runs for each in totals.of_runs(site.store, None)}
    assert runs[totals.OTHER_APPS] == 50 - totals.MOST_APPS
