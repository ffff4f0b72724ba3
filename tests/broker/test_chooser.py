"""The chooser counts what was sent, so that a burst does not herd."""

import random
from collections import Counter

import pytest
from bench.herding import mean_waits
from sites import admin, submit, write

from gridkit.broker.chooser import Chooser
from gridkit.broker.table.resources import Resources
from gridkit.classad import parse_ad


def chooser(**ces):
    form = """GlueCEUniqueID = "{}"; GlueCEStateStatus = "Production"; GlueCEInfoTotalCPUs = {};
        GlueCEStateFreeCPUs = {}; GlueCEStateEstimatedResponseTime = {}; GlueCEStateTotalJobs = 0; {}"""
    return Chooser(Resources.from_ads([parse_ad(form.format(ce, *ces[ce])) for ce in ces]))


def burst(chooser, size, seconds, job="[]"):
    rng, ad, sent = random.Random(0), parse_ad(job), Counter()
    for _ in range(size):
        if chosen := chooser.choose(ad, rng):
            chooser.count(chosen[0], 1, 1, seconds)
            sent[chosen[0]] += 1
    return sent


@pytest.mark.parametrize("seconds", [100, 0], ids=["measured", "unmeasured"])
def test_a_burst_is_shared_by_size(seconds):
    ces = chooser(small=(2, 2, 0, ""), large=(18, 18, 0, ""))
    assert burst(ces, 20, seconds) == {"small": 2, "large": 18}
    assert burst(ces, 100, seconds)["small"] == pytest.approx(10, abs=1)


@pytest.mark.parametrize(("seconds", "to_busy"), [(10, 0), (1000, 18)])
def test_measured_run_times_decide_whether_a_busy_ce_is_worth_the_wait(seconds, to_busy):
    ces = chooser(idle=(4, 4, 0, ""), busy=(4, 0, 900, ""))
    assert burst(ces, 40, seconds)["busy"] == to_busy


def test_a_jobs_own_rank_and_a_ces_job_limit_see_what_was_sent():
    ces = chooser(a=(9, 9, 0, ""), b=(5, 5, 0, ""))
    assert burst(ces, 8, 60, "Rank = other.GlueCEStateFreeCPUs") == {"a": 6, "b": 2}
    assert burst(chooser(a=(9, 9, 0, "GlueCEPolicyMaxTotalJobs = 3")), 8, 60) == {"a": 3}


def test_a_placeholder_stays_one():
    ces = chooser(sound=(1, 0, 50, ""), silent=(90, 0, 2146660842, ""))
    ces.count("silent", 1, 1, 60)
    assert burst(ces, 5, 60, "Rank = other.GlueCEInfoTotalCPUs") == {"sound": 5}


@pytest.mark.parametrize("load", [0.55, 0.8])
def test_the_mean_wait_is_at_most_half_of_the_stale_ranks(load):
    stale, ours = map(sum, zip(*[mean_waits(seed, load, 500) for seed in (21, 22, 23)]))
    assert ours <= stale / 2


@pytest.mark.slow
def test_the_dispatcher_queues_ahead_in_proportion_to_size(gk):
    admin("ce set local --slots 1")
    admin("ce add large --slots 3")
    job = submit(write("job.jdl", 'Executable = "/bin/sleep"; Arguments = "60"; Parameters = 8;'))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    ces = [parse_ad(line) for line in admin("ce list --ads").stdout.splitlines()]
    gk("gk-cancel", job)
    # This figure is the work sent, at ten minutes for each workunit that is not measured.
    large, local = (ce.evaluate("GlueCEStateWorstResponseTime") / 600 for ce in ces)
    assert (large, local) in ((5, 3), (6, 2))
