"""The dispatcher's chooser beside the stale default Rank, in the simulated grid of herding.py."""

import statistics
import sys

from harness import ROOT, report

sys.path.insert(0, str(ROOT))

SEEDS = range(10)
WORKUNITS = 3000


def run(folder):
    from herding import REFRESH_SECONDS, Clairvoyance, StaleBroker, mean_waits

    for load in (0.5, 0.7, 0.9):
        live = [Clairvoyance(StaleBroker, seed, load, WORKUNITS).mean_wait() for seed in SEEDS]
        report(f"load {load}, every queue in sight: mean wait", statistics.mean(live), "s")
        for lag, age in ((0, "0 to 5"), (REFRESH_SECONDS, "5 to 10")):
            waits = [mean_waits(seed, load, WORKUNITS, lag) for seed in SEEDS]
            stale, ours = map(statistics.mean, zip(*waits))
            title = f"load {load}, figures {age} minutes old"
            report(f"{title}: stale Rank's mean wait", stale, "s")
            report(f"{title}: chooser's mean wait", ours, "s")
            report(f"{title}: ratio", ours / stale, "times", at_most=0.5)
            report(f"{title}: worst seed's", max(new / old for old, new in waits), "times")
