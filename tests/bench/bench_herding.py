"""The dispatcher's chooser beside the stale default Rank, in the simulated grid of herding.py."""

import statistics
import sys

from harness import ROOT, report

sys.path.insert(0, str(ROOT))

SEEDS = range(10)
WORKUNITS = 3000


def run(folder):
    from herding import REFRESH_SECONDS, mean_waits

    for lag, age in ((0, "0 to 5"), (REFRESH_SECONDS, "5 to 10")):
        for load in (0.5, 0.7, 0.9):
            waits = [mean_waits(seed, load, WORKUNITS, lag) for seed in SEEDS]
            stale, ours = map(statistics.mean, zip(*waits))
            title = f"load {load}, information {age} minutes old"
            report(f"{title}: stale Rank waits", stale, "s")
            report(f"{title}: chooser waits", ours, "s")
            worst = max(after / before for before, after in waits)
            report(f"{title}: worst seed's ratio", worst, "times", at_most=0.5)
